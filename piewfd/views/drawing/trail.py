"""Compute which nodes and edges of its graph a run has visited, from its stage events."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from piewf_protocol.events import EdgeSelected, Event, StageEvent, StageFinished, StageRetrying, StageStarted
from piewf_protocol.graph import Graph, GraphEdge
from piewf_protocol.scope import Frame
from piewf_protocol.states import ENDED, RunStatus

_BY_EDGE = ("condition", "preferred_label", "suggested_next", "unconditional")
_IN_PROGRESS = ("running", "waiting", "retrying")


@dataclass
class _Branches:
    """The branches of a parallel node's latest stage. The log records no edge into a branch, and not always one out."""

    started: set[str] = field(default_factory=set)
    open_ends: list[str] = field(default_factory=list)
    """The nodes at which a branch ended without choosing an edge."""


@dataclass
class Trail:
    """A run's progress through a graph: each node's state and visits, and how often each edge was taken."""

    graph: Graph
    states: dict[str, str] = field(default_factory=dict)
    """The state of each node's latest stage."""
    visits: Counter[str] = field(default_factory=Counter)
    taken: Counter[int] = field(default_factory=Counter)
    """How often each edge was taken, by its index."""
    jumps: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """The counts of the moves that followed no edge, by source, target and reason."""
    children: dict[str, "Trail"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.children = {name: Trail(node.child) for name, node in self.graph.nodes.items() if node.child}
        self._labels: dict[str, str | None] = {}
        self._branches: dict[str, _Branches] = defaultdict(_Branches)
        self._between: dict[tuple[str, str], list[int]] = {}
        for index, edge in enumerate(self.graph.edges):
            self._between.setdefault((edge.source, edge.target), []).append(index)

    def apply(self, event: StageEvent, names: list[str]) -> None:
        """Apply a stage event. `names` are the enclosing parallel or manager nodes, and then the stage's own node."""
        inside = next((index for index, name in enumerate(names[:-1]) if name in self.children), None)
        if inside is not None:
            self.children[names[inside]].apply(event, names[inside + 1 :])
            return
        name, fork = names[-1], names[-2] if len(names) > 1 else None
        match event:
            case StageStarted():
                self.states[name] = "waiting" if event.handler == "human" else "running"
                self.visits[name] += 1
                self._branches.pop(name, None)
                if fork and Frame("branch", name) in event.scope and name not in self._branches[fork].started:
                    self._branches[fork].started.add(name)
                    self._count_move(fork, name, "unconditional")
            case StageRetrying():
                self.states[name] = "retrying"
            case StageFinished():
                self.states[name], self._labels[name] = event.status, event.preferred_label
            case EdgeSelected(target=None) if fork:
                self._branches[fork].open_ends.append(name)
            case EdgeSelected(target=str(target), reason="jump") if name in self._branches:
                for branch in self._branches[name].open_ends:
                    if (branch, target) in self._between:
                        self._count_move(branch, target, "unconditional")
            case EdgeSelected(target=str(target)):
                self._count_move(name, target, event.reason or "jump")

    def mark_stopped(self, state: str) -> None:
        """Set every node that is still in progress to `state`."""
        self.states = {name: state if own in _IN_PROGRESS else own for name, own in self.states.items()}
        for child in self.children.values():
            child.mark_stopped(state)

    def _count_move(self, source: str, target: str, reason: str) -> None:
        """Count a move. The log names only an edge's ends, so the reason chooses among parallel edges."""

        def rank(edge: GraphEdge) -> tuple[bool, bool, int]:
            named = edge.label is not None and edge.label == self._labels.get(source)
            return bool(edge.condition) == (reason == "condition"), named, edge.weight

        if reason in _BY_EDGE and (indexes := self._between.get((source, target))):
            self.taken[max(indexes, key=lambda index: rank(self.graph.edges[index]))] += 1
        else:
            self.jumps[source, target, reason] += 1


def trail_of(graph: Graph, events: Iterable[Event], state: RunStatus) -> Trail:
    """Build the trail of a run from its events and its current status."""
    trail = Trail(graph)
    for event in events:
        if isinstance(event, StageEvent):
            trail.apply(event, [frame.name for frame in event.scope if frame.kind == "node"])
    if state in ENDED:
        trail.mark_stopped("failed" if state == "failed" else "cancelled")
    elif state in ("paused", "budget_exhausted", "interrupted"):
        trail.mark_stopped("paused")
    return trail
