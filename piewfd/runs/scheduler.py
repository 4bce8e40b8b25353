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

    def review(self, changed: "Lane") -> None:
        """Take note of a change in a lane, and hand out whatever slots can be."""
        if changed.queue:
            self._waiting.setdefault(changed)
        else:
            self._waiting.pop(changed, None)
        while self._free and (lane := self._neediest()):
            self.count(lane, +1)
            lane.queue.popitem(last=False)[0].set()
            del self._waiting[lane]
            if lane.queue:
                self._waiting[lane] = None

    def count(self, lane: "Lane", change: int) -> None:
        self._free -= change
        lane.active += change
        self._in_group[lane.group] += change
        if not self._in_group[lane.group]:
            del self._in_group[lane.group]

    def _neediest(self) -> "Lane | None":
        """Fewest slots first, so that a run of slow agents cannot soak up the slots of a run of quick ones."""
        ready = (
            lane
            for lane in self._waiting
            if lane.active < lane.limit and self._in_group[lane.group] < self._group_capacity
        )
        return min(ready, key=lambda lane: lane.active, default=None)


class Lane:
    """One run's queue. Lanes in one `group` share a ceiling of their own."""

    def __init__(self, scheduler: Scheduler, group: str, limit: int = 0) -> None:
        self._scheduler = scheduler
        self.group = group
        self.limit = limit
        self.active = 0
        self.queue: OrderedDict[anyio.Event, None] = OrderedDict()

    def allow(self, limit: int) -> None:
        self.limit = limit
        self._scheduler.review(self)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator["Slot"]:
        slot = Slot(self._scheduler, self)
        try:
            await slot.take()
            yield slot
        finally:
            slot.give_up()


class Slot:
    """It can be given up and queued for again, any number of times."""

    def __init__(self, scheduler: Scheduler, lane: Lane) -> None:
        self._scheduler = scheduler
        self._lane = lane
        self._turn: anyio.Event | None = None

    async def take(self) -> None:
        if self._turn is None:
            self._turn = anyio.Event()
            self._lane.queue[self._turn] = None
            self._scheduler.review(self._lane)
        await self._turn.wait()  # yields even for a free slot, so that nobody overtakes one who was woken just before

    def give_up(self) -> None:
        turn, self._turn = self._turn, None
        if turn is None:
            return
        if turn.is_set():
            self._scheduler.count(self._lane, -1)
        else:
            del self._lane.queue[turn]
        self._scheduler.review(self._lane)
