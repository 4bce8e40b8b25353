"""The conventions that every message shares."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec

Json: TypeAlias = Any
"""A user's own JSON value, whose shape is none of our business."""

Dialect = Literal["pi", "claude"]
"""Whose rules a script runs under: ours, or those of Claude Code's workflows."""

QUEUE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"

Queue = Annotated[str, msgspec.Meta(pattern=QUEUE_NAME)]
"""Where remote workers take their work from."""

VALUE_LIMIT = 10 * 1024 * 1024
"""The most bytes of JSON that may enter or leave a workflow as one value."""

DEPTH_LIMIT = 200
"""How many of its arrays and objects may lie one inside the other."""


class Message(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Immutable, camelCase on the wire, and silent about fields that hold their default."""
