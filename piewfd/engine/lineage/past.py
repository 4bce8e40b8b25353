"""The outcomes that came before a request, in its own line of work.

Pasts share their structure, so a run's take space in line with its length, and all are searched in that much time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True, eq=False, slots=True)
class _Both:
    earlier: "Predecessors"
    later: "Predecessors"


Predecessors = _Both | str | None
"""Nothing, an operation's path, or two pasts."""


def join(earlier: Predecessors, later: Predecessors) -> Predecessors:
    return _Both(earlier, later) if earlier and later else earlier or later


class DependencyStatus(Enum):
    WHOLE = auto()
    GAP = auto()
    """A completed operation has not been asked for again."""
    WAITING = auto()
    """A failed one is being tried again, and what followed it may yet be asked for."""


class Search:
    """Gives the first finding in a past that is not `WHOLE`."""

    def __init__(self, judge: Callable[[str], DependencyStatus]) -> None:
        self._judge = judge
        self._known: dict[_Both, DependencyStatus] = {}
        self._provisional: list[_Both] = []

    def within(self, past: Predecessors) -> DependencyStatus:
        stack = [past] if isinstance(past, _Both) and past not in self._known else []
        while stack:  # a past is as deep as its run is long
            both = stack[-1]
            if unknown := [
                part for part in (both.earlier, both.later) if isinstance(part, _Both) and part not in self._known
            ]:
                stack += unknown
                continue
            first = self._finding(both.earlier)
            self._known[stack.pop()] = self._finding(both.later) if first is DependencyStatus.WHOLE else first
            if self._known[both] is not DependencyStatus.WHOLE:
                self._provisional.append(both)
        return self._finding(past)

    def look_again(self) -> None:
        """After an operation that was waited for has had its outcome."""
        while self._provisional:
            self._known.pop(self._provisional.pop(), None)

    def _finding(self, past: Predecessors) -> DependencyStatus:
        if past is None:
            return DependencyStatus.WHOLE
        return self._known[past] if isinstance(past, _Both) else self._judge(past)
