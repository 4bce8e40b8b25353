"""Decides when a retry's program gets each reused outcome. No I/O.

They come at once, in the order that they had. But one that came at once would win any race against work that runs anew.
So during such a race each takes as long as it first did, on a clock that skips ahead at all other times.
"""

import heapq

Order = tuple[int, ...]

_TIE_SECONDS = 0.1  # Outcomes that are due this close together keep their old order, which the log has exactly.


class ReuseQueue:
    """The calls of one program that wait to be reused."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._by_order: list[tuple[Order, str]] = []
        self._by_time: list[tuple[float, Order, str]] = []
        self._nearly_due: list[tuple[Order, str]] = []
        self._skipped = 0.0

    def __bool__(self) -> bool:
        return bool(self._due)

    def add(self, path: str, order: Order, seconds: float, now: float) -> None:
        self._due[path] = due = now + self._skipped + seconds
        heapq.heappush(self._by_order, (order, path))
        heapq.heappush(self._by_time, (due, order, path))

    def remove(self, path: str) -> None:
        self._due.pop(path, None)

    def take(self, path: str, now: float) -> None:
        """Remove a call, and skip ahead to when it is due."""
        self._skipped = max(self._skipped, self._due.pop(path) - now)

    def first(self) -> str:
        return self._first_of(self._by_order)

    def first_in_race(self, now: float) -> tuple[str, float]:
        """Return the call to reuse next if each takes its time, and in how many seconds."""
        now += self._skipped
        while self._by_time and (self._by_time[0][0] <= now + _TIE_SECONDS or self._by_time[0][2] not in self._due):
            heapq.heappush(self._nearly_due, heapq.heappop(self._by_time)[1:])
        path = self._first_of(self._nearly_due) or self._by_time[0][2]
        return path, max(self._due[path] - now, 0)

    def first_due(self, now: float) -> str:
        """Return the call that would be reused next if each took its time."""
        return self.first_in_race(now + self.first_in_race(now)[1])[0]

    def _first_of(self, heap: list[tuple[Order, str]]) -> str:
        while heap and heap[0][1] not in self._due:
            heapq.heappop(heap)
        return heap[0][1] if heap else ""
