"""A graph as it was written: attributes that are still text, each with its place."""

from dataclasses import dataclass, field, replace

from piewf_protocol.graph import Handler
from piewfd.languages.graph.compiler.findings import Place

SHAPES: dict[str, Handler] = {
    "Mdiamond": "start",
    "Msquare": "exit",
    "box": "agent",
    "tab": "prompt",
    "parallelogram": "command",
    "hexagon": "human",
    "diamond": "conditional",
    "component": "parallel",
    "tripleoctagon": "parallel.fan_in",
    "insulator": "wait",
    "house": "stack.manager_loop",
}
TYPES: dict[str, Handler] = {handler: handler for handler in SHAPES.values()}
OLDER_TYPES: dict[str, Handler] = {"agent_loop": "agent", "one_shot": "prompt", "tool": "command"}
_BY_ID: dict[str, Handler] = {
    **dict.fromkeys(("start", "Start"), "start"),
    **dict.fromkeys(("exit", "Exit", "end", "End"), "exit"),
}
_OVERHEAD = 100  # what a node, an edge or an attribute costs to keep, counted in characters


@dataclass(frozen=True, eq=False)
class Value:
    text: str
    place: Place
    bare: bool = False
    last_line: int | None = None


Attributes = dict[str, Value]


@dataclass
class Part:
    place: Place
    attributes: Attributes

    def text(self, key: str, default: str = "") -> str:
        return self.attributes[key].text if key in self.attributes else default

    def place_of(self, key: str) -> Place:
        """The line of the attribute, as a place in this node or edge."""
        written = self.attributes[key].place if key in self.attributes else self.place
        return replace(self.place, file=written.file, line=written.line)

    @property
    def size(self) -> int:
        return _OVERHEAD + sum(len(key) + len(value.text) + _OVERHEAD for key, value in self.attributes.items())


@dataclass
class Node(Part):
    id: str
    line: int | None
    """In the outermost file."""
    classes: dict[str, None] = field(default_factory=dict)
    declared: bool = False
    """It has a statement of its own, and is not only named by edges."""

    @property
    def handler(self) -> Handler:
        written = self.text("type")
        asked = TYPES.get(written) or OLDER_TYPES.get(written) or SHAPES.get(self.text("shape"), "agent")
        return asked if asked in ("start", "exit") else _BY_ID.get(self.id, asked)


@dataclass
class Edge(Part):
    source: str
    target: str
    line: int | None
    """In the outermost file."""

    @property
    def conditional(self) -> bool:
        return bool(self.text("condition").strip())


@dataclass
class ParsedGraph(Part):
    name: str
    nodes: dict[str, Node] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)

    def having(self, handler: Handler) -> list[Node]:
        return [node for node in self.nodes.values() if node.handler == handler]

    def ways_out(self) -> dict[str, list[Edge]]:
        ways: dict[str, list[Edge]] = {name: [] for name in self.nodes}
        for edge in self.edges:
            ways[edge.source].append(edge)
        return ways
