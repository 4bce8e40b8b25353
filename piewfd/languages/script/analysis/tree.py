"""A script's syntax tree as a flat list, in which each node knows what encloses it.

Nothing here recurses or asks tree-sitter for a parent, which costs it a search, so time is linear at any depth.
Offsets are bytes.
"""

from dataclasses import dataclass

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError

FUNCTIONS = frozenset(
    {
        "arrow_function",
        "function_declaration",
        "function_expression",
        "generator_function",
        "generator_function_declaration",
        "method_definition",
    }
)
_parser = Parser(Language(tree_sitter_javascript.language()))


@dataclass(slots=True, eq=False)
class Spot:
    """A named node and its place."""

    node: Node
    type: str
    field: str | None
    """What it is to its parent."""
    parent: "Spot | None"
    function: "Spot | None"
    """The innermost function around it. The script's own is None."""

    @property
    def line(self) -> int:
        return self.node.start_point.row + 1


@dataclass(frozen=True, eq=False)
class Script:
    code: bytes
    spots: list[Spot]
    """In source order, parents first. An `await` is a `unary_expression`."""
    meta: dict[str, Json] | None = None

    @classmethod
    def of(cls, code: bytes, meta: dict[str, Json] | None = None) -> "Script":
        # tree-sitter takes the `await` of `await (f)()` for a name, but reads `void ` as the operator that it is.
        masked = bytearray(code)
        while True:
            root = parse(bytes(masked))
            spots = walk(root)
            awaits = [spot.node.start_byte for spot in spots if _is_await(spot, code)]
            if not awaits:
                break
            for start in awaits:
                masked[start : start + 5] = b"void "
        if root.has_error:
            raise too_unusual(_first_error(root).start_point.row + 1)
        return cls(code, spots, meta)

    def text(self, node: Node) -> str:
        return self.code[node.start_byte : node.end_byte].decode()


def too_unusual(line: int | None) -> WorkflowError:
    message = "This is valid JavaScript, but too unusual to follow. Write it more plainly, with semicolons."
    return WorkflowError(Code.INVALID_SYNTAX, message, line)


def parse(code: bytes) -> Node:
    return _parser.parse(code.replace(b"\0", b" ")).root_node  # it takes a NUL in a string for an error


def walk(root: Node) -> list[Spot]:
    spots = [parent := Spot(root, root.type, None, None, None)]
    cursor = root.walk()
    if not cursor.goto_first_child():
        return spots
    while node := cursor.node:
        if node.is_named:
            function = parent if parent.type in FUNCTIONS else parent.function
            spots.append(spot := Spot(node, node.type, cursor.field_name, parent, function))
            if cursor.goto_first_child():
                parent = spot
                continue
        while not cursor.goto_next_sibling():
            if parent.parent is None:
                return spots
            cursor.goto_parent()
            parent = parent.parent
    return spots


def operands(node: Node) -> list[Node]:
    """Its children, less punctuation and comments."""
    return [child for child in node.named_children if not child.is_extra]


def arguments_of(spot: Spot) -> list[Node] | None:
    """Those of the call, if `spot` is called directly."""
    listed = spot.parent.node.child_by_field_name("arguments") if spot.parent and spot.field == "function" else None
    return operands(listed) if listed and listed.type == "arguments" else None


def is_assigned(spot: Spot) -> bool:
    return spot.field == "left" and spot.parent is not None and spot.parent.type.endswith("assignment_expression")


def has_spread(arguments: list[Node]) -> bool:
    return any(argument.type == "spread_element" for argument in arguments)


def token(node: Node, kind: str) -> Node | None:
    return next((child for child in node.children if child.type == kind), None)


def _is_await(spot: Spot, code: bytes) -> bool:
    if spot.type == "identifier":
        return code[spot.node.start_byte : spot.node.end_byte] == b"await"
    return spot.type == "await_expression"


def _first_error(node: Node) -> Node:
    while not node.is_error and (inner := next((child for child in node.children if child.has_error), None)):
        node = inner
    return node
