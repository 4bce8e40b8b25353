"""Where in a workflow something happens."""

from typing import Literal
from urllib.parse import quote

from piewf_protocol.base import Message

OperationKind = Literal["agent", "shell", "worktree", "commit", "checkpoint", "ask"]


class Frame(Message, frozen=True, array_like=True):
    """One level of nesting. `parallel` and `pipeline` hold a `branch` for each key; a pipeline's hold stages."""

    kind: Literal["parallel", "pipeline", "branch", "stage", "worktree"]
    name: str


Scope = tuple[Frame, ...]
"""Outermost first. The top of a workflow is the empty scope."""


def scope_path(scope: Scope) -> str:
    """`review/api/@fix-81`. Names are percent-encoded, so `/` and a worktree's `@` are never a name's own."""
    return "/".join(("@" if frame.kind == "worktree" else "") + quote(frame.name, safe="") for frame in scope)


def worktree_of(scope: Scope) -> str | None:
    return next((frame.name for frame in reversed(scope) if frame.kind == "worktree"), None)
