"""What a script's source tells before it runs. Only literals are judged; the rest is checked when it is called."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace
from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import OperationKind
from piewfd.engine.program import Header, LiteralCall, Outline
from piewfd.languages.script.analysis.dialect import takes_array
from piewfd.languages.script.analysis.hazards import hazards
from piewfd.languages.script.analysis.header import header_of
from piewfd.languages.script.analysis.imports import dynamic_imports
from piewfd.languages.script.analysis.literals import COMPUTED, is_never_callable, literal, member_nodes, members
from piewfd.languages.script.analysis.names import free_mentions
from piewfd.languages.script.analysis.rewrite import HOOKS
from piewfd.languages.script.analysis.tree import (
    FUNCTIONS,
    Script,
    Spot,
    arguments_of,
    has_spread,
    is_assigned,
    operands,
)
from piewfd.languages.script.analysis.undefined import undefined_names

_RESERVED_PREFIXES = (HOOKS.encode(), b"__pi_extensible_workflows_")
_NEVER_TEXT = FUNCTIONS | {"array", "object"}

Rule = Callable[[Script, Node], str | None]
"""Says what an argument must be, if it surely is not."""


def _anything(script: Script, node: Node) -> None:
    return None


def _text(script: Script, node: Node) -> str | None:
    wrong = node.type in _NEVER_TEXT or _is_not_a_name(literal(script, node))
    return "a string that is not blank" if wrong else None


def _record(script: Script, node: Node) -> str | None:
    value = literal(script, node)
    wrong = node.type in _NEVER_TEXT - {"object"} or not (value is COMPUTED or isinstance(value, dict))
    return "an object" if wrong else None


def _callback(script: Script, node: Node) -> str | None:
    return "a function" if is_never_callable(script, node) else None


def _named(script: Script, node: Node) -> str | None:
    if node.type != "object":
        return _record(script, node)
    known, complete = members(script, node)
    return "an object with a name" if _is_not_a_name(known.get("name", None if complete else COMPUTED)) else None


def _is_not_a_name(value: object) -> bool:
    return value is not COMPUTED and not (isinstance(value, str) and value.strip())


class _Primitive(NamedTuple):
    kinds: tuple[OperationKind, ...]
    parameters: dict[str, Rule]
    """An optional one's name ends in `?`."""


_PRIMITIVES = {
    "agent": _Primitive(("agent",), {"prompt": _anything, "options?": _record}),
    "shell": _Primitive(("shell",), {"command": _text, "options?": _record}),
    "withWorktree": _Primitive(("worktree", "commit"), {"name": _text, "callback": _callback, "options?": _record}),
    "checkpoint": _Primitive(("checkpoint",), {"question": _named}),
    "ask": _Primitive(("ask",), {"question": _named}),
    "parallel": _Primitive((), {"name": _text, "tasks": _record}),
    "pipeline": _Primitive((), {"name": _text, "items": _record, "stages": _record}),
    "workflow": _Primitive(("function", "agent"), {"nameOrRef": _anything, "args?": _anything}),
}
_OTHER_NAMES: dict[Dialect, set[str]] = {"pi": set(), "claude": {"budget", "clearTimeout"}}


def outline(script: Script, dialect: Dialect) -> Outline:
    kinds: set[OperationKind] = set()
    calls: list[LiteralCall] = []
    header = header_of(script.meta or {}) if dialect == "claude" else Header()
    phases = dict.fromkeys(header.phases)
    problems = list(_reserved_names(script))
    warnings = list(hazards(script, dialect))
    for failure, may_be_caught in dynamic_imports(script):
        (warnings if may_be_caught else problems).append(failure)
    for name, spot in free_mentions(script, {*_PRIMITIVES, "phase", "conversation"}):
        if name in _PRIMITIVES:
            kinds.update(_PRIMITIVES[name].kinds)
        if name == "agent" and (creation := _handle_created(script, spot)) is not None:
            problems += _handle_mistakes(script, spot.line, creation)
            calls.append(_literal_handle(script, spot, creation))
        arguments = arguments_of(spot)
        if arguments is None:
            continue
        if name == "phase":
            if arguments and isinstance(phase := literal(script, arguments[0]), str):
                phases[phase] = None
        elif mistake := next(_mistakes(script, name, arguments), None):
            problems.append(Failure(Code.INVALID_METADATA, mistake, spot.line))
        elif name in ("agent", "shell"):
            calls.append(_literal_call(script, _PRIMITIVES[name].kinds[0], spot.line, arguments))
        elif name == "workflow" and isinstance(saved := literal(script, arguments[0]), str):
            calls.append(LiteralCall("function", spot.line, {"name": saved}, complete=True))
    if tools := list(_tools_named(script)):
        kinds.add("tool")
        calls += tools
    unknown = undefined_names(script, {*_PRIMITIVES, "args", "log", "phase", "prompt", "tools", *_OTHER_NAMES[dialect]})
    problems, warnings = _by_line(problems), _by_line(warnings)
    return Outline(frozenset(kinds), calls, list(phases), problems, warnings, unknown, dialect, header)


