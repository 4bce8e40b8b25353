"""Threads the runtime's hooks through a script, to learn what the engine will not tell.

    await X, and an async generator's yield X and return X      keep(X)       the scope survives the wait
    for await (… of X), yield* X                                iterate(X)    likewise
    async functions, new Promise(…)                             watch(…)      a lost rejection is noticed
    throw X                                                     thrown(X)     any value has a line
    console.log, Date.now() and the like                        absent.…      the error says what to use

No line moves, the order of jobs stays the same, and no statement comes to start with a bracket.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewfd.languages.script.analysis.absent import absent_mentions
from piewfd.languages.script.analysis.tree import FUNCTIONS, Script, Spot, operands, token

HOOKS = "__piewf"


class _Wrap(NamedTuple):
    start: int
    end: int
    before: str = ""
    after: str = ""
    drops: bool = False
    """Whether the text in between is left out."""


def rewrite(script: Script, dialect: Dialect) -> str:
    generators = {spot for spot in script.spots if spot.type in FUNCTIONS and _is_async_generator(spot.node)}
    wraps = [wrap for spot in script.spots for wrap in _wraps(script, spot, spot.function in generators)]
    return _apply(script.code, [*wraps, *_absent_globals(script, dialect)])


def _wraps(script: Script, spot: Spot, in_async_generator: bool) -> Iterator[_Wrap]:
    node = spot.node
    match spot.type:
        case "unary_expression" if script.code.startswith(b"await", node.start_byte):
            yield _through("keep", operands(node)[0])
        case "yield_expression" if in_async_generator and token(node, "*"):
            yield _through("iterate", operands(node)[0])
        case "yield_expression" | "return_statement" if in_async_generator:
            # After a line break, the engine ends the statement where tree-sitter may not.
            yield from (_through("keep", value) for value in operands(node) if _line(value) == _line(node))
        case "for_in_statement" if token(node, "await"):
            yield _through("iterate", _field(node, "right"))
        case "throw_statement":
            yield _through("thrown", operands(node)[0], f",{_line(node)}")
        case "new_expression" if script.code[slice(*_field(node, "constructor").byte_range)] == b"Promise":
            yield _through("watch", node)
        case kind if kind in FUNCTIONS and (keyword := token(node, "async")) and not token(node, "*"):
            yield from _watched_function(script, spot, keyword)


def _through(hook: str, node: Node, more_arguments: str = "") -> _Wrap:
    return _Wrap(*node.byte_range, f" {HOOKS}.{hook}((", f"){more_arguments})")


def _watched_function(script: Script, spot: Spot, keyword: Node) -> Iterator[_Wrap]:
    """An async function cannot see its own promise, so a plain one of the same name and length calls it.

    `async function f(a) {…}` becomes `function f(x, ...y) {return watch((async (a) => {…})(x, ...y))}`, and the
    arrow keeps `this`, `super` and `arguments`.
    """
    node = spot.node
    parameters = node.child_by_field_name("parameters")
    relayed = ",".join([*(f"{HOOKS}{n}" for n in range(_length(parameters) if parameters else 1)), f"...{HOOKS}_"])
    call, end = f"{{return {HOOKS}.watch((", f")({relayed}))}}"
    if spot.type == "arrow_function":
        yield _Wrap(*node.byte_range, f"({relayed})=>{call}", end)
        return
    assert parameters and spot.parent
    # Without its keyword, a method could run on from a field that has no semicolon.
    starts_member = spot.parent.type == "class_body" and keyword.start_byte == node.start_byte
    yield _Wrap(*keyword.byte_range, ";" if starts_member else "", drops=True)
    yield _Wrap(parameters.start_byte, node.end_byte, f"({relayed}){call}async", end)
    yield _Wrap(*parameters.byte_range, after="=>")
    if spot.type == "function_declaration" and (block := _inner_block(spot.parent)):
        # A plain function would be hoisted out of its block, unless a `let` stands in the way.
        yield _Wrap(*block.node.byte_range, f"{{let {script.text(_field(node, 'name'))};", "}")


def _length(parameters: Node) -> int:
    kinds = [parameter.type for parameter in operands(parameters)]
    return next((n for n, kind in enumerate(kinds) if kind in ("assignment_pattern", "rest_pattern")), len(kinds))


def _inner_block(spot: Spot) -> Spot | None:
    """The statement that holds the declarations in `spot`, unless a function or the script does."""
    if spot.type in ("switch_case", "switch_default") and spot.parent:
        return spot.parent.parent
    return spot if spot.type == "statement_block" and spot.parent is not spot.function else None


def _absent_globals(script: Script, dialect: Dialect) -> Iterator[_Wrap]:
    """Only uses that would fail anyway are redirected, so `typeof Date` and `console?.log` tell the truth."""
    for _, spot in absent_mentions(script, dialect):
        is_used = spot.field in ("object", "function", "constructor")
        if is_used and spot.parent and not token(spot.parent.node, "optional_chain"):
            yield _Wrap(*spot.node.byte_range, f"{HOOKS}.absent.")


def _apply(code: bytes, wraps: list[_Wrap]) -> str:
    """Wraps nest. Of two with the same range, the earlier is the outer."""
    openings = [(wrap.start, 1, -wrap.end, n, wrap.before, wrap.end * wrap.drops) for n, wrap in enumerate(wraps)]
    closings = [(wrap.end, 0, -wrap.start, -n, wrap.after, 0) for n, wrap in enumerate(wraps)]
    pieces, copied = [], 0
    for position, *_, text, resume in sorted(openings + closings):
        pieces += [code[copied:position], text.encode()]
        copied = max(position, resume)
    return b"".join([*pieces, code[copied:]]).decode()


def _is_async_generator(function: Node) -> bool:
    return bool(token(function, "async") and token(function, "*"))


def _field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child
    return child


def _line(node: Node) -> int:
    return node.start_point.row + 1
