"""Draw a graph, either plain or with a run's progress."""

from collections.abc import Iterator

from piewf_protocol.graph import SHAPES, Graph, GraphEdge
from piewfd.views.drawing.dot import FAINT, TAKEN, document, quote, state_style, statement, wrapped
from piewfd.views.drawing.trail import Trail

# Graphviz draws an insulator through its label, so a wait node is an ellipse.
_SHAPES = {node_type: shape for shape, node_type in SHAPES.items()} | {"wait": "ellipse"}
_UNVISITED = {"color": FAINT, "fontcolor": FAINT}
_TAKEN = {"color": TAKEN, "fontcolor": TAKEN, "penwidth": 2.2, "class": "taken"}


def draw_graph(graph: Graph) -> str:
    return _document(Trail(graph), f"{graph.name}\n{wrapped(graph.goal, 80)}".strip(), {})


def draw_trail(trail: Trail, title: str) -> str:
    """Draw a graph with the nodes' states and the edges that the run took highlighted."""
    return _document(trail, title, _UNVISITED)


def _document(trail: Trail, title: str, unvisited: dict[str, str]) -> str:
    rankdir = trail.graph.attributes.get("rankdir")
    direction = rankdir if rankdir in ("LR", "BT", "RL") else "TB"
    return document(trail.graph.name, title, direction, _statements(trail, "", unvisited))


def _statements(trail: Trail, prefix: str, unvisited: dict[str, str]) -> Iterator[str]:
    def arrow(source: str, target: str) -> str:
        return f"{quote(prefix + source)} -> {quote(prefix + target)}"

    for name, node in trail.graph.nodes.items():
        style: dict[str, object] = {"label": wrapped(node.label), **unvisited}
        if name in trail.states:
            style = state_style(node.label, trail.states[name], f", visit {n}" if (n := trail.visits[name]) > 1 else "")
        yield statement(quote(prefix + name), shape=_SHAPES[node.handler], **style)
    for index, edge in enumerate(trail.graph.edges):
        times = trail.taken[index]
        label = _with_count(_caption(edge), times)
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


def _caption(edge: GraphEdge) -> str:
    return "\n".join(wrapped(text) for text in (edge.label, edge.condition) if text)


def _with_count(label: str, times: int) -> str:
    return f"{label}\n{times} times".strip() if times > 1 else label
