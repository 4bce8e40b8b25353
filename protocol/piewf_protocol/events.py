"""A run's events. They are stored, so a tag or a field is never renamed, removed or given a new meaning."""

from typing import Literal

from piewf_protocol.base import Json, Message
from piewf_protocol.budget import Budget, Dimension
from piewf_protocol.errors import Failure
from piewf_protocol.governor import Delay, RefusalCause
from piewf_protocol.graph import Command, Handler
from piewf_protocol.scope import OperationKind, Place, Scope
from piewf_protocol.settings import SessionTools, Settings
from piewf_protocol.stages import EdgeReason, FailureClass, StageFailure, StageStatus
from piewf_protocol.states import RunState
from piewf_protocol.terminal import Release
from piewf_protocol.transport import LOCAL
from piewf_protocol.usage import Accounting, Usage

FORMAT = 1

Cause = Literal[
    "new", "forced", "stale", "after_removed", "rolled_back", "failed", "unfinished", "reopened", "cut", "fixture"
]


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


class Choices(Message, frozen=True):
    """What a launcher chose outright, rather than leave to the settings or to Pi. Retries and resumes keep it."""

    concurrency: int | None = None
    trusted: bool | None = None
    model: str | None = None
    tools: SessionTools | None = None
    extensions: list[str] = []


class Footing(Message, frozen=True):
    """What a run works under, from a launch or a resume until the next resume."""

    settings: Settings
    choices: Choices = Choices()
    trusted: bool | None = None
    """None if nothing in the run depends on it."""
    model: str | None = None
    """The default for agents, as `provider/id:thinking`."""
    pi_version: str | None = None
    launch_mode: Literal["foreground", "background"] = "background"
    auto_approve: bool = False
    extended: bool = False
    """Whether the user's extensions have registered anything, which a host must then keep as it is."""
    dynamic_aliases: dict[str, str] = {}
    """What extensions' aliases resolved to, less those that the settings define too."""
    trust_is_moot: bool = False
    """Whether nobody chose, and the project had no file that needs trust."""

    @property
    def relies_on_trust(self) -> bool:
        return bool(self.trusted) and not self.trust_is_moot


class Address(Message, frozen=True):
    """Where a worktree is to be found."""

    root: str
    branch: str


class Worktree(Message, frozen=True):
    name: str
    owner: str
    """The run that made it, and whose deletion removes it."""
    root: str
    cwd: str
    """The launch folder's counterpart."""
    branch: str
    base: str
    tip: str
    snapshot: bool = False
    """Whether `base` was made for it, from uncommitted work."""
    ready: bool = True
    """False until its set-up command has succeeded."""
    excluded: list[str] = []
    """Globs of what is never committed."""
    author_name: str | None = None
    author_email: str | None = None
    formerly: list[Address] = []
    """For a fork's, those that it is a copy of, oldest first."""
    checked_out: bool = True
    """False for a copy that is planned, until `worktree.created`."""
    preparation: list[Command] = []
    """A graph's prepare steps, which a copy or a branch repeats for the sake of the files that git ignores."""


class Sandbox(Message, frozen=True):
    """What confines a run's commands and agents."""

    provider: Literal["local", "bubblewrap"] = "local"
    network: bool = True
    env: dict[str, str] = {}
    """Added to the environment of commands. `{{ env.NAME }}` in a value stands for the launcher's variable."""
    withholds_secrets: bool = False
    """Whether commands go without the launcher's variables that look like credentials."""


class Rollback(Message, frozen=True):
    worktree: str
    commit: str
    discarded: list[str]
    """The operations whose work goes. If they are asked for, they run anew."""


class Cut(Message, frozen=True):
    """Where a fork leaves a run. Events after `seq` are no part of its history."""

    run_id: str
    seq: int
    after: str | None = None
    """The stage or the operation that ends there, if the cut was asked for by its name."""


