"""The names that a script uses, and that neither it nor the sandbox defines. They may be registered functions."""

from collections.abc import Container
from functools import cache

import quickjs  # type: ignore[import-untyped]

from piewfd.languages.script.analysis.absent import ADVICE
from piewfd.languages.script.analysis.names import free_mentions
from piewfd.languages.script.analysis.tree import Script, arguments_of, is_assigned


def undefined_names(script: Script, primitives: Container[str]) -> dict[str, int | None]:
    """Each with the line where it is first called, if it is."""
    mentions = [(name, spot) for name, spot in free_mentions(script) if name not in primitives]
    known = _globals() | {name for name, spot in mentions if is_assigned(spot)}
    found: dict[str, int | None] = {}
    for name, spot in mentions:
        if name not in known:
            found[name] = found.get(name) or (None if arguments_of(spot) is None else spot.line)
    return found


@cache
def _globals() -> frozenset[str]:
    engines = quickjs.Context().eval("Object.getOwnPropertyNames(globalThis).join()").split(",")
    return frozenset({*engines, *ADVICE, "arguments", "structuredClone"})
