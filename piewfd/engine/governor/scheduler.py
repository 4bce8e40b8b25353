"""Grants slots under a concurrency ceiling: in order within a run, and evenly between runs."""

import heapq
import math
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

import anyio


class Reservation(Protocol):
    """Another resource that is granted together with a slot, so that nobody holds one while waiting for the other."""

    @property
    def key(self) -> Hashable:
        """A value that is equal for reservations which are always available or unavailable together."""

    def is_available(self) -> bool: ...

    def acquire(self) -> None: ...

    def release(self) -> None: ...


@dataclass(order=True)
class _Waiter:
    rank: int
    reservation: Reservation | None = field(compare=False)
    granted: anyio.Event = field(compare=False, default_factory=anyio.Event)
    is_dropped: bool = field(compare=False, default=False)


class Scheduler:
    """A pool of `capacity` slots, which the runs' queues compete for."""

    def __init__(self, capacity: int, group_capacity: float = math.inf) -> None:
        self.capacity = capacity
        self.active = 0
        self._group_capacity = group_capacity
        self._in_group: Counter[str] = Counter()
        self._waiting: dict[RunQueue, None] = {}
        """The queues that have waiters, with the least recently served first."""

    def resize(self, capacity: int) -> None:
        """Change the capacity. Slots that are in use stay granted, even above a lower ceiling."""
        self.capacity = capacity
        self.grant_slots()

    def group_ceiling_reached(self, group: str) -> int | None:
        """Return how many slots the group holds if that is its limit, and otherwise None."""
        return self._in_group[group] if self._in_group[group] >= self._group_capacity else None

    def review(self, changed: "RunQueue") -> None:
        """Grant what can be granted after a change to that queue's waiters, slots or limit."""
        if changed.heaps:
            self._waiting.setdefault(changed)
        else:
            self._waiting.pop(changed, None)
        self.grant_slots()
        if changed.shares_limit_with and changed.shares_limit_with.heaps:
            changed.shares_limit_with.scheduler.grant_slots()

    def grant_slots(self) -> None:
        while self.active < self.capacity and (found := self._next_to_serve()):
            queue, waiter = found
            self.add_active(queue, +1)
            if waiter.reservation:
                waiter.reservation.acquire()
            waiter.granted.set()
            queue.prune()
            del self._waiting[queue]
            if queue.heaps:
                self._waiting[queue] = None

    def add_active(self, queue: "RunQueue", change: int) -> None:
        self.active += change
        queue.active += change
        self._in_group[queue.group] += change
        if not self._in_group[queue.group]:
            del self._in_group[queue.group]

    def _next_to_serve(self) -> "tuple[RunQueue, _Waiter] | None":
        """Pick a waiter of the run with the fewest slots, so that a run of slow agents cannot take them all."""
        queues = (it for it in self._waiting if it.is_below_limit and self._in_group[it.group] < self._group_capacity)
        ready = ((queue, waiter) for queue in queues if (waiter := queue.first_ready()))
        return min(ready, key=lambda found: found[0].active, default=None)


class RunQueue:
    """One run's waiters, under its own `limit`. The queues of one `group` also share a ceiling."""

    def __init__(self, scheduler: Scheduler, group: str, limit: int = 0) -> None:
        self.scheduler = scheduler
        self.shares_limit_with: RunQueue | None = None
        """A queue of another scheduler, whose slots count against the same limit."""
        self.group = group
        self.limit = limit
        self.active = 0
        self.heaps: dict[Hashable, list[_Waiter]] = {}
        """A heap of waiters for each reservation key, so that the unavailable ones hold up no others."""

    @property
    def is_below_limit(self) -> bool:
        return self.active + (self.shares_limit_with.active if self.shares_limit_with else 0) < self.limit

    def allow(self, limit: int) -> None:
        """Set how many slots the run may hold."""
        self.limit = limit
        self.scheduler.review(self)

    def first_ready(self) -> _Waiter | None:
        heads = (heap[0] for heap in self.heaps.values())
        return min((it for it in heads if it.reservation is None or it.reservation.is_available()), default=None)

    def prune(self) -> None:
        """Remove the granted and the cancelled waiters from the front of each heap."""
        for key, heap in list(self.heaps.items()):
            while heap and (heap[0].is_dropped or heap[0].granted.is_set()):
                heapq.heappop(heap)
            if not heap:
                del self.heaps[key]

    @asynccontextmanager
    async def slot(self, rank: int) -> AsyncIterator["Slot"]:
        """Wait for a slot, and hold it during the block. The lowest rank is served first."""
        slot = Slot(self, rank)
        try:
            await slot.take()
            yield slot
        finally:
            slot.release()


class Slot:
    """One operation's handle on a slot, which it can release and wait for again any number of times."""

    def __init__(self, queue: RunQueue, rank: int) -> None:
        self._rank = rank
        self._queue = queue
        self._waiter: _Waiter | None = None

    async def take(self, rank: int | None = None) -> None:
        """Wait until the slot is granted. `rank` changes its place in the queue, unless it is queued or held."""
        if rank is not None and self._waiter is None:
            self._rank = rank
        waiter = self._waiter or self._enqueue(None)
        await waiter.granted.wait()  # it yields even for a free slot, so that it cannot overtake a waiter just woken

    def try_reserve(self, reservation: Reservation) -> bool:
        """Try to hold both the slot and the reservation. On False it holds neither, and `take` waits for both."""
        waiter = self._waiter
        has_bare_slot = waiter and waiter.granted.is_set() and not waiter.reservation
        if waiter and has_bare_slot and reservation.key not in self._queue.heaps and reservation.is_available():
            waiter.reservation = reservation
            reservation.acquire()
            return True
        self._leave()
        return self._enqueue(reservation).granted.is_set()

    def release(self) -> None:
        self._leave()
        self._queue.scheduler.review(self._queue)

    def _enqueue(self, reservation: Reservation | None) -> _Waiter:
        waiter = self._waiter = _Waiter(self._rank, reservation)
        heapq.heappush(self._queue.heaps.setdefault(reservation.key if reservation else None, []), waiter)
        self._queue.scheduler.review(self._queue)
        return waiter

    def _leave(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and waiter.granted.is_set():
            self._queue.scheduler.add_active(self._queue, -1)
            if waiter.reservation:
                waiter.reservation.release()
        elif waiter:
            waiter.is_dropped = True
            self._queue.prune()
