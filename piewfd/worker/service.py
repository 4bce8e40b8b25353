"""Runs a remote worker, which takes activities from Temporal until a signal, and hands back the unfinished ones."""

import asyncio
import logging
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
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from piewf_protocol import locations
from piewf_protocol.errors import Code, WorkflowError
from piewfd.engine.services import Services
from piewfd.harnesses.pi.executable import find_pi
from piewfd.harnesses.pi.harness import PiHarness
from piewfd.harnesses.table import HARNESSES
from piewfd.operations.remote.temporal import connect
from piewfd.operations.remote.wire import ACTIVITY, ActivityInput, Unreachable
from piewfd.settings import daemon
from piewfd.system.concurrency import race, unwrap_errors
from piewfd.worker.assignment import Assignment
from piewfd.worker.checkout import WorkerFolders

_RETRY_SECONDS = 2
_REFUSALS = (RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)
_ADVICE = "Check the address, that the server is up, and that the TEMPORAL_TLS settings suit it."

_HEARTBEAT = timedelta(seconds=1)  # A cancellation arrives only in the answer to a heartbeat.
_TICK_SECONDS = 0.25

log = structlog.get_logger()


def _refusal(address: str, cause: str) -> WorkflowError:
    return WorkflowError(
        Code.CLUSTER_UNAVAILABLE,
        f"Temporal at {address} refuses this worker ({cause.rstrip('.')}). "
        "Check TEMPORAL_NAMESPACE and its credentials.",
    )


async def connect_patiently(address: str, folders: WorkerFolders) -> Client:
    """Connect, retrying for as long as the server is unreachable. A rejection is final."""
    _forward_library_log()
    logged = None
    while True:
        try:
            client = await connect(address, folders.env, folders.worker_name)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
            return client
        except (Unreachable, RPCError) as cause:
            if isinstance(cause, RPCError) and cause.status in _REFUSALS:
                raise _refusal(address, cause.message) from None
            if str(cause) != logged:
                logged = str(cause)
                log.warning(
                    "cannot reach Temporal, and will keep trying", address=address, cause=logged, advice=_ADVICE
                )
            await anyio.sleep(_RETRY_SECONDS)


def _forward_library_log() -> None:
    """Forward the library's log to ours, since its coloured text would spoil a log of JSON."""
    logger = logging.getLogger("temporalio")
    logger.addHandler(_LogForwarder())
    forwarding = LogForwardingConfig(logger, prepend_target_on_message=False)
    telemetry = TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding))
    Runtime.set_default(Runtime(telemetry=telemetry))


class _LogForwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.warning("Temporal's client has trouble", cause=record.getMessage(), exc_info=record.exc_info)


async def serve(folders: WorkerFolders, address: str, queue: str, concurrency: int) -> None:
    """Take work from the queue until the process is told to end."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # `nohup` ignores it.
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hang_up) as signals, unwrap_errors(WorkflowError):
        async with anyio.create_task_group() as tasks:
            services = await _services(tasks, folders)
            await anyio.to_thread.run_sync(_warn_without_pi, folders)
            signalled = partial(anext, signals)
            client: object = await race(partial(connect_patiently, address, folders), signalled)
            if isinstance(client, Client):
                worker = Worker(
                    client,
                    task_queue=queue,
                    activities=[_activity(tasks, folders, services)],
                    max_concurrent_activities=concurrency,
                    max_heartbeat_throttle_interval=_HEARTBEAT,
                    default_heartbeat_throttle_interval=_HEARTBEAT,
                )
                log.info("ready", name=folders.worker_name, address=address, queue=queue, concurrency=concurrency)
                await _run(worker, address, signalled)
            tasks.cancel_scope.cancel()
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


async def _run(worker: Worker, address: str, signalled: Callable[[], Awaitable[object]]) -> None:
    async def shut_down() -> None:
        await signalled()
        log.info("handing work back")
        await worker.shutdown()

    try:
        with unwrap_errors(RuntimeError):
            async with anyio.create_task_group() as watch:
                watch.start_soon(shut_down)
                await worker.run()
                watch.cancel_scope.cancel()
    except RuntimeError as error:
        raise _refusal(address, str(error)) from None


def _activity(tasks: TaskGroup, folders: WorkerFolders, services: Services) -> Callable[[bytes], Awaitable[bytes]]:
    """Return the activity, which runs an assignment, sends its heartbeats, and passes a cancellation on to it."""

    @activity.defn(name=ACTIVITY)
    async def perform(activity_input: bytes) -> bytes:
        attempt_id = activity.info().activity_id
        assignment = Assignment(attempt_id, msgspec.json.decode(activity_input, type=ActivityInput), folders, services)
        tasks.start_soon(assignment.run)  # in a task of its own, as no shield stops Temporal's cancellation of this one
        while not assignment.done.is_set():
            activity.heartbeat(msgspec.json.encode(assignment.heartbeat()))
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(assignment.done.wait(), _TICK_SECONDS)
            except asyncio.CancelledError:
                assignment.cancel()
        return msgspec.json.encode(assignment.result)

    return perform