class Ancestry(Message, frozen=True):
    """What makes a run a retry or a fork."""

    runs: list[str]
    """The earlier runs that it builds on, oldest first."""
    edition: int
    """How many of those, and this one, changed the script or forced an operation."""
    usage: Usage
    budget_version: int
    forced: list[str] = []
    rollbacks: list[Rollback] = []
    """Each is carried out before the run first does anything that could see that worktree."""
    cuts: list[Cut] = []
    """One for each of `runs` that the line was forked from, oldest first."""

    @property
    def fork(self) -> Cut | None:
        """The run's own cut, if it is a fork."""
        return self.cuts[-1] if self.cuts and not self.family else None

    @property
    def family(self) -> list[str]:
        """Those of `runs` that it is a retry of, and so shares its worktrees and processes with."""
        return self.runs[self.runs.index(self.cuts[-1].run_id) + 1 :] if self.cuts else self.runs


class Turn(Message, frozen=True):
    """An agent operation's place in a handle's conversation."""

    handle: str
    number: int
    follows: str | None = None
    """The path of the turn before it, however that ended."""


class Bookmark(Message, frozen=True):
    """Where a turn left its conversation: the last entry that it wrote in a session file."""

    run_id: str
    transcript: str
    entry: str


class Footprint(Message, frozen=True):
    """What an operation has left besides its value."""

    model: str | None = None
    """As `provider/id`."""
    ran_ms: int = 0
    """For a command, how long its process lived."""
    written: list[str] = []
    """The files that Pi's own `write` and `edit` changed."""
    changes: list[Payload] = []
    """Those of each `worktree.committed`."""
    artifacts: dict[str, Payload] = {}


# The run


class RunCreated(BaseEvent, frozen=True, kw_only=True, tag="run.created"):
    """Always first. With the launcher's environment, which is never stored, it is all that starts a run."""

    format: int
    version: str
    run_id: str
    name: str
    description: str | None = None
    language: Literal["javascript", "dot"]
    source: Payload
    source_path: str | None = None
    args: Payload
    phases: list[str] = []
    has_agents: bool
    functions: list[str] = []
    """The registered functions that the script names."""
    cwd: str
    checkout: Checkout | None = None
    session_id: str | None = None
    footing: Footing
    budget: Budget = {}
    parent_run_id: str | None = None
    borrowed: list[Worktree] = []
    """The worktrees that it begins with. A fork's are copies, which it owns."""
    ancestry: Ancestry | None = None
    idempotency_key: str | None = None
    subagent: bool = False
    blueprint: Payload | None = None
    """For a graph, the `Blueprint` that is run. `source` is then the graph's file as written."""
    goal: str | None = None
    """One that the launch gave a graph, in place of its own."""
    origin: str | None = None
    """The first run of its line of retries and forks, if that is another. Graphs and functions take it for the ID."""
    sandbox: Sandbox = Sandbox()
    dry_run: bool = False
    retro: bool = False
    directory: str | None = None
    """Where it was first stored."""


class RunMoved(BaseEvent, frozen=True, kw_only=True, tag="run.moved"):
    state: RunState
    reason: str | None = None


class RunRecovered(BaseEvent, frozen=True, kw_only=True, tag="run.recovered"):
    """A new daemon has taken the run up. Whatever was running is not any more."""


class RunStopping(BaseEvent, frozen=True, kw_only=True, tag="run.stopping"):
    """Logged before the run's processes are ended, so that a crash meanwhile does not bring the run back."""


class RunResumed(BaseEvent, frozen=True, kw_only=True, tag="run.resumed"):
    footing: Footing


class RunConcluded(BaseEvent, frozen=True, kw_only=True, tag="run.concluded"):
    """The program's last word, in a run that has a retro. Whatever befalls that, the run ends in this way."""

    value: Payload | None = None
    error: Failure | None = None
    failed_at: str | None = None


class RunCompleted(BaseEvent, frozen=True, kw_only=True, tag="run.completed"):
    value: Payload


class RunFailed(BaseEvent, frozen=True, kw_only=True, tag="run.failed"):
    error: Failure
    failed_at: str | None = None


class RunWarned(BaseEvent, frozen=True, kw_only=True, tag="run.warned"):
    message: str


class RunDelayed(BaseEvent, frozen=True, kw_only=True, tag="run.delayed"):
    """All that its agents now wait for, in place of what they did."""

    delays: list[Delay] = []


class RunDetached(BaseEvent, frozen=True, kw_only=True, tag="run.detached"):
    """It is in the background from now on."""


