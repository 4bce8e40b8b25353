"""Sets of outcomes, as a graph in which each outcome points at those that its call depended on.

A set stands for its members and all that they depend on. Equal unions are one object, so comparing the dependencies of
a call that has not changed takes constant time, and a run's graph takes linear space.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from piewf_protocol.events import OperationRequested

_FIRST, _SECOND, _BOTH = 1, 2, 3


@dataclass(eq=False, slots=True)
class Node:
    """An outcome, or a union."""

    number: int
    """Is higher than its parents'."""
    run: int
    """The number of the latest run that made one of its outcomes."""
    parents: frozenset["Node"]
    is_outcome: bool = False


class Dependencies(NamedTuple):
    """One set of outcomes, in two graphs. They differ only in what counts as the same outcome."""

    exact: Node
    """An operation that runs again has another outcome."""
    loose: Node
    """One that is only repeated keeps its outcome: a failure that fails again, and the commands that follow it."""


_EMPTY = Node(0, 0, frozenset())
NOTHING = Dependencies(_EMPTY, _EMPTY)


class DependencyGraph:
    """Makes and compares the sets of all the runs of a lineage."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._unions: dict[frozenset[Node], Node] = {}
        self._compared: dict[tuple[Node, Node], bool] = {}

    def outcome(self, after: Node, run: int) -> Node:
        return Node(next(self._numbers), run, frozenset({after}), is_outcome=True)

    def union(self, sets: list[Dependencies]) -> Dependencies:
        if len(sets) == 1:
            return sets[0]
        return Dependencies(self._union(each.exact for each in sets), self._union(each.loose for each in sets))

    def _union(self, nodes: Iterable[Node]) -> Node:
        members = set(nodes) - {_EMPTY}
        members -= {parent for each in members if each.is_outcome for parent in each.parents}
        if len(members) < 2:
            return members.pop() if members else _EMPTY
        if (key := frozenset(members)) not in self._unions:
            self._unions[key] = Node(next(self._numbers), max(each.run for each in key), key)
        return self._unions[key]

    def are_equal(self, first: Node, second: Node) -> bool:
        """Tell whether two sets hold the same outcomes, however they were put together."""
        if first is second or first.run != second.run:
            return first is second
        if (first, second) not in self._compared:
            self._compared[first, second] = _hold_same_outcomes(first, second)
            if self._compared[first, second] and first.is_outcome:
                # A shortcut, or each step of a loop that awaits one old promise would search all the steps before it.
                first.parents |= {each for each in second.parents if each.number < first.number}
        return self._compared[first, second]


def _hold_same_outcomes(first: Node, second: Node) -> bool:
    """Walk down from both, the latest node first, until all that is left is reached from both. Git finds bases so."""
    sides = {first: _FIRST, second: _SECOND}
    queue, one_sided = sorted((-each.number, each) for each in sides), 2
    while one_sided:
        node = heapq.heappop(queue)[1]
        if (side := sides[node]) != _BOTH:
            if node.is_outcome:
                return False
            one_sided -= 1
        for parent in node.parents:
            if parent not in sides:
                sides[parent] = side
                one_sided += side != _BOTH
                heapq.heappush(queue, (-parent.number, parent))
            elif sides[parent] not in (side, _BOTH):
                sides[parent] = _BOTH
                one_sided -= 1
    return True


def followers_of(outcomes: Iterable[Dependencies]) -> Callable[[Dependencies], bool]:
    """Return a test of whether a set holds any of those outcomes. All its uses together take linear time."""
    known = {each.exact: True for each in outcomes}

    def holds_any(dependencies: Dependencies) -> bool:
        stack = [dependencies.exact]
        while stack:  # no recursion, since the graph is as deep as its run is long
            if stack[-1] in known:
                stack.pop()
            elif unknown := [each for each in stack[-1].parents if each not in known]:
                stack += unknown
            else:
                known[stack[-1]] = any(known[each] for each in stack[-1].parents)
        return known[dependencies.exact]

    return holds_any


class ProgramDependencies:
    """Works out what each call of one program depends on, in the two ways in which a log can say so."""

    def __init__(self, graph: DependencyGraph, start: Dependencies) -> None:
        """`start` is what the operation that runs the program depends on."""
        self._graph, self._start = graph, start
        self._outcomes: dict[int, Dependencies] = {}
        self._groups: list[Dependencies] = []
        self._grouped_for: str | None = None
        self._frames = {0: start}
        self._outer: dict[int, int] = {}

    def awaited_by(self, request: OperationRequested) -> Dependencies | None:
        """Return what the call's code has awaited, if its program can tell."""
        if request.after is None:
            return None
        if self._grouped_for != request.path:  # a request is seen twice: to decide on it, and once it is logged
            self._grouped_for = request.path
            for group in request.groups:
                self._groups.append(self._named(group))
        return self._named(request.after)

    def _named(self, names: list[int]) -> Dependencies:
        sets = [self._outcomes[name] if name > 0 else self._groups[-name - 1] for name in names]
        return self._graph.union(sets or [self._start])

    def in_frame(self, frame: int) -> Dependencies:
        """Return the outcomes so far of that frame, of those around it, and of those that have ended in it."""
        return self._frames[frame]

    def enter(self, frame: int, outer: int) -> None:
        self._frames[frame], self._outer[frame] = self._frames[outer], outer

    def leave(self, frame: int) -> None:
        self._add(self._outer[frame], self._frames[frame])

    def settle(self, call: int, frame: int, outcome: Dependencies) -> None:
        self._outcomes[call] = outcome
        self._add(frame, outcome)

    def _add(self, frame: int, more: Dependencies) -> None:
        self._frames[frame] = self._graph.union([self._frames[frame], more])
