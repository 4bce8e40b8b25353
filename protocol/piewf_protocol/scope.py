"""Scopes, which say where in a workflow's nesting something happens."""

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

INTERNAL_KINDS: frozenset[OperationKind] = frozenset(
    {"worktree", "commit", "apply", "sign", "inspect", "advance", "random", "report"}
)
"""The kinds of operation that only serve other work, and are not shown to people."""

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
        """Whether its name is only a number. It is then no part of any operation's identity."""
        return self.kind in ("array", "item", "step")


Scope = tuple[Frame, ...]
"""A list of frames, outermost first. The top of a workflow is the empty scope."""

RETRO: Scope = (Frame("retro", "retro"),)
"""The scope of the agent that reviews a finished run. It is no part of the program."""

GRAPH_WORKTREE = "run"
"""The name of a graph's main worktree. Its parallel branches have others."""

FrameId = tuple[str | None, int]
"""Identifies an open frame: the path of the function that opened it, or None for the program, and its number."""


def scope_path(scope: Scope) -> str:
    """Format a scope, as in `review/api/@fix-81`."""
    return "/".join(("@" if frame.kind == "worktree" else "") + escape_name(frame.name) for frame in scope)


def escape_name(name: str) -> str:
    """Percent-encode `/`, `@`, `%`, spaces and control characters in a frame's name."""
    return name if name.isalnum() else _ESCAPED.sub(lambda found: quote(found[0], safe=""), name)


def lies_within(path: str, parents: Container[str]) -> bool:
    """Tell whether an operation descends from one of those. A child's path begins with its parent's."""
    return any(path[:end] in parents for end, character in enumerate(path) if character == "/")


def branches_of(scope: Scope) -> list[Scope]:
    """List the top scope, and then each parallel branch that encloses `scope`."""
    return [(), *(scope[:end] for end, frame in enumerate(scope, 1) if frame.kind in BRANCHES)]


def is_of_graph(scope: Scope) -> bool:
    return any(frame.kind in ("node", "hook") for frame in scope)


def is_retro(scope: Scope) -> bool:
    return scope == RETRO


def setup_title(worktree: str) -> str:
    """Return the title under which a worktree's set-up command is shown."""
    return f"worktreeSetup ({worktree})"


def landing_title(worktree: str) -> str:
    """Return the title under which the landing of a worktree is shown."""
    return f"land @{worktree}"


def worktree_of(scope: Scope) -> str | None:
    """Return the name of the innermost worktree around that scope, if any."""
    for frame in reversed(scope):
        if frame.kind == "worktree":
            return frame.name
    return None
