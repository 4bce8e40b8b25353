"""The results of `tree` and `artifact`. Their text comes from users, so a client must clean it before showing it."""

from typing import ClassVar, Literal

from piewf_protocol.base import Json, Message
from piewf_protocol.budget import Accounting, Budget, Dimension
from piewf_protocol.errors import Failure
from piewf_protocol.results import Advice, Blocker, RunDisplayState, Summary, WorktreeSummary
from piewf_protocol.states import OperationStatus
from piewf_protocol.terminal import Attachment

Tally = dict[OperationStatus, int]

DisplayState = OperationStatus | Literal["awaiting_input", "stalled", "looping", "reused"]
"""The state to show a row in. Unlike its status, it is `failed` for a command that exits with an error."""

GROUP_KINDS = ("phase", "scope")
COMPOUND_KINDS = ("function", "land")
"""The kinds of operation that do their work through others."""
ATTACHMENT_LABELS: dict[Attachment, str] = {"held": "held", "working": "in a pane"}

ArtifactKind = Literal["script", "prompt", "systemPrompt", "result", "transcript", "command", "context"]


class ToolCall(Message, frozen=True):
    id: str
    name: str


class Fact(Message, frozen=True):
    """A few words on what an operation is doing. A client adds the time, so that it can keep counting."""

    text: str
    tone: Literal["quiet", "active", "warning"] = "quiet"
    since: int | None = None
    """Follow the text with the time since this moment."""
    until: int | None = None
    """Follow the text with the time that is left until this moment."""


class Node(Message, frozen=True):
    """A row of the tree: a phase, a scope or an operation."""

    id: str
    """Stable while the run grows. For an operation, it is the path."""
    kind: str
    """`phase`, `scope` or an operation's kind. A client must show a kind that it does not know too."""
    title: str
    state: OperationStatus
    """A group is `running` while anything in it is unfinished. A phase that is only planned is `queued`."""
    display_state: DisplayState | None = None
    """Left out if it equals `state`, since Pi saves trees in its sessions."""
    activity: list[Fact] = []
    trail: list[str] = []
    """The enclosing scopes that hold nothing else, outermost first."""
    started_at: int | None = None
    ended_at: int | None = None
    accounting: Accounting | None = None
    children: list["Node"] = []
    """For a function or an agent, the operations that it asked for."""
    hidden: int = 0
    """How many operations below it a `limit` has left out."""
    tally: Tally = {}
    """The number of operations below it, by state."""
    worktree: str | None = None
    reused: bool = False
    error: Failure | None = None
    """For a tool, only the code."""
    agent_id: str | None = None
    model: str | None = None
    role: str | None = None
    attempt: int | None = None
    tool_calls: list[ToolCall] = []
    """An agent's tool calls that are in progress."""
    last_event_at: int | None = None
    stalled: bool = False
    attached: Attachment | None = None
    command: str | None = None
    """The start of the command. `artifact` returns all of it."""
    last_line: str | None = None
    """The last line of a command's output so far, or the answer to a checkpoint or a question."""
    exit_code: int | None = None
    until: int | None = None
    """When a wait is over."""
    artifacts: list[ArtifactKind] = []
    """The texts that `artifact` can return for it."""

    @property
    def shown_state(self) -> DisplayState:
        return self.display_state or self.state


class Reason(Message, frozen=True):
    """One reason for a run's present state, with what to type next."""

    kind: str
    """What the reason is about, as the manual lists for `why`: a blocker's kind, an ending, a queue and so on."""
    message: str
    details: list[str] = []
    advice: list[Advice] = []
    """The most likely first."""
    needs_person: bool = False
    command: str | None = None
    """The command that the message ends with, if it does."""
    before_command: str | None = None
    """The message up to that command."""
    question: str | None = None
    """The name of the checkpoint or question that it is about, as in the tree's `waiting_on`."""


class Legacy(Message, frozen=True):
    """What the journal of a run of pi-extensible-workflows says of its operations."""

    replayable_paths: list[str]
    incomplete_paths: list[str]


class Listed(Summary, frozen=True):
    """A run's summary in the result of `list`."""

    legacy: bool = False
    """Whether pi-extensible-workflows made it. It then has a `status`, a `tree` and transcripts, and nothing else."""


class Tree(Message, frozen=True):
    """A run with its phases, scopes and operations."""

    run: Summary
    at: int
    """When the daemon took this snapshot."""
    display_state: RunDisplayState
    foreground: bool
    accounting: Accounting
    tally: Tally
    nodes: list[Node]
    working: int = 0
    """How many operations are at work. One that only waits for its children is not."""
    hidden: int = 0
    description: str | None = None
    budget: Budget | None = None
    budget_version: int | None = None
    crossings: dict[str, list[Dimension]] = {}
    """The limits that this version of the budget has met: `soft`, `exhausted` or `overrun`."""
    waiting_on: list[Blocker] = []
    worktrees: list[WorktreeSummary] = []
    warnings: list[str] = []
    logs: list[str] = []
    """The script's last few log lines. With a `limit`, only the start of the last two."""
    lands: str | None = None
    """For a landing, the run whose worktrees it lands."""
    extended: bool = False
    """Whether it began with registered extensions, without which its agents have no `action.list`."""
    why: list[Reason] = []
    """Empty unless the request asks for it."""
    legacy: Legacy | None = None


class Artifact(Message, frozen=True):
    """One text of a run, such as its script, a prompt or a transcript."""

    text: str
    format: Literal["js", "dot", "json", "md", "txt"]
    elements: list[Json] | None = None
    """The rendered Markdown, in place of `text`. An element is a string or `[tag, attributes, *elements]`."""


Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, ...] = ("stdout", "stderr")


class Mark(Message, frozen=True):
    """A position in a command's output, in characters."""

    start: int = 0
    """How many times the command has started. After a crash it runs again, and prints from the beginning."""
    stdout: int = 0
    stderr: int = 0
    ended: bool = False


class Printed(Message, frozen=True):
    """A notification with more of a command's output, or with how the command ended."""

    method: ClassVar[str] = "artifact.printed"
    path: str
    title: str
    mark: Mark
    """The position after this text."""
    stream: Stream = "stdout"
    text: str = ""
    ending: str | None = None
    """In words, such as `exit 1`."""
    sole: bool = False
    """Whether one command was asked for, and so far no other has that name."""


class Awaited(Message, frozen=True):
    """A notification that names the commands to follow which the run has not asked for yet."""

    method: ClassVar[str] = "artifact.awaited"
    commands: list[str]
