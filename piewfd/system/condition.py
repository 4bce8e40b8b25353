"""Waits for a predicate on state that another task changes."""

from collections.abc import Callable

import anyio


class Condition:
    """A condition variable without a lock, for tasks of one event loop.

    `notify_all` wakes every waiter, so keep one for each kind of change.
    """

    def __init__(self) -> None:
        self._next: anyio.Event | None = None

    def notify_all(self) -> None:
        """Make every waiter test its predicate again."""
        if self._next is not None:
            self._next.set()
            self._next = None

    async def wait(self) -> None:
        """Wait for the next `notify_all`."""
        self._next = self._next or anyio.Event()
        await self._next.wait()

    async def wait_for(self, predicate: Callable[[], object]) -> None:
        """Return once the predicate is true, which may be at once."""
        while not predicate():
            await self.wait()
