"""Writes to a child process's pipe without blocking."""

import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

import anyio

from piewfd.system.condition import Condition


class Outlet:
    """A buffered pipe writer. Data is written at once if it fits, and otherwise by the `keep_flushing` task."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._unsent = bytearray()
        self._backlog = Condition()

    @contextmanager
    def piped(self, until: AsyncExitStack) -> Iterator[int]:
        """Create the pipe, and yield its read end for starting the child. The write end closes with `until`."""
        read_end, self._pipe = os.pipe()
        until.callback(self._close, self._pipe)
        os.set_blocking(self._pipe, False)
        try:
            yield read_end
        finally:
            os.close(read_end)

    def post(self, data: bytes) -> None:
        """Write as much of `data` as the pipe takes now, and buffer the rest."""
        has_backlog = bool(self._unsent)
        self._unsent += data
        if not has_backlog:
            self._flush()
        if self._unsent:
            self._backlog.notify_all()

    async def keep_flushing(self) -> None:
        """Write buffered data whenever the pipe has room, until the pipe is closed."""
        while self._pipe is not None:
            await self._backlog.wait_for(lambda: self._unsent)
            await anyio.wait_writable(self._pipe)
            self._flush()

    def _flush(self) -> None:
        try:
            if self._pipe is not None:
                del self._unsent[: os.write(self._pipe, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # The task that reads from the child will notice that it has exited.
            self._unsent.clear()

    def _close(self, pipe: int) -> None:
        self._pipe = None
        os.close(pipe)
