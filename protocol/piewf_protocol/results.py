"""The results of the RPC methods. Fields are only ever added, so a client ignores those that it does not know."""

from typing import Literal

from msgspec import UNSET, Raw

from piewf_protocol.base import Dialect, Json, Message
from piewf_protocol.budget import Accounting, Budget, Dimension, Usage
from piewf_protocol.errors import Failure, NextStep
from piewf_protocol.landing import Landed, LastCommand
from piewf_protocol.scope import OperationKind
from piewf_protocol.states import OperationStatus, RunStatus
from piewf_protocol.terminal import Attachment
from piewf_protocol.transport import SessionReference

RunDisplayState = RunStatus | Literal["needs_person", "stalled", "waiting"]
"""The state to show a run in. The last three refine `running`; `waiting` means that nothing in the run is at work."""


class DaemonInfo(Message, frozen=True):
    version: str
    protocol: int
    pid: int
    socket: str
    home: str
    started_at: int
    active_runs: int


class Advice(Message, frozen=True):
    """A command that a person may want to type next, and what it is for."""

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
    last_command: LastCommand | None = None
    landed: Landed | None = None
    dropped: bool = False
    """Whether `path` and `branch` are removed."""
    launch_branch: str | None = None
    """The branch that it lands on by default."""
    landable: bool = False
    """Whether `land` takes it when given no names."""
    held_back: str | None = None
    """Why it then needs a check to land, as in "its last command, `make test`, failed"."""
    text: str = ""
    """What has become of it and how its last command ended, in words."""


class AgentReference(Message, frozen=True):
    """Identifies an agent in a failure report."""

    id: str
    structural_path: list[str]
    label: str | None = None
    attempt: int | None = None
    transcript: str | None = None
    role: str | None = None
    transport: str | None = None
    session: SessionReference | None = None


class RetryAdvice(Message, frozen=True):
    """What a retry of a failed run would reuse, and what it would run again."""

    source_run_id: str
    action: str
    completed_paths: list[str]
    incomplete_paths: list[str]
    named_worktrees: list[str]
    warning: str
    needs_edit: bool = False
    """Whether `action` would fail in the same way unless the script is edited."""


class Artifacts(Message, frozen=True):
    """Where a run's files are."""

    run_directory: str
    journal_path: str


class FailureReport(Message, frozen=True):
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
    """The number of agents by model, the most used first."""
    commands: int
    questions: int


class NullFailure(Message, frozen=True):
    """One failure for which a script received `null`."""

    error: Failure
    path: str | None = None
    """The operation that failed. None if the script itself threw."""
    title: str | None = None


class Nulls(Message, frozen=True):
    """The failures for which a script received `null`."""

    count: int
    codes: dict[str, int]
    first: list[NullFailure]
    """The first 16."""
    message: str
    """A summary in a line or two, with the command that tries them again."""
    next_step: NextStep | None = None
    before_command: str | None = None
    """The message up to the command of `next_step`."""


class RunResult(Message, frozen=True):
    """The state of a run that was just started, resumed or paused, or the outcome of an inactive run."""

    run_id: str
    state: RunStatus | Literal["awaiting_approval"]
    parent_run_id: str | None = None
    proposal_id: str | None = None
    since: int = 0
    """For a resume: the `seq` of the last event before it."""
    seq: int = 0
    """For an inactive run, the event that made it so. A session acknowledges the outcome by this number."""
    value: Json = UNSET
    result_path: str | None = None
    result_bytes: int | None = None
    error: Failure | None = None
    """Why an inactive run has no value."""
    failed_at: str | None = None
    diagnostics: FailureReport | None = None
    usage: Usage | None = None
    worktrees: list[WorktreeSummary] = []
    dry_run: DryRun | None = None
    retro_path: str | None = None
    """The Markdown file that holds the narrative of its retro."""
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
    """Whether it is running but has been silent for ten minutes. The daemon never ends it for that."""
    looping: bool = False
    """Whether it is running and keeps repeating a call that fails."""
    reused_from: str | None = None
    transcript: str | None = None
    error: Failure | None = None
    attached: Attachment | None = None
    handle: str | None = None
    turn: int | None = None
    parent_id: str | None = None
    """The ID of the agent that started it."""
    queue: str | None = None
    worker: str | None = None
    """The remote worker that has it, or had it last."""


class Blocker(Message, frozen=True):
    """One thing that a run waits on."""

    kind: str
    """`checkpoint`, `ask`, `proposal`, `budget`, `pause`, `environment`, `storage`, `hold`; a `Delay`'s;
    or, for remote work, `no_worker`, `no_server`, `no_remote` or `worker_waits`.
    """
    message: str
    """A sentence for people. If there is a `command`, it is `before_command` followed by that."""
    name: str | None = None
    prompt: str | None = None
    context: Json = None
    """A checkpoint's context. If `context_cut`, it is only the start of that, as text."""
    context_cut: bool = False
    """Whether the context is too long to send. `artifact` has all of it, as the `context` of `path`."""
    path: str | None = None
    """The operation that asks."""
    worktree: str | None = None
    """The worktree that it asks in. `diff` of `@NAME` has the changes so far."""
    choices: list[str] = []
    proposal_id: str | None = None
    proposed: Budget | None = None
    next_step: NextStep | None = None
    """How to clear it, if it needs no answer."""
    shorthands: dict[str, str] = {}
    """Other ways to give a choice, in lower case."""
    freeform: bool = False
    """Whether it takes other text besides its choices."""
    provider: str | None = None
    model: str | None = None
    """The model that is limited, unless the provider's whole account is."""
    until: int | None = None
    """When it resets or is next tried, in milliseconds since the epoch."""
    command: str | None = None
    """What to type to clear it."""
    before_command: str | None = None


