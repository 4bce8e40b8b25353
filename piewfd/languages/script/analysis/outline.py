"""Detect a script's dialect and build its outline. Only literals are validated here; other values are at run time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace
from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import OperationKind
from piewfd.engine.program import Header, LiteralCall, Outline
from piewfd.languages.script.analysis.literals import (
    COMPUTED,
    is_never_callable,
    literal,
    member_key,
    member_nodes,
    members,
)
from piewfd.languages.script.analysis.names import global_references, undefined_names
from piewfd.languages.script.analysis.predicted_errors import dynamic_imports, predict_errors
from piewfd.languages.script.analysis.rewrite import HOOKS
from piewfd.languages.script.analysis.source import header_of
from piewfd.languages.script.analysis.tree import (
    FUNCTIONS,
    Script,
    SyntaxNode,
    arguments_of,
    has_spread,
    is_assigned,
    operands,
)

_RESERVED_PREFIXES = (HOOKS.encode(), b"__pi_extensible_workflows_")
_NEVER_TEXT = FUNCTIONS | {"array", "object"}

ArgumentRule = Callable[[Script, Node], str | None]
"""A check of one argument. It returns what the argument must be if it is certainly wrong, and otherwise None."""


def _accept_any(script: Script, node: Node) -> None:
    return None


def _require_text(script: Script, node: Node) -> str | None:
    wrong = node.type in _NEVER_TEXT or _is_invalid_text(literal(script, node))
    return "a string that is not blank" if wrong else None


def _require_object(script: Script, node: Node) -> str | None:
    value = literal(script, node)
    wrong = node.type in _NEVER_TEXT - {"object"} or not (value is COMPUTED or isinstance(value, dict))
    return "an object" if wrong else None


def _require_function(script: Script, node: Node) -> str | None:
    return "a function" if is_never_callable(script, node) else None


def _require_named_object(script: Script, node: Node) -> str | None:
    if node.type != "object":
        return _require_object(script, node)
    known, complete = members(script, node)
    return "an object with a name" if _is_invalid_text(known.get("name", None if complete else COMPUTED)) else None


def _is_invalid_text(value: object) -> bool:
    return value is not COMPUTED and not (isinstance(value, str) and value.strip())


class _Primitive(NamedTuple):
    """The kinds of operation that a primitive can start, and the rules for its arguments."""

    kinds: tuple[OperationKind, ...]
    parameters: dict[str, ArgumentRule]
    """The name of an optional parameter ends in `?`."""


_PRIMITIVES = {
    "agent": _Primitive(("agent",), {"prompt": _accept_any, "options?": _require_object}),
    "shell": _Primitive(("shell",), {"command": _require_text, "options?": _require_object}),
    "withWorktree": _Primitive(
        ("worktree", "commit"), {"name": _require_text, "callback": _require_function, "options?": _require_object}
    ),
    "checkpoint": _Primitive(("checkpoint",), {"question": _require_named_object}),
    "ask": _Primitive(("ask",), {"question": _require_named_object}),
    "parallel": _Primitive((), {"name": _require_text, "tasks": _require_object}),
    "pipeline": _Primitive((), {"name": _require_text, "items": _require_object, "stages": _require_object}),
    "workflow": _Primitive(("function", "agent"), {"nameOrRef": _accept_any, "args?": _accept_any}),
}
_EXTRA_GLOBALS: dict[Dialect, set[str]] = {"pi": set(), "claude": {"budget", "clearTimeout"}}


def outline(script: Script, dialect: Dialect) -> Outline:
    """List the script's operation kinds, literal calls, phases, errors, warnings and undefined names."""
    kinds: set[OperationKind] = set()
    calls: list[LiteralCall] = []
    header = header_of(script.meta or {}) if dialect == "claude" else Header()
    phases = dict.fromkeys(header.phases)
    problems = list(_reserved_name_errors(script))
    warnings = list(predict_errors(script, dialect))
    for failure, may_be_caught in dynamic_imports(script):
        (warnings if may_be_caught else problems).append(failure)
    for name, syntax in global_references(script, {*_PRIMITIVES, "phase", "conversation"}):
        if name in _PRIMITIVES:
            kinds.update(_PRIMITIVES[name].kinds)
        if name == "agent" and (creation := _create_arguments(script, syntax)) is not None:
            problems += _create_errors(script, syntax.line, creation)
            calls.append(_literal_create_call(script, syntax, creation))
        arguments = arguments_of(syntax)
        if arguments is None:
            continue
        if name == "phase":
            if arguments and isinstance(phase := literal(script, arguments[0]), str):
                phases[phase] = None
        elif message := next(_argument_errors(script, name, arguments), None):
            problems.append(Failure(Code.INVALID_METADATA, message, syntax.line))
        elif name in ("agent", "shell"):
            calls.append(_literal_call(script, _PRIMITIVES[name].kinds[0], syntax.line, arguments))
        elif name == "workflow" and isinstance(saved := literal(script, arguments[0]), str):
            calls.append(LiteralCall("function", syntax.line, {"name": saved}, complete=True))
    if tools := list(_tool_calls(script)):
        kinds.add("tool")
        calls += tools
    provided = {*_PRIMITIVES, "args", "log", "phase", "prompt", "tools", *_EXTRA_GLOBALS[dialect]}
    unknown = undefined_names(script, provided)
    problems, warnings = _sorted_by_line(problems), _sorted_by_line(warnings)
    return Outline(frozenset(kinds), calls, list(phases), problems, warnings, unknown, dialect, header)


