"""An operation from its request to its outcome, and what happens in between to all but agents."""

from typing import Literal

from msgspec import field

from piewf_protocol.base import Json
from piewf_protocol.errors import Failure
from piewf_protocol.events.base import OperationEvent, Payload
from piewf_protocol.events.parts import CallPolicy, Cause, OperationEffects, SavedScript, Turn
from piewf_protocol.scope import OperationKind, Place, Scope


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
    """In a retry or a fork: why it is not reused."""
    parent: str | None = None
    """The path of the function or the agent that asks for it. `frame` is then one of that parent's."""
    turn: Turn | None = None
    policy: CallPolicy = CallPolicy()

    @property
    def place(self) -> Place:
        return self.parent, self.frame


class OperationCancelled(OperationEvent, frozen=True, kw_only=True, tag="operation.cancelled"):
    """Its parent is over, so it will have no outcome."""


class FunctionStarted(OperationEvent, frozen=True, kw_only=True, tag="function.started"):
    """Its body begins, from the top."""

    script: SavedScript | None = None
    """For `workflow()`, the first time: what it found."""


# Outcomes. Their order in the log is the order in which the program is handed them.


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
    """With those of its children, which the retry does not ask for."""


class OperationFailed(OperationEvent, frozen=True, kw_only=True, tag="operation.failed"):
    error: Failure
    effects: OperationEffects | None = field(default=None, name="footprint")
    """Given only if the failure is an earlier run's, taken as it was."""


# Shell commands


class ShellStarted(OperationEvent, frozen=True, kw_only=True, tag="shell.started"):
    cwd: str
    again: bool = False
    """An earlier start was cut off by a crash or a shutdown, and may have had effects."""
    keep_alive: bool = False
    """What it leaves running is spared until the run is deleted."""
    command: str | None = None
    """Given if the operation's request does not hold it, as with `worktreeSetup`."""


class ShellExited(OperationEvent, frozen=True, kw_only=True, tag="shell.exited"):
    exit_code: int | None
    result: Payload | None = None
    """Given if a commit comes before the outcome, so that a crash in between does not repeat the command. Also given
    for `worktreeSetup`, whose operation has another outcome."""
    last_line: str | None = None
    ran_ms: int | None = None
    """Given by a worker, whose events reach the log late."""


class ShellCut(OperationEvent, frozen=True, kw_only=True, tag="shell.cut"):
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
    """What it is answered by: the script's name for it, then `name#2` and so on."""
    prompt: str
    context: Json = None
    choices: list[str] = []
    shorthands: dict[str, str] = {}
    """Other ways to give a choice, in lower case."""
    freeform: bool = False
    """Whether it takes other text besides its choices."""

    def answers_itself(self, kind: OperationKind, *, auto_approve: bool, is_dry: bool) -> bool:
        """A script's question without choices has no answer but a person's, unless the run is dry."""
        return is_dry or (auto_approve and (kind == "checkpoint" or bool(self.choices) or self.freeform))
