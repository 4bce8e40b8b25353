"""Which operation each one had to wait for. Followed back from the last, that is the critical path.

The log does not say which outcome led a program to a request. But a branch goes on only when something in it has ended,
and a scope is left only when its slowest branch has been. So each frame keeps the last operation that ended in it.
"""

from piewf_protocol import events
from piewf_protocol.scope import Place


class Precedence:
    def __init__(self) -> None:
        self._latest: dict[Place, tuple[int, str]] = {}
        self._outer: dict[Place, Place] = {}
        self._last: dict[str | None, str] = {}

    def enter(self, event: events.ScopeEntered) -> None:
        place, outer = (event.emitter, event.frame), (event.emitter, event.parent)
        self._outer[place] = outer
        if outer in self._latest:
            self._latest[place] = self._latest[outer]

    def leave(self, event: events.ScopeLeft) -> None:
        place = event.emitter, event.frame
        outer, latest = self._outer.pop(place, None), self._latest.pop(place, None)
        if outer and latest:
            self._latest[outer] = max(latest, self._latest.get(outer, latest))

    def end(self, request: events.OperationRequested, seq: int) -> None:
        self._latest[request.place] = seq, request.path
        self._last[request.parent] = request.path

    def before(self, request: events.OperationRequested) -> str | None:
        latest = self._latest.get(request.place)
        return latest[1] if latest else None

    def last_of(self, parent: str | None) -> str | None:
        """Of an operation's children, or of the run's own operations."""
        return self._last.get(parent)