def _tool_calls(script: Script) -> Iterator[LiteralCall]:
    references = [syntax for _, syntax in global_references(script, {"tools"})]
    if any(map(is_assigned, references)):  # The script uses `tools` as its own variable.
        return
    for syntax in references:
        if syntax.parent and syntax.field == "object":
            member, index = map(syntax.parent.node.child_by_field_name, ("property", "index"))
            if isinstance(name := script.text(member) if member else index and literal(script, index), str):
                yield LiteralCall("tool", syntax.line, {"name": name}, complete=True)


def _argument_errors(script: Script, name: str, arguments: list[Node]) -> Iterator[str]:
    if name == "conversation":
        yield "There is no conversation(). Pass one agent's result into the next one's prompt."
        return
    if has_spread(arguments) or (name in ("parallel", "pipeline") and _takes_array(script, name, arguments)):
        return
    parameters = _PRIMITIVES[name].parameters
    usage = f"{name}({', '.join(parameters)})"
    if not len([name for name in parameters if not name.endswith("?")]) <= len(arguments) <= len(parameters):
        yield f"{usage} cannot be called with {len(arguments)} {'argument' if len(arguments) == 1 else 'arguments'}."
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


def _create_arguments(script: Script, agent: SyntaxNode) -> list[Node] | None:
    """Return the arguments if this reference to `agent` begins a call of `agent.create`."""
    member = agent.parent.node.child_by_field_name("property") if agent.parent and agent.field == "object" else None
    return arguments_of(agent.parent) if agent.parent and member and script.text(member) == "create" else None


def _create_errors(script: Script, line: int, arguments: list[Node]) -> Iterator[Failure]:
    if not has_spread(arguments) and (len(arguments) != 1 or _require_named_object(script, arguments[0])):
        yield Failure(Code.INVALID_METADATA, "agent.create() takes one object, with a name.", line)


def _literal_create_call(script: Script, agent: SyntaxNode, arguments: list[Node]) -> LiteralCall:
    call = _literal_call(script, "agent", agent.line, [agent.node, *arguments])
    return replace(call, options={key: value for key, value in call.options.items() if key != "name"})


def _literal_selectors(script: Script, tools: Node | None) -> list[str]:
    items = operands(tools) if tools and tools.type == "array" else []
    return [selector for item in items if isinstance(selector := literal(script, item), str)]


def _sorted_by_line(failures: Iterable[Failure]) -> list[Failure]:
    return sorted(dict.fromkeys(failures), key=lambda failure: failure.line or 0)


def _reserved_name_errors(script: Script) -> Iterator[Failure]:
    for syntax in script.nodes:
        is_name = syntax.type == "identifier" or syntax.type.startswith("shorthand_")
        if is_name and script.code.startswith(_RESERVED_PREFIXES, syntax.node.start_byte):
            message = f"The name {script.text(syntax.node)} is reserved. Choose another."
            yield Failure(Code.INVALID_METADATA, message, syntax.line)


_CLAUDE_AGENT_OPTIONS = {"agentType", "effort", "isolation", "schema"}


def dialect_of(script: Script, *, lives_with_claude: bool) -> Dialect:
    """Detect the dialect. `meta` alone is not enough to mean Claude Code, because Pi scripts may have one too."""
    is_claude = script.meta is not None and (lives_with_claude or _uses_claude_api(script))
    return "claude" if is_claude else "pi"


def _takes_array(script: Script, name: str, arguments: list[Node]) -> bool:
    """Return whether a call of `parallel` or `pipeline` must be the form that takes an array."""
    if not arguments or has_spread(arguments[:1]):
        return False
    first = arguments[0]
    if first.type == "array":
        return True
    if first.type in FUNCTIONS | {"object", "template_string"} or literal(script, first) is not COMPUTED:
        return False
    if name == "parallel":
        return len(arguments) == 1
    return len(arguments) != 3 or any(each.type in FUNCTIONS for each in arguments)


def _uses_claude_api(script: Script) -> bool:
    references = list(global_references(script, {"agent", "budget", "parallel", "pipeline", "workflow"}))
    reassigned = {name for name, syntax in references if is_assigned(syntax)}
    return any(_is_claude_usage(script, name, syntax) for name, syntax in references if name not in reassigned)


def _is_claude_usage(script: Script, name: str, syntax: SyntaxNode) -> bool:
    match name, arguments_of(syntax):
        case "budget", None:
            return True
        case "workflow", list():
            return True
        case "agent", [_, options] if options.type == "object":
            return any(member_key(script, each) in _CLAUDE_AGENT_OPTIONS for each in operands(options))
        case (("parallel" | "pipeline"), list(arguments)):
            return _takes_array(script, name, arguments)
    return False
