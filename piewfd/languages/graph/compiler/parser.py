"""Parse DOT text into a `ParsedGraph`, with defaults applied and subgraphs flattened, and explain syntax errors.

The attributes of a parsed graph are still text, and know their source locations.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from piewf_protocol.graph import SHAPES, NodeType
from piewfd.languages.graph.compiler.diagnostics import CompileError, Diagnostics, Location, quoted
from piewfd.languages.graph.compiler.masks import is_masked, unmask

TYPES: dict[str, NodeType] = {handler: handler for handler in SHAPES.values()}
TYPE_ALIASES: dict[str, NodeType] = {"agent_loop": "agent", "one_shot": "prompt", "tool": "command"}
_BY_ID: dict[str, NodeType] = {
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
    def node_type(self) -> NodeType:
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


@dataclass
class ParsedGraph(Element):
    name: str
    nodes: dict[str, Node] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)

    def nodes_of_type(self, node_type: NodeType) -> list[Node]:
        return [node for node in self.nodes.values() if node.node_type == node_type]


_ESCAPES = {'"': '"', "\\": "\\", "n": "\n", "t": "\t"}
_KEY_ALIASES = {"codergen_mode": "type", "tool_command": "script", "stack.child_dotfile": "stack.child_workflow"}
_MAX_DEPTH = 50
_PARSER = Lark(Path(__file__).with_name("dot.lark").read_text(encoding="utf-8"), parser="lalr")


def parse(text: str, locate: Callable[[int], Location], diagnostics: Diagnostics) -> ParsedGraph:
    """Parse a graph, or raise `CompileError`. `locate` maps a line of the rendered text to its source location."""
    try:
        name, *body = _PARSER.parse(text).children
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        offset = len(text.rstrip()) if ended else error.pos_in_stream or 0
        expected = getattr(error, "expected", None) or getattr(error, "allowed", None) or set()
        location = locate(text.count("\n", 0, offset) + 1)
        raise CompileError("syntax", location, *_explain_syntax_error(text, offset, set(expected))) from None
    assert isinstance(name, Token)
    flattener = _Flattener(ParsedGraph(locate(name.line or 1), {}, str(name)), locate, diagnostics)
    flattener.read(body, {"node": {}, "edge": {}}, 0)
    return flattener.parsed


def class_name(label: str) -> str:
    """Convert a subgraph's label or an import's ID to a stylesheet class."""
    return re.sub(r"[^a-z0-9-]", "", label.lower().replace(" ", "-"))


class _Flattener:
    """A visitor that collects the nodes and edges of nested subgraphs into one graph."""

    def __init__(self, parsed: ParsedGraph, locate: Callable[[int], Location], diagnostics: Diagnostics) -> None:
        self.parsed = parsed
        self._locate = locate
        self._diagnostics = diagnostics

    def read(self, body: list[Any], inherited: dict[str, Attributes], depth: int) -> None:
        defaults = {kind: dict(attributes) for kind, attributes in inherited.items()}
        own = {} if depth else self.parsed.attributes
        tables = {**defaults, "graph": own}
        if depth:  # A subgraph's settings apply to all of it, wherever in it they are written.
            body = [statement for statement in body if not self._apply_setting(statement, tables)]
        label = class_name(own["label"].text) if depth and "label" in own else ""
        for statement in body:
            if statement.data == "subgraph":
                if depth == _MAX_DEPTH:
                    message = f"Subgraphs nest over {_MAX_DEPTH} deep."
                    raise CompileError("syntax", self.parsed.location, message, "Flatten them.")
                self._diagnostics.add_size(sum(map(len, defaults.values())), self.parsed.location)
                self.read(statement.children[1:], defaults, depth + 1)
            elif not self._apply_setting(statement, tables):
                self._add_statement(statement, defaults, label)

    def _apply_setting(self, statement: Tree[Any], tables: dict[str, Attributes]) -> bool:
        """Apply a statement that sets graph attributes or defaults. Return False for any other statement."""
        match statement.data, statement.children:
            case "assignment", _:
                tables["graph"].update(self._attributes([statement]))
            case "statement", [Token() as kind, Tree() as attributes] if kind in tables:
                tables[kind].update(self._attributes(attributes.children))
            case _:
                return False
        return True

    def _add_statement(self, statement: Any, defaults: dict[str, Attributes], label: str) -> None:
        *names, written = statement.children
        attributes = self._attributes(written.children) if written else {}
        nodes = [self._get_or_add_node(name, defaults["node"], label) for name in names]
        if len(nodes) == 1:
            node, location = nodes[0], self._locate(names[0].line)
            if not node.declared:
                node.declared, node.location, node.line = True, replace(location, node_id=node.id), location.line
            node.attributes.update({_KEY_ALIASES.get(key, key): value for key, value in attributes.items()})
        for source, target, token in zip(nodes, nodes[1:], names[1:], strict=False):
            location = replace(self._locate(token.line), edge=(source.id, target.id))
            edge = Edge(location, defaults["edge"] | attributes, source.id, target.id, location.line)
            self._diagnostics.add_size(edge.size, location)
            self.parsed.edges.append(edge)

    def _get_or_add_node(self, token: Token, defaults: Attributes, label: str) -> Node:
        name = str(token)
        if name not in self.parsed.nodes:
            location = replace(self._locate(token.line or 1), node_id=name)
            self.parsed.nodes[name] = Node(location, dict(defaults), name, location.line)
            self._diagnostics.add_size(self.parsed.nodes[name].size, location)
        node = self.parsed.nodes[name]
        if label:
            node.classes[label] = None
        return node

    def _attributes(self, pairs: list[Any]) -> Attributes:
        attributes: Attributes = {}
        for key, token in (pair.children for pair in pairs):
            bare = token.type == "BARE"
            text = str(token) if bare else re.sub(r'\\(["\\nt])', lambda found: _ESCAPES[found[1]], token[1:-1])
            location = self._locate(token.line)
            if key in attributes:
                self._diagnostics.warn(
                    "attribute_repeated", location, f"{quoted(key)} is set twice.", "Remove the first."
                )
            attributes[str(key)] = AttributeValue(text, location, bare, self._locate(token.end_line).line)
        return attributes


_DIGRAPH_FIX = "Write `digraph NAME { ... }`."
_QUOTE_FIX = 'Put the value in double quotes, and write a quote inside it as \\".'
_TERMINAL_NAMES = {
    "NAME": "a name",
    "KEY": "an attribute",
    "STRING": "a value",
    "EQUAL": "`=`",
    "COMMA": "`,`",
    "LBRACE": "`{`",
    "RBRACE": "`}`",
    "RSQB": "`]`",
}


def _explain_syntax_error(text: str, offset: int, expected: set[str]) -> tuple[str, str]:
    """Return the message and the fix for a syntax error. `expected` names the terminals allowed at `offset`.

    Most text that fails is valid DOT that uses a feature outside the supported subset.
    """
    rest, last = text[offset : offset + 200], text[:offset].rstrip()[-1:]
    word = re.match(r"\w+|\S*", rest)
    found = quoted(unmask(word[0]) if word else "")
    if "DIGRAPH" in expected:
        if rest.startswith("strict"):
            return "A workflow cannot be `strict`.", "Remove the word."
        return (f"A workflow begins with `digraph`, not {found}." if rest else "There is no graph here."), _DIGRAPH_FIX
    if not rest.strip():
        return "The file ends before the graph does.", "Close each `[` and `{`."
    if is_masked(rest[0]):
        return "An unquoted template expands to more than one word.", "Quote it, or add `| safe` if it is DOT."
    if rest.startswith("/*"):
        return "A comment is not closed.", "End it with `*/`."
    if rest.startswith("#"):
        return "A comment cannot begin with `#`.", "Use `//`."
    if rest.startswith("--"):
        return "Undirected edges are not supported.", "Write `->`."
    if expected <= {"$END", "<END-OF-FILE>"}:
        return f"{found} comes after the end of the graph.", "A file holds one graph. Look for an extra `}`."
    message, fix = _explain_in_attributes(rest, expected) or _explain_in_statements(rest, last, expected)
    wanted = " or ".join(spelling for name, spelling in _TERMINAL_NAMES.items() if name in expected)
    return message or f"Expected {wanted}, but found {found}.", fix


def _explain_in_attributes(rest: str, expected: set[str]) -> tuple[str, str] | None:
    if "STRING" in expected:
        if rest.startswith("<"):
            return "A label cannot be HTML.", _QUOTE_FIX
        return ("A string is not closed." if rest.startswith('"') else ""), _QUOTE_FIX
    if "KEY" in expected:
        if rest.startswith("]"):
            return "A comma cannot follow the last attribute.", "Remove it."
        return "", "Write `key=value`, with no quotes around the key."
    if "COMMA" in expected:
        if re.match(r";|[\w.]+\s*=", rest):
            return "Attributes need a comma between them.", "Write `[a=1, b=2]`."
        return "", f"Close the list with `]`. {_QUOTE_FIX}"
    if expected == {"EQUAL"}:
        return ("A key cannot hold `-`.", "Write `_`.") if rest.startswith("-") else ("", "Write `key=value`.")
    return None


def _explain_in_statements(rest: str, last: str, expected: set[str]) -> tuple[str, str]:
    match rest[0]:
        case "{" if last == "h" and expected == {"NAME"}:
            return "The graph has no name.", _DIGRAPH_FIX
        case "{":
            return "Nodes cannot be grouped with `{ }`.", "Write an edge for each, or `subgraph NAME { ... }`."
        case '"':
            return "A name cannot be in quotes.", "Use letters, digits and `_`, and put other text in `label`."
        case ":":
            return "Node ports are not supported.", "Remove the `:` and what follows it."
        case "[" if last == "]":
            return "A statement has one list of attributes.", "Join the two with a comma."
        case ";" if last == "}":
            return "A `;` cannot follow a subgraph.", "Remove it."
        case ".":
            return "A `.` can only be in a key inside `[...]`.", "Write `_` in a name, or `graph [a.b=value]`."
    return "", "A statement is `a [key=value]` or `a -> b`. A name has letters, digits and `_`, and no digit first."
