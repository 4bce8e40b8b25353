"""The results of the `trajectory` methods. Their text comes from users, and never includes a tool's arguments."""

from typing import Literal

from piewf_protocol.base import Message
from piewf_protocol.budget import Accounting, Budget, Dimension
from piewf_protocol.errors import Failure
from piewf_protocol.results import Blocker, Nulls, RunDisplayState, Summary, WorktreeSummary
from piewf_protocol.states import OperationStatus
from piewf_protocol.tree import ArtifactKind, DisplayState, Tally

SegmentKind = Literal["queued", "waiting", "running", "reused"]
"""`queued` is for a slot or a provider. `waiting` is for a person, a child, a timer, the budget or another attempt."""


class Segment(Message, frozen=True):
    """A period of one kind of activity. It lasts until the next segment begins, or its lane ends."""

    doing: SegmentKind
    since: int


class Lane(Message, frozen=True):
    """A row of the timeline: a phase, a scope or an operation, grouped as in the tree."""

    id: str
    """For an operation, its path."""
    seq: int
    """The event that added it. Lanes with the same parent are shown in this order."""
    kind: str
    title: str
    state: OperationStatus
    display_state: DisplayState
    stretches: list[Segment]
    started_at: int | None = None
    """When its work first began. Its duration counts from here, as in the tree."""
    ended_at: int | None = None
    parent: str | None = None
    """The ID of the lane that it is shown under."""
    scope: list[str] = []
    """The scopes between that lane and this one, outermost first. They hold nothing else, so they have no lane."""
    tally: Tally = {}
    cost: float = 0.0
    """In dollars, including the operations below it."""
    follows: str | None = None
    """The last operation whose outcome its branch waited for before asking for this one."""
    last_child: str | None = None
    """The end of the critical path through its children."""
    reused_from: str | None = None
    worktree: str | None = None
    queue: str | None = None
    worker: str | None = None
    error: Failure | None = None
    """For a tool, only the code."""
    artifacts: list[ArtifactKind] = []
    """The texts that `artifact` can return for it."""
    change: str | None = None
    """The `node` to pass to `diff` for what it committed."""
    accounting: Accounting | None = None
    model: str | None = None
    role: str | None = None
    attempts: int = 0
    steering: list[str] = []
    exit_code: int | None = None
    variables: list[str] = []
    """The names in a command's `env`."""
    answer: str | None = None


class ToolSpan(Message, frozen=True):
    """One tool call of an agent."""

    seq: int
    """The event that began it."""
    lane: str
    name: str
    started_at: int
    ended_at: int | None = None
    failed: bool = False


class IdlePeriod(Message, frozen=True):
    """A time that does not count toward the run's duration: it was halted, or waited for a person or a provider."""

    seq: int
    """The event that began it."""
    since: int
    until: int | None = None


class CostPoint(Message, frozen=True):
    """The run's totals at a moment, as its budget counts them."""

    at: int
    cost_usd: float
    tokens: int
    cache_write: int = 0
    """What `tokens` leaves out of the new input."""


class LogLine(Message, frozen=True):
    at: int
    source: Literal["script", "run", "warning"]
    text: str


class Timeline(Message, frozen=True):
    """What has changed in a run since the event `after`.

    A lane replaces an earlier one with the same `id`, and a call or an idle period one with the same `seq`. Costs and
    lines are appended.
    """

    run: Summary
    at: int
    """When the daemon took this snapshot."""
    seq: int
    """The `after` to ask with next."""
    display_state: RunDisplayState
    lanes: list[Lane] = []
    calls: list[ToolSpan] = []
    lulls: list[IdlePeriod] = []
    costs: list[CostPoint] = []
    lines: list[LogLine] = []
    last: str | None = None
    """The end of the critical path, from which `follows` and `lastChild` lead to the rest."""
    stalled: list[str] = []
    description: str | None = None
    budget: Budget = {}
    crossings: dict[str, list[Dimension]] = {}
    waiting_on: list[Blocker] = []
    worktrees: list[WorktreeSummary] = []
    commits: int = 0
    """A counter that grows whenever the result of `diff` changes."""
    graph_seq: int | None = None
    """For a graph, a number that changes whenever its drawing does."""
    family: list[Summary] = []
    """The first run and all its retries, oldest first, if there is a retry."""
    forked_from: str | None = None
    lands: str | None = None
    """For a landing, the run whose worktrees it lands."""
    land_check: str | None = None
    """The `landCheck` setting, as the run had it."""
    nulls: Nulls | None = None


class RunOverview(Message, frozen=True):
    """A run in the page's list. Only a live run has more than its summary and display state."""

    run: Summary
    display_state: RunDisplayState
    phase: str | None = None
    running: int = 0
    stalled: int = 0
    obstacles: list[str] = []
    """The kinds of the blockers that it waits on."""
    legacy: bool = False
    """Whether pi-extensible-workflows left it, so that it has no timeline."""
    need: str | None = None
    """If it needs a person, what for: a blocker's kind, its own state, or `stalled`."""


class GraphImage(Message, frozen=True):
    """A run's graph, as Graphviz drew it."""

    svg: str
    """It contains users' text, so show it only as an image."""


class PageAddress(Message, frozen=True):
    url: str
    """It admits one browser, and expires."""


class Exported(Message, frozen=True):
    """A report that has been written, with its size in bytes."""

    run_id: str
    output: str
    size: int
