"""Where in a workflow something happens."""

import re
from typing import Literal
from urllib.parse import quote

from piewf_protocol.base import Message

OperationKind = Literal["agent", "shell", "worktree", "commit", "checkpoint", "ask", "tool"]

_ESCAPED = re.compile(r"[/@%\x00-\x20\x7f-\x9f]")


class Frame(Message, frozen=True, array_like=True):
    """One level of nesting. `parallel` and `pipeline` hold a `branch` for each key; a pipeline's hold stages."""

    kind: Literal["parallel", "pipeline", "branch", "stage", "worktree"]
    name: str


Scope = tuple[Frame, ...]
"""Outermost first. The top of a workflow is the empty scope."""


def scope_path(scope: Scope) -> str:
    """`review/api/@fix-81`. A name's own `/`, `@`, `%`, spaces and control characters are percent-encoded."""
    return "/".join(
        "@" * (frame.kind == "worktree") + _ESCAPED.sub(lambda found: quote(found[0], safe=""), frame.name)
        for frame in scope
    )


def branches_of(scope: Scope) -> list[Scope]:
    """The lines of work that `scope` is part of: the top, and then each enclosing branch."""
    return [(), *(scope[:end] for end, frame in enumerate(scope, 1) if frame.kind == "branch")]


def worktree_of(scope: Scope) -> str | None:
    return next((frame.name for frame in reversed(scope) if frame.kind == "worktree"), None)
