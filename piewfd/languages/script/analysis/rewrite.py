"""Insert calls to the runtime's hooks into a script, to track what QuickJS does not expose.

    await X, and an async generator's yield X and return X      keep(X)       the scope survives the wait
    for await (… of X), yield* X                                iterate(X)    likewise
    async functions, new Promise(…)                             watch(…)      a lost rejection is noticed
    throw X                                                     noteThrow(X)  any thrown value gets a line number
    console.log, Date.now() and the like                        removed.…     the error says what to use

No line moves, the order of jobs stays the same, and no statement comes to start with a bracket.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewfd.languages.script.analysis.names import removed_global_references
from piewfd.languages.script.analysis.tree import FUNCTIONS, Script, SyntaxNode, child_token, operands

HOOKS = "__piewf"


class _Wrap(NamedTuple):
    """An edit that puts text before and after a range of bytes."""

    start: int
    end: int
    before: str = ""
    after: str = ""
    replaces: bool = False
    """Whether the text in between is left out."""


def rewrite(script: Script, dialect: Dialect) -> str:
    """Return the script's code with the hooks inserted."""
    functions = (syntax for syntax in script.nodes if syntax.type in FUNCTIONS)
    generators = {each for each in functions if child_token(each.node, "async") and child_token(each.node, "*")}
    wraps = [wrap for syntax in script.nodes for wrap in _wraps(script, syntax, syntax.function in generators)]
    return _apply(script.code, [*wraps, *_removed_global_wraps(script, dialect)])


def _wraps(script: Script, syntax: SyntaxNode, in_async_generator: bool) -> Iterator[_Wrap]:
    node = syntax.node
    match syntax.type:
        case "unary_expression" if script.code.startswith(b"await", node.start_byte):
            yield _wrap_in_hook("keep", operands(node)[0])
        case "yield_expression" if in_async_generator and child_token(node, "*"):
            yield _wrap_in_hook("iterate", operands(node)[0])
        case "yield_expression" | "return_statement" if in_async_generator:
            # After a line break, QuickJS ends the statement where tree-sitter may not.
            yield from (_wrap_in_hook("keep", value) for value in operands(node) if _line(value) == _line(node))
        case "for_in_statement" if child_token(node, "await"):
            yield _wrap_in_hook("iterate", _field(node, "right"))
        case "throw_statement":
            yield _wrap_in_hook("noteThrow", operands(node)[0], f",{_line(node)}")
        case "new_expression" if script.code[slice(*_field(node, "constructor").byte_range)] == b"Promise":
            yield _wrap_in_hook("watch", node)
        case kind if kind in FUNCTIONS and (keyword := child_token(node, "async")) and not child_token(node, "*"):
            yield from _watched_function(script, syntax, keyword)


def _wrap_in_hook(hook: str, node: Node, more_arguments: str = "") -> _Wrap:
    return _Wrap(*node.byte_range, f" {HOOKS}.{hook}((", f"){more_arguments})")


def _watched_function(script: Script, syntax: SyntaxNode, keyword: Node) -> Iterator[_Wrap]:
    """Wrap an async function in a plain one of the same name and length, which can watch the returned promise.

    `async function f(a) {…}` becomes `function f(x, ...y) {return watch((async (a) => {…})(x, ...y))}`, and the
    arrow keeps `this`, `super` and `arguments`.
    """
    node = syntax.node
    parameters = node.child_by_field_name("parameters")
    forwarded = ",".join([*(f"{HOOKS}{n}" for n in range(_length(parameters) if parameters else 1)), f"...{HOOKS}_"])
    call, end = f"{{return {HOOKS}.watch((", f")({forwarded}))}}"
    if syntax.type == "arrow_function":
        yield _Wrap(*node.byte_range, f"({forwarded})=>{call}", end)
        return
    assert parameters and syntax.parent
    # Without its keyword, a method could run on from a field that has no semicolon.
    starts_member = syntax.parent.type == "class_body" and keyword.start_byte == node.start_byte
    yield _Wrap(*keyword.byte_range, ";" if starts_member else "", replaces=True)
    yield _Wrap(parameters.start_byte, node.end_byte, f"({forwarded}){call}async", end)
    yield _Wrap(*parameters.byte_range, after="=>")
    if syntax.type == "function_declaration" and (block := _inner_block(syntax.parent)):
        # A plain function would be hoisted out of its block, unless a `let` of the same name prevents it.
        yield _Wrap(*block.node.byte_range, f"{{let {script.text(_field(node, 'name'))};", "}")


def _length(parameters: Node) -> int:
    """Compute the function's `length`: the number of parameters before the first default or rest parameter."""
    kinds = [parameter.type for parameter in operands(parameters)]
    return next((n for n, kind in enumerate(kinds) if kind in ("assignment_pattern", "rest_pattern")), len(kinds))


def _inner_block(syntax: SyntaxNode) -> SyntaxNode | None:
    """Return the block or switch that scopes the declarations in `syntax`, or None for a function or script body."""
    if syntax.type in ("switch_case", "switch_default") and syntax.parent:
        return syntax.parent.parent
    return syntax if syntax.type == "statement_block" and syntax.parent is not syntax.function else None


def _removed_global_wraps(script: Script, dialect: Dialect) -> Iterator[_Wrap]:
    """Redirect the uses of removed globals that would fail anyway. `typeof Date` and `console?.log` are unchanged."""
    for _, syntax in removed_global_references(script, dialect):
        is_used = syntax.field in ("object", "function", "constructor")
        if is_used and syntax.parent and not child_token(syntax.parent.node, "optional_chain"):
            yield _Wrap(*syntax.node.byte_range, f"{HOOKS}.removed.")


def _apply(code: bytes, wraps: list[_Wrap]) -> str:
    """Apply the nested wraps to the code. Of two with the same range, the earlier is the outer."""
    openings = [(w.start, 1, -w.end, n, w.before, w.end if w.replaces else 0) for n, w in enumerate(wraps)]
    closings = [(wrap.end, 0, -wrap.start, -n, wrap.after, 0) for n, wrap in enumerate(wraps)]
    pieces, copied = [], 0
    for position, *_, text, resume in sorted(openings + closings):
        pieces += [code[copied:position], text.encode()]
        copied = max(position, resume)
    return b"".join([*pieces, code[copied:]]).decode()


def _field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child
    return child


def _line(node: Node) -> int:
    return node.start_point.row + 1
