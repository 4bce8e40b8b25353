"""Decides when a retry's program gets each reused outcome. No I/O.

They come at once, in the order that they had. But one that came at once would win any race against work that runs anew.
So during such a race each takes as long as it first did, on a clock that skips ahead at all other times.
"""

import heapq

from piewfd.engine.lineage.records import Record
from piewfd.model.operation import Operation

Order = tuple[int, ...]

_TIE_SECONDS = 0.1  # Outcomes that are due this close together keep their old order, which the log has exactly.


class Pacer:
    """Follows the open calls of one program, and queues those that are to be reused."""

    def __init__(self, outer: "Pacer | None" = None, parent: str | None = None) -> None:
        """`outer` is that of the program which has called this one, as the operation `parent`."""
        self._outer, self._parent = outer, parent
        self.is_racing = False
        self._timers: set[str] = set()
        self._new_work: set[str] = set()
        self._sources: set[tuple[str, str]] = set()
        """The runs that outcomes are reused from, each with the one that paid."""
        self._due: dict[str, float] = {}
        self._queued_at: dict[str, float] = {}
        self._by_order: list[tuple[Order, str]] = []
        self._by_time: list[tuple[float, Order, str]] = []
        self._nearly_due: list[tuple[Order, str]] = []
        self._skipped = 0.0

    @property
    def has_queue(self) -> bool:
        return bool(self._due)

    def note_open(self, operation: Operation) -> None:
        cause, is_timer = operation.request.cause, operation.policy.background
        if is_timer:
            self._timers.add(operation.path)
        if cause and not (is_timer and cause == "unfinished"):  # a timer that never fired is the same deadline again
            self._new_work.add(operation.path)

    def queue(self, path: str, source: Record, rank: int, now: float) -> None:
        order, due = (rank, *source.order), now + self._skipped + source.seconds
        self._due[path], self._queued_at[path] = due, now + self._skipped
        self._sources.add((source.run_id, source.origin.run_id))
        heapq.heappush(self._by_order, (order, path))
        heapq.heappush(self._by_time, (due, order, path))

    def take(self, path: str, now: float) -> None:
        """Remove a call from the queue, and skip ahead to when it is due."""
        self._skipped = max(self._skipped, self._due.pop(path) - now)

    def refuse(self, path: str, now: float) -> None:
        """Remove a call that must run after all. It starts late, so in a race those made with it start again too."""
        made = self._queued_at[path]
        self.forget(path)
        if self._has_race() and (delay := now + self._skipped - made) > _TIE_SECONDS:
            for rival in (each for each in self._due if abs(self._queued_at[each] - made) <= _TIE_SECONDS):
                self._due[rival] += delay
                self._queued_at[rival] += delay
            self._by_time = sorted((self._due[it], order, it) for order, it in self._by_order if it in self._due)
            self._nearly_due.clear()

    def forget(self, path: str) -> None:
        self._due.pop(path, None)
        self._queued_at.pop(path, None)
        self._timers.discard(path)
        self._new_work.discard(path)

    def next(self, now: float | None) -> tuple[str | None, float | None]:
        """Return the call to reuse next, if any, and in how many seconds. A plan has no clock, and no timer fires."""
        if not self._due:
            return None, None
        first = self._first_of(self._by_order)
        if self._has_race() and self._has_new_work():
            if now is not None:
                return self._first_in_race(now)
            return (None, None) if first in self._timers else (first, 0)
        if self._has_race() and len(self._sources) > 1:  # no log has the order of outcomes from different runs
            first, _ = self._first_in_race((now or 0) + self._first_in_race(now or 0)[1])
        return first, 0

    def _has_race(self) -> bool:
        return bool(self.is_racing or self._timers or (self._outer and self._outer._has_race()))

    def _has_new_work(self, besides: str | None = None) -> bool:
        is_own = len(self._new_work) > (besides in self._new_work)
        return is_own or bool(self._outer and self._outer._has_new_work(besides=self._parent))

    def _first_in_race(self, now: float) -> tuple[str, float]:
        now += self._skipped
        while self._by_time and (self._by_time[0][0] <= now + _TIE_SECONDS or self._by_time[0][2] not in self._due):
            heapq.heappush(self._nearly_due, heapq.heappop(self._by_time)[1:])
        path = self._first_of(self._nearly_due) or self._by_time[0][2]
        return path, max(self._due[path] - now, 0)

    def _first_of(self, heap: list[tuple[Order, str]]) -> str:
        while heap and heap[0][1] not in self._due:
            heapq.heappop(heap)
        return heap[0][1] if heap else ""
