"""Find the globals that a script refers to, including those that are undefined or removed from the sandbox."""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cache

import quickjs  # type: ignore[import-untyped]

from piewf_protocol.base import Dialect
from piewfd.languages.script.analysis.tree import FUNCTIONS, Script, SyntaxNode, arguments_of, is_assigned

_VAR_SCOPES = FUNCTIONS | {"program", "class_static_block"}
_SCOPES = _VAR_SCOPES | {"statement_block", "switch_body", "for_statement", "for_in_statement", "catch_clause", "class"}
_DECLARATIONS = {"function_declaration", "generator_function_declaration", "class_declaration"}
_NAMES = {"identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"}
_PATTERN_PARTS = {
    ("array_pattern", None),
    ("assignment_pattern", "left"),
    ("formal_parameters", None),
    ("object_assignment_pattern", "left"),
    ("object_pattern", None),
    ("pair_pattern", "value"),
    ("rest_pattern", None),
}


class _Scope:
    def __init__(self, syntax: SyntaxNode, outer: "_Scope | None") -> None:
        self.outer = outer
        self.var_scope: _Scope = outer.var_scope if outer and syntax.type not in _VAR_SCOPES else self
        self.names: set[str] = set()


def global_references(script: Script, wanted: Container[str] | None = None) -> Iterator[tuple[str, SyntaxNode]]:
    """Yield the references to names that the script does not declare, in source order.

    A declaration covers its whole scope, including the code before it. `wanted` limits the names to look for.
    """
    root, *nodes = script.nodes
    scopes = [_Scope(root, None)]
    scope_of = {root: scopes[0]}
    declares: defaultdict[SyntaxNode, _Scope | None] = defaultdict(lambda: None)
    references: list[tuple[str, SyntaxNode]] = []
    for syntax in nodes:
        parent = syntax.parent
        assert parent
        scope = scope_of[syntax] = scope_of[parent]
        if syntax.type in _SCOPES:
            scope_of[syntax] = _Scope(syntax, scope)
            scopes.append(scope_of[syntax])
        target = (
            declares[parent]
            if (parent.type, syntax.field) in _PATTERN_PARTS
            else _declaring_scope(syntax, parent, scope_of)
        )
        if syntax.type in _NAMES:
            name = script.text(syntax.node)
            if wanted is not None and name not in wanted:
                continue
            if target:
                target.names.add(name)
            else:
                references.append((name, syntax))
        elif target:
            declares[syntax] = target
    for scope in scopes:
        if scope.outer:
            scope.names |= scope.outer.names
    return ((name, syntax) for name, syntax in references if name not in scope_of[syntax].names)


def _declaring_scope(syntax: SyntaxNode, parent: SyntaxNode, scope_of: dict[SyntaxNode, _Scope]) -> _Scope | None:
    """Return the scope that receives the names in `syntax`, or None if `syntax` does not declare names."""
    match syntax.field:
        case "parameter" | "parameters":
            return scope_of[parent]
        case "name" if parent.parent and parent.type in _DECLARATIONS:
            return scope_of[parent.parent]
        case "name" if parent.parent and parent.parent.type == "variable_declaration":
            return scope_of[parent].var_scope
        case "name":
            return scope_of[parent]
        case "left" if parent.type == "for_in_statement" and (kind := parent.node.child_by_field_name("kind")):
            return scope_of[parent].var_scope if kind.type == "var" else scope_of[parent]
    return None


_CLOCK = 'Pass the time in args, or take it from shell("date").'
_TIMER = 'To wait, use await shell("sleep 1").'
_NETWORK = "Reach the network through shell() or agent()."
_MODULE = "A script is one file that ends in `return`; run other code through shell()."
_CODE = "Code cannot be made at run time; parse data with JSON.parse()."
_MEMORY = "Use an ordinary variable, Map or ArrayBuffer."
_RANDOM = 'Pass a seed in args, or take one from shell("od -An -N4 -tu4 /dev/urandom").'

ALTERNATIVES = {
    "Atomics": _MEMORY,
    "Date": _CLOCK,
    "FinalizationRegistry": _MEMORY,
    "Function": _CODE,
    "Intl": "Use localeCompare(), toFixed() or padStart().",
    "Math.random": _RANDOM,
    "SharedArrayBuffer": _MEMORY,
    "WeakRef": _MEMORY,
    "WebAssembly": _CODE,
    "WebSocket": _NETWORK,
    "XMLHttpRequest": _NETWORK,
    "console": "Use log(message).",
    "crypto": _RANDOM,
    "eval": _CODE,
    "exports": _MODULE,
    "fetch": _NETWORK,
    "module": _MODULE,
    "performance": _CLOCK,
    "process": "Pass values in args, or read the environment through shell().",
    "queueMicrotask": "Use Promise.resolve().then(callback).",
    "require": _MODULE,
    "setImmediate": _TIMER,
    "setInterval": _TIMER,
    "setTimeout": _TIMER,
}
"""What to use instead of each global that is removed because it reaches outside or differs on replay."""

_CLAUDE_HAS = ("Date", "console", "setTimeout")

REMOVED_GLOBALS: dict[Dialect, dict[str, str]] = {
    "pi": ALTERNATIVES,
    "claude": {"Date.now": _CLOCK} | {name: advice for name, advice in ALTERNATIVES.items() if name not in _CLAUDE_HAS},
}

_REMOVED_ROOT_NAMES = {name.partition(".")[0] for name in ALTERNATIVES}


def removed_global_references(script: Script, dialect: Dialect) -> Iterator[tuple[str, SyntaxNode]]:
    """Yield each reference to a removed global, as its name and the expression that refers to it."""
    for name, syntax in global_references(script, _REMOVED_ROOT_NAMES):
        if name in REMOVED_GLOBALS[dialect]:
            yield name, syntax
        elif syntax.parent and syntax.parent.type == "member_expression":
            path = script.text(syntax.parent.node)
            if path in REMOVED_GLOBALS[dialect]:
                yield path, syntax.parent


def undefined_names(script: Script, primitives: Container[str]) -> dict[str, int | None]:
    """Map each name that nothing defines to the line of its first call, if any. It may be a registered function."""
    references = [(name, syntax) for name, syntax in global_references(script) if name not in primitives]
    known = _globals() | {name for name, syntax in references if is_assigned(syntax)}
    found: dict[str, int | None] = {}
    for name, syntax in references:
        if name not in known:
            found[name] = found.get(name) or (None if arguments_of(syntax) is None else syntax.line)
    return found


@cache
def _globals() -> frozenset[str]:
    builtins = quickjs.Context().eval("Object.getOwnPropertyNames(globalThis).join()").split(",")
    return frozenset({*builtins, *ALTERNATIVES, "arguments", "structuredClone"})
