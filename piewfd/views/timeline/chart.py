"""The fold. `RunState` says what each operation is now; this notes when that changed. No I/O and no clock."""

from pathlib import Path

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.events import Event
from piewf_protocol.states import ENDED, ENDS_AS, INACTIVE, OperationStatus
from piewf_protocol.timeline import CostPoint, LogLine, Timeline, ToolSpan
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.failures.messages import brief, without_tool_output
from piewfd.views.failures.nulls import nulls
from piewfd.views.status.obstacles import obstacles
from piewfd.views.status.run import summary, worktrees
from piewfd.views.timeline.commits import Commits
from piewfd.views.timeline.lanes import Phase, Track, phase_id
from piewfd.views.timeline.lulls import IdlePeriods
from piewfd.views.timeline.precedence import Precedence
from piewfd.views.timeline.recency import Recency

_MOVES_ALL = events.RunRecovered | events.RunResumed | events.RunConcluded | events.BudgetChanged


class Chart:
    def __init__(self, created: events.RunCreated) -> None:
        self.state = RunState.of(created)
        self.commits = Commits()
        self._lanes = Recency[str, Phase | Track]()
        self._calls = Recency[int, ToolSpan]()
        self._costs = Recency[int, CostPoint]()
        self._lines = Recency[int, LogLine]()
        self._lulls = IdlePeriods()
        self._phases: dict[str, Phase] = {}
        self._open: dict[str, Track] = {}
        self._open_calls: dict[str, dict[str, ToolSpan]] = {}
        self._precedence = Precedence()
        self._graph_seq = created.seq
        self._commit_count = 0
        self._note_cost(created.at)

    def apply(self, event: Event) -> None:
        """Raises as `State.apply` does."""
        state = self.state
        was, phase, last_alive = state.state, state.phase, state.updated_at
        state.apply(event)
        self._lulls.note(event, state, last_alive)
        if isinstance(event, events.OperationEvent):
            return self._advance(state.operations[event.path], event)
        if isinstance(event, events.Marker):
            return self._hear(event, phase)
        if isinstance(event, _MOVES_ALL) or (state.state != was and state.state in INACTIVE):
            at = last_alive if isinstance(event, events.RunRecovered) else event.at  # as the run's duration counts it
            for track in list(self._open.values()):
                self._catch_up(track, at)
                if track.operation.state == "queued":
                    self._cut_calls(track.operation.path, at)
        self._commit_count += isinstance(event, events.WorktreeCommitted | events.WorktreeRolledBack)
        if state.state != was:
            self._graph_seq = event.seq
            if state.state in ENDED:
                self._end_phase(phase, ENDS_AS[state.state], event.at)
        if line := _line(event, state, has_moved=state.state != was):
            self._lines.put(event.seq, line, event.seq)
        return None

    def timeline(self, directory: Path, now: int, after: int = 0) -> Timeline:
        state, created = self.state, self.state.created
        about, fork = summary(state, directory, now), created.ancestry.fork if created.ancestry else None
        unfinished = (track.operation for track in self._open.values())
        awaited = (each.path for each in unfinished if not each.request.parent and not each.policy.background)
        running = (state.operations[path] for path in state.running)
        return Timeline(
            run=replace(about, error=about.error and without_tool_output(about.error)),
            at=now,
            seq=state.seq,
            lanes=[each.lane() for each in self._lanes.since(after)],
            calls=self._calls.since(after),
            lulls=self._lulls.since(after),
            costs=self._costs.since(after),
            lines=self._lines.since(after),
            last=next(awaited, self._precedence.last_of(None)),
            stalled=[each.path for each in running if each.is_stalled(now)],
            description=created.description,
            budget=state.budget.limits,
            waiting_on=list(obstacles(state)),
            worktrees=worktrees(state),
            commits=self._commit_count,
            graph_seq=self._graph_seq if created.compiled else None,
            forked_from=fork.run_id if fork else None,
            nulls=nulls(state),
        )

    def _advance(self, operation: Operation, event: events.OperationEvent) -> None:
        request = operation.request
        is_first_setup = isinstance(event, events.ShellStarted) and operation.is_setup and operation.starts == 1
        if is_first_setup or (event is request and not operation.is_internal):
            depth = len(self.state.operations[request.parent].request.scope) if request.parent else 0
            self._open[event.path] = Track(operation, depth, self._precedence.before(request))
            self.commits.enlist(self._open[event.path])
        elif isinstance(event, events.AgentSpent):
            self._note_cost(event.at)
        elif isinstance(event, events.ToolStarted):
            call = ToolSpan(event.seq, event.path, event.name, event.at)
            self._open_calls.setdefault(event.path, {})[event.call] = call
            self._calls.put(call.seq, call, event.seq)
        elif isinstance(event, events.AgentRestarted | events.AgentReleased | events.AgentDeferred):
            self._cut_calls(event.path, event.at)
        elif isinstance(event, events.ToolEnded):
            self._end_call(event.path, event.call, event.at, failed=event.failed)

        track = self._open.get(event.path)
        if operation.outcome and (changes := operation.effects.changes):
            for credited in self.commits.credit(request.scope, track, changes):
                self._lanes.put(credited.operation.path, credited, event.seq)
        if track:
            self._catch_up(track, event.at)
        if request.parent and (parent := self._open.get(request.parent)):
            parent.last_child = self._precedence.last_of(request.parent)
            self._catch_up(parent, event.at)

    def _catch_up(self, track: Track, at: int) -> None:
        operation, path, seq = track.operation, track.operation.path, self.state.seq
        track.catch_up(at)
        self._lanes.put(path, track, seq)
        if operation.state not in ("running", "waiting_for_child", "queued"):
            self._cut_calls(path, at)
        if track.ended_at is not None:
            del self._open[path]
            if not operation.reused_from and (
                operation.outcome or not operation.policy.background
            ):  # or nothing waited for it
                self._precedence.end(operation.request, seq)

    def _cut_calls(self, path: str, at: int) -> None:
        """The log has no end for a call that was cut off."""
        for call in list(self._open_calls.get(path, ())):
            self._end_call(path, call, at, failed=True)
        self._open_calls.pop(path, None)

    def _end_call(self, path: str, name: str, at: int, *, failed: bool) -> None:
        if call := self._open_calls.get(path, {}).pop(name, None):
            self._calls.put(call.seq, replace(call, ended_at=at, failed=failed), self.state.seq)

    def _hear(self, event: events.Marker, phase_before: str | None) -> None:
        match event:
            case events.ScopeEntered():
                self._precedence.enter(event)
            case events.ScopeLeft():
                self._precedence.leave(event)
            case events.Logged():
                self._lines.put(event.seq, LogLine(event.at, "script", event.message), event.seq)
            case events.Nulled():
                line = LogLine(event.at, "warning", f"A failure became null. {brief(without_tool_output(event.error))}")
                self._lines.put(event.seq, line, event.seq)
            case events.PhaseEntered():
                self._end_phase(phase_before, "completed", event.at)
                first = self._phases[event.name].entered if event.name in self._phases else event
                self._phases[event.name] = Phase(first)
                self._lanes.put(phase_id(event.name), self._phases[event.name], event.seq)
            case events.StageEvent():
                self._graph_seq = event.seq
                if isinstance(event, events.StageStarted):
                    self.commits.begin(event)

    def _end_phase(self, name: str | None, state: OperationStatus, at: int) -> None:
        if name is not None:
            self._phases[name].state, self._phases[name].ended_at = state, at
            self._lanes.put(phase_id(name), self._phases[name], self.state.seq)

    def _note_cost(self, at: int) -> None:
        usage, seq = self.state.usage(), self.state.seq
        self._costs.put(seq, CostPoint(at, usage.cost_usd, usage.tokens), seq)


def _line(event: Event, state: RunState, *, has_moved: bool) -> LogLine | None:
    match event:
        case events.RunWarned():
            return LogLine(event.at, "warning", event.message)
        case events.RunRecovered():
            return LogLine(event.at, "run", "A new daemon took the run up.")
        case events.BudgetChanged():
            return LogLine(event.at, "run", "The budget was changed.")
    why = f": {state.reason}" if state.reason else ""
    return LogLine(event.at, "run", f"{state.state.replace('_', ' ').capitalize()}{why}.") if has_moved else None
