"""Waiting for a condition on state that another task changes."""

from collections.abc import Callable

import anyio


class Changes:
    """Each `announce` wakes every waiter, so keep one of these for each kind of change."""

    def __init__(self) -> None:
        self._next: anyio.Event | None = None

    def announce(self) -> None:
        if self._next is not None:
            self._next.set()
            self._next = None

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._next = self._next or anyio.Event()
            await self._next.wait()