class RunAcknowledged(BaseEvent, frozen=True, kw_only=True, tag="run.acknowledged"):
    """Its session has the news of that event. The one event that may follow a run's end."""

    news: int
    mentioned: bool = False
    """Only another session has told the person of it, so its own is still to hear."""


# The budget


class BudgetCrossed(BaseEvent, frozen=True, kw_only=True, tag="budget.crossed"):
    """A soft limit is reached; or a hard one stops the run; or the run is complete, though past a hard one."""

    crossing: Literal["soft", "exhausted", "overrun"]
    dimensions: list[Dimension]
    usage: Usage


class BudgetProposed(BaseEvent, frozen=True, kw_only=True, tag="budget.proposed"):
    """Replaces any earlier proposal."""

    proposal_id: str
    budget: Budget


class BudgetRejected(BaseEvent, frozen=True, kw_only=True, tag="budget.rejected"):
    proposal_id: str


class BudgetChanged(BaseEvent, frozen=True, kw_only=True, tag="budget.changed"):
    """Begins the budget's next version."""

    budget: Budget
    proposal_id: str | None = None


# What the program says


class Remark(BaseEvent, frozen=True, kw_only=True):
    speaker: str | None = None
    """The path of the function that says it, which counts its frames by itself. None for the run's own program."""


class ScopeEntered(Remark, frozen=True, kw_only=True, tag="scope.entered"):
    scope: Scope
    frame: int
    """Counts the run's scopes from 1, which tells apart two that have one path. The top is 0."""
    parent: int = 0


class ScopeLeft(Remark, frozen=True, kw_only=True, tag="scope.left"):
    scope: Scope
    frame: int
    failed: bool = False


class PhaseEntered(Remark, frozen=True, kw_only=True, tag="phase.entered"):
    name: str


class Logged(Remark, frozen=True, kw_only=True, tag="program.logged"):
    message: str


class StageEvent(Remark, frozen=True, kw_only=True):
    """The stage's own operations are those that are requested in exactly its scope while it lasts."""

    scope: Scope
    """It ends in the node's frame. Only a stage with no other node's frame in it changes the run's context."""


class StageStarted(StageEvent, frozen=True, kw_only=True, tag="stage.started"):
    visit: int
    """Counts the stages of that node from 1, through restarts."""
    label: str
    handler: Handler
    mode: Literal["agent", "prompt", "cli"] | None = None
    """How it asks a model, if it does."""
    provider: str | None = None
    model: str | None = None
    """These two are for the `cli` mode, whose operation is a command. An agent's are in `agent.prepared`."""
    context: dict[str, Payload] = {}
    """Here and below: only the keys that change."""


class StageRetrying(StageEvent, frozen=True, kw_only=True, tag="stage.retrying"):
    attempt: int
    """The one that failed, from 1."""
    message: str
    failure_class: FailureClass


class StageFinished(StageEvent, frozen=True, kw_only=True, tag="stage.finished"):
    status: StageStatus
    preferred_label: str | None = None
    suggested_next_ids: list[str] = []
    jump_to_node: str | None = None
    notes: str | None = None
    failure: StageFailure | None = None
    repeats: int = 0
    """The breaker's count of that failure's signature, if it counts it."""
    updates: dict[str, Payload] = {}
    """The outcome's own changes to the context: `response.NODE`, `command.output`, `parallel.results` and so on."""
    context: dict[str, Payload] = {}
    """Those that follow from them, such as `outcome`."""


class EdgeSelected(StageEvent, frozen=True, kw_only=True, tag="edge.selected"):
    """The stage is checkpointed: its files are committed, and the way on is chosen."""

    target: str | None
    """None if there is no way on."""
    reason: EdgeReason | None = None
    commit: str | None = None
    restart: bool = False
    """The loop restarts: the context, outcomes, completed nodes and retry counts are emptied."""
    repeats: int = 0
    """For a restart after a failure, the count of that signature among restarts."""


class OperationEvent(BaseEvent, frozen=True, kw_only=True):
    path: str
    """The operation's identity: scope, kind, the start of its digest, and its number among equals."""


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

    @property
    def place(self) -> Place:
        return self.parent, self.frame


