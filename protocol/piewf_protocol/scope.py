"""Where in a workflow something happens."""

import re
from collections.abc import Container
from typing import Literal
from urllib.parse import quote

from piewf_protocol.base import Message

OperationKind = str
"""Names the handler that carries out an operation, such as `agent` or `shell`."""

FrameKind = Literal[
    "parallel", "pipeline", "branch", "stage", "array", "item", "step", "worktree", "node", "hook", "retro"
]
FAN_OUTS: tuple[FrameKind, ...] = ("parallel", "pipeline", "array")
BRANCHES: tuple[FrameKind, ...] = ("branch", "item")

INTERNAL_KINDS: frozenset[OperationKind] = frozenset({"worktree", "commit", "random", "report"})
"""What people don't think of as work."""

_ESCAPED = re.compile(r"[/@%\x00-\x20\x7f-\x9f]")


class Frame(Message, frozen=True, array_like=True):
    """One level of nesting. `parallel` and `pipeline` hold a `branch` for each key; a pipeline's hold stages.

    Their array forms are an `array`, with an `item` for each member and a `step` for each stage.
    In a graph, a `node` holds the operations of all its visits, and a `hook` those of one event.
    """

    kind: FrameKind
    name: str

    @property
    def is_positional(self) -> bool:
        """Whether its name only counts. It is then no part of any operation's identity."""
        return self.kind in ("array", "item", "step")


Scope = tuple[Frame, ...]
"""Outermost first. The top of a workflow is the empty scope."""

RETRO: Scope = (Frame("retro", "retro"),)
"""That of the agent which looks back on a run. It is no part of the program."""

GRAPH_WORKTREE = "run"
"""Where a graph works. Its branches have others."""

Place = tuple[str | None, int]
"""A frame's number, after the path of the operation that counts it; or after None, for the run's own program."""


def scope_path(scope: Scope) -> str:
    """`review/api/@fix-81`. A name's own `/`, `@`, `%`, spaces and control characters are percent-encoded."""
    return "/".join(
        "@" * (frame.kind == "worktree") + _ESCAPED.sub(lambda found: quote(found[0], safe=""), frame.name)
        for frame in scope
    )


def lies_within(path: str, parents: Container[str]) -> bool:
    """Whether an operation descends from one of those: a child's path goes on from its parent's."""
    return any(path[:end] in parents for end, character in enumerate(path) if character == "/")


def branches_of(scope: Scope) -> list[Scope]:
    """The lines of work that `scope` is part of: the top, and then each enclosing branch."""
    return [(), *(scope[:end] for end, frame in enumerate(scope, 1) if frame.kind in BRANCHES)]


def is_of_graph(scope: Scope) -> bool:
    return any(frame.kind in ("node", "hook") for frame in scope)


def is_retro(scope: Scope) -> bool:
    return scope == RETRO


def setup_title(worktree: str) -> str:
    """Give the title under which a worktree's set-up command is shown."""
    return f"worktreeSetup ({worktree})"


def worktree_of(scope: Scope) -> str | None:
    return next((frame.name for frame in reversed(scope) if frame.kind == "worktree"), None)
