"""A parsed script as a flat list of syntax nodes, and the JSON values of its literals. Offsets are in bytes."""

import math
import re
from dataclasses import dataclass
from typing import Final

from tree_sitter import Node

from piewf_protocol.base import Json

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


@dataclass(slots=True, eq=False)
class SyntaxNode:
    """A named tree-sitter node, with links to its parent and its enclosing function."""

    node: Node
    type: str
    field: str | None
    """The parent's field that holds this node, such as `left` or `body`."""
    parent: "SyntaxNode | None"
    function: "SyntaxNode | None"
    """The innermost enclosing function, or None at the script's top level."""

    @property
    def line(self) -> int:
        return self.node.start_point.row + 1


@dataclass(frozen=True, eq=False)
class Script:
    code: bytes
    nodes: list[SyntaxNode]
    """All nodes in source order, parents first. An `await` appears as a `unary_expression`."""
    meta: dict[str, Json] | None = None

    def text(self, node: Node) -> str:
        return self.code[node.start_byte : node.end_byte].decode()


def operands(node: Node) -> list[Node]:
    """Return the node's children, without punctuation and comments."""
    return [child for child in node.named_children if not child.is_extra]


def arguments_of(syntax: SyntaxNode) -> list[Node] | None:
    """Return the call's arguments if `syntax` is the function of a call, and None otherwise."""
    args = syntax.parent.node.child_by_field_name("arguments") if syntax.parent and syntax.field == "function" else None
    return operands(args) if args and args.type == "arguments" else None


def is_assigned(syntax: SyntaxNode) -> bool:
    return syntax.field == "left" and syntax.parent is not None and syntax.parent.type.endswith("assignment_expression")


def has_spread(arguments: list[Node]) -> bool:
    return any(argument.type == "spread_element" for argument in arguments)


def child_token(node: Node, kind: str) -> Node | None:
    return next((child for child in node.children if child.type == kind), None)


COMPUTED: Final = object()
"""The marker for a value that is known only at run time."""

_DEPTH_LIMIT = 64
"""A more deeply nested value counts as computed, and is validated at run time."""
_CONSTANTS = {"true": True, "false": False, "null": None}
_ESCAPE = re.compile(r"\\(?:u\{(\w+)\}|u(\w{4})|x(\w{2})|([0-3][0-7]{0,2}|[4-7][0-7]?)|(.))", re.DOTALL)
_ESCAPED = dict(zip("bfnrtv", "\b\f\n\r\t\v", strict=True)) | dict.fromkeys("\n\u2028\u2029", "")


def literal(script: Script, node: Node, depth: int = 0) -> Json:
    """Return the JSON value of an expression, or `COMPUTED` if it is not a literal."""
    if depth > _DEPTH_LIMIT:
        return COMPUTED
    match node.type:
        case "string" | "template_string" if all(part.type != "template_substitution" for part in operands(node)):
            return _string(script.text(node)[1:-1])
        case "number":
            return _number(script.text(node))
        case "unary_expression" if node.children[0].type == "-" and operands(node)[0].type == "number":
            size = _number(script.text(operands(node)[0]))
            return size if size is COMPUTED else -size
        case "parenthesized_expression":
            return literal(script, operands(node)[0], depth + 1)
        case "array" if not _has_holes(node):
            items = [literal(script, item, depth + 1) for item in operands(node)]
            return COMPUTED if COMPUTED in items else items
        case "object":
            known, complete = members(script, node, depth)
            return known if complete and COMPUTED not in known.values() else COMPUTED
    return _CONSTANTS.get(node.type, COMPUTED)


def members(script: Script, node: Node, depth: int = 0) -> tuple[dict[str, Json], bool]:
    """Return an object's known members, whose values may be `COMPUTED`, and whether those are all of its members."""
    nodes, complete = member_nodes(script, node)
    return {key: literal(script, value, depth + 1) for key, value in nodes.items()}, complete


def member_nodes(script: Script, node: Node) -> tuple[dict[str, Node], bool]:
    """Like `members`, but return each member's expression. A method or a shorthand is its own expression."""
    known: dict[str, Node] = {}
    complete = True
    for member in operands(node):
        key = member_key(script, member)
        if key is None:
            known.clear()
            complete = False
        else:
            known[key] = member.child_by_field_name("value") or member
    return known, complete


def is_never_callable(script: Script, node: Node) -> bool:
    return node.type in ("array", "object", "template_string") or literal(script, node) is not COMPUTED


def member_key(script: Script, member: Node) -> str | None:
    """Return a member's key, or None for a computed key, a spread or `__proto__`."""
    key = member.child_by_field_name("key") or member.child_by_field_name("name") or member
    if key.type in ("property_identifier", "shorthand_property_identifier"):
        name = _string(script.text(key))
    elif key.type == "string" or (key.type == "number" and isinstance(literal(script, key), int)):
        name = str(literal(script, key))
    else:
        return None
    return None if name == "__proto__" else name


def _has_holes(array: Node) -> bool:
    kinds = [child.type for child in array.children if not child.is_extra]
    return any(kind == "," and kinds[n - 1] in ("[", ",") for n, kind in enumerate(kinds))


def _string(text: str) -> str:
    units = _ESCAPE.sub(_unescape, text).encode("utf-16-le", "surrogatepass")
    return units.decode("utf-16-le", "replace")


def _unescape(found: re.Match[str]) -> str:
    *hexadecimal, octal, other = found.groups()
    if other:
        return _ESCAPED.get(other, other)
    return chr(int(octal, 8) if octal else int("".join(filter(None, hexadecimal)), 16))


def _number(text: str) -> Json:
    if text.endswith("n") or re.match(r"0\d", text):  # a BigInt, or perhaps octal
        return COMPUTED
    try:
        value = float(int(text, 0)) if text[1:2].lower() in ("x", "o", "b") else float(text)
    except OverflowError:
        return COMPUTED
    if not math.isfinite(value):
        return COMPUTED
    return int(value) if value.is_integer() and value < 2**53 else value
