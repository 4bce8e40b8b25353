"""Where a run has been in its graph, folded from the events of its stages."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from piewf_protocol.events import EdgeSelected, Event, StageEvent, StageFinished, StageRetrying, StageStarted
from piewf_protocol.graph import Graph, GraphEdge
from piewf_protocol.scope import Frame
from piewf_protocol.states import ENDED, RunStatus

_BY_EDGE = ("condition", "preferred_label", "suggested_next", "unconditional")
_UNDER_WAY = ("running", "waiting", "retrying")


@dataclass
class _Fan:
    """The branches of a parallel node's latest stage. The log has no edge into one, nor always out of it."""

    begun: set[str] = field(default_factory=set)
    loose: list[str] = field(default_factory=list)
    """The nodes at which a branch ended without choosing an edge."""


@dataclass
class Trail:
    graph: Graph
    states: dict[str, str] = field(default_factory=dict)
    """Of each node's latest stage."""
    visits: Counter[str] = field(default_factory=Counter)
    taken: Counter[int] = field(default_factory=Counter)
    """By the edge's index."""
    leaps: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """Moves that followed no edge: from, to, and why."""
    children: dict[str, "Trail"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.children = {name: Trail(node.child) for name, node in self.graph.nodes.items() if node.child}
        self._labels: dict[str, str | None] = {}
        self._fans: dict[str, _Fan] = defaultdict(_Fan)
        self._between: dict[tuple[str, str], list[int]] = {}
        for index, edge in enumerate(self.graph.edges):
            self._between.setdefault((edge.source, edge.target), []).append(index)

    def follow(self, event: StageEvent, names: list[str]) -> None:
        """`names` are the nodes in the event's scope: a branch is inside its parallel node, a child inside its own."""
        inside = next((index for index, name in enumerate(names[:-1]) if name in self.children), None)
        if inside is not None:
            self.children[names[inside]].follow(event, names[inside + 1 :])
            return
        name, fork = names[-1], names[-2] if len(names) > 1 else None
        match event:
            case StageStarted():
                self.states[name] = "waiting" if event.handler == "human" else "running"
                self.visits[name] += 1
                self._fans.pop(name, None)
                if fork and Frame("branch", name) in event.scope and name not in self._fans[fork].begun:
                    self._fans[fork].begun.add(name)
                    self._take(fork, name, "unconditional")
            case StageRetrying():
                self.states[name] = "retrying"
            case StageFinished():
                self.states[name], self._labels[name] = event.status, event.preferred_label
            case EdgeSelected(target=None) if fork:
                self._fans[fork].loose.append(name)
            case EdgeSelected(target=str(target), reason="jump") if name in self._fans:
                for branch in self._fans[name].loose:
                    if (branch, target) in self._between:
                        self._take(branch, target, "unconditional")
            case EdgeSelected(target=str(target)):
                self._take(name, target, event.reason or "jump")

    def halt(self, state: str) -> None:
        self.states = {name: state if own in _UNDER_WAY else own for name, own in self.states.items()}
        for child in self.children.values():
            child.halt(state)

    def _take(self, source: str, target: str, reason: str) -> None:
        """The log names an edge by its ends. Of several between the same two, this picks by the reason."""

        def fit(edge: GraphEdge) -> tuple[bool, bool, int]:
            named = edge.label is not None and edge.label == self._labels.get(source)
            return bool(edge.condition) == (reason == "condition"), named, edge.weight

        if reason in _BY_EDGE and (indexes := self._between.get((source, target))):
            self.taken[max(indexes, key=lambda index: fit(self.graph.edges[index]))] += 1
        else:
            self.leaps[source, target, reason] += 1


def trail_of(graph: Graph, events: Iterable[Event], state: RunStatus) -> Trail:
    trail = Trail(graph)
    for event in events:
        if isinstance(event, StageEvent):
            trail.follow(event, [frame.name for frame in event.scope if frame.kind == "node"])
    if state in ENDED:
        trail.halt("failed" if state == "failed" else "cancelled")
    elif state in ("paused", "budget_exhausted", "interrupted"):
        trail.halt("paused")
    return trail
