"""A remote worker's main loop: it connects to Temporal, runs activities until a signal comes, and returns them."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

import anyio
import msgspec
import structlog
from anyio.abc import TaskGroup
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from piewf_protocol import locations
from piewf_protocol.errors import WorkflowError
from piewfd.engine.services import Services
from piewfd.harnesses.pi.executable import find_pi
from piewfd.harnesses.pi.harness import PiHarness
from piewfd.harnesses.table import HARNESSES
from piewfd.operations.remote.wire import ACTIVITY, ActivityInput
from piewfd.settings import daemon
from piewfd.system.concurrency import race
from piewfd.worker.assignment import Assignment
from piewfd.worker.connection import Refused, connect_patiently, refusal
from piewfd.worker.folders import WorkerFolders

_HEARTBEAT = timedelta(seconds=1)  # A cancellation arrives only in the answer to a heartbeat.
_TICK_SECONDS = 0.25

log = structlog.get_logger()


async def serve(folders: WorkerFolders, address: str, queue: str, concurrency: int) -> None:
    """Take work from the queue until the process is told to end."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # `nohup` ignores it.
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hang_up) as signals:
        async with anyio.create_task_group() as tasks:
            services = await _services(tasks, folders)
            await anyio.to_thread.run_sync(_warn_without_pi, folders)
            signalled = partial(anext, signals)
            client: object = await race(partial(connect_patiently, address, folders), signalled)
            failure = client if isinstance(client, Refused) else None
            if isinstance(client, Client):
                worker = Worker(
                    client,
                    task_queue=queue,
                    activities=[_Activity(tasks, folders, services).perform],
                    max_concurrent_activities=concurrency,
                    max_heartbeat_throttle_interval=_HEARTBEAT,
                    default_heartbeat_throttle_interval=_HEARTBEAT,
                )
                log.info("ready", name=folders.name, address=address, queue=queue, concurrency=concurrency)
                failure = await _run(worker, signalled)
            tasks.cancel_scope.cancel()
    if failure:
        raise refusal(address, failure)
    log.info("stopped")


async def _services(tasks: TaskGroup, folders: WorkerFolders) -> Services:
    services = Services(
        tasks,
        folders.daemon_paths,
        # Every checkout is a new folder, and a Pi for each would cost a hundred times what a session does.
        harnesses={**HARNESSES, "pi": partial(PiHarness, host_cwd=str(folders.home))},
        settings_file=locations.store_home(folders.env) / daemon.FILE,
    )
    await services.harness.end_leftovers()
    await folders.sweep()
    await services.governor_io.load()
    await services.governor_io.start(tasks)
    return services


def _warn_without_pi(folders: WorkerFolders) -> None:
    """Warn if Pi is missing. That is not an error, since a queue may have only commands."""
    try:
        find_pi(folders.env, str(folders.home))
    except WorkflowError as error:
        log.warning("every agent that this worker takes will fail", cause=str(error))


async def _run(worker: Worker, signalled: Callable[[], Awaitable[object]]) -> Refused | None:
    async def shut_down() -> None:
        await signalled()
        log.info("handing work back")
        await worker.shutdown()

    async with anyio.create_task_group() as watch:
        watch.start_soon(shut_down)
        try:
            await worker.run()
        except RuntimeError as error:
            return Refused(str(error))
        finally:
            watch.cancel_scope.cancel()
    return None


class _Activity:
    """Sends an assignment's heartbeats. It runs in another task, since no shield stops Temporal's cancellation."""

    def __init__(self, tasks: TaskGroup, folders: WorkerFolders, services: Services) -> None:
        self._tasks, self._folders, self._services = tasks, folders, services

    @activity.defn(name=ACTIVITY)
    async def perform(self, activity_input: bytes) -> bytes:
        attempt_id = activity.info().activity_id
        assignment = Assignment(
            attempt_id, msgspec.json.decode(activity_input, type=ActivityInput), self._folders, self._services
        )
        self._tasks.start_soon(assignment.run)
        while not assignment.done.is_set():
            activity.heartbeat(msgspec.json.encode(assignment.heartbeat()))
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(assignment.done.wait(), _TICK_SECONDS)
            except asyncio.CancelledError:
                assignment.cancel()
        return msgspec.json.encode(assignment.result)