class OperationCancelled(OperationEvent, frozen=True, kw_only=True, tag="operation.cancelled"):
    """Its parent is over, so it will have no outcome."""


class FunctionStarted(OperationEvent, frozen=True, kw_only=True, tag="function.started"):
    """Its body begins, from the top."""


# Outcomes. Their order in the log is the order in which the program is handed them.


class OperationCompleted(OperationEvent, frozen=True, kw_only=True, tag="operation.completed"):
    value: Payload


class OperationReused(OperationEvent, frozen=True, kw_only=True, tag="operation.reused"):
    source: str
    """The run that paid for it."""
    value: Payload
    exit_code: int | None = 0
    footprint: Footprint = Footprint()
    """With those of its children, which the retry does not ask for."""


class OperationFailed(OperationEvent, frozen=True, kw_only=True, tag="operation.failed"):
    error: Failure
    footprint: Footprint | None = None
    """Given only if the failure is an earlier run's, taken as it was."""


# Shell commands


class ShellStarted(OperationEvent, frozen=True, kw_only=True, tag="shell.started"):
    cwd: str
    again: bool = False
    """An earlier start was cut off by a crash or a shutdown, and may have had effects."""


class ShellExited(OperationEvent, frozen=True, kw_only=True, tag="shell.exited"):
    exit_code: int | None
    result: Payload | None = None
    """Given if a commit comes before the outcome, so that a crash in between does not repeat the command."""
    last_line: str | None = None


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


# Agents


class AgentPrepared(OperationEvent, frozen=True, kw_only=True, tag="agent.prepared"):
    """Fixes the agent's model and capabilities for all its attempts."""

    model: str
    thinking: str
    equipment: Payload
    """`{tools, extensions, skills, contextFiles, excludedTools?, systemPrompt?, systemPromptAppend?, settings?}`."""
    label: str | None = None
    """One that a preparation hook gave."""
    role: str | None = None
    named: str | None = None
    """The model as the call or a hook named it."""


class AgentCarried(OperationEvent, frozen=True, kw_only=True, tag="agent.carried"):
    """Its first attempt goes on from a copy of a session that an earlier run began, and paid `spent` for."""

    source: str
    transcript: str
    spent: Accounting
    section: str | None = None


class AgentStarted(OperationEvent, frozen=True, kw_only=True, tag="agent.started"):
    """A new attempt, or the same attempt going on after an interruption."""

    attempt: int
    transcript: str
    """Pi's session file, relative to the run directory."""
    section: str | None = None
    """Names the attempt's part of that file, if it shares it with a handle's earlier turns."""


class AgentSetUp(OperationEvent, frozen=True, kw_only=True, tag="agent.set_up"):
    """What the setup hooks made of this attempt. There is none unless the run has hooks or attempt actions."""

    hooks: list[str]
    transport: str
    model: str
    thinking: str
    tools: list[str]
    cwd: str
    removed_skills: list[str] = []
    removed_extensions: list[str] = []
    guards: list[str] = []
    """The hooks that replaced a tool, added an inline extension, or changed the folder."""
    stand_ins: list[str] = []
    """The tools that were replaced."""


class AgentOpened(OperationEvent, frozen=True, kw_only=True, tag="agent.opened"):
    session_id: str
    thinking: str
    transport: str = LOCAL
    locator: Json = None
    """The transport's own way to find the session."""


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
    file: str | None = None
    """What Pi's own `write` or `edit` is about to change."""


class ToolEnded(OperationEvent, frozen=True, kw_only=True, tag="agent.tool_ended"):
    call: str
    failed: bool = False


class AgentWaiting(OperationEvent, frozen=True, kw_only=True, tag="agent.waiting"):
    """It has given up its slot. It is queued again once every child that it waits for has ended."""

    child: str


class AgentContinued(OperationEvent, frozen=True, kw_only=True, tag="agent.continued"):
    """It has a slot again, after a wait."""


class AgentRefused(OperationEvent, frozen=True, kw_only=True, tag="agent.refused"):
    """A request has failed, which need not end the attempt."""

    cause: RefusalCause
    message: str
    paid: bool = False


