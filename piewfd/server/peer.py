"""The client at the other end of a connection, as the method handlers see it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio
import psutil

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import frame
from piewf_protocol.locations import encodable_variables
from piewf_protocol.methods import Context
from piewfd.engine.launch.context import Caller
from piewfd.harnesses.pi.exchange import Exchange
from piewfd.operations.sessions import SessionSink
from piewfd.system.streams import Channel


@dataclass
class RunningAction:
    """An extension's action that this client has started: its cancel scope and its exchange with the host."""

    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    exchange: Exchange | None = None


class Peer:
    """A connected client."""

    def __init__(self, channel: Channel, pid: int) -> None:
        self.actions: dict[str, RunningAction] = {}
        self.session_sink: SessionSink | None = None
        """Queues a notification for the client. It is set only if the client has subscribed as a Pi session."""
        self._channel = channel
        self._pid = pid
        self._is_disconnected = False
        self._waits: set[anyio.CancelScope] = set()

    async def notify(self, method: str, each_params: Iterable[object]) -> None:
        """Send one notification for each of `each_params`. A slow client delays only the calling request."""
        lines = (frame({"jsonrpc": "2.0", "method": method, "params": params}) for params in each_params)
        await self._channel.send(b"".join(lines))

    @contextmanager
    def cancel_on_disconnect(self) -> Iterator[None]:
        """Cancel the block if the client disconnects. Work outside such a block, such as a launch, still finishes."""
        with anyio.CancelScope() as wait:
            self._waits.add(wait)
            try:
                if self._is_disconnected:
                    wait.cancel()
                yield
            finally:
                self._waits.remove(wait)
        if wait.cancelled_caught:
            raise anyio.BrokenResourceError

    def disconnect(self) -> None:
        self._is_disconnected = True
        for wait in self._waits:
            wait.cancel()

    async def caller(self, context: Context) -> Caller:
        """Validate a request's context, and fill in a missing folder or environment from the client's process."""
        return await anyio.to_thread.run_sync(self._caller, context)

    def _caller(self, context: Context) -> Caller:
        try:
            cwd = psutil.Process(self._pid).cwd() if context.cwd is None else context.cwd
            env = psutil.Process(self._pid).environ() if context.env is None else context.env
        except psutil.Error:
            raise WorkflowError(
                Code.INVALID_REQUEST, "The calling process cannot be read, so give `context.cwd` and `context.env`."
            ) from None
        if not os.path.isabs(cwd) or not os.path.isdir(cwd):  # noqa: PTH112, PTH117 - Unlike Path's, these take any text.
            raise WorkflowError(Code.INVALID_REQUEST, f"The launch folder {cwd!r} must be absolute, and exist.")
        if not encodable_variables({"PWD": (cwd := os.path.realpath(cwd))}):
            raise WorkflowError(Code.INVALID_REQUEST, f"The launch folder {cwd!a} is not valid UTF-8. Rename it.")
        choices = context.trusted, context.model, context.tools, context.extensions
        return Caller(cwd, encodable_variables(env), context.session_id, *choices)
