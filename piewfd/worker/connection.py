"""A worker's way to Temporal. A server that is away is waited for, but one that says no is believed."""

import logging
from dataclasses import dataclass

import anyio
import structlog
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from piewf_protocol.errors import Code, WorkflowError
from piewfd.operations.remote.status import Unreachable
from piewfd.operations.remote.temporal import connect
from piewfd.worker.folders import WorkerFolders

_AGAIN_SECONDS = 2
_REFUSALS = (RPCStatusCode.NOT_FOUND, RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)
_ADVICE = "Check the address, that the server is up, and that the TEMPORAL_TLS settings suit it."

log = structlog.get_logger()


@dataclass(frozen=True)
class Refused:
    cause: str


def refusal(address: str, refused: Refused) -> WorkflowError:
    return WorkflowError(
        Code.CLUSTER_UNAVAILABLE,
        f"Temporal at {address} refuses this worker ({refused.cause.rstrip('.')}). "
        "Check TEMPORAL_NAMESPACE and its credentials.",
    )


async def connect_patiently(address: str, folders: WorkerFolders) -> Client | Refused:
    _adopt_log()
    told = None
    while True:
        try:
            client = await connect(address, folders.env, folders.name)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
            return client
        except (Unreachable, RPCError) as cause:
            if isinstance(cause, RPCError) and cause.status in _REFUSALS:
                return Refused(cause.message)
            if told != (told := str(cause)):
                log.warning("cannot reach Temporal, and will keep trying", address=address, cause=told, advice=_ADVICE)
            await anyio.sleep(_AGAIN_SECONDS)


def _adopt_log() -> None:
    """The library's own lines are coloured text, wherever they go, and would spoil a log of JSON."""
    logger = logging.getLogger("temporalio")
    logger.addHandler(_Forwarder())
    forwarding = LogForwardingConfig(logger, prepend_target_on_message=False)
    Runtime.set_default(
        Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding)))
    )


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.warning("Temporal's client has trouble", cause=record.getMessage(), exc_info=record.exc_info)
