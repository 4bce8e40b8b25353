"""The completed operations that came before a request, in its own line of work.

Pasts share their structure, so a run's take space in line with its length, and all are searched in that much time.
"""

from collections.abc import Container
from dataclasses import dataclass


@dataclass(frozen=True, eq=False, slots=True)
class _Both:
    earlier: "Past"
    later: "Past"


Past = _Both | str | None
"""Nothing, an operation's path, or two pasts."""


def join(earlier: Past, later: Past) -> Past:
    return _Both(earlier, later) if earlier and later else earlier or later


class Gaps:
    """Tells whether a past holds an operation that has not been `asked` for. An answer, once given, stands."""

    def __init__(self, asked: Container[str]) -> None:
        self._asked = asked
        self._known: dict[_Both, bool] = {}

    def within(self, past: Past) -> bool:
        stack = [past] if isinstance(past, _Both) else []
        while stack:  # a past is as deep as its run is long
            both = stack[-1]
            parts = (both.earlier, both.later)
            if unknown := [part for part in parts if isinstance(part, _Both) and part not in self._known]:
                stack += unknown
            else:
                self._known[stack.pop()] = any(map(self._has_gap, parts))
        return self._has_gap(past)

    def _has_gap(self, past: Past) -> bool:
        return self._known[past] if isinstance(past, _Both) else past is not None and past not in self._asked
