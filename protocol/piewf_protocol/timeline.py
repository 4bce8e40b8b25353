"""A run along its time axis, as Trajectory draws it. Its text is users', and a tool's arguments are never in it."""

from typing import Literal

from piewf_protocol.base import Message
from piewf_protocol.budget import Budget
from piewf_protocol.errors import Failure
from piewf_protocol.results import Nulls, Obstacle, Summary, WorktreeSummary
from piewf_protocol.states import OperationStatus
from piewf_protocol.tree import ArtifactKind, NodeKind
from piewf_protocol.usage import Accounting

Doing = Literal["queued", "waiting", "running", "reused"]
"""`queued` is for a slot or a provider. `waiting` is for a person, a child, a timer, the budget or another attempt."""


class Stretch(Message, frozen=True):
    """It lasts until the next one begins, or its lane ends."""

    doing: Doing
    since: int


class Lane(Message, frozen=True):
    """A phase or an operation."""

    id: str
    """For an operation, its path."""
    seq: int
    """Of the event that began it."""
    kind: NodeKind
    title: str
    state: OperationStatus
    stretches: list[Stretch]
    ended_at: int | None = None
    parent: str | None = None
    """The operation that asked for it, or else its phase."""
    scope: list[str] = []
    """The scopes between that and it, outermost first."""
    follows: str | None = None
    """The operation whose outcome its line of work waited for last, before it asked for this one."""
    last_child: str | None = None
    """Where the critical path of its own operations ends."""
    reused_from: str | None = None
    worktree: str | None = None
    queue: str | None = None
    worker: str | None = None
    error: Failure | None = None
    """For a tool, only the code."""
    artifacts: list[ArtifactKind] = []
    """What `artifact` can give for it."""
    change: str | None = None
    """The `node` for which `diff` gives what it has committed."""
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
    """Of the event that began it."""
    lane: str
    name: str
    started_at: int
    ended_at: int | None = None
    failed: bool = False


class Lull(Message, frozen=True):
    """A time that does not count against the run: it was paused or at rest, or waited for a person or a provider."""

    seq: int
    """Of the event that began it."""
    since: int
    until: int | None = None


class CostPoint(Message, frozen=True):
    """The run's totals at a moment, as its budget counts them."""

    at: int
    cost_usd: float
    tokens: int


class LogLine(Message, frozen=True):
    at: int
    source: Literal["script", "run", "warning"]
    text: str


class Timeline(Message, frozen=True):
    """Lanes, calls and lulls replace an earlier answer's of the same `seq`. Costs and lines are added."""

    run: Summary
    at: int
    """When this was true."""
    seq: int
    """The `after` to ask with next."""
    lanes: list[Lane] = []
    calls: list[ToolSpan] = []
    lulls: list[Lull] = []
    costs: list[CostPoint] = []
    lines: list[LogLine] = []
    last: str | None = None
    """The end of the critical path, from which `follows` and `lastChild` lead to the rest."""
    stalled: list[str] = []
    description: str | None = None
    budget: Budget = {}
    waiting_on: list[Obstacle] = []
    worktrees: list[WorktreeSummary] = []
    commits: int = 0
    """It grows when what `diff` gives has changed."""
    graph_seq: int | None = None
    """For a graph: it changes when the graph's picture does."""
    family: list[Summary] = []
    """The first run and all its retries, oldest first, if there is a retry."""
    forked_from: str | None = None
    nulls: Nulls | None = None


class Glance(Message, frozen=True):
    """A run in a list. Only a live one has more than its summary."""

    run: Summary
    phase: str | None = None
    running: int = 0
    stalled: int = 0
    obstacles: list[str] = []
    """The kinds of what it waits on."""
    legacy: bool = False
    """Whether pi-extensible-workflows left it, so that it has no timeline."""
    need: str | None = None
    """If it needs a person, what for: an obstacle's kind, its own state, or `stalled`."""


class Picture(Message, frozen=True):
    svg: str
    """Graphviz made it of users' words, so show it only as an image."""


class PageAddress(Message, frozen=True):
    url: str
    """It lets one browser in, and only for a while."""


class Exported(Message, frozen=True):
    run_id: str
    output: str
    size: int
