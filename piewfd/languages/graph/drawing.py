"""Draw a compiled graph as DOT, either plain or with the nodes and edges that a run has visited."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from piewf_protocol.events import EdgeSelected, Event, StageEvent, StageFinished, StageRetrying, StageStarted
from piewf_protocol.graph import SHAPES, Graph, GraphEdge
from piewf_protocol.scope import Frame
from piewf_protocol.states import ENDED, RunStatus
from piewfd.views.drawing import FAINT, TAKEN, document, quote, state_style, statement, wrapped

_BY_EDGE = ("condition", "preferred_label", "suggested_next", "unconditional")
_IN_PROGRESS = ("running", "waiting", "retrying")
# Graphviz draws an insulator through its label, so a wait node is an ellipse.
_SHAPES = {node_type: shape for shape, node_type in SHAPES.items()} | {"wait": "ellipse"}
_UNVISITED = {"color": FAINT, "fontcolor": FAINT}
_TAKEN = {"color": TAKEN, "fontcolor": TAKEN, "penwidth": 2.2, "class": "taken"}


@dataclass
class _Branches:
    """The branches of a parallel node's latest stage. The log records no edge into a branch, and not always one out."""

    started: set[str] = field(default_factory=set)
    open_ends: list[str] = field(default_factory=list)
    """The nodes at which a branch ended without choosing an edge."""


@dataclass
class _Trail:
    """A run's progress through a graph: each node's state and visits, and how often each edge was taken."""

    graph: Graph
    states: dict[str, str] = field(default_factory=dict)
    """The state of each node's latest stage."""
    visits: Counter[str] = field(default_factory=Counter)
    taken: Counter[int] = field(default_factory=Counter)
    """How often each edge was taken, by its index."""
    jumps: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """The counts of the moves that followed no edge, by source, target and reason."""
    children: dict[str, "_Trail"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.children = {name: _Trail(node.child) for name, node in self.graph.nodes.items() if node.child}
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


def draw_run(graph: Graph, events: Iterable[Event], state: RunStatus, title: str) -> str:
    """Draw a run's graph, with the nodes' states and the edges that the run took highlighted."""
    trail = _Trail(graph)
    for event in events:
        if isinstance(event, StageEvent):
            trail.apply(event, [frame.name for frame in event.scope if frame.kind == "node"])
    if state in ENDED:
        trail.mark_stopped("failed" if state == "failed" else "cancelled")
    elif state in ("paused", "budget_exhausted", "interrupted"):
        trail.mark_stopped("paused")
    return _document(trail, title, _UNVISITED)


def draw_graph(graph: Graph) -> str:
    return _document(_Trail(graph), f"{graph.name}\n{wrapped(graph.goal, 80)}".strip(), {})


def _document(trail: _Trail, title: str, unvisited: dict[str, str]) -> str:
    rankdir = trail.graph.attributes.get("rankdir")
    direction = rankdir if rankdir in ("LR", "BT", "RL") else "TB"
    return document(trail.graph.name, title, direction, _statements(trail, "", unvisited))


def _statements(trail: _Trail, prefix: str, unvisited: dict[str, str]) -> Iterator[str]:
    def arrow(source: str, target: str) -> str:
        return f"{quote(prefix + source)} -> {quote(prefix + target)}"

    for name, node in trail.graph.nodes.items():
        style: dict[str, object] = {"label": wrapped(node.label), **unvisited}
        if name in trail.states:
            style = state_style(node.label, trail.states[name], f", visit {n}" if (n := trail.visits[name]) > 1 else "")
        yield statement(quote(prefix + name), shape=_SHAPES[node.handler], **style)
    for index, edge in enumerate(trail.graph.edges):
        times = trail.taken[index]
        label = _with_count("\n".join(wrapped(text) for text in (edge.label, edge.condition) if text), times)
        yield statement(arrow(edge.source, edge.target), label=label, **(_TAKEN if times else unvisited))
    for (source, target, reason), times in trail.jumps.items():
        label = _with_count(reason.replace("_", " "), times)
        yield statement(arrow(source, target), label=label, style="dashed", constraint="false", **_TAKEN)
    for name, child in trail.children.items():
        yield f"subgraph {quote(f'cluster {prefix}{name}')} {{"
        yield statement("graph", label=child.graph.name, style="rounded,dashed", color=FAINT, fontsize=12)
        yield from _statements(child, f"{prefix}{name}/", unvisited)
        yield "}"
        for start in (node.id for node in child.graph.nodes.values() if node.handler == "start"):
            yield statement(arrow(name, f"{name}/{start}"), style="dotted", arrowhead="none", color=FAINT)


def _with_count(label: str, times: int) -> str:
    return f"{label}\n{times} times".strip() if times > 1 else label
