"""What the methods return. Fields are only ever added, so a client ignores those that it does not know."""

from typing import Literal

from msgspec import UNSET, Raw

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Failure
from piewf_protocol.states import OperationState, RunState
from piewf_protocol.usage import Accounting, Usage


class DaemonInfo(Message, frozen=True):
    version: str
    protocol: int
    pid: int
    socket: str
    home: str
    started_at: int
    active_runs: int


class WorktreeSummary(Message, frozen=True):
    name: str
    path: str
    branch: str
    changed: bool


class RunResult(Message, frozen=True):
    """A run that has just been started, or one that has come to rest."""

    run_id: str
    state: RunState
    value: Json = UNSET
    result_path: str | None = None
    error: Failure | None = None
    """Why there is no value, for any run at rest that has none."""
    failed_at: str | None = None
    usage: Usage | None = None
    worktrees: list[WorktreeSummary] = []


class AgentStatus(Message, frozen=True):
    id: str
    path: str
    state: OperationState
    accounting: Accounting
    last_event_at: int
    label: str | None = None
    model: str | None = None
    attempt: int | None = None
    activity: str | None = None
    transcript: str | None = None
    error: Failure | None = None


class Obstacle(Message, frozen=True):
    """One thing that a run waits on."""

    kind: Literal["environment", "storage"]
    message: str


class Status(Message, frozen=True):
    run_id: str
    workflow_name: str
    state: RunState
    cwd: str
    run_directory: str
    created_at: int
    last_seq: int
    usage: Usage
    agents: list[AgentStatus]
    phase: str | None = None
    error: Failure | None = None
    failed_at: str | None = None
    waiting_on: list[Obstacle] = []
    worktrees: list[WorktreeSummary] = []
    warnings: list[str] = []


class Summary(Message, frozen=True):
    run_id: str
    workflow_name: str
    state: RunState
    cwd: str
    run_directory: str
    created_at: int
    updated_at: int
    usage: Usage
    session_id: str | None = None
    error: Failure | None = None


class Stopped(Message, frozen=True):
    run_id: str
    state: RunState | Literal["unknown"]
    stopped: bool
    reason: Literal["unknown_run", "already_terminal"] | None = None


class Delivered(Message, frozen=True):
    """The end of a subscription."""

    run_id: str
    last_seq: int


class EventNotice(Message, frozen=True):
    """The parameters of the `event` notification."""

    run_id: str
    event: Raw
    """One of `events.Event`, left undecoded so that a client can pass on a kind that it does not know."""


class Diagnostic(Message, frozen=True):
    rule: str
    severity: Literal["error", "warning"]
    message: str
    line: int | None


class Checked(Message, frozen=True):
    valid: bool
    diagnostics: list[Diagnostic]
