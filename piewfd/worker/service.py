"""A worker's life: it waits for its server, takes activities until it is signalled, and then hands them back."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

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
from piewfd.harnesses.pi.host import Host
from piewfd.harnesses.pi.pi import find_pi
from piewfd.harnesses.pi.pool import HostPool
from piewfd.operations.remote.wire import ACTIVITY, ActivityInput
from piewfd.settings import daemon
from piewfd.system.race import first_of
from piewfd.worker.assignment import Assignment
from piewfd.worker.connection import Refused, connect_patiently, refusal
from piewfd.worker.folders import WorkerFolders

_HEARTBEAT = timedelta(seconds=1)  # a cancellation arrives only as the answer to one
_TICK_SECONDS = 0.25

log = structlog.get_logger()


class _OneHost(HostPool):
    """Every checkout is a new folder, and a Pi for each would cost a hundred times what a session does."""

    def __init__(self, tasks: TaskGroup, runtime: Path, home: Path) -> None:
        super().__init__(tasks, runtime)
        self._home = str(home)

    def lease(self, env: Mapping[str, str], cwd: str) -> AbstractAsyncContextManager[Host]:  # type: ignore[override]
        return super().lease(env, self._home)


async def serve(folders: WorkerFolders, address: str, queue: str, concurrency: int) -> None:
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as `nohup` asks
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hang_up) as signals:
        async with anyio.create_task_group() as tasks:
            services = await _services(tasks, folders)
            await anyio.to_thread.run_sync(_warn_without_pi, folders)
            signalled = partial(anext, signals)
            client: object = await first_of(partial(connect_patiently, address, folders), signalled)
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
        hosts=_OneHost(tasks, folders.runtime, folders.home),
        settings_file=locations.store_home(folders.env) / daemon.FILE,
    )
    await services.hosts.end_leftovers()
    await folders.sweep()
    await services.governor_io.recall()
    await services.governor_io.start(tasks)
    return services


def _warn_without_pi(folders: WorkerFolders) -> None:
    """Only a warning, since a queue may be for commands alone."""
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
    """Temporal cancels a task in asyncio's way, which no shield stops. So its task only looks on, and reports."""

    def __init__(self, tasks: TaskGroup, folders: WorkerFolders, services: Services) -> None:
        self._tasks, self._folders, self._services = tasks, folders, services

    @activity.defn(name=ACTIVITY)
    async def perform(self, activity_input: bytes) -> bytes:
        trip = activity.info().activity_id
        assignment = Assignment(
            trip, msgspec.json.decode(activity_input, type=ActivityInput), self._folders, self._services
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
