"""The base class, types and limits that all messages share."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec

Json: TypeAlias = Any
"""A user's JSON value, of any shape."""

Dialect = Literal["pi", "claude"]
"""The script API that a script is written for: piewfd's own, or that of Claude Code's workflows."""

QUEUE_NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"

QueueName = Annotated[str, msgspec.Meta(pattern=QUEUE_NAME_PATTERN)]
"""The name of a task queue from which remote workers take their work."""

VALUE_LIMIT = 10 * 1024 * 1024
"""The most bytes of JSON that may enter or leave a workflow as one value."""

DEPTH_LIMIT = 200
"""The deepest that arrays and objects may be nested in such a value."""


def is_too_deep(value: Json) -> bool:
    """Tell whether a value exceeds `DEPTH_LIMIT`. How deep a parser goes depends on the version of Python."""
    level = [value]
    for _ in range(DEPTH_LIMIT):
        holders = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [member for holder in holders for member in holder if isinstance(member, dict | list)]
    return bool(level)


class Message(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """An immutable struct with camelCase names on the wire, where fields that hold their default are omitted."""
