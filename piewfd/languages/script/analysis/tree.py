"""Parse a script into a flat list of syntax nodes, each of which knows its parent.

Nothing here recurses or asks tree-sitter for a parent, which needs a search, so time is linear at any depth. Offsets
are in bytes.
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
    """A parsed script."""

    code: bytes
    nodes: list[SyntaxNode]
    """All nodes in source order, parents first. An `await` appears as a `unary_expression`."""
    meta: dict[str, Json] | None = None

    @classmethod
    def of(cls, code: bytes, meta: dict[str, Json] | None = None) -> "Script":
        # tree-sitter reads the `await` of `await (f)()` as a name, so it is replaced by the operator `void `.
        masked = bytearray(code)
        while True:
            root = parse(bytes(masked))
            nodes = walk(root)
            awaits = [syntax.node.start_byte for syntax in nodes if _is_await(syntax, code)]
            if not awaits:
                break
            for start in awaits:
                masked[start : start + 5] = b"void "
        if root.has_error:
            raise unsupported_syntax_error(_first_error(root).start_point.row + 1)
        return cls(code, nodes, meta)

    def text(self, node: Node) -> str:
        return self.code[node.start_byte : node.end_byte].decode()


def unsupported_syntax_error(line: int | None) -> WorkflowError:
    """Build the error for valid JavaScript that tree-sitter cannot parse correctly."""
    message = "This is valid JavaScript, but too unusual to follow. Write it more plainly, with semicolons."
    return WorkflowError(Code.INVALID_SYNTAX, message, line)


def parse(code: bytes) -> Node:
    return _parser.parse(code.replace(b"\0", b" ")).root_node  # tree-sitter rejects a NUL in a string.


def walk(root: Node) -> list[SyntaxNode]:
    """List the named nodes under `root` in source order, parents first."""
    nodes = [parent := SyntaxNode(root, root.type, None, None, None)]
    cursor = root.walk()
    if not cursor.goto_first_child():
        return nodes
    while node := cursor.node:
        if node.is_named:
            function = parent if parent.type in FUNCTIONS else parent.function
            nodes.append(syntax := SyntaxNode(node, node.type, cursor.field_name, parent, function))
            if cursor.goto_first_child():
                parent = syntax
                continue
        while not cursor.goto_next_sibling():
            if parent.parent is None:
                return nodes
            cursor.goto_parent()
            parent = parent.parent
    return nodes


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


def _is_await(syntax: SyntaxNode, code: bytes) -> bool:
    if syntax.type == "identifier":
        return code[syntax.node.start_byte : syntax.node.end_byte] == b"await"
    return syntax.type == "await_expression"


def _first_error(node: Node) -> Node:
    while not node.is_error and (inner := next((child for child in node.children if child.has_error), None)):
        node = inner
    return node
