"""Finds the operation that each operation had to wait for. That chain, followed from the end, is the critical path.

The log does not say which outcome led a program to a request. But a branch goes on only when something in it has ended,
and a scope is left only when its slowest branch has been. So each frame keeps the last operation that ended in it.
"""

from piewf_protocol import events
from piewf_protocol.scope import FrameId


class Predecessors:
    """Tracks the last operation that ended in each open scope."""

    def __init__(self) -> None:
        self._latest: dict[FrameId, tuple[int, str]] = {}
        self._outer: dict[FrameId, FrameId] = {}
        self._last: dict[str | None, str] = {}

    def enter_scope(self, event: events.ScopeEntered) -> None:
        place, outer = (event.emitter, event.frame), (event.emitter, event.parent)
        self._outer[place] = outer
        if outer in self._latest:
            self._latest[place] = self._latest[outer]

    def leave_scope(self, event: events.ScopeLeft) -> None:
        place = event.emitter, event.frame
        outer, latest = self._outer.pop(place, None), self._latest.pop(place, None)
        if outer and latest:
            self._latest[outer] = max(latest, self._latest.get(outer, latest))

    def record_end(self, request: events.OperationRequested, seq: int) -> None:
        self._latest[request.place] = seq, request.path
        self._last[request.parent] = request.path

    def of(self, request: events.OperationRequested) -> str | None:
        """Return the path of the operation that a new request had to wait for, if any."""
        latest = self._latest.get(request.place)
        return latest[1] if latest else None

    def last_child_of(self, parent: str | None) -> str | None:
        """Return the last child of that operation to end. For None, return the last top-level operation to end."""
        return self._last.get(parent)