class AgentDeferred(OperationEvent, frozen=True, kw_only=True, tag="agent.deferred"):
    """It is queued again, for its provider or the day's cap. The same attempt goes on."""


class AgentFailedOver(OperationEvent, frozen=True, kw_only=True, tag="agent.failover"):
    """Its session goes on with another model."""

    previous: str
    model: str
    thinking: str
    reason: str


class AgentBookmarked(OperationEvent, frozen=True, kw_only=True, tag="agent.bookmarked"):
    """A handle's turn has its result. The next one branches from exactly here."""

    bookmark: Bookmark


class AgentRetrying(OperationEvent, frozen=True, kw_only=True, tag="agent.retrying"):
    error: Failure


class AgentPaused(OperationEvent, frozen=True, kw_only=True, tag="agent.paused"):
    """The budget has stopped it. It goes on in the same session if the budget is raised."""

    dimensions: list[Dimension]


class AgentSteered(OperationEvent, frozen=True, kw_only=True, tag="agent.steered"):
    text: str


class AgentRestarted(OperationEvent, frozen=True, kw_only=True, tag="agent.restarted"):
    """A person has cut off its request or tool call. The same attempt goes on."""


class AgentAttached(OperationEvent, frozen=True, kw_only=True, tag="agent.attached"):
    """Its session is open in a terminal's Pi, and in no other, until it is released."""

    held: bool
    """Whether it waits for a person there, rather than work by itself."""


class AgentReleased(OperationEvent, frozen=True, kw_only=True, tag="agent.released"):
    """The run has taken its session back."""

    reason: Release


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


# Worktrees


class WorktreeCreated(BaseEvent, frozen=True, kw_only=True, tag="worktree.created"):
    worktree: Worktree


class WorktreeSetUp(BaseEvent, frozen=True, kw_only=True, tag="worktree.set_up"):
    name: str


class WorktreeRolledBack(BaseEvent, frozen=True, kw_only=True, tag="worktree.rolled_back"):
    name: str
    commit: str
    backup: str
    """The ref that holds the worktree as it was."""
    discarded: list[str]


class WorktreeCommitted(BaseEvent, frozen=True, kw_only=True, tag="worktree.committed"):
    name: str
    path: str | None
    """The operation that it follows. None for edits that were made between operations."""
    previous: str
    commit: str
    changes: Payload
    """`{files, patch}`. A patch over the value limit is null; one that is not UTF-8 is `patchBase64`."""


class ArtifactsKept(BaseEvent, frozen=True, kw_only=True, tag="artifacts.kept"):
    scope: Scope
    """That of the stage which made or changed them."""
    files: dict[str, Payload]
    """Each file's content in base64, by its path in the workspace."""
    path: str | None = None
    """The operation that kept them."""


Event = (
    RunCreated
    | RunMoved
    | RunRecovered
    | RunStopping
    | RunResumed
    | RunConcluded
    | RunCompleted
    | RunFailed
    | RunWarned
    | RunDelayed
    | RunDetached
    | RunAcknowledged
    | BudgetCrossed
    | BudgetProposed
    | BudgetRejected
    | BudgetChanged
    | ScopeEntered
    | ScopeLeft
    | PhaseEntered
    | Logged
    | StageStarted
    | StageRetrying
    | StageFinished
    | EdgeSelected
    | OperationRequested
    | OperationCancelled
    | FunctionStarted
    | OperationCompleted
    | OperationReused
    | OperationFailed
    | ShellStarted
    | ShellExited
    | ShellCut
    | WaitStarted
    | ToolCalled
    | AgentPrepared
    | AgentCarried
    | AgentStarted
    | AgentSetUp
    | AgentOpened
    | AgentPrompted
    | AgentReplied
    | AgentSpent
    | ToolStarted
    | ToolEnded
    | AgentWaiting
    | AgentContinued
    | AgentRefused
    | AgentDeferred
    | AgentFailedOver
    | AgentBookmarked
    | AgentRetrying
    | AgentPaused
    | AgentSteered
    | AgentRestarted
    | AgentAttached
    | AgentReleased
    | QuestionAsked
    | WorktreeCreated
    | WorktreeSetUp
    | WorktreeRolledBack
    | WorktreeCommitted
    | ArtifactsKept
)
