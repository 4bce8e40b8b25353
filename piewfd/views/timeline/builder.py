"""Folds a run's events into its timeline, with no I/O and no clock.

`RunState` says what each operation is now. This module records when that changed, and which event changed it.
"""

from collections.abc import Hashable, Iterable
from itertools import chain, product, takewhile
from pathlib import Path
from typing import Generic, TypeVar

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.events import Event
from piewf_protocol.results import Blocker
from piewf_protocol.scope import Scope
from piewf_protocol.states import ENDED, FINISHED, HALTED, INACTIVE, RunStatus
from piewf_protocol.timeline import CostPoint, IdlePeriod, LogLine, Timeline, ToolSpan
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.failures.messages import brief, without_tool_output
from piewfd.views.failures.reports import nulls
from piewfd.views.status.blockers import blockers, run_display_state
from piewfd.views.status.rows import Grouping, Row
from piewfd.views.status.run import summary
from piewfd.views.timeline.lanes import CommitAttribution, OperationHistory, Predecessors, lane_of
from piewfd.views.worktrees import worktrees

_AFFECTS_ALL_OPERATIONS = events.RunRecovered | events.RunResumed | events.RunConcluded | events.BudgetChanged
_INTERRUPTS_TOOLS = events.AgentRestarted | events.AgentReleased | events.AgentDeferred

_Value = TypeVar("_Value")


class _ChangeIndex(Generic[_Value]):
    """Values in the order of their last change, so that finding the recent ones never scans the others."""

    def __init__(self) -> None:
        self._items: dict[Hashable, tuple[int, _Value]] = {}

    def put(self, key: Hashable, value: _Value, seq: int) -> None:
        self._items.pop(key, None)  # so that the key moves to the end
        self._items[key] = seq, value

    def since(self, seq: int) -> list[_Value]:
        """Return the values that changed after that event, the oldest change first."""
        return [value for _, value in takewhile(lambda item: item[0] > seq, reversed(self._items.values()))][::-1]


