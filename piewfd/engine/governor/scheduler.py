"""Shares a ceiling between runs: first come, first served within a run, and evenly between runs."""

import heapq
import math
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

import anyio


class Claim(Protocol):
    """What a slot is of no use without. Both are granted at once, so nobody sits on one to wait for the other."""

    @property
    def key(self) -> Hashable:
        """Claims of one key have room or lack it together."""

    def has_room(self) -> bool: ...

    def take(self) -> None: ...

    def release(self) -> None: ...


@dataclass(order=True)
class _Turn:
    rank: int
    claim: Claim | None = field(compare=False)
    granted: anyio.Event = field(compare=False, default_factory=anyio.Event)
    is_dropped: bool = field(compare=False, default=False)


class Scheduler:
    def __init__(self, capacity: int, group_capacity: float = math.inf) -> None:
        self.capacity = capacity
        self.active = 0
        self._group_capacity = group_capacity
        self._in_group: Counter[str] = Counter()
        self._waiting: dict[RunQueue, None] = {}
        """Lanes with a queue, the one that was served longest ago first."""

    def resize(self, capacity: int) -> None:
        """What is at work goes on, even above a lower ceiling."""
        self.capacity = capacity
        self.hand_out()

    def group_ceiling_reached(self, group: str) -> int | None:
        return self._in_group[group] if self._in_group[group] >= self._group_capacity else None

    def review(self, changed: "RunQueue") -> None:
        if changed.queues:
            self._waiting.setdefault(changed)
        else:
            self._waiting.pop(changed, None)
        self.hand_out()
        if changed.shares_limit_with and changed.shares_limit_with.queues:
            changed.shares_limit_with.scheduler.hand_out()

    def hand_out(self) -> None:
        while self.active < self.capacity and (found := self._neediest()):
            lane, turn = found
            self.count(lane, +1)
            if turn.claim:
                turn.claim.take()
            turn.granted.set()
            lane.prune()
            del self._waiting[lane]
            if lane.queues:
                self._waiting[lane] = None

    def count(self, lane: "RunQueue", change: int) -> None:
        self.active += change
        lane.active += change
        self._in_group[lane.group] += change
        if not self._in_group[lane.group]:
            del self._in_group[lane.group]

    def _neediest(self) -> "tuple[RunQueue, _Turn] | None":
        """Fewest slots first, so that a run of slow agents cannot soak up the slots of a run of quick ones."""
        ready = (
            (lane, turn)
            for lane in self._waiting
            if lane.has_room and self._in_group[lane.group] < self._group_capacity and (turn := lane.next())
        )
        return min(ready, key=lambda found: found[0].active, default=None)


class RunQueue:
    """One run's queue. Lanes in one `group` share a ceiling of their own."""

    def __init__(self, scheduler: Scheduler, group: str, limit: int = 0) -> None:
        self.scheduler = scheduler
        self.shares_limit_with: RunQueue | None = None
        """A lane of another scheduler, with which it shares its limit."""
        self.group = group
        self.limit = limit
        self.active = 0
        self.queues: dict[Hashable, list[_Turn]] = {}
        """A heap for each kind of claim, so that those which lack room hold up no other."""

    @property
    def has_room(self) -> bool:
        return self.active + (self.shares_limit_with.active if self.shares_limit_with else 0) < self.limit

    def allow(self, limit: int) -> None:
        self.limit = limit
        self.scheduler.review(self)

    def next(self) -> _Turn | None:
        heads = (queue[0] for queue in self.queues.values())
        return min((turn for turn in heads if turn.claim is None or turn.claim.has_room()), default=None)

    def prune(self) -> None:
        for key, queue in list(self.queues.items()):
            while queue and (queue[0].is_dropped or queue[0].granted.is_set()):
                heapq.heappop(queue)
            if not queue:
                del self.queues[key]

    @asynccontextmanager
    async def slot(self, rank: int) -> AsyncIterator["Slot"]:
        """The lowest rank is served first."""
        slot = Slot(self.scheduler, self, rank)
        try:
            await slot.take()
            yield slot
        finally:
            slot.give_up()


class Slot:
    """It can be given up and queued for again, any number of times."""

    def __init__(self, scheduler: Scheduler, lane: RunQueue, rank: int) -> None:
        self._rank = rank
        self._scheduler = scheduler
        self._lane = lane
        self._turn: _Turn | None = None

    async def take(self, rank: int | None = None) -> None:
        if rank is not None and self._turn is None:
            self._rank = rank
        turn = self._turn or self._queue(None)
        await turn.granted.wait()  # yields even for a free slot, so that nobody overtakes one who was woken just before

    def claim(self, claim: Claim) -> bool:
        """Tells whether it has both now. If not, it has neither, and `take` waits for them."""
        turn = self._turn
        if (
            turn
            and turn.granted.is_set()
            and not turn.claim
            and claim.key not in self._lane.queues
            and claim.has_room()
        ):
            turn.claim = claim
            claim.take()
            return True
        self._leave()
        return self._queue(claim).granted.is_set()

    def give_up(self) -> None:
        self._leave()
        self._scheduler.review(self._lane)

    def _queue(self, claim: Claim | None) -> _Turn:
        turn = self._turn = _Turn(self._rank, claim)
        heapq.heappush(self._lane.queues.setdefault(claim.key if claim else None, []), turn)
        self._scheduler.review(self._lane)
        return turn

    def _leave(self) -> None:
        turn, self._turn = self._turn, None
        if turn and turn.granted.is_set():
            self._scheduler.count(self._lane, -1)
            if turn.claim:
                turn.claim.release()
        elif turn:
            turn.is_dropped = True
            self._lane.prune()
