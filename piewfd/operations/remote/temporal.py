"""The daemon's calls to Temporal. It is imported only once there is remote work, since the library is optional."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path

import anyio
import msgspec
from temporalio.client import ActivityExecutionStatus, ActivityFailureError, Client
from temporalio.common import ActivityIDConflictPolicy, ActivityIDReusePolicy, RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ActivityAlreadyStartedError, ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from piewf_protocol.errors import Code, Failure
from piewf_protocol.locations import expand_home
from piewfd.operations.remote import wire
from piewfd.operations.remote.wire import ActivityInput, ActivityStatus, Heartbeat, ProtocolError, Unreachable

_RESPONSE_SECONDS = 4
_QUEUE_TIMEOUT = timedelta(minutes=10)  # so that work which nobody could cancel does not begin days later
_RUN_TIMEOUT = timedelta(days=365)  # Temporal wants a limit, but an operation has its own


async def connect(address: str, env: Mapping[str, str], identity: str | None = None) -> Client:
    """Connect with the TLS settings, API key and namespace from Temporal's own variables and configuration file."""
    default = expand_home(env.get("XDG_CONFIG_HOME") or "~/.config", env) / "temporalio" / "temporal.toml"
    file = str(Path(env.get("TEMPORAL_CONFIG_FILE") or default))
    try:
        settings = await anyio.to_thread.run_sync(
            lambda: ClientConfig.load_client_connect_config(config_file=file, override_env_vars=dict(env))
        )
        settings["target_host"] = address
        return await Client.connect(**settings, identity=identity)
    except (RuntimeError, ValueError, OSError) as error:
        raise Unreachable(str(error)) from None


class Temporal:
    """A connection that is made on demand. Each method is idempotent, and may raise `Unreachable`."""

    def __init__(self, address: str, env: Mapping[str, str]) -> None:
        self._address, self._env = address, env
        self._client: Client | None = None
        self._connecting = anyio.Lock(fast_acquire=True)

    async def start(self, id: str, queue: str, activity_input: ActivityInput, heartbeat_seconds: float) -> None:
        async with self._connected() as client:
            with suppress(ActivityAlreadyStartedError):
                await client.start_activity(
                    wire.ACTIVITY,
                    msgspec.json.encode(activity_input),
                    id=id,
                    task_queue=queue,
                    # Without both policies, finished work would run again.
                    id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
                    id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
                    retry_policy=RetryPolicy(maximum_attempts=1),
                    schedule_to_start_timeout=_QUEUE_TIMEOUT,
                    start_to_close_timeout=_RUN_TIMEOUT,
                    heartbeat_timeout=timedelta(seconds=heartbeat_seconds),
                )

    async def status(self, id: str) -> ActivityStatus:
        async with self._connected() as client:
            try:
                handle = client.get_activity_handle(id)
                activity = await handle.describe(include_heartbeat_details=True, include_outcome=True)
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return ActivityStatus("unknown")
                raise
        worker = activity.last_worker_identity or None
        try:
            details = await activity.heartbeat_details([bytes])
            heartbeat = msgspec.json.decode(details[0], type=Heartbeat) if details else Heartbeat()
            if activity.status == ActivityExecutionStatus.COMPLETED:
                result = msgspec.json.decode(await activity.result(bytes) or b"null", type=wire.ActivityResult)
                return ActivityStatus("over", worker, heartbeat, result)
        except (ValueError, TypeError, RuntimeError) as error:  # the last is the library's, for another encoding
            raise ProtocolError(error) from None
        if activity.status in (ActivityExecutionStatus.RUNNING, ActivityExecutionStatus.PAUSED):
            return ActivityStatus("taken" if worker else "queued", worker, heartbeat)
        if isinstance(cause := await activity.outcome_failure(), ApplicationError) and cause.type == "NotFoundError":
            message = f"The worker {worker} has another version of piewfd. Install the same one on every machine."
            return ActivityStatus("over", worker, heartbeat, Failure(Code.VERSION_MISMATCH, message))
        return ActivityStatus("lost" if worker else "unclaimed", worker, heartbeat)

    async def wait_for_end(self, id: str, seconds: float) -> None:
        """Wait for that long, or until the activity ends."""
        with anyio.move_on_after(seconds):
            with suppress(RPCError):
                if self._client:
                    with suppress(ActivityFailureError):
                        await self._client.get_activity_handle(id).result()
                    return
            await anyio.sleep_forever()

    async def cancel(self, id: str) -> None:
        async with self._connected() as client:
            try:
                await client.get_activity_handle(id).cancel()
            except RPCError as error:  # it may be over, or cancelled already
                if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.FAILED_PRECONDITION):
                    raise

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        try:
            with anyio.fail_after(_RESPONSE_SECONDS):
                async with self._connecting:
                    self._client = self._client or await connect(self._address, self._env)
                yield self._client
        except (TimeoutError, RPCError) as error:
            self._client = None  # so that the next connection reads the settings again
            raise Unreachable(str(error) or "it does not answer") from None
