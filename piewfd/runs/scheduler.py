"""Shares a ceiling between runs: first come, first served within a run, and evenly between runs."""

from collections import Counter, OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


class Scheduler:
    def __init__(self, capacity: int, group_capacity: int) -> None:
        self._free = capacity
        self._group_capacity = group_capacity
        self._in_group: Counter[str] = Counter()
        self._waiting: dict[Lane, None] = {}
        """Lanes with a queue, the one that was served longest ago first."""

    def _admit(self) -> None:
        while self._free and (lane := self._neediest()):
            self._count(lane, +1)
            lane.queue.popitem(last=False)[0].set()
            del self._waiting[lane]
            if lane.queue:
                self._waiting[lane] = None

    def _neediest(self) -> "Lane | None":
        """Fewest slots first, so that a run of slow agents cannot soak up the slots of a run of quick ones."""
        ready = (lane for lane in self._waiting if lane.ready and self._in_group[lane.group] < self._group_capacity)
        return min(ready, key=lambda lane: lane.active, default=None)

    def _count(self, lane: "Lane", change: int) -> None:
        self._free -= change
        lane.active += change
        self._in_group[lane.group] += change
        if not self._in_group[lane.group]:
            del self._in_group[lane.group]

    @asynccontextmanager
    async def slot(self, lane: "Lane") -> AsyncIterator[None]:
        turn = anyio.Event()
        lane.queue[turn] = None
        self._waiting.setdefault(lane)
        self._admit()
        try:
            if not turn.is_set():
                await turn.wait()
            yield
        finally:
            if turn.is_set():
                self._count(lane, -1)
                self._admit()
            else:
                del lane.queue[turn]
                if not lane.queue:
                    del self._waiting[lane]


class Lane:
    """One run's queue. Lanes in one `group` share a ceiling of their own."""

    def __init__(self, limit: int, group: str) -> None:
        self.limit = limit
        self.group = group
        self.active = 0
        self.queue: OrderedDict[anyio.Event, None] = OrderedDict()

    @property
    def ready(self) -> bool:
        return self.active < self.limit
