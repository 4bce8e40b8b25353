"""The client at the other end of a connection, as the method handlers see it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio
import psutil

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import frame
from piewf_protocol.locations import passable
from piewf_protocol.methods import Context
from piewfd.engine.launch.caller import Caller
from piewfd.harnesses.pi.exchange import Exchange
from piewfd.operations.sessions import Line
from piewfd.system.channel import Channel


@dataclass
class RunningAction:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    exchange: Exchange | None = None


class Peer:
    def __init__(self, channel: Channel, pid: int) -> None:
        self.actions: dict[str, RunningAction] = {}
        self.line: Line | None = None
        """If it attends as a Pi session."""
        self._channel = channel
        self._pid = pid
        self._gone = False
        self._waits: set[anyio.CancelScope] = set()

    async def notify(self, method: str, each_params: Iterable[object]) -> None:
        """Waits for a slow client, which holds up nothing but this request."""
        await self._channel.send(
            b"".join(frame({"jsonrpc": "2.0", "method": method, "params": p}) for p in each_params)
        )

    @contextmanager
    def patience(self) -> Iterator[None]:
        """Give up the block if the client goes. The rest of a request, such as a launch, is seen through."""
        with anyio.CancelScope() as wait:
            self._waits.add(wait)
            try:
                if self._gone:
                    wait.cancel()
                yield
            finally:
                self._waits.remove(wait)
        if wait.cancelled_caught:
            raise anyio.BrokenResourceError

    def leave(self) -> None:
        self._gone = True
        for wait in self._waits:
            wait.cancel()

    async def caller(self, context: Context) -> Caller:
        return await anyio.to_thread.run_sync(self._caller, context)

    def _caller(self, context: Context) -> Caller:
        try:
            cwd = psutil.Process(self._pid).cwd() if context.cwd is None else context.cwd
            env = psutil.Process(self._pid).environ() if context.env is None else context.env
        except psutil.Error:
            raise WorkflowError(
                Code.INVALID_REQUEST, "The calling process cannot be read, so give `context.cwd` and `context.env`."
            ) from None
        if not os.path.isabs(cwd) or not os.path.isdir(cwd):  # noqa: PTH112, PTH117 - these take any text
            raise WorkflowError(Code.INVALID_REQUEST, f"The launch folder {cwd!r} must be absolute, and exist.")
        if not passable({"PWD": (cwd := os.path.realpath(cwd))}):
            raise WorkflowError(Code.INVALID_REQUEST, f"The launch folder {cwd!a} is not valid UTF-8. Rename it.")
        chosen = context.trusted, context.model, context.tools, context.extensions
        return Caller(cwd, passable(env), context.session_id, *chosen)
