"""A run as people picture it: phases, which hold scopes, which hold operations. Its text is users', so clean it."""

from typing import Literal

from piewf_protocol.base import Message
from piewf_protocol.budget import Budget, Dimension
from piewf_protocol.errors import Failure
from piewf_protocol.results import Obstacle, Summary, WorktreeSummary
from piewf_protocol.states import OperationState
from piewf_protocol.terminal import Attachment
from piewf_protocol.usage import Accounting

Tally = dict[OperationState, int]

NodeKind = Literal["phase", "scope", "function", "agent", "shell", "tool", "checkpoint", "ask", "wait"]
ArtifactKind = Literal["script", "prompt", "systemPrompt", "result", "transcript", "command"]


class ToolCall(Message, frozen=True):
    id: str
    name: str


class Node(Message, frozen=True):
    id: str
    """Stays the same while the run grows. For an operation, its path."""
    kind: NodeKind
    title: str
    state: OperationState
    """A group is `running` while anything in it is unfinished. A phase that is only planned is `queued`."""
    trail: list[str] = []
    """The scopes around it that hold nothing else, outermost first."""
    started_at: int | None = None
    ended_at: int | None = None
    accounting: Accounting | None = None
    children: list["Node"] = []
    """Those of a function or an agent are the operations that it asked for."""
    hidden: int = 0
    """How many operations below it a `limit` has left out."""
    tally: Tally = {}
    """For a group: all the operations below it."""
    worktree: str | None = None
    reused: bool = False
    error: Failure | None = None
    """For a tool, only the code."""
    agent_id: str | None = None
    model: str | None = None
    role: str | None = None
    attempt: int | None = None
    tool_calls: list[ToolCall] = []
    """Those that an agent has in flight."""
    last_event_at: int | None = None
    stalled: bool = False
    attached: Attachment | None = None
    command: str | None = None
    """Its beginning. `artifact` has the whole."""
    last_line: str | None = None
    """Of a command's output so far; or the answer to a checkpoint or a question."""
    exit_code: int | None = None
    until: int | None = None
    """When a wait is over."""
    artifacts: list[ArtifactKind] = []
    """What `artifact` can give for it."""


class Tree(Message, frozen=True):
    run: Summary
    at: int
    """When this was true."""
    foreground: bool
    accounting: Accounting
    tally: Tally
    nodes: list[Node]
    hidden: int = 0
    description: str | None = None
    budget: Budget | None = None
    budget_version: int | None = None
    crossings: dict[str, list[Dimension]] = {}
    """The limits that this version of the budget has met: `soft`, `exhausted` or `overrun`."""
    waiting_on: list[Obstacle] = []
    worktrees: list[WorktreeSummary] = []
    warnings: list[str] = []
    logs: list[str] = []
    """The script's last few. With a `limit`, the beginnings of the last two."""
    extended: bool = False
    """Whether it began with registered extensions, without which its agents have no `action.list`."""


class Artifact(Message, frozen=True):
    text: str
    format: Literal["js", "dot", "json", "md", "txt"]
