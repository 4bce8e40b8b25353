"""`node [import="file"]`: another graph's nodes take the place of this one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from piewfd.languages.graph.compiler.findings import Fault, Findings, Place, quoted
from piewfd.languages.graph.compiler.parsing import class_name
from piewfd.languages.graph.compiler.sketch import Edge, Node, ParsedGraph, Part
from piewfd.languages.graph.compiler.stylesheet import PROPERTIES

_DEFAULTS = (*PROPERTIES, "fidelity", "max_retries", "thread_id")
_ROUTING = ("condition", "label", "weight", "fidelity", "thread_id", "loop_restart", "freeform")
NODE_REFERENCES = ("retry_target", "fallback_retry_target", "human.default_choice")


@dataclass(frozen=True)
class _Splice:
    nodes: list[Node]
    edges: list[Edge]
    entry: str
    last: str


def splice_imports(parsed: ParsedGraph, read: Callable[[Node], ParsedGraph], findings: Findings) -> None:
    """`read` gives the graph that a placeholder names. A placeholder that fails stays, so that lint can go on."""
    looping = {edge.source for edge in parsed.edges if edge.source == edge.target}
    splices: dict[str, _Splice] = {}
    for node in parsed.nodes.values():
        if "import" in node.attributes:
            try:
                _check_placeholder(node, node.id in looping)
                splices[node.id] = _prepare(node, read(node), findings)
            except Fault as fault:
                findings.record(fault)
    if not splices:
        return
    for name in [name for name, splice in splices.items() if not splice.nodes]:
        del splices[name]
        _bypass(parsed, name, findings)
    entries = {name: splice.entry for name, splice in splices.items()}
    lasts = {name: splice.last for name, splice in splices.items()}
    for part in (parsed, *parsed.nodes.values()):
        _redirect(part, entries)
    parsed.edges = [
        *(edge for splice in splices.values() for edge in splice.edges),
        *(
            _moved(edge, lasts.get(edge.source, edge.source), entries.get(edge.target, edge.target))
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
        raise _refusal(node.place, f"The import `{node.id}` has an edge to itself.", "Loop through another node.")
    for key in node.attributes:
        if key not in ("import", "class", *_DEFAULTS):
            fix = f"Set it in the imported file. An import can carry: class, {', '.join(_DEFAULTS)}."
            raise _refusal(node.place_of(key), f"The import `{node.id}` cannot carry {quoted(key)}.", fix)


def _prepare(placeholder: Node, imported: ParsedGraph, findings: Findings) -> _Splice:
    first, final = _boundary(imported)
    ends = (first.source, final.target)
    names = {name: f"{placeholder.id}.{name}" for name in imported.nodes if name not in ends}
    if names and first is final:
        raise _refusal(first.place, "An imported graph goes from start to exit past its nodes.", "Lead through them.")
    defaults = {key: value for key, value in placeholder.attributes.items() if key in _DEFAULTS}
    classes = placeholder.classes | dict.fromkeys(filter(None, [class_name(placeholder.id)]))
    nodes = [
        replace(
            node,
            id=names[name],
            place=replace(node.place, node_id=names[name]),
            line=placeholder.line,
            attributes=defaults | node.attributes,
            classes=node.classes | classes,
        )
        for name, node in imported.nodes.items()
        if name in names
    ]
    inherited = Part(placeholder.place, defaults).size + len(placeholder.id) + sum(map(len, classes))
    findings.spend(inherited * len(nodes), placeholder.place)
    for node in nodes:
        _redirect(node, names)
    edges = [
        replace(_moved(edge, names[edge.source], names[edge.target]), line=placeholder.line)
        for edge in imported.edges
        if edge is not first and edge is not final
    ]
    return _Splice(nodes, edges, names.get(first.target, ""), names.get(final.source, ""))


def _boundary(imported: ParsedGraph) -> tuple[Edge, Edge]:
    """The one edge out of the start, and the one into the exit."""
    starts, exits = imported.having("start"), imported.having("exit")
    if len(starts) != 1 or len(exits) != 1:
        message = f"An imported graph needs one start and one exit. This has {len(starts)} and {len(exits)}."
        raise _refusal(imported.place, message, "Give it one node with shape=Mdiamond and one with shape=Msquare.")
    first, final = (_only_edge(imported, node) for node in (starts[0], exits[0]))
    if first.source != starts[0].id or first.target == first.source:
        raise _refusal(first.place, "An edge leads into an imported graph's start.", "Turn it round.")
    if final.target != exits[0].id or final.target == final.source:
        raise _refusal(final.place, "An edge leads out of an imported graph's exit.", "Turn it round.")
    return first, final


def _only_edge(imported: ParsedGraph, end: Node) -> Edge:
    edges = [edge for edge in imported.edges if end.id in (edge.source, edge.target)]
    if len(edges) != 1:
        message = f"An imported graph's {end.handler} must have exactly one edge. `{end.id}` has {len(edges)}."
        raise _refusal(end.place, message, "Lead them through one node, such as a diamond.")
    if key := _routing_key(edges[0]):
        message = f"The edge at an imported graph's {end.handler} is dropped, so it cannot have `{key}`."
        raise _refusal(edges[0].place_of(key), message, "Set it on the importing graph's edge.")
    return edges[0]


def _bypass(parsed: ParsedGraph, name: str, findings: Findings) -> None:
    arriving = [edge for edge in parsed.edges if edge.target == name]
    leaving = [edge for edge in parsed.edges if edge.source == name]
    for edge in (*arriving, *leaving):
        if (key := _routing_key(edge)) or edge.source == edge.target:
            message = f"The import `{name}` is empty, and this edge's {key or 'loop'} would be lost in bypassing it."
            findings.error("import_error", edge.place, message, "Give the imported graph a node, such as a diamond.")
            return
    findings.spend(sum(edge.size for edge in arriving) * len(leaving) + len(parsed.edges), parsed.nodes[name].place)
    del parsed.nodes[name]
    parsed.edges = [edge for edge in parsed.edges if name not in (edge.source, edge.target)]
    parsed.edges += [_moved(edge, edge.source, onward.target) for edge in arriving for onward in leaving]


def _routing_key(edge: Edge) -> str | None:
    return next((key for key in _ROUTING if key in edge.attributes), None)


def _moved(edge: Edge, source: str, target: str) -> Edge:
    place = replace(edge.place, edge=(source, target))
    return replace(edge, source=source, target=target, place=place, attributes=dict(edge.attributes))


def _redirect(part: Part, names: dict[str, str]) -> None:
    for key in NODE_REFERENCES:
        if part.text(key) in names:
            part.attributes[key] = replace(part.attributes[key], text=names[part.text(key)])


def _refusal(place: Place, message: str, fix: str) -> Fault:
    return Fault("import_error", place, message, fix)
