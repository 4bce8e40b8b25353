"""A run as people picture it: phases, which hold scopes, which hold operations. Its text is users', so clean it."""

from typing import ClassVar, Literal

from piewf_protocol.base import Message
from piewf_protocol.budget import Budget, Dimension
from piewf_protocol.errors import Failure
from piewf_protocol.results import Advice, Obstacle, Summary, WorktreeSummary
from piewf_protocol.states import OperationStatus
from piewf_protocol.terminal import Attachment
from piewf_protocol.usage import Accounting

Tally = dict[OperationStatus, int]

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
    state: OperationStatus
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


class Reason(Message, frozen=True):
    """One part of why a run is where it is."""

    kind: str
    """An obstacle's; how the run ended, or `retried`; `running`, `pausing`, `stopping`, `stalled` or `legacy`; or what
    a queue is behind: `concurrency`, `session`, `ceiling`, `max_agents`, `max_commands`, and otherwise `queued`."""
    message: str
    details: list[str] = []
    advice: list[Advice] = []
    """The likeliest first."""
    needs_person: bool = False


class Legacy(Message, frozen=True):
    """What the journal of a run of pi-extensible-workflows says of its operations."""

    replayable_paths: list[str]
    incomplete_paths: list[str]


class Listed(Summary, frozen=True):
    legacy: bool = False
    """Whether pi-extensible-workflows made it. It then has a `status`, a `tree` and transcripts, and nothing else."""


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
    why: list[Reason] = []
    """If it is asked for."""
    legacy: Legacy | None = None


class Artifact(Message, frozen=True):
    text: str
    format: Literal["js", "dot", "json", "md", "txt"]


Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, ...] = ("stdout", "stderr")


class Mark(Message, frozen=True):
    """A place in a command's output, in characters."""

    start: int = 0
    """How often it has been started. One that a crash cut off runs again, and prints from the beginning."""
    stdout: int = 0
    stderr: int = 0
    ended: bool = False


class Printed(Message, frozen=True):
    """More of a command's output, or else its ending."""

    method: ClassVar[str] = "artifact.printed"
    path: str
    title: str
    mark: Mark
    """The place after it."""
    stream: Stream = "stdout"
    text: str = ""
    ending: str | None = None
    """In words, such as `exit 1`."""
    sole: bool = False
    """Whether one command was asked for, and so far no other has that name."""


class Awaited(Message, frozen=True):
    """Of the commands to follow, these have not been asked for yet."""

    method: ClassVar[str] = "artifact.awaited"
    commands: list[str]
