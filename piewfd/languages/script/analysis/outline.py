"""Detect a script's dialect, list its calls, and find its errors.

Only literals are validated here; other values are validated at run time.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import OperationKind
from piewfd.engine.program import LiteralCall
from piewfd.languages.script.analysis.names import (
    REMOVED_GLOBALS,
    global_references,
    removed_global_references,
    undefined_names,
)
from piewfd.languages.script.analysis.rewrite import HOOKS
from piewfd.languages.script.analysis.source import header_of
from piewfd.languages.script.analysis.tree import (
    COMPUTED,
    FUNCTIONS,
    Script,
    SyntaxNode,
    arguments_of,
    child_token,
    has_spread,
    is_assigned,
    is_never_callable,
    literal,
    member_key,
    member_nodes,
    members,
    operands,
)
from piewfd.languages.script.messages import Header, Outline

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
REPLACEABLE = ("land",)
"""The primitives that give way to a registered function of the same name, and so count as undefined names."""
_EXTRA_GLOBALS: dict[Dialect, set[str]] = {"pi": set(), "claude": {"budget", "clearTimeout"}}


def outline(script: Script, dialect: Dialect) -> Outline:
    """List the script's operation kinds, literal calls, phases, errors, warnings and undefined names."""
    kinds: set[OperationKind] = set()
    calls: list[LiteralCall] = []
    header = header_of(script.meta or {}) if dialect == "claude" else Header()
    phases = dict.fromkeys(header.phases)
    problems = list(_reserved_name_errors(script))
    warnings = list(_predict_errors(script, dialect))
    for failure, may_be_caught in _dynamic_imports(script):
        (warnings if may_be_caught else problems).append(failure)
    for name, syntax in global_references(script, {*_PRIMITIVES, "phase", "conversation"}):
        if name in _PRIMITIVES:
            kinds.update(_PRIMITIVES[name].kinds)
        if name == "agent" and (creation := _create_arguments(script, syntax)) is not None:
            if not has_spread(creation) and (len(creation) != 1 or _require_named_object(script, creation[0])):
                message = "agent.create() takes one object, with a name."
                problems.append(Failure(Code.INVALID_METADATA, message, syntax.line))
            calls.append(_literal_call(script, "agent", syntax.line, [syntax.node, *creation]))
            calls[-1].options.pop("name", None)
        arguments = arguments_of(syntax)
        if arguments is None:
            continue
        if name == "phase":
            if arguments and isinstance(phase := literal(script, arguments[0]), str):
                phases[phase] = None
        elif error := next(_argument_errors(script, name, arguments), None):
            problems.append(Failure(Code.INVALID_METADATA, error, syntax.line))
        elif name in ("agent", "shell"):
            calls.append(_literal_call(script, _PRIMITIVES[name].kinds[0], syntax.line, arguments))
        elif name == "workflow" and isinstance(saved := literal(script, arguments[0]), str):
            calls.append(LiteralCall("function", syntax.line, {"name": saved}, complete=True))
    for _, syntax in global_references(script, {"land"}):
        if arguments := arguments_of(syntax):
            calls.append(call := _literal_call(script, "land", syntax.line, arguments))
            is_known = call.complete or (call.computed and "resolve" not in call.computed)
            kinds |= {"land"} if is_known and not call.options.get("resolve") else {"land", "agent"}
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
    computed = [key for key in nodes if key not in options]
    items = (
        operands(nodes["tools"]) if kind == "agent" and "tools" in computed and nodes["tools"].type == "array" else []
    )
    tools = [selector for item in items if isinstance(selector := literal(script, item), str)]
    return LiteralCall(kind, line, options, complete and not computed, tools, computed)


def _create_arguments(script: Script, agent: SyntaxNode) -> list[Node] | None:
    """Return the arguments if this reference to `agent` begins a call of `agent.create`."""
    member = agent.parent.node.child_by_field_name("property") if agent.parent and agent.field == "object" else None
    return arguments_of(agent.parent) if agent.parent and member and script.text(member) == "create" else None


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


