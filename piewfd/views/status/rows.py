"""Groups a run's operations into rows by phase, scope and parent, and decides the state that each row is shown in.

The tree builds a `Grouping` from a run's state in one pass. The timeline keeps one, and updates it after each event.
"""

from msgspec import Struct

from piewf_protocol.budget import Accounting
from piewf_protocol.scope import Scope, escape_name
from piewf_protocol.states import ENDED, ENDS_AS, FINISHED, GROUP_STATES, HALTED, OperationStatus
from piewf_protocol.tree import DisplayState, Tally
from piewfd.model.operation import Operation
from piewfd.model.state import RunState

_DEPTH_LIMIT = 12  # a recursive script can nest far deeper than anyone can read
_NOTHING_SPENT = Accounting()

_States = tuple[OperationStatus, DisplayState]


class Row(Struct, eq=False):
    """A phase, a scope or an operation, with the totals of all the operations below it."""

    id: str
    kind: str
    seq: int
    """The event that added the row. Rows with the same parent are in this order."""
    created_at: int
    ancestors: tuple["Row", ...]
    """Its parent first, and the root last."""
    operation: Operation | None = None
    phase: str | None = None
    scope: Scope = ()
    children: dict[str, "Row"] = {}

    counts: dict[_States, int] = {}
    spent: Accounting = _NOTHING_SPENT
    started_at: int | None = None
    last_event_at: int | None = None
    """Once the row has finished, its duration is the time from `started_at` to this, in every client."""
    own_states: _States | None = None
    own_spent: Accounting = _NOTHING_SPENT
    """This and `own_states` are what the row's own operation last added to the totals of its ancestors."""

    @property
    def title(self) -> str:
        if self.operation:
            return self.operation.caption
        return self.scope[-1].name if self.scope else self.phase or ""

    @property
    def tally(self) -> Tally:
        """The number of operations below the row, by state. A timer that was not needed counts as completed."""
        tally: Tally = {}
        for (status, shown), number in self.counts.items():
            if number:
                state = shown if shown == "completed" else status
                tally[state] = tally.get(state, 0) + number
        return tally

    @property
    def is_merged(self) -> bool:
        """Whether it is a scope with only one child. Such a scope is shown as part of that child's line."""
        return self.kind == "scope" and len(self.children) == 1

    def unmerged(self) -> "Row":
        """Return the row on whose line this one is shown: itself, or a descendant if it is merged."""
        return next(iter(self.children.values())).unmerged() if self.is_merged else self

    def position(self, title: str) -> tuple[str | None, list[str]]:
        """Return the ID of the row that this one is shown under, and the names of the merged scopes in between.

        A name that the next one or the row's `title` repeats is left out, since a graph's branch, its node and the
        node's work may all have the same one.
        """
        trail: list[str] = []
        for row in self.ancestors:
            if not row.is_merged:
                break
            if (name := row.scope[-1].name) != (trail[0] if trail else title):
                trail.insert(0, name)
        return row.id or None, trail

    def count_shown_as(self, *wanted: DisplayState) -> int:
        """Count the operations below the row whose own display state is one of those."""
        return sum(number for (_, state), number in self.counts.items() if state in wanted)

    def update_totals(self, run: RunState, at: int) -> None:
        """Bring the totals of the row and its ancestors up to date, after its operation changed at that time."""
        operation = self.operation
        assert operation
        states, spent, started_at = _states_of(operation, run), _NOTHING_SPENT, operation.started_at
        for attempt in operation.agent.attempts:
            spent = _sum(spent, attempt.spent)
        added = spent if self.own_spent is _NOTHING_SPENT else spent - self.own_spent
        old_states, self.own_states, self.own_spent = self.own_states, states, spent
        for row in self.ancestors:
            if old_states:
                row.counts[old_states] -= 1
            row.counts[states] = row.counts.get(states, 0) + 1
            if added is not _NOTHING_SPENT and row.ancestors:  # the run keeps its own total
                row.spent = _sum(row.spent, added)
        for row in (self, *self.ancestors):
            if started_at and (row.started_at is None or started_at < row.started_at):
                row.started_at = started_at
            if row.last_event_at is None or at > row.last_event_at:
                row.last_event_at = at


