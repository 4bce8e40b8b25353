"""A parsed graph, whose attributes are still text and know their source locations."""

from dataclasses import dataclass, field, replace

from piewf_protocol.graph import SHAPES, Handler
from piewfd.languages.graph.compiler.diagnostics import Location

TYPES: dict[str, Handler] = {handler: handler for handler in SHAPES.values()}
TYPE_ALIASES: dict[str, Handler] = {"agent_loop": "agent", "one_shot": "prompt", "tool": "command"}
_BY_ID: dict[str, Handler] = {
    **dict.fromkeys(("start", "Start"), "start"),
    **dict.fromkeys(("exit", "Exit", "end", "End"), "exit"),
}
_OVERHEAD = 100  # The memory cost of a node, an edge or an attribute, counted in characters.


@dataclass(frozen=True, eq=False)
class AttributeValue:
    """An attribute's value. `bare` means that it was written without quotes."""

    text: str
    location: Location
    bare: bool = False
    last_line: int | None = None


Attributes = dict[str, AttributeValue]


@dataclass
class Element:
    """Anything that has attributes: a graph, a node or an edge."""

    location: Location
    attributes: Attributes

    def text(self, key: str, default: str = "") -> str:
        return self.attributes[key].text if key in self.attributes else default

    def locate(self, key: str) -> Location:
        """Return this element's location, with the file and line at which the attribute is set."""
        written = self.attributes[key].location if key in self.attributes else self.location
        return replace(self.location, file=written.file, line=written.line)

    @property
    def size(self) -> int:
        return _OVERHEAD + sum(len(key) + len(value.text) + _OVERHEAD for key, value in self.attributes.items())


@dataclass
class Node(Element):
    id: str
    line: int | None
    """The line in the top-level file. For an imported element, it is the line of the import."""
    classes: dict[str, None] = field(default_factory=dict)
    declared: bool = False
    """Whether the node has a statement of its own, and is not only named by edges."""

    @property
    def node_type(self) -> Handler:
        """The node's type, from its `type`, its `shape` or a reserved ID such as `start`."""
        written = self.text("type")
        declared = TYPES.get(written) or TYPE_ALIASES.get(written) or SHAPES.get(self.text("shape"), "agent")
        return declared if declared in ("start", "exit") else _BY_ID.get(self.id, declared)


@dataclass
class Edge(Element):
    source: str
    target: str
    line: int | None
    """The line in the top-level file. For an imported element, it is the line of the import."""

    @property
    def conditional(self) -> bool:
        return bool(self.text("condition").strip())


@dataclass
class ParsedGraph(Element):
    name: str
    nodes: dict[str, Node] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)

    def nodes_of_type(self, node_type: Handler) -> list[Node]:
        return [node for node in self.nodes.values() if node.node_type == node_type]

    def outgoing_edges(self) -> dict[str, list[Edge]]:
        edges: dict[str, list[Edge]] = {name: [] for name in self.nodes}
        for edge in self.edges:
            edges[edge.source].append(edge)
        return edges