_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([A-Za-z_$][\w$]*)\}", re.ASCII)
"""The same pattern as in `runtime/prompt.js`."""


def _predict_errors(script: Script, dialect: Dialect) -> Iterator[Failure]:
    """Yield the errors that code is certain to raise. They only warn, as the script may catch or never reach them."""
    yield from _removed_global_errors(script, dialect)
    for name, syntax in global_references(script, {"parallel", "pipeline", "prompt"}):
        arguments = arguments_of(syntax)
        if arguments is not None and not has_spread(arguments):
            for message in _predicted_argument_errors(script, name, arguments):
                yield Failure(Code.INVALID_METADATA, message, syntax.line)


def _predicted_argument_errors(script: Script, name: str, arguments: list[Node]) -> Iterator[str]:
    match name, arguments:
        case "parallel", [_, tasks] if tasks.type == "object":
            yield from _non_function_errors(script, tasks, "parallel()'s tasks")
        case "pipeline", [_, _, stages] if stages.type == "object":
            yield from _non_function_errors(script, stages, "pipeline()'s stages")
            if member_nodes(script, stages) == ({}, True):
                yield "pipeline() needs at least one stage."
        case "prompt", [_]:
            yield "prompt()'s values must be a plain object."
        case "prompt", [template, values] if values.type == "object":
            if isinstance(text := literal(script, template), str):
                yield from _placeholder_errors(script, text, values)


def _non_function_errors(script: Script, record: Node, what: str) -> Iterator[str]:
    known, _ = member_nodes(script, record)
    for key, value in known.items():
        if is_never_callable(script, value):
            yield f"{msgspec.json.encode(key).decode()} in {what} must be a function."


def _placeholder_errors(script: Script, template: str, values: Node) -> Iterator[str]:
    wanted = dict.fromkeys(filter(None, _PLACEHOLDER.findall(template)))
    given, complete = member_nodes(script, values)
    for name in wanted:
        if complete and name not in given:
            yield f"prompt() has no value for {{{name}}}. For plain braces, write {{{{{name}}}}}."
    for name in given:
        if name not in wanted:
            yield f"prompt() was given {name}, but its template has no {{{name}}}."


def _removed_global_errors(script: Script, dialect: Dialect) -> Iterator[Failure]:
    references = list(removed_global_references(script, dialect))
    supplied = {name for name, syntax in references if is_assigned(syntax)}
    for name, syntax in references:
        if name not in supplied and not _is_under_typeof(syntax):
            message = f"{name} is not available in a workflow script. {REMOVED_GLOBALS[dialect][name]}"
            yield Failure(Code.SCRIPT_ERROR, message, syntax.line)


def _is_under_typeof(syntax: SyntaxNode) -> bool:
    outer = syntax.parent
    while outer and outer.type == "parenthesized_expression":
        outer = outer.parent
    return bool(outer and child_token(outer.node, "typeof"))


_CATCHING_METHODS = {"allSettled", "any", "catch", "then"}


def _dynamic_imports(script: Script) -> Iterator[tuple[Failure, bool]]:
    """Yield the error for each `import()`, which fails only when reached, and whether the script may catch it."""
    calls = [syntax.parent for syntax in script.nodes if syntax.type == "import" and syntax.parent]
    if not calls:
        return
    in_try: set[SyntaxNode] = set()
    for syntax in script.nodes:
        is_try_body = syntax.field == "body" and syntax.parent and syntax.parent.type == "try_statement"
        if is_try_body or syntax.parent in in_try:
            in_try.add(syntax)
    catches = bool(in_try) or any(
        syntax.type == "property_identifier" and script.text(syntax.node) in _CATCHING_METHODS
        for syntax in script.nodes
    )
    for call in calls:
        failure = Failure(Code.INVALID_SYNTAX, f"A script cannot import. {REMOVED_GLOBALS['pi']['require']}", call.line)
        # Unless it is awaited at the top level, its promise may reach code that catches.
        is_awaited_at_top = call.function is None and call.parent and call.parent.type == "unary_expression"
        yield failure, call in in_try or (catches and not is_awaited_at_top)