class TimelineBuilder:
    """Takes a run's events in order, and returns what has changed in its timeline since any one of them."""

    def __init__(self, created: events.RunCreated) -> None:
        self.state = RunState.of(created)
        self.commits = CommitAttribution()
        self._grouping = Grouping(self.state)
        self._predecessors = Predecessors()
        self._rows = _ChangeIndex[Row]()
        self._calls = _ChangeIndex[ToolSpan]()
        self._costs = _ChangeIndex[CostPoint]()
        self._lines = _ChangeIndex[LogLine]()
        self._idle_periods = _ChangeIndex[IdlePeriod]()
        self._idle: IdlePeriod | None = None
        self._histories: dict[str, OperationHistory] = {}
        self._unfinished: dict[str, OperationHistory] = {}
        self._stale_totals: dict[Row, int] = {}  # when each changed; totals are updated only when they are asked for
        self._scope_rows: dict[tuple[str | None, Scope], list[Row]] = {}  # by phase and scope
        self._open_scopes: dict[Scope, None] = {}
        self._open_calls: dict[str, dict[str, ToolSpan]] = {}
        self._graph_seq = created.seq
        self._commit_count = 0
        self._record_cost(created.at)

    def apply(self, event: Event) -> None:
        """Fold the next event. Raises as `RunState.apply` does."""
        state = self.state
        was, old_phase, previous_event_at = state.state, state.phase, state.updated_at
        state.apply(event)
        # Work stopped at the last event before a crash, which is also how the run's duration counts it.
        is_recovery = type(event) is events.RunRecovered
        stopped_at = previous_event_at if is_recovery else event.at
        if self._idle or is_recovery or not state.is_working:
            self._track_idleness(event, stopped_at)
        if isinstance(event, events.OperationEvent):
            self._apply_operation_event(state.operations[event.path], event)
        elif isinstance(event, events.Marker):
            self._apply_marker(event, old_phase)
        else:
            self._apply_run_event(event, was, stopped_at)

    def timeline(self, directory: Path, now: int, after: int = 0, waiting_on: list[Blocker] | None = None) -> Timeline:
        """Return what changed after the event `after`. `waiting_on` replaces the blockers in the log."""
        while self._stale_totals:
            row, at = self._stale_totals.popitem()
            row.update_totals(self.state, at)
        state, created, waiting_on = self.state, self.state.created, waiting_on or list(blockers(self.state))
        about, fork = summary(state, directory, now), created.ancestry.fork if created.ancestry else None
        unfinished = (history.operation for history in self._unfinished.values())
        awaited = (each.path for each in unfinished if not each.request.parent and not each.policy.background)
        stalled = [path for path in state.running if state.operations[path].is_stalled(now)]
        # A change to an operation changes the rows above it too. No event marks the start of a stall, so stalled rows
        # are sent every time.
        changed = self._rows.since(after)
        groups = dict.fromkeys(chain.from_iterable(row.ancestors for row in changed if row.operation))
        rows = groups | dict.fromkeys([*changed, *(self._histories[path].row for path in stalled)])
        return Timeline(
            run=replace(about, error=about.error and without_tool_output(about.error)),
            at=now,
            seq=state.seq,
            display_state=run_display_state(state, waiting_on, now),
            lanes=[
                lane_of(row, self._histories.get(row.id), self._grouping, now)
                for row in rows
                if row.ancestors and not row.is_merged
            ],
            calls=self._calls.since(after),
            lulls=self._idle_periods.since(after),
            costs=self._costs.since(after),
            lines=self._lines.since(after),
            last=next(awaited, self._predecessors.last_child.get(None)),
            stalled=stalled,
            description=created.description,
            budget=state.budget.limits,
            crossings=dict(state.budget.crossings),
            waiting_on=waiting_on,
            worktrees=worktrees(state),
            commits=self._commit_count,
            graph_seq=self._graph_seq if created.compiled else None,
            forked_from=fork.run_id if fork else None,
            lands=created.lands,
            land_check=state.config.settings.land_check,
            nulls=nulls(state),
        )

    def _apply_run_event(self, event: Event, was: RunStatus, stopped_at: int) -> None:
        state, has_moved = self.state, self.state.state != was
        if isinstance(event, _AFFECTS_ALL_OPERATIONS) or (has_moved and state.state in INACTIVE):
            for history in list(self._unfinished.values()):
                self._update(history, stopped_at)
                if history.operation.state == "queued":
                    self._abort_calls(history.operation.path, stopped_at)
        if isinstance(event, events.WorktreeCommitted | events.WorktreeRolledBack):
            self._commit_count += 1
        if has_moved:
            self._graph_seq = event.seq
            if {was, state.state} & (HALTED | ENDED):  # the state of a phase or a scope depends on these
                self._mark_changed(row for row in self._grouping.root.children.values() if row.kind == "phase")
                self._mark_changed(chain.from_iterable(self._scope_rows.values()))
        if line := _log_line(event, state, has_moved=has_moved):
            self._lines.put(event.seq, line, event.seq)

    def _apply_operation_event(self, operation: Operation, event: events.OperationEvent) -> None:
        request = operation.request
        if event.path not in self._histories and operation.is_shown:
            self._add(operation)
        elif type(event) is events.AgentSpent:
            self._record_cost(event.at)
        elif type(event) is events.ToolStarted:
            call = ToolSpan(event.seq, event.path, event.name, event.at)
            self._open_calls.setdefault(event.path, {})[event.call] = call
            self._calls.put(call.seq, call, event.seq)
        elif type(event) is events.ToolEnded:
            self._end_call(event.path, event.call, event.at, failed=event.failed)
        elif event.path in self._open_calls and isinstance(event, _INTERRUPTS_TOOLS):
            self._abort_calls(event.path, event.at)

        history = self._unfinished.get(event.path)
        if operation.outcome and (patches := (operation.inherited or operation).changes):
            self._mark_changed(each.row for each in self.commits.record(request.scope, history, patches))
        if history:
            self._update(history, event.at)
        if request.parent and (parent := self._unfinished.get(request.parent)):
            parent.last_child = self._predecessors.last_child.get(request.parent)
            self._update(parent, event.at)

    def _apply_marker(self, event: events.Marker, old_phase: str | None) -> None:
        match event:
            case events.ScopeEntered():
                self._predecessors.enter_scope(event)
                self._open_scopes[event.scope] = None
                self._mark_changed(self._scope_rows.get((old_phase, event.scope), ()))
            case events.ScopeLeft():
                self._predecessors.leave_scope(event)
                if not self.state.open_scopes[event.scope]:
                    self._open_scopes.pop(event.scope, None)
                    self._mark_changed(self._scope_rows.get((old_phase, event.scope), ()))
            case events.Logged():
                self._lines.put(event.seq, LogLine(event.at, "script", event.message), event.seq)
            case events.Nulled():
                line = LogLine(event.at, "warning", f"A failure became null. {brief(without_tool_output(event.error))}")
                self._lines.put(event.seq, line, event.seq)
            case events.PhaseEntered():
                names = [event.name] if old_phase is None else [old_phase, event.name]
                self._mark_changed(self._grouping.phase(name, event.seq, event.at) for name in names)
                for key in product([old_phase, event.name], self._open_scopes):
                    self._mark_changed(self._scope_rows.get(key, ()))
            case events.StageEvent():
                self._graph_seq = event.seq
                if isinstance(event, events.StageStarted):
                    self.commits.start_stage(event)

    def _add(self, operation: Operation) -> None:
        row = self._grouping.add(operation)
        history = OperationHistory(operation, row, self._predecessors.of(operation.request))
        self._histories[row.id] = self._unfinished[row.id] = history
        self.commits.add_to_stage(history)
        for above in row.ancestors:
            if above.scope and above.seq == row.seq:  # the scope's row is new
                self._scope_rows.setdefault((above.phase, above.scope), []).append(above)
            elif above.scope and len(above.children) == 2:  # The scope is now shown, so its first child moves.
                self._mark_changed([next(iter(above.children.values())).unmerged()])

    def _update(self, history: OperationHistory, at: int) -> None:
        operation, path = history.operation, history.row.id
        history.update(at)
        self._stale_totals[history.row] = at
        self._rows.put(path, history.row, self.state.seq)
        if path in self._open_calls and operation.state not in ("running", "waiting_for_child", "queued"):
            self._abort_calls(path, at)
        if operation.state in FINISHED:
            del self._unfinished[path]
            was_awaited = operation.outcome or not operation.policy.background
            if was_awaited and not operation.reused_from:
                self._predecessors.record_end(operation.request, self.state.seq)

    def _mark_changed(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._rows.put(row.id, row, self.state.seq)

    def _abort_calls(self, path: str, at: int) -> None:
        """End an agent's open tool calls as failed. The log has no end for a call that was interrupted."""
        for call in list(self._open_calls.get(path, ())):
            self._end_call(path, call, at, failed=True)
        self._open_calls.pop(path, None)

    def _end_call(self, path: str, call_id: str, at: int, *, failed: bool) -> None:
        if call := self._open_calls.get(path, {}).pop(call_id, None):
            self._calls.put(call.seq, replace(call, ended_at=at, failed=failed), self.state.seq)

    def _track_idleness(self, event: Event, stopped_at: int) -> None:
        """Start or end a period in which the run does no work. The time that a daemon was down is one."""
        is_idle = not self.state.is_working and self.state.state not in ENDED
        if not self._idle and (is_idle or isinstance(event, events.RunRecovered)):
            self._idle = IdlePeriod(event.seq, stopped_at)
            self._idle_periods.put(event.seq, self._idle, event.seq)
        if self._idle and not is_idle:
            self._idle_periods.put(self._idle.seq, replace(self._idle, until=event.at), event.seq)
            self._idle = None

    def _record_cost(self, at: int) -> None:
        usage, seq = self.state.usage(), self.state.seq
        self._costs.put(seq, CostPoint(at, usage.cost_usd, usage.tokens, usage.new_tokens - usage.tokens), seq)


def _log_line(event: Event, state: RunState, *, has_moved: bool) -> LogLine | None:
    match event:
        case events.RunWarned():
            return LogLine(event.at, "warning", event.message)
        case events.RunRecovered():
            return LogLine(event.at, "run", "A new daemon recovered the run.")
        case events.BudgetChanged():
            return LogLine(event.at, "run", "The budget was changed.")
    why = f": {state.reason}" if state.reason else ""
    return LogLine(event.at, "run", f"{state.state.replace('_', ' ').capitalize()}{why}.") if has_moved else None
