"""Tracks what a call may depend on: the outcomes that its program had received when it made the call.

Those are the earlier outcomes in its own scope, in the enclosing scopes, and in the branches that had ended. A parallel
branch does not depend on its siblings. The sets are trees that share their nodes, so storing and searching all of a
run's takes linear space and time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from piewf_protocol.scope import FrameId

Fact = TypeVar("Fact")


@dataclass(frozen=True, eq=False, slots=True)
class _Pair:
    earlier: "Predecessors"
    later: "Predecessors"


Predecessors = _Pair | str | None
"""The operations that came before a call, in order: none, one path, or two such sets joined."""


def concatenate(earlier: Predecessors, later: Predecessors) -> Predecessors:
    return _Pair(earlier, later) if earlier and later else earlier or later


class Status(Enum):
    """Whether the present run has repeated an earlier call's predecessors."""

    SATISFIED = auto()
    MISSING = auto()
    """One of them had completed, and has not been requested again."""
    PENDING = auto()
    """One of them had failed and is running again, so those after it may yet be requested."""


class PredecessorSearch:
    """Finds the first predecessor whose status is not `SATISFIED`, and caches the answer for each subtree."""

    def __init__(self, status_of_path: Callable[[str], Status]) -> None:
        self._status_of_path = status_of_path
        self._known: dict[_Pair, Status] = {}
        self._provisional: list[_Pair] = []

    def status_of(self, predecessors: Predecessors) -> Status:
        stack = [predecessors] if isinstance(predecessors, _Pair) and predecessors not in self._known else []
        while stack:  # no recursion, since the tree is as deep as its run is long
            pair = stack[-1]
            parts = pair.earlier, pair.later
            if unknown := [part for part in parts if isinstance(part, _Pair) and part not in self._known]:
                stack += unknown
                continue
            first = self._cached_status(pair.earlier)
            self._known[stack.pop()] = self._cached_status(pair.later) if first is Status.SATISFIED else first
            if self._known[pair] is not Status.SATISFIED:
                self._provisional.append(pair)
        return self._cached_status(predecessors)

    def forget_unsatisfied(self) -> None:
        """Forget the cached answers other than `SATISFIED`. Call it when a retried operation has its outcome."""
        while self._provisional:
            self._known.pop(self._provisional.pop(), None)

    def _cached_status(self, predecessors: Predecessors) -> Status:
        if predecessors is None:
            return Status.SATISFIED
        return self._known[predecessors] if isinstance(predecessors, _Pair) else self._status_of_path(predecessors)


class ScopeDataflow(Generic[Fact]):
    """One fact for each scope. A scope starts with its parent's fact, and is joined into the parent when it ends."""

    def __init__(self, nothing: Fact, join: Callable[[Fact, Fact], Fact]) -> None:
        self._join = join
        self._known: dict[FrameId, Fact] = {(None, 0): nothing}
        self._outer: dict[FrameId, FrameId] = {}

    def at(self, place: FrameId) -> Fact:
        return self._known[place]

    def add(self, place: FrameId, fact: Fact) -> None:
        self._known[place] = self._join(self._known[place], fact)

    def enter(self, place: FrameId, outer: FrameId) -> None:
        self._outer[place] = outer
        self._known[place] = self._known[outer]

    def leave(self, place: FrameId) -> None:
        self.add(self._outer[place], self._known[place])
