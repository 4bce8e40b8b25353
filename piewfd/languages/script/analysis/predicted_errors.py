"""Find code that is certain to fail if it is reached, and report it with the message that it would fail with."""

import re
from collections.abc import Iterator

import msgspec
from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewf_protocol.errors import Code, Failure
from piewfd.languages.script.analysis.literals import is_never_callable, literal, member_nodes
from piewfd.languages.script.analysis.names import REMOVED_GLOBALS, global_references, removed_global_references
from piewfd.languages.script.analysis.tree import Script, SyntaxNode, arguments_of, child_token, has_spread, is_assigned

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([A-Za-z_$][\w$]*)\}", re.ASCII)
"""The same pattern as in `runtime/prompt.js`."""


def predict_errors(script: Script, dialect: Dialect) -> Iterator[Failure]:
    """Yield the predicted errors. They are only warnings, because the script may catch them or never reach them."""
    yield from _removed_global_errors(script, dialect)
    for name, syntax in global_references(script, {"parallel", "pipeline", "prompt"}):
        arguments = arguments_of(syntax)
        if arguments is not None and not has_spread(arguments):
            for message in _argument_errors(script, name, arguments):
                yield Failure(Code.INVALID_METADATA, message, syntax.line)


def _argument_errors(script: Script, name: str, arguments: list[Node]) -> Iterator[str]:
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


def dynamic_imports(script: Script) -> Iterator[tuple[Failure, bool]]:
    """Yield the error for each `import()`, which fails only when reached, and whether the script may catch it."""
    calls = [syntax.parent for syntax in script.nodes if syntax.type == "import" and syntax.parent]
    if not calls:
        return
    in_try: set[SyntaxNode] = set()
    for syntax in script.nodes:
        if syntax.parent in in_try or (
            syntax.field == "body" and syntax.parent and syntax.parent.type == "try_statement"
        ):
            in_try.add(syntax)
    catches = bool(in_try) or any(
        syntax.type == "property_identifier" and script.text(syntax.node) in _CATCHING_METHODS
        for syntax in script.nodes
    )
    for call in calls:
        failure = Failure(Code.INVALID_SYNTAX, f"A script cannot import. {REMOVED_GLOBALS['pi']['require']}", call.line)
        yield failure, call in in_try or (catches and not _is_awaited_at_top_level(call))


def _is_awaited_at_top_level(call: SyntaxNode) -> bool:
    """Return whether the call is awaited at the top level. Otherwise its promise may reach code that catches."""
    is_awaited = call.parent is not None and call.parent.type == "unary_expression"
    return is_awaited and call.function is None
