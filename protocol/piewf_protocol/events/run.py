"""The events of a run as a whole, and of its budget."""

from typing import Literal

from msgspec import field

from piewf_protocol.base import Dialect
from piewf_protocol.budget import Budget, Dimension, Usage
from piewf_protocol.errors import Failure
from piewf_protocol.events.base import Ancestry, BaseEvent, Checkout, Payload, RunConfig, Sandbox, Worktree
from piewf_protocol.governor import Delay
from piewf_protocol.landing import PullRequestPolicy
from piewf_protocol.states import RunStatus


class RunCreated(BaseEvent, frozen=True, kw_only=True, tag="run.created"):
    """Always first. With the launcher's environment, which is never stored, it is all that starts a run."""

    format: int
    version: str
    run_id: str
    name: str
    description: str | None = None
    language: str
    source: Payload
    source_path: str | None = None
    args: Payload
    phases: list[str] = []
    has_agents: bool
    has_worktrees: bool = False
    """Whether the script may open one, so that the launch folder has to be followed from the start."""
    functions: list[str] = []
    """The registered functions that the script names."""
    cwd: str
    checkout: Checkout | None = None
    session_id: str | None = None
    config: RunConfig = field(name="footing")
    budget: Budget = {}
    parent_run_id: str | None = None
    borrowed: list[Worktree] = []
    """The worktrees that it begins with. A fork's are copies, which it owns."""
    ancestry: Ancestry | None = None
    idempotency_key: str | None = None
    subagent: bool = False
    lands: str | None = None
    """For a landing, the run whose worktrees it lands."""
    compiled: Payload | None = field(default=None, name="blueprint")
    """For a graph, the `CompiledGraph` that is run. `source` is then the graph's file as written."""
    goal: str | None = None
    """One that the launch gave a graph, in place of its own."""
    pull_request: PullRequestPolicy | None = None
    """For a graph whose configuration asks for one."""
    origin: str | None = None
    """The first run of its lineage, if that is another. Graphs and functions see this as the run's ID."""
    sandbox: Sandbox = Sandbox()
    dry_run: bool = False
    retro: bool = False
    directory: str | None = None
    """The folder in which the run was first stored."""
    dialect: Dialect = "pi"
    token_limit: int | None = None
    """The first value of `budget.total` in the first run of its lineage."""
    hashes_max_turns: bool = False
    """Whether `maxTurns` is part of a call's identity, as it is in a lineage that began in format 1."""


class RunMoved(BaseEvent, frozen=True, kw_only=True, tag="run.moved"):
    state: RunStatus
    reason: str | None = None


class RunRecovered(BaseEvent, frozen=True, kw_only=True, tag="run.recovered"):
    """A new daemon has recovered the run. Whatever was running is queued again."""

    power_cut: bool = False
    """Whether the machine had stopped without writing its pending files to disk."""


class RunSynced(BaseEvent, frozen=True, kw_only=True, tag="run.synced"):
    """The files that the events up to `through` depend on are on disk."""

    through: int


class RunStopping(BaseEvent, frozen=True, kw_only=True, tag="run.stopping"):
    """Logged before the run's processes are ended, so that a crash meanwhile does not bring the run back."""


class RunLeftoversEnded(BaseEvent, frozen=True, kw_only=True, tag="run.leftovers_ended"):
    """The run is ending, and has ended the background processes that these operations left running."""

    paths: list[str]


class RunResumed(BaseEvent, frozen=True, kw_only=True, tag="run.resumed"):
    config: RunConfig = field(name="footing")


class RunConcluded(BaseEvent, frozen=True, kw_only=True, tag="run.concluded"):
    """The program's result, in a run that has a retro. The run ends with it, whatever happens to the retro."""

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
    """Lists all that the run's agents now wait for, replacing the previous list."""

    delays: list[Delay] = []


class RunDetached(BaseEvent, frozen=True, kw_only=True, tag="run.detached"):
    """The run is in the background from now on."""


class RunAcknowledged(BaseEvent, frozen=True, kw_only=True, tag="run.acknowledged"):
    """The run's session has been notified of the event whose `seq` is `news`. Only this may follow a run's end."""

    news: int
    mentioned: bool = False
    """Whether only another session has told the person, so that the run's own is still to be notified."""


# The budget


class BudgetCrossed(BaseEvent, frozen=True, kw_only=True, tag="budget.crossed"):
    """A soft limit is reached; or a hard one stops the run; or the run is complete, though past a hard one."""

    crossing: Literal["soft", "exhausted", "overrun"]
    dimensions: list[Dimension]
    usage: Usage


class BudgetProposed(BaseEvent, frozen=True, kw_only=True, tag="budget.proposed"):
    """A new budget awaits approval. It replaces any earlier proposal."""

    proposal_id: str
    budget: Budget


class BudgetRejected(BaseEvent, frozen=True, kw_only=True, tag="budget.rejected"):
    proposal_id: str


class BudgetChanged(BaseEvent, frozen=True, kw_only=True, tag="budget.changed"):
    """Begins the budget's next version."""

    budget: Budget
    proposal_id: str | None = None
