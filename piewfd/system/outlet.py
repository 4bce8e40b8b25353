"""A pipe to a child that is written without waiting, and without waking a task unless it is full."""

import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

import anyio

from piewfd.system.condition import Condition


class Outlet:
    def __init__(self) -> None:
        self._pipe: int | None = None
        self._unsent = bytearray()
        self._backlog = Condition()

    @contextmanager
    def piped(self, until: AsyncExitStack) -> Iterator[int]:
        """Gives the child's end, for the block in which it is started. Ours stays open until the stack closes."""
        theirs, self._pipe = os.pipe()
        until.callback(self._close, self._pipe)
        os.set_blocking(self._pipe, False)
        try:
            yield theirs
        finally:
            os.close(theirs)

    def post(self, data: bytes) -> None:
        has_backlog = bool(self._unsent)
        self._unsent += data
        if not has_backlog:
            self._flush()
        if self._unsent:
            self._backlog.notify_all()

    async def keep_flushing(self) -> None:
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
        except BrokenPipeError:  # whoever reads from the child will learn that it is gone
            self._unsent.clear()

    def _close(self, pipe: int) -> None:
        self._pipe = None
        os.close(pipe)
