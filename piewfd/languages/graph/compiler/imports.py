"""Expand `node [import="file"]`, which replaces a placeholder node with another graph's nodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from piewfd.languages.graph.compiler.attributes import PROPERTIES
from piewfd.languages.graph.compiler.diagnostics import CompileError, Diagnostics, quoted
from piewfd.languages.graph.compiler.parser import Edge, Element, Node, ParsedGraph, class_name

_INHERITED_KEYS = (*PROPERTIES, "fidelity", "max_retries", "thread_id")
_ROUTING_KEYS = ("condition", "label", "weight", "fidelity", "thread_id", "loop_restart", "freeform")
NODE_REFERENCES = ("retry_target", "fallback_retry_target", "human.default_choice")
_error = partial(CompileError, "import_error")


@dataclass(frozen=True)
class _Splice:
    """The renamed nodes and edges that replace a placeholder, and the IDs of the first and last of those nodes."""

    nodes: list[Node]
    edges: list[Edge]
    entry: str
    last: str


def splice_imports(parsed: ParsedGraph, read: Callable[[Node], ParsedGraph], diagnostics: Diagnostics) -> None:
    """Replace each placeholder with the graph that `read` returns for it. One that fails stays, so lint can run."""
    looping = {edge.source for edge in parsed.edges if edge.source == edge.target}
    splices: dict[str, _Splice] = {}
    for node in parsed.nodes.values():
        if "import" in node.attributes:
            try:
                _check_placeholder(node, node.id in looping)
                splices[node.id] = _build_splice(node, read(node), diagnostics)
            except CompileError as error:
                diagnostics.record(error)
    if not splices:
        return
    for name in [name for name, splice in splices.items() if not splice.nodes]:
        del splices[name]
        _bypass(parsed, name, diagnostics)
    entries = {name: splice.entry for name, splice in splices.items()}
    lasts = {name: splice.last for name, splice in splices.items()}
    for element in (parsed, *parsed.nodes.values()):
        _rename_references(element, entries)
    parsed.edges = [
        *(edge for splice in splices.values() for edge in splice.edges),
        *(
            _with_endpoints(edge, lasts.get(edge.source, edge.source), entries.get(edge.target, edge.target))
            for edge in parsed.edges
        ),
    ]
    parsed.nodes = {
        node.id: node
        for name, own in parsed.nodes.items()
        for node in (splices[name].nodes if name in splices else [own])
    }


def _check_placeholder(node: Node, loops: bool) -> None:
    if loops:
        raise _error(node.location, f"The import `{node.id}` has an edge to itself.", "Loop through another node.")
    for key in node.attributes:
        if key not in ("import", "class", *_INHERITED_KEYS):
            fix = f"Set it in the imported file. An import accepts: class, {', '.join(_INHERITED_KEYS)}."
            raise _error(node.locate(key), f"The import `{node.id}` does not accept {quoted(key)}.", fix)


def _build_splice(placeholder: Node, imported: ParsedGraph, diagnostics: Diagnostics) -> _Splice:
    """Prefix the imported nodes with the placeholder's ID, apply its defaults, and drop the start and exit."""
    first, final = _boundary_edges(imported)
    ends = (first.source, final.target)
    names = {name: f"{placeholder.id}.{name}" for name in imported.nodes if name not in ends}
    if names and first is final:
        message = "The start of an imported graph leads straight to its exit, so its other nodes never run."
        raise _error(first.location, message, "Connect the start to the first of them.")
    defaults = {key: value for key, value in placeholder.attributes.items() if key in _INHERITED_KEYS}
    classes = placeholder.classes | dict.fromkeys(filter(None, [class_name(placeholder.id)]))
    nodes = [
        replace(
            node,
            id=names[name],
            location=replace(node.location, node_id=names[name]),
            line=placeholder.line,
            attributes=defaults | node.attributes,
            classes=node.classes | classes,
        )
        for name, node in imported.nodes.items()
        if name in names
    ]
    inherited = Element(placeholder.location, defaults).size + len(placeholder.id) + sum(map(len, classes))
    diagnostics.add_size(inherited * len(nodes), placeholder.location)
    for node in nodes:
        _rename_references(node, names)
    edges = [
        replace(_with_endpoints(edge, names[edge.source], names[edge.target]), line=placeholder.line)
        for edge in imported.edges
        if edge is not first and edge is not final
    ]
    return _Splice(nodes, edges, names.get(first.target, ""), names.get(final.source, ""))


def _boundary_edges(imported: ParsedGraph) -> tuple[Edge, Edge]:
    """Return the only edge out of the start, and the only edge into the exit."""
    starts, exits = imported.nodes_of_type("start"), imported.nodes_of_type("exit")
    if len(starts) != 1 or len(exits) != 1:
        message = f"An imported graph needs one start and one exit. This has {len(starts)} and {len(exits)}."
        raise _error(imported.location, message, "Give it one node with shape=Mdiamond and one with shape=Msquare.")
    first, final = (_only_edge(imported, node) for node in (starts[0], exits[0]))
    if first.source != starts[0].id or first.target == first.source:
        raise _error(first.location, "An edge leads into an imported graph's start.", "Reverse the edge.")
    if final.target != exits[0].id or final.target == final.source:
        raise _error(final.location, "An edge leads out of an imported graph's exit.", "Reverse the edge.")
    return first, final


def _only_edge(imported: ParsedGraph, end: Node) -> Edge:
    edges = [edge for edge in imported.edges if end.id in (edge.source, edge.target)]
    if len(edges) != 1:
        message = f"An imported graph's {end.node_type} must have exactly one edge. `{end.id}` has {len(edges)}."
        raise _error(end.location, message, "Route the edges through one node, such as a diamond.")
    if key := _routing_key(edges[0]):
        message = f"The edge at an imported graph's {end.node_type} is dropped, so it cannot have `{key}`."
        raise _error(edges[0].locate(key), message, "Set it on the importing graph's edge.")
    return edges[0]


def _bypass(parsed: ParsedGraph, name: str, diagnostics: Diagnostics) -> None:
    """Remove an empty import, and connect its incoming edges to the targets of its outgoing ones."""
    incoming = [edge for edge in parsed.edges if edge.target == name]
    outgoing = [edge for edge in parsed.edges if edge.source == name]
    for edge in (*incoming, *outgoing):
        if (key := _routing_key(edge)) or edge.source == edge.target:
            message = f"The import `{name}` is empty, and this edge's {key or 'loop'} would be lost in bypassing it."
            diagnostics.record(_error(edge.location, message, "Give the imported graph a node, such as a diamond."))
            return
    diagnostics.add_size(
        sum(edge.size for edge in incoming) * len(outgoing) + len(parsed.edges), parsed.nodes[name].location
    )
    del parsed.nodes[name]
    parsed.edges = [edge for edge in parsed.edges if name not in (edge.source, edge.target)]
    parsed.edges += [_with_endpoints(edge, edge.source, onward.target) for edge in incoming for onward in outgoing]


def _routing_key(edge: Edge) -> str | None:
    return next((key for key in _ROUTING_KEYS if key in edge.attributes), None)


def _with_endpoints(edge: Edge, source: str, target: str) -> Edge:
    location = replace(edge.location, edge=(source, target))
    return replace(edge, source=source, target=target, location=location, attributes=dict(edge.attributes))


def _rename_references(element: Element, names: dict[str, str]) -> None:
    for key in NODE_REFERENCES:
        if element.text(key) in names:
            element.attributes[key] = replace(element.attributes[key], text=names[element.text(key)])