class Delivery(Message, frozen=True):
    """How a Pi session gets a run's result."""

    mode: Literal["foreground", "background"]
    state: Literal["attached", "pending", "delivered"]


class Status(Message, frozen=True):
    """The result of `status`: a run's state, usage and agents, and what it waits on."""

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
    """The limits that this version of the budget has crossed, by `soft`, `exhausted` or `overrun`."""
    phase: str | None = None
    error: Failure | None = None
    failed_at: str | None = None
    waiting_on: list[Blocker] = []
    worktrees: list[WorktreeSummary] = []
    warnings: list[str] = []
    delivery: Delivery | None = None
    dry_run: DryRun | None = None
    retro_path: str | None = None
    nulls: Nulls | None = None
    advice: list[Advice] = []
    """What to type next, once the run has ended."""
    display_state: RunDisplayState | None = None
    """Left out if it equals `state`."""


class Summary(Message, frozen=True):
    """The few facts about a run that lists show."""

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
    display_state: RunDisplayState | None = None
    """Left out if it equals `state`."""
    clock_running: bool = False
    """Whether the duration in `usage` is growing, so that a client may keep counting."""
    is_retry: bool = False
    """Whether it is a retry of `parent_run_id`."""
    carried: Usage | None = None
    """The part of `usage` that the runs before a retry spent. A list of runs leaves that out, so its rows add up."""


class Stopped(Message, frozen=True):
    """The result of `stop`."""

    run_id: str
    state: RunStatus | Literal["unknown"]
    stopped: bool
    reason: Literal["unknown_run", "already_terminal"] | None = None
    message: str | None = None
    """Why the run is unknown to this caller."""


class Responded(Message, frozen=True):
    """The result of `respond`."""

    accepted: bool
    state: RunStatus | Literal["checkpoint_answered", "not_pending"]
    approved: bool | None
    reason: Literal["checkpoint", "approved", "rejected", "proposal_not_pending"]
    retry_run_id: str | None = None
    """If the run has ended, its retry that is still active."""


class Deletion(Message, frozen=True):
    """Whether one run was deleted."""

    run_id: str
    workflow_name: str
    deleted: bool
    """In a dry run, whether it would be."""
    reason: str | None = None
    """Why it is kept."""


class Dropped(Message, frozen=True):
    """Whether one worktree was dropped."""

    name: str
    dropped: bool
    reason: str | None = None
    """Why it is kept."""
    losses: list[str] = []
    """What `force` would lose, if nothing else keeps it."""


class Planned(Message, frozen=True):
    """One operation in a retry's plan, with why it is reused or run again."""

    path: str
    kind: OperationKind
    title: str
    reason: str
    last_time: Usage | None
    """What it cost before, or what the operation that it replaces cost."""


class Plan(Message, frozen=True):
    """What a retry would reuse, and what it would run again."""

    reused: list[Planned]
    rerun: list[Planned]
    """Where each branch of the plan stops, since what follows depends on a new result."""
    unreached: list[Planned]
    """Completed before, and beyond those stops or no longer asked for."""
    notes: list[str]


class Accepted(Message, frozen=True):
    """The result of a request that has no effect unless something is waiting for it."""

    taken: bool
    """Whether it had an effect."""


class Delivered(Message, frozen=True):
    """The result of `subscribe`, sent after the last event."""

    run_id: str
    last_seq: int


class EventNotice(Message, frozen=True):
    """The parameters of the `event` notification."""

    run_id: str
    event: Raw
    """One of `events.Event`, left undecoded so that a client can pass on a kind that it does not know."""


class Diagnostic(Message, frozen=True):
    """An error or a warning about a script or a graph."""

    rule: str
    severity: Literal["error", "warning"]
    message: str
    line: int | None
    file: str | None = None
    """For a graph, which may consist of several files."""
    node_id: str | None = None
    edge: list[str] | None = None
    """Its source and its target."""
    fix: str | None = None


class Drawing(Message, frozen=True):
    """A graph or a run as DOT."""

    dot: str
    diagnostics: list[Diagnostic] = []
    """The errors of a graph that can be drawn but not run."""


class Dumped(Message, frozen=True):
    """The result of `dump`."""

    run_id: str
    output: str
    seq: int
    """The last event that the dump reflects."""
    files: int


class FileChange(Message, frozen=True):
    path: str
    added: int
    removed: int
    binary: bool = False
    old_path: str | None = None
    """Where it was, if it has been renamed."""


class WorktreeDiff(Message, frozen=True):
    name: str
    branch: str
    base: str
    tip: str
    files: list[FileChange]
    patch_base64: str | None = None
    """A patch for `git apply`. It need not be UTF-8."""


class Diff(Message, frozen=True):
    worktrees: list[WorktreeDiff]
    """Only the worktrees that have changed."""
    notes: list[str] = []


class Checked(Message, frozen=True):
    """The result of `check`."""

    valid: bool
    diagnostics: list[Diagnostic]
    nodes: int | None = None
    edges: int | None = None
    dialect: Dialect | None = None
    """Set for a script that could be parsed."""