def _tools_named(script: Script) -> Iterator[LiteralCall]:
    mentions = [spot for _, spot in free_mentions(script, {"tools"})]
    if any(map(is_assigned, mentions)):  # it has become the script's own variable
        return
    for spot in mentions:
        if spot.parent and spot.field == "object":
            member, index = map(spot.parent.node.child_by_field_name, ("property", "index"))
            if isinstance(name := script.text(member) if member else index and literal(script, index), str):
                yield LiteralCall("tool", spot.line, {"name": name}, complete=True)


def _mistakes(script: Script, name: str, arguments: list[Node]) -> Iterator[str]:
    if name == "conversation":
        yield "There is no conversation(). Pass one agent's result into the next one's prompt."
        return
    if has_spread(arguments) or (name in ("parallel", "pipeline") and takes_array(script, name, arguments)):
        return
    parameters = _PRIMITIVES[name].parameters
    usage = f"{name}({', '.join(parameters)})"
    if not sum(not parameter.endswith("?") for parameter in parameters) <= len(arguments) <= len(parameters):
        yield f"{usage} cannot be called with {len(arguments)} argument{'s' * (len(arguments) != 1)}."
    for (parameter, rule), argument in zip(parameters.items(), arguments, strict=False):
        if wanted := rule(script, argument):
            yield f"In {usage}, {parameter.removesuffix('?')} must be {wanted}."


def _literal_call(script: Script, kind: OperationKind, line: int, arguments: list[Node]) -> LiteralCall:
    if has_spread(arguments) or (len(arguments) > 1 and arguments[1].type != "object"):
        return LiteralCall(kind, line, {}, complete=False)
    nodes, complete = member_nodes(script, arguments[1]) if len(arguments) > 1 else ({}, True)
    options = {key: value for key, node in nodes.items() if (value := literal(script, node)) is not COMPUTED}
    tools = _literal_selectors(script, nodes.get("tools")) if kind == "agent" and "tools" not in options else []
    computed = [key for key in nodes if key not in options]
    return LiteralCall(kind, line, options, complete and not computed, tools, computed)


def _handle_created(script: Script, agent: Spot) -> list[Node] | None:
    """The arguments, if this mention of `agent` begins a call of `agent.create`."""
    member = agent.parent.node.child_by_field_name("property") if agent.parent and agent.field == "object" else None
    return arguments_of(agent.parent) if agent.parent and member and script.text(member) == "create" else None


def _handle_mistakes(script: Script, line: int, arguments: list[Node]) -> Iterator[Failure]:
    if not has_spread(arguments) and (len(arguments) != 1 or _named(script, arguments[0])):
        yield Failure(Code.INVALID_METADATA, "agent.create() takes one object, with a name.", line)


def _literal_handle(script: Script, agent: Spot, arguments: list[Node]) -> LiteralCall:
    call = _literal_call(script, "agent", agent.line, [agent.node, *arguments])
    return replace(call, options={key: value for key, value in call.options.items() if key != "name"})


def _literal_selectors(script: Script, tools: Node | None) -> list[str]:
    items = operands(tools) if tools and tools.type == "array" else []
    return [selector for item in items if isinstance(selector := literal(script, item), str)]


def _by_line(failures: Iterable[Failure]) -> list[Failure]:
    return sorted(dict.fromkeys(failures), key=lambda failure: failure.line or 0)


def _reserved_names(script: Script) -> Iterator[Failure]:
    for spot in script.spots:
        is_name = spot.type == "identifier" or spot.type.startswith("shorthand_")
        if is_name and script.code.startswith(_RESERVED_PREFIXES, spot.node.start_byte):
            message = f"The name {script.text(spot.node)} is reserved. Choose another."
            yield Failure(Code.INVALID_METADATA, message, spot.line)
