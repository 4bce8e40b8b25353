"""A run's events. They are stored, so a tag or a field is never renamed, removed or given a new meaning."""

from typing import Literal

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Failure
from piewf_protocol.scope import OperationKind, Scope
from piewf_protocol.settings import Settings
from piewf_protocol.states import RunState
from piewf_protocol.usage import Accounting

FORMAT = 1


class Payload(Message, frozen=True):
    """A JSON value: here if it is small, else in the run's `blobs/`, under its SHA-256."""

    value: Json = None
    blob: str | None = None
    size: int | None = None


class BaseEvent(Message, frozen=True, kw_only=True, tag_field="type"):
    seq: int = 0
    """Counts a run's events from 1. The journal fills it in, as it does `at`."""
    at: int = 0
    """Milliseconds since the epoch."""


class Checkout(Message, frozen=True):
    """The git repository around the launch folder, as it was at the launch."""

    root: str
    commit: str
    branch: str | None


# The run


class RunCreated(BaseEvent, frozen=True, kw_only=True, tag="run.created"):
    """Always first. With the launcher's environment, which is never stored, it is all that starts a run."""

    format: int
    version: str
    run_id: str
    name: str
    description: str | None = None
    language: Literal["javascript"]
    source: Payload
    source_path: str | None = None
    args: Payload
    phases: list[str] = []
    cwd: str
    checkout: Checkout | None = None
    session_id: str | None = None
    trusted: bool | None = None
    """None if nothing in the run depends on it."""
    model: str | None = None
    """The launcher's default, as `provider/id:thinking`."""
    settings: Settings
    launch_mode: Literal["foreground", "background"]
    idempotency_key: str | None = None


class RunMoved(BaseEvent, frozen=True, kw_only=True, tag="run.moved"):
    state: RunState
    reason: str | None = None


class RunRecovered(BaseEvent, frozen=True, kw_only=True, tag="run.recovered"):
    """A new daemon has taken the run up. Whatever was running is not any more."""


class RunCompleted(BaseEvent, frozen=True, kw_only=True, tag="run.completed"):
    value: Payload


class RunFailed(BaseEvent, frozen=True, kw_only=True, tag="run.failed"):
    error: Failure
    failed_at: str | None = None


class RunWarned(BaseEvent, frozen=True, kw_only=True, tag="run.warned"):
    message: str


# What the program says


class ScopeEntered(BaseEvent, frozen=True, kw_only=True, tag="scope.entered"):
    scope: Scope


class ScopeLeft(BaseEvent, frozen=True, kw_only=True, tag="scope.left"):
    scope: Scope
    failed: bool = False


class PhaseEntered(BaseEvent, frozen=True, kw_only=True, tag="phase.entered"):
    name: str


class Logged(BaseEvent, frozen=True, kw_only=True, tag="program.logged"):
    message: str


class OperationEvent(BaseEvent, frozen=True, kw_only=True):
    path: str
    """The operation's identity: scope, kind, the start of its digest, and its number among equals."""


class OperationRequested(OperationEvent, frozen=True, kw_only=True, tag="operation.requested"):
    kind: OperationKind
    scope: Scope = ()
    digest: str
    title: str
    """One short line for people: the label, else the start of the subject."""
    label: str | None = None
    phase: str | None = None
    request: Payload
    """`{subject, options}` as written, less the values of `env`."""


# Outcomes. Their order in the log is the order in which the program is handed them.


class OperationCompleted(OperationEvent, frozen=True, kw_only=True, tag="operation.completed"):
    value: Payload


class OperationFailed(OperationEvent, frozen=True, kw_only=True, tag="operation.failed"):
    error: Failure


# Shell commands


class ShellStarted(OperationEvent, frozen=True, kw_only=True, tag="shell.started"):
    cwd: str
    again: bool = False
    """An earlier start was cut off by a crash or a shutdown, and may have had effects."""


class ShellExited(OperationEvent, frozen=True, kw_only=True, tag="shell.exited"):
    exit_code: int | None


class ShellCut(OperationEvent, frozen=True, kw_only=True, tag="shell.cut"):
    reason: Literal["timeout", "output"]
    output: Payload
    """`{stdout, stderr}` so far."""


# Agents


class AgentPrepared(OperationEvent, frozen=True, kw_only=True, tag="agent.prepared"):
    """Fixes the agent's model and capabilities for all its attempts."""

    model: str
    thinking: str
    equipment: Payload
    """`{tools, extensions, skills, contextFiles}`."""


class AgentStarted(OperationEvent, frozen=True, kw_only=True, tag="agent.started"):
    """A new attempt, or the same attempt going on after an interruption."""

    attempt: int
    transcript: str
    """Pi's session file, relative to the run directory."""


class AgentOpened(OperationEvent, frozen=True, kw_only=True, tag="agent.opened"):
    session_id: str
    thinking: str


class AgentPrompted(OperationEvent, frozen=True, kw_only=True, tag="agent.prompted"):
    system_prompt: Payload


class AgentReplied(OperationEvent, frozen=True, kw_only=True, tag="agent.replied"):
    text: Payload


class AgentSpent(OperationEvent, frozen=True, kw_only=True, tag="agent.spent"):
    spent: Accounting
    """Since the last such event."""


class ToolStarted(OperationEvent, frozen=True, kw_only=True, tag="agent.tool_started"):
    call: str
    name: str


class ToolEnded(OperationEvent, frozen=True, kw_only=True, tag="agent.tool_ended"):
    call: str
    failed: bool = False


class AgentRetrying(OperationEvent, frozen=True, kw_only=True, tag="agent.retrying"):
    error: Failure


# Worktrees


class WorktreeCreated(BaseEvent, frozen=True, kw_only=True, tag="worktree.created"):
    name: str
    root: str
    cwd: str
    """The launch folder's counterpart."""
    branch: str
    base: str


class WorktreeCommitted(OperationEvent, frozen=True, kw_only=True, tag="worktree.committed"):
    """The operation has moved its worktree's branch."""

    name: str
    previous: str
    commit: str
    changes: Payload
    """`{files, patch}`. A patch over the value limit is null."""


Event = (
    RunCreated
    | RunMoved
    | RunRecovered
    | RunCompleted
    | RunFailed
    | RunWarned
    | ScopeEntered
    | ScopeLeft
    | PhaseEntered
    | Logged
    | OperationRequested
    | OperationCompleted
    | OperationFailed
    | ShellStarted
    | ShellExited
    | ShellCut
    | AgentPrepared
    | AgentStarted
    | AgentOpened
    | AgentPrompted
    | AgentReplied
    | AgentSpent
    | ToolStarted
    | ToolEnded
    | AgentRetrying
    | WorktreeCreated
    | WorktreeCommitted
)
