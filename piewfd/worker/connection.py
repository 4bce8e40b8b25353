"""Connects a worker to Temporal."""

import logging
from dataclasses import dataclass

import anyio
import structlog
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from piewf_protocol.errors import Code, WorkflowError
from piewfd.operations.remote.temporal import connect
from piewfd.operations.remote.wire import Unreachable
from piewfd.worker.folders import WorkerFolders

_RETRY_SECONDS = 2
_REFUSALS = (RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)
_ADVICE = "Check the address, that the server is up, and that the TEMPORAL_TLS settings suit it."

log = structlog.get_logger()


@dataclass(frozen=True)
class Refused:
    """Temporal's rejection of the worker's namespace or credentials."""

    cause: str


def refusal(address: str, refused: Refused) -> WorkflowError:
    return WorkflowError(
        Code.CLUSTER_UNAVAILABLE,
        f"Temporal at {address} refuses this worker ({refused.cause.rstrip('.')}). "
        "Check TEMPORAL_NAMESPACE and its credentials.",
    )


async def connect_patiently(address: str, folders: WorkerFolders) -> Client | Refused:
    """Connect, retrying for as long as the server is unreachable. A rejection is final."""
    _forward_library_log()
    logged = None
    while True:
        try:
            client = await connect(address, folders.env, folders.name)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
            return client
        except (Unreachable, RPCError) as cause:
            if isinstance(cause, RPCError) and cause.status in _REFUSALS:
                return Refused(cause.message)
            if str(cause) != logged:
                logged = str(cause)
                log.warning(
                    "cannot reach Temporal, and will keep trying", address=address, cause=logged, advice=_ADVICE
                )
            await anyio.sleep(_RETRY_SECONDS)


def _forward_library_log() -> None:
    """Forward the library's log to ours, since its coloured text would spoil a log of JSON."""
    logger = logging.getLogger("temporalio")
    logger.addHandler(_Forwarder())
    forwarding = LogForwardingConfig(logger, prepend_target_on_message=False)
    telemetry = TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding))
    Runtime.set_default(Runtime(telemetry=telemetry))


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.warning("Temporal's client has trouble", cause=record.getMessage(), exc_info=record.exc_info)
