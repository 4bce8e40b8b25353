"""The events of an operation: its request, its outcome, and the progress of every kind but agents."""

from typing import Literal

from msgspec import field

from piewf_protocol.base import Json
from piewf_protocol.errors import Failure
from piewf_protocol.events.base import (
    CallPolicy,
    Cause,
    OperationEffects,
    OperationEvent,
    OperationId,
    Payload,
    SavedScript,
    Turn,
)
from piewf_protocol.scope import FrameId, OperationKind, Scope


class OperationRequested(OperationEvent, frozen=True, kw_only=True, tag="operation.requested"):
    kind: OperationKind
    scope: Scope = ()
    frame: int = 0
    digest: str
    title: str
    """One short line for people: the label, else the start of the subject."""
    label: str | None = None
    phase: str | None = None
    request: Payload
    """`{subject, options}` as written, less the values of `env` and a tool's arguments."""
    cause: Cause | None = None
    """In a retry or a fork, why it runs rather than being reused."""
    parent: str | None = None
    """The path of the function or the agent that asks for it. `frame` is then one of that parent's."""
    turn: Turn | None = None
    policy: CallPolicy = CallPolicy()
    after: list[int] | None = None
    """What its code has awaited. N is the outcome of its program's Nth call, and -N is the Nth of all its `groups`.
    If the program cannot tell, it depends on the earlier outcomes of its frame, and of those that ended in it."""
    groups: list[list[int]] = []
    """Sets of outcomes that several calls depend on, in the same form."""
    woken_by: str | None = None
    """Without `after`: the operation whose outcome the program had just received, in whatever frame."""
    source: OperationId | None = None
    """The earlier operation that it reuses, continues or repeats."""

    @property
    def place(self) -> FrameId:
        return self.parent, self.frame


class ReuseRefused(OperationEvent, frozen=True, kw_only=True, tag="operation.reuse_refused"):
    """The files of the request's `source` cannot be kept, so the operation starts afresh, with this for its cause."""

    cause: Cause


class OperationStarted(OperationEvent, frozen=True, kw_only=True, tag="operation.started"):
    """The work of an operation begins, if its kind has no event of its own for that."""


class OperationCancelled(OperationEvent, frozen=True, kw_only=True, tag="operation.cancelled"):
    """The operation's parent has ended, so it will have no outcome."""


class FunctionStarted(OperationEvent, frozen=True, kw_only=True, tag="function.started"):
    """A function's body starts from its beginning."""

    script: SavedScript | None = None
    """The script that `workflow()` found, at its first start only."""


# Outcomes. Their order in the log is the order in which the program receives them.


class OperationCompleted(OperationEvent, frozen=True, kw_only=True, tag="operation.completed"):
    value: Payload
    synced: bool = False
    """For a command: whether its files were on disk before this event was. Every other kind's always are."""


class OperationReused(OperationEvent, frozen=True, kw_only=True, tag="operation.reused"):
    source: str
    """The run that paid for it."""
    value: Payload
    exit_code: int | None = 0
    effects: OperationEffects = field(default=OperationEffects(), name="footprint")
    """Its effects and those of its children, which the retry does not request."""


class OperationFailed(OperationEvent, frozen=True, kw_only=True, tag="operation.failed"):
    error: Failure
    effects: OperationEffects | None = field(default=None, name="footprint")
    """Set only if the failure is reused from an earlier run."""


# Shell commands


class ShellStarted(OperationEvent, frozen=True, kw_only=True, tag="shell.started"):
    cwd: str
    again: bool = False
    """Whether an earlier start was interrupted by a crash or a shutdown, and may have had effects."""
    keep_alive: bool = False
    """Whether the processes that it leaves are spared until the run is deleted."""
    command: str | None = None
    """Set if the operation's request does not hold it, as with `worktreeSetup`."""


class ShellExited(OperationEvent, frozen=True, kw_only=True, tag="shell.exited"):
    exit_code: int | None
    result: Payload | None = None
    """Set if a commit comes before the outcome, so that a crash in between does not repeat the command. Also set
    for `worktreeSetup`, whose operation has another outcome."""
    last_line: str | None = None
    ran_ms: int | None = None
    """How long it ran. Only a worker sets this, since its events reach the log late."""


class ShellAborted(OperationEvent, frozen=True, kw_only=True, tag="shell.cut"):
    """A command was ended before it exited by itself."""

    reason: Literal["timeout", "output", "cancelled"]
    output: Payload
    """`{stdout, stderr}` so far."""


# Waits


class WaitStarted(OperationEvent, frozen=True, kw_only=True, tag="wait.started"):
    until: int
    """Milliseconds since the epoch. A restart does not move it."""


# Tools of the launching Pi. Their arguments are never logged.


class ToolCalled(OperationEvent, frozen=True, kw_only=True, tag="tool.called"):
    pass


# Checkpoints and questions. An answer is the operation's outcome.


class QuestionAsked(OperationEvent, frozen=True, kw_only=True, tag="question.asked"):
    name: str
    """The name to answer it by: the script's name for it, then `name#2` and so on."""
    prompt: str
    context: Json = None
    context_cut: bool = False
    """Whether `context` is only the start of the request's, as text."""
    choices: list[str] = []
    shorthands: dict[str, str] = {}
    """Other ways to give a choice, in lower case."""
    freeform: bool = False
    """Whether it takes other text besides its choices."""

    def answers_itself(self, kind: OperationKind, *, auto_approve: bool, is_dry: bool) -> bool:
        """Tell whether it is answered automatically. Outside a dry run, one without choices or free text never is."""
        return is_dry or (auto_approve and (kind == "checkpoint" or bool(self.choices) or self.freeform))


# Remote attempts. The work itself is logged with the same events as local work.

BlockedReason = Literal["no_worker", "no_server", "no_remote", "worker_waits"]


class RemoteDispatched(OperationEvent, frozen=True, kw_only=True, tag="remote.dispatched"):
    """Begins a remote attempt, which lasts until `remote.returned` or the outcome, even through a daemon's restart."""

    queue: str
    id: str
    """The activity's ID in Temporal, which also ends the name of the attempt's git ref."""
    address: str
    remote: str
    worktree: str
    """The worktree that its files come from, and are merged back into."""
    commit: str
    """The commit that holds the task. Its parent holds the files."""


class RemoteTaken(OperationEvent, frozen=True, kw_only=True, tag="remote.taken"):
    """A worker has taken the attempt. A daemon that finds it there after a restart logs this again."""

    worker: str


class RemoteBlocked(OperationEvent, frozen=True, kw_only=True, tag="remote.hindered"):
    """Says what the remote attempt waits for. With no `cause`, the wait is over."""

    cause: BlockedReason | None = None
    message: str = ""
    command: str | None = None
    """What to type to end the wait. The message is then `before_command` followed by this."""
    before_command: str | None = None


class RemoteReturned(OperationEvent, frozen=True, kw_only=True, tag="remote.returned"):
    """The remote attempt has ended with no outcome. The next continues from what this one saved."""

    reason: Literal["lost", "unclaimed", "given_back", "recalled"]
