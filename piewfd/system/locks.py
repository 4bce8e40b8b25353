"""Locks that are looked up by name."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


class Locks:
    """A lock for each name, which exists only while a task holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: dict[str, anyio.Lock] = {}
        self._users: Counter[str] = Counter()

    @asynccontextmanager
    async def on(self, name: str) -> AsyncIterator[None]:
        """Hold the lock called `name` during the block."""
        if name not in self._locks:
            self._locks[name] = anyio.Lock(fast_acquire=True)
        self._users[name] += 1
        try:
            async with self._locks[name]:
                yield
        finally:
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name], self._locks[name]
