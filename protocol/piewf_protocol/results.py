"""What the methods return. Fields are only ever added, so a client ignores those that it does not know."""

from typing import Literal

from msgspec import UNSET, Raw

from piewf_protocol.base import Dialect, Json, Message
from piewf_protocol.budget import Budget, Dimension
from piewf_protocol.errors import Failure, NextStep
from piewf_protocol.scope import OperationKind
from piewf_protocol.states import OperationStatus, RunStatus
from piewf_protocol.terminal import Attachment
from piewf_protocol.transport import SessionReference
from piewf_protocol.usage import Accounting, Usage


class DaemonInfo(Message, frozen=True):
    version: str
    protocol: int
    pid: int
    socket: str
    home: str
    started_at: int
    active_runs: int


class Advice(Message, frozen=True):
    purpose: str
    command: str
    """For a shell. A word in capitals, such as TEXT, is for the person to fill in."""


class WorktreeSummary(Message, frozen=True):
    name: str
    path: str
    branch: str
    changed: bool
    snapshot: str | None = None
    """The commit of the user's own uncommitted files that the branch starts with, if it does."""


class AgentReference(Message, frozen=True):
    id: str
    structural_path: list[str]
    label: str | None = None
    attempt: int | None = None
    transcript: str | None = None
    role: str | None = None
    transport: str | None = None
    session: SessionReference | None = None


class RetryAdvice(Message, frozen=True):
    source_run_id: str
    action: str
    completed_paths: list[str]
    incomplete_paths: list[str]
    named_worktrees: list[str]
    warning: str
    needs_edit: bool = False
    """Whether `action` would only fail again, unless it is given an edited script."""


class Artifacts(Message, frozen=True):
    run_directory: str
    journal_path: str


class Postmortem(Message, frozen=True):
    """Why a run failed and what a retry would keep, short enough for a model's context. Lists hold 16 at most."""

    run_id: str
    workflow_name: str
    state: RunStatus
    failed_at: str | None
    error: Failure
    completed_sibling_agents: list[AgentReference]
    completed_sibling_paths: list[str]
    retry: RetryAdvice
    artifacts: Artifacts
    failed_agent: AgentReference | None = None


class DryRun(Message, frozen=True):
    """What a dry run has simulated."""

    agents: dict[str, int]
    """By model, the busiest first."""
    commands: int
    questions: int


class NullFailure(Message, frozen=True):
    error: Failure
    path: str | None = None
    """Of the operation that failed, unless the script threw by itself."""
    title: str | None = None


class Nulls(Message, frozen=True):
    """The failures that a script was given `null` for."""

    count: int
    codes: dict[str, int]
    first: list[NullFailure]
    """16 at most."""
    message: str
    """All of that in a line or two, with the command that tries them again."""
    next_step: NextStep | None = None


class RunResult(Message, frozen=True):
    """A run that has just been set going or paused, or one that has come to rest."""

    run_id: str
    state: RunStatus | Literal["awaiting_approval"]
    parent_run_id: str | None = None
    proposal_id: str | None = None
    since: int = 0
    """For a resume: the `seq` of the last event before it."""
    seq: int = 0
    """For a run at rest: the `seq` of the event that brought it there, which names that news."""
    value: Json = UNSET
    result_path: str | None = None
    result_bytes: int | None = None
    error: Failure | None = None
    """Why there is no value, for any run at rest that has none."""
    failed_at: str | None = None
    diagnostics: Postmortem | None = None
    usage: Usage | None = None
    worktrees: list[WorktreeSummary] = []
    dry_run: DryRun | None = None
    retro_path: str | None = None
    """The narrative of its retro, as Markdown."""
    nulls: Nulls | None = None
    warnings: list[str] = []
    advice: list[Advice] = []
    """What to type next, once the run has ended."""


class AgentStatus(Message, frozen=True):
    id: str
    path: str
    state: OperationStatus
    accounting: Accounting
    last_event_at: int
    title: str
    """The label as written, else the start of the prompt."""
    label: str | None = None
    """The label as written, else a preparation hook's, else the model's name."""
    role: str | None = None
    model: str | None = None
    attempt: int | None = None
    activity: str | None = None
    stalled: bool = False
    """Running, but silent for ten minutes. It is never ended for that."""
    reused_from: str | None = None
    transcript: str | None = None
    error: Failure | None = None
    attached: Attachment | None = None
    handle: str | None = None
    turn: int | None = None
    parent_id: str | None = None
    queue: str | None = None
    worker: str | None = None
    """The remote one that has it, or had it last."""
    """Of the agent that started it."""