class Grouping:
    """The rows of one run."""

    def __init__(self, run: RunState) -> None:
        """Start with no rows. `of` adds all that the run has."""
        self._run = run
        self.root = Row("", "run", 0, 0, ())
        self.operations: dict[str, Row] = {}

    @classmethod
    def of(cls, run: RunState) -> "Grouping":
        """Group all of a run's operations. Until the run ends, the phases that it only plans get rows too."""
        grouping, entered = cls(run), list(reversed(run.phases.items()))
        for operation in run.operations.values():
            while entered and entered[-1][1] < operation.request.seq:
                grouping.phase(*entered.pop())
            if operation.is_shown:
                ended_with_run = run.state in ENDED and operation.path in run.unsettled
                grouping.add(operation).update_totals(
                    run, run.updated_at if ended_with_run else operation.last_event_at
                )
        for name in [*run.phases, *([] if run.state in ENDED else run.created.phases)]:
            grouping.phase(name)
        return grouping

    def phase(self, name: str, seq: int = 0, at: int = 0) -> Row:
        """Return a phase's row, and add it first if it is new."""
        if (id := f"phase {name}") not in self.root.children:
            self.root.children[id] = Row(id, "phase", seq, at, (self.root,), phase=name)
        return self.root.children[id]

    def add(self, operation: Operation) -> Row:
        """Add an operation's row under its parent or else its phase, with a row for each scope in between."""
        request, depth = operation.request, 0
        if request.parent:
            parent, depth = self.operations[request.parent], len(self._run.operations[request.parent].request.scope)
        else:  # The request may name a phase that the script never enters.
            parent = self.root if request.phase is None else self.phase(request.phase, request.seq, request.at)
        for end, frame in enumerate(request.scope[depth:_DEPTH_LIMIT], depth + 1):
            if frame.kind == "worktree":
                continue
            if (id := f"{parent.id} / {escape_name(frame.name)}") not in parent.children:
                ancestors, scope = (parent, *parent.ancestors), request.scope[:end]
                parent.children[id] = Row(id, "scope", request.seq, request.at, ancestors, None, request.phase, scope)
            parent = parent.children[id]
        row = Row(request.path, operation.shown_kind, request.seq, request.at, (parent, *parent.ancestors), operation)
        self.operations[row.id] = parent.children[row.id] = row
        return row

    def states(self, row: Row, now: int) -> _States:
        """Return a row's status and its display state. Those of a group are derived from its children."""
        if (operation := row.operation) and row.own_states:
            state, shown = row.own_states
            if operation.only_waits and not operation.is_agent:
                return state, _busiest_state(row) or "running"
            if state == "running" and operation.is_stalled(now):
                return state, "stalled"
            return state, "looping" if operation.loop else shown
        state, busiest = self._group_state(row), _busiest_state(row)
        if state == "completed" and 0 < row.count_shown_as("reused") == sum(row.counts.values()):
            return state, "reused"
        return state, state if busiest is None or (state, busiest) == ("paused", "queued") else busiest

    def _group_state(self, row: Row) -> OperationStatus:
        """Return a phase's or a scope's status. It is unfinished while any operation in it is, or more may come."""
        run, tally = self._run, row.tally
        is_open = row.phase == run.phase and (row.kind == "phase" or run.open_scopes[row.scope] > 0)
        own = ENDS_AS.get(run.state, "running") if is_open else None
        state = next((each for each in GROUP_STATES if each in tally or each == own), None)
        if state is None:  # an empty phase, which may be only planned
            return "completed" if run.state in ENDED or row.phase in run.phases else "queued"
        return state if state in FINISHED else "paused" if run.state in HALTED else "running"


def _states_of(operation: Operation, run: RunState) -> _States:
    """Return an operation's status in the tree, and its display state without regard to the clock or its children."""
    state = operation.state
    if state == "completed":  # A command that exits with an error also completes, but is shown as failed.
        return state, "failed" if operation.exit_code != 0 else "reused" if operation.reused_from else state
    if state == "cancelled" and operation.policy.background:
        was_cut_short = run.state != "completed" and operation.path in run.unsettled
        return state, state if was_cut_short else "completed"  # The program cancelled it on purpose.
    if state == "queued" and operation.question_name:
        return "paused", "awaiting_input"
    return state, "waiting_for_child" if operation.only_waits else state


def _sum(total: Accounting, more: Accounting) -> Accounting:
    return more if total is _NOTHING_SPENT else total + more


def _busiest_state(row: Row) -> DisplayState | None:
    """Return the most active state among the unfinished operations below a row, if it has any."""
    if row.count_shown_as("running", "retrying"):
        return "running"
    idle: tuple[DisplayState, ...] = "awaiting_input", "paused", "queued"
    return next((state for state in idle if row.count_shown_as(state)), None)
