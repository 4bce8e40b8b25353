"""What is sure to fail if the script reaches it, in the words that it would fail with.

A script may catch these errors, or never get there, so none of them is a reason to refuse it.
"""

import json
import re
from collections.abc import Iterator

from tree_sitter import Node

from piewf_protocol.base import Dialect
from piewf_protocol.errors import Code, Failure
from piewfd.languages.script.analysis.absent import ABSENT, absent_mentions
from piewfd.languages.script.analysis.literals import is_never_callable, literal, member_nodes
from piewfd.languages.script.analysis.names import free_mentions
from piewfd.languages.script.analysis.tree import Script, Spot, arguments_of, has_spread, is_assigned, token

_MARKS = re.compile(r"\{\{|\}\}|\{([A-Za-z_$][\w$]*)\}", re.ASCII)
"""As in `runtime/prompt.js`."""


def hazards(script: Script, dialect: Dialect) -> Iterator[Failure]:
    yield from _absent_globals(script, dialect)
    for name, spot in free_mentions(script, {"parallel", "pipeline", "prompt"}):
        arguments = arguments_of(spot)
        if arguments is not None and not has_spread(arguments):
            yield from (Failure(Code.INVALID_METADATA, words, spot.line) for words in _misuses(script, name, arguments))


def _misuses(script: Script, name: str, arguments: list[Node]) -> Iterator[str]:
    match name, arguments:
        case "parallel", [_, tasks] if tasks.type == "object":
            yield from _uncallable(script, tasks, "parallel()'s tasks")
        case "pipeline", [_, _, stages] if stages.type == "object":
            yield from _uncallable(script, stages, "pipeline()'s stages")
            if member_nodes(script, stages) == ({}, True):
                yield "pipeline() needs at least one stage."
        case "prompt", [_]:
            yield "prompt()'s values must be a plain object."
        case "prompt", [template, values] if values.type == "object":
            if isinstance(text := literal(script, template), str):
                yield from _mismatches(script, text, values)


def _uncallable(script: Script, record: Node, what: str) -> Iterator[str]:
    known, _ = member_nodes(script, record)
    for key, value in known.items():
        if is_never_callable(script, value):
            yield f"{json.dumps(key, ensure_ascii=False)} in {what} must be a function."


def _mismatches(script: Script, template: str, values: Node) -> Iterator[str]:
    wanted = dict.fromkeys(filter(None, _MARKS.findall(template)))
    given, complete = member_nodes(script, values)
    for name in wanted:
        if complete and name not in given:
            yield f"prompt() has no value for {{{name}}}. For plain braces, write {{{{{name}}}}}."
    for name in given:
        if name not in wanted:
            yield f"prompt() was given {name}, but its template has no {{{name}}}."


def _absent_globals(script: Script, dialect: Dialect) -> Iterator[Failure]:
    mentions = list(absent_mentions(script, dialect))
    supplied = {name for name, spot in mentions if is_assigned(spot)}
    for name, spot in mentions:
        if name not in supplied and not _is_under_typeof(spot):
            message = f"{name} is not available in a workflow script. {ABSENT[dialect][name]}"
            yield Failure(Code.SCRIPT_ERROR, message, spot.line)


def _is_under_typeof(spot: Spot) -> bool:
    outer = spot.parent
    while outer and outer.type == "parenthesized_expression":
        outer = outer.parent
    return bool(outer and token(outer.node, "typeof"))