class Obstacle(Message, frozen=True):
    """One thing that a run waits on."""

    kind: str
    """`checkpoint`, `ask`, `proposal`, `budget`, `pause`, `environment`, `storage`, `hold`; a `Delay`'s;
    or, for remote work, `no_worker`, `no_server`, `no_remote` or `worker_waits`.
    """
    message: str
    """With the command that clears it."""
    name: str | None = None
    prompt: str | None = None
    context: Json = None
    choices: list[str] = []
    proposal_id: str | None = None
    proposed: Budget | None = None
    next_step: NextStep | None = None
    """Where no answer is needed."""
    shorthands: dict[str, str] = {}
    """Other ways to give a choice, in lower case."""
    freeform: bool = False
    """Whether it takes other text besides its choices."""
    provider: str | None = None
    until: int | None = None
    """When it resets or is next tried, in milliseconds since the epoch."""


class Delivery(Message, frozen=True):
    """How a Pi session gets a run's result."""

    mode: Literal["foreground", "background"]
    state: Literal["attached", "pending", "delivered"]


class Status(Message, frozen=True):
    run_id: str
    workflow_name: str
    state: RunStatus
    cwd: str
    run_directory: str
    created_at: int
    last_seq: int
    usage: Usage
    agents: list[AgentStatus]
    parent_run_id: str | None = None
    budget: Budget | None = None
    budget_version: int | None = None
    crossings: dict[str, list[Dimension]] = {}
    """Of this version of the budget, by kind: `soft`, `exhausted` or `overrun`."""
    phase: str | None = None
    error: Failure | None = None
    failed_at: str | None = None
    waiting_on: list[Obstacle] = []
    worktrees: list[WorktreeSummary] = []
    warnings: list[str] = []
    delivery: Delivery | None = None
    dry_run: DryRun | None = None
    retro_path: str | None = None
    nulls: Nulls | None = None
    advice: list[Advice] = []
    """What to type next, once the run has ended."""


class Summary(Message, frozen=True):
    run_id: str
    workflow_name: str
    state: RunStatus
    cwd: str
    run_directory: str
    created_at: int
    updated_at: int
    usage: Usage
    session_id: str | None = None
    parent_run_id: str | None = None
    error: Failure | None = None
    subagent: bool = False
    """Whether it is one agent, started by `subagent.run`."""
    simulated: bool = False
    """Whether it is a dry run."""
    nulls: int = 0
    """How many failures its script was given `null` for."""


class Stopped(Message, frozen=True):
    run_id: str
    state: RunStatus | Literal["unknown"]
    stopped: bool
    reason: Literal["unknown_run", "already_terminal"] | None = None
    message: str | None = None
    """Why the run is unknown to this caller."""


class Responded(Message, frozen=True):
    accepted: bool
    state: RunStatus | Literal["checkpoint_answered", "not_pending"]
    approved: bool | None
    reason: Literal["checkpoint", "approved", "rejected", "proposal_not_pending"]
    retry_run_id: str | None = None
    """If the run has ended, the retry of it that is still going."""


class Deletion(Message, frozen=True):
    run_id: str
    workflow_name: str
    deleted: bool
    """In a dry run, whether it would be."""
    reason: str | None = None
    """Why it is kept."""


class Planned(Message, frozen=True):
    path: str
    kind: OperationKind
    title: str
    reason: str
    last_time: Usage | None
    """What it cost, or the operation that it replaces did."""


class Plan(Message, frozen=True):
    reused: list[Planned]
    rerun: list[Planned]
    """Where each branch of the plan stops, since what follows depends on a new result."""
    unreached: list[Planned]
    """Completed before, and beyond those stops or no longer asked for."""
    notes: list[str]


class Taken(Message, frozen=True):
    taken: bool
    """False if nothing was waiting for it."""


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
    file: str | None = None
    """For a graph, which may be made of several."""
    node_id: str | None = None
    edge: list[str] | None = None
    """Its source and its target."""
    fix: str | None = None


class Drawing(Message, frozen=True):
    dot: str
    diagnostics: list[Diagnostic] = []
    """The errors of a graph that can be drawn but not run."""


class Dumped(Message, frozen=True):
    run_id: str
    output: str
    seq: int
    """Of the last event that it goes by."""
    files: int


class FileChange(Message, frozen=True):
    path: str
    added: int
    removed: int
    binary: bool = False


class WorktreeDiff(Message, frozen=True):
    name: str
    branch: str
    base: str
    tip: str
    files: list[FileChange]
    patch_base64: str | None = None
    """For `git apply`. It need not be UTF-8."""


class Diff(Message, frozen=True):
    worktrees: list[WorktreeDiff]
    """Those that have changed."""
    notes: list[str] = []


class Checked(Message, frozen=True):
    valid: bool
    diagnostics: list[Diagnostic]
    nodes: int | None = None
    edges: int | None = None
    dialect: Dialect | None = None
    """Of a script that could be read."""
