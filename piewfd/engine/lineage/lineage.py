"""Folds the logs of a run's family, oldest first, into a record of each operation and what it depended on. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.events import Cause, Event, OperationRequested
from piewf_protocol.scope import Scope
from piewfd.engine.lineage.dependencies import NOTHING, Dependencies, DependencyGraph, ProgramDependencies
from piewfd.engine.lineage.file_history import (
    FileHistory,
    LoggedCommit,
    LoggedMove,
    LoggedRepeat,
    LoggedRestart,
    LoggedShare,
    LoggedWrites,
)
from piewfd.engine.lineage.matching import REPLAYED, Matcher, PendingCall
from piewfd.engine.lineage.records import CallKeys, Execution, Record, RecordIndex, is_worth_continuing
from piewfd.model.state import RunState
from piewfd.operations.worktree.authorship import name_in

_INCOMPLETE = ("failed", "unfinished")


@dataclass
class _RunFold:
    """The fold's state for one run."""

    state: RunState
    matcher: Matcher
    programs: dict[str | None, ProgramDependencies]
    """Its own program under None, and the others under the paths of their operations."""
    revisions: set[int]
    records: dict[str, Record] = field(default_factory=dict)
    calls: int = 0
    kept: set[Execution] = field(default_factory=set)
    openers: dict[str, Record] = field(default_factory=dict)
    """For each worktree, the first of its records that is in it, or stands for work in it."""
    failures: dict[tuple[Scope, str], list[Record]] = field(default_factory=dict)
    """For each scope and kind of operation, the failures since the last success."""


class Lineage:
    """A fold of the earlier runs' events and then the present run's, which answers what can be reused."""

    _current: _RunFold

    def __init__(self, history: Iterable[Event] = ()) -> None:
        self.files = FileHistory()
        self._earlier, self._graph = RecordIndex(), DependencyGraph()
        self._runs: dict[str, _RunFold] = {}
        for event in history:
            self.apply(event)

    # The present run

    @property
    def state(self) -> RunState:
        return self._current.state

    @property
    def records(self) -> dict[str, Record]:
        return self._current.records

    @property
    def kept(self) -> set[Execution]:
        """The executions whose files it wants: its own, and those that it reuses or continues."""
        return self._current.kept

    @property
    def matcher(self) -> Matcher:
        return self._current.matcher

    def decide(self, request: OperationRequested) -> OperationRequested:
        """Add to a request the earlier operation that answers it, and why it must run if it must."""
        cause, source = self.matcher.match(self._pending(request))
        return replace(request, cause=cause, source=source.id if source else None)

    def source_of(self, path: str) -> Record | None:
        return self.records[path].source

    def to_continue(self, request: OperationRequested) -> Record | None:
        """Return the earlier record of an operation that runs again only because it did not complete."""
        return self.source_of(request.path) if request.cause in _INCOMPLETE else None

    def earlier_child(self, parent: str, path: str) -> Record | None:
        """Return the record of a child that an agent started in an earlier run, given the path that it has now."""
        source, below = self.source_of(parent), path.removeprefix(parent)
        while source:
            if child := self._earlier.by_id.get(events.OperationId(source.run_id, source.path + below)):
                return child if child.operation.request.parent == source.path else None
            source = source.source
        return None

    def awaiting_replay(self) -> Iterator[Record]:
        """Yield the sources of the functions that are being replayed, and have not come to any new work yet."""
        for path, operation in self._current.state.unsettled.items():
            is_replayed = operation.request.kind == "function" and operation.request.cause in REPLAYED
            source = self.source_of(path) if is_replayed else None
            if source and not any(each.request.cause and each.is_work for each in operation.descendants()):
                yield source

    def objection_to(self, path: str) -> Cause | None:
        """Return why the files of an operation's source cannot be kept, if it needs them. `files` must be loaded."""
        record, revision = self.records[path], self.matcher.revision
        return self.files.objection(record.executions(), self.kept, revision) if record.keeps_source else None

    def has_opened(self, worktree: str) -> bool:
        return worktree in self._current.openers

    def is_opener(self, record: Record, worktree: str) -> bool:
        """Tell whether a record is the run's first in a worktree that its lineage has made, and not been lent."""
        first = next(iter(self._runs.values())).state.created
        return self._current.openers.get(worktree) is record and all(each.name != worktree for each in first.borrowed)

    # The earlier runs

    def earlier(self) -> Iterable[Record]:
        return self._earlier.by_id.values()

    def of_named_run(self) -> list[Record]:
        """List the work that the retried run has done or reused, or would have reused if it had got so far."""
        records: dict[str, Record] = {}
        for run in self._named_runs(self._current.state.created):
            own = (each for each in run.records.values() if each.id in self._earlier.by_id)
            for record in (member for each in own for member in each.family()):
                records.setdefault(record.path, record)
            if run.state.state == "completed":
                break
        return [each for each in records.values() if not (each.is_cut or each.operation.is_internal)]

    def _named_runs(self, created: events.RunCreated) -> Iterator[_RunFold]:
        while created.ancestry and (run := self._runs.get(created.parent_run_id or "")):
            yield run
            created = run.state.created

    # The fold

    def apply(self, event: Event) -> None:
        if isinstance(event, events.RunCreated):
            self._begin(event)
            return
        current = self._current
        if isinstance(event, events.WorktreeRolledBack):
            self.files.add(LoggedMove(current.state.run_id, current.state.rollbacks[event.name], current.kept))
        current.state.apply(event)
        match event:
            case events.ScopeEntered():
                current.programs[event.emitter].enter(event.frame, event.parent)
            case events.ScopeLeft():
                current.programs[event.emitter].leave(event.frame)
            case events.OperationRequested():
                self._note_request(event)
            case events.ReuseRefused():
                self._start_afresh(current.records[event.path])
            case events.OperationCompleted() | events.OperationReused() | events.OperationFailed():
                self._note_outcome(current.records[event.path], event.seq)
            case events.FunctionStarted() if event.script:
                current.records[event.path].script = current.state.run_id, event.script
            case events.Nulled() if event.emitter:
                for each in self._with_ancestors(event.emitter):
                    each.has_nulls = True
            case events.WorktreeCommitted() if not current.state.worktrees[event.name].scratch:
                self.files.add(LoggedCommit(current.state.run_id, event, self._shares_of(event), current.kept))
            case events.WorktreeRestarted():
                self.files.add(LoggedRestart(event.name))
            case events.RunLeftoversEnded():
                for path in reversed(event.paths):
                    for each in self._with_ancestors(path):
                        each.lost_processes = current.state.operations[path]

    def _with_ancestors(self, path: str) -> list[Record]:
        state = self._current.state
        return [self.records[path], *(self.records[each.path] for each in state.ancestors(state.operations[path]))]

    def _begin(self, created: events.RunCreated) -> None:
        ancestry = created.ancestry
        if self._runs:
            self._end_run(self._current)
        named = list(self._named_runs(created))
        barred = dict(named[0].matcher.barred) if named else {}
        if ancestry:
            barred |= self._executions_at(ancestry.revised, "revised") | self._executions_at(ancestry.forced, "forced")
        if cut := ancestry.fork if ancestry else None:
            self._cut_for_fork(self._runs.get(cut.run_id))
        revision = ancestry.revision if ancestry else 0
        if ancestry:
            self._note_plan(ancestry, named[0].matcher.revision if named else revision)
        others = sorted(self._runs.values(), key=lambda run: (revision not in run.revisions, -run.matcher.run))
        ranks = {run_id: rank for rank, run_id in enumerate(dict.fromkeys(it.state.run_id for it in [*named, *others]))}
        matcher = Matcher(self._earlier, self._graph, len(self._runs) + 1, revision, cut is not None, ranks, barred)
        programs: dict[str | None, ProgramDependencies] = {None: ProgramDependencies(self._graph, NOTHING)}
        self._current = self._runs[created.run_id] = _RunFold(RunState.of(created), matcher, programs, {revision})
        for worktree in created.borrowed:
            self.files.add(LoggedMove(created.run_id, events.Rollback(worktree.name, worktree.tip, []), self.kept))

    def _note_plan(self, ancestry: events.Ancestry, retried_revision: int) -> None:
        """Take in what a retry's plan has found out."""
        for record in self.earlier() if ancestry.is_neutral else ():
            for revisions in (record.revisions, record.execution.expected_in):
                if retried_revision in revisions:
                    revisions.add(ancestry.revision)
        for record in filter(None, map(self._earlier.by_id.get, ancestry.unreached)):
            record.execution.expected_in.discard(ancestry.revision)

    def _executions_at(self, paths: list[str], cause: Cause) -> dict[Execution, Cause]:
        return {record.execution: cause for path in paths for record in self._earlier.by_path.get(path, [])}

    def _cut_for_fork(self, source: _RunFold | None) -> None:
        """Leave out what a fork's source had not settled or reused by then, or everything if its log is unreadable."""
        settled = [each for each in source.records.values() if each.outcome] if source else []
        kept = {member for each in settled for member in each.family() if member.outcome}
        for record in self.earlier():
            record.is_cut = record not in kept

    def _end_run(self, ended: _RunFold) -> None:
        """Offer a finished run's records to the later ones."""
        self._note_overwritten(ended)
        for record in ended.records.values():
            operation, cause = record.operation, record.operation.request.cause
            has_progress = operation.outcome or operation.agent.prepared or operation.starts
            leaves_source = record.source and cause in (None, *_INCOMPLETE) and not has_progress
            if operation is ended.state.retro or leaves_source:
                continue  # a retro describes one run, and an operation that never began leaves its source as it was
            if record.source and cause in _INCOMPLETE:
                record.source.is_replaced = True
            self._earlier.add(record)

    def _pending(self, request: OperationRequested) -> PendingCall:
        current = self._current
        parent, program = current.records.get(request.parent or ""), current.programs[request.parent]
        inferred = program.in_frame(request.frame)
        if parent and parent.operation.is_agent:  # a model need not ask for its children in the same order twice
            inferred = parent.after
        elif request.woken_by and (waker := current.records[request.woken_by].outcome):
            inferred = self._graph.union([inferred, waker])
        keys, position = CallKeys.of(request, parent), current.state.position_before(request)
        return PendingCall(request, keys, program.awaited_by(request), inferred, parent, position)

    def _note_overwritten(self, ended: _RunFold) -> None:
        """Mark the work that a run did without, if it worked in the same folder or, for an agent, on the same file."""
        started = (each for each in ended.state.operations.values() if each.starts and each is not ended.state.retro)
        ran = [each for each in started if each.is_work and not each.remote and each.policy.reuse != "never"]
        folders, files = {each.worktree for each in ran}, {file for each in ran for file in each.agent.written}
        for record in (each for each in self.earlier() if each.execution not in ended.kept):
            operation = record.operation
            if operation.is_agent:
                record.execution.is_overwritten |= not files.isdisjoint(operation.agent.written)
            elif operation.is_work and not operation.remote:
                record.execution.is_overwritten |= operation.worktree in folders

    def _note_request(self, request: OperationRequested) -> None:
        current, call, source = self._current, self._pending(request), self._logged_source(request)
        operation = current.state.operations[request.path]
        is_continued = request.cause in _INCOMPLETE and source and is_worth_continuing(source.operation)
        execution = source.execution if source and (request.cause is None or is_continued) else Execution(operation)
        current.calls += call.parent is None
        number = len(call.parent.children) + 1 if call.parent else current.calls
        after, is_awaited = call.after(None), call.awaited is not None
        record = current.records[request.path] = Record(
            operation, current.state.run_id, current.revisions, number, call.keys, after, is_awaited, execution, source
        )
        if source:
            self._inherit(record, source, call)
        if call.parent:
            call.parent.children.append(record)
        if request.kind in ("function", "agent", "land"):
            current.programs[request.path] = ProgramDependencies(self._graph, record.after)
        self._claim(record)

    def _inherit(self, record: Record, source: Record, call: PendingCall) -> None:
        """Give a record what still holds of its source. Equal sets of dependencies become the same object."""
        cause = record.operation.request.cause
        if self.matcher.fits(source, call):
            exact = source.after.exact if self.matcher.fits_exactly(source, call) else call.after(source).exact
            record.after, record.has_same_inputs = Dependencies(exact, source.after.loose), True
            record.is_awaited &= source.is_awaited
        if cause in (None, *REPLAYED):
            record.script = source.script
        if cause is None:
            record.lost_processes, record.is_superseded = source.lost_processes, source.is_superseded

    def _claim(self, record: Record) -> None:
        """Keep the executions that a record stands for, and keep other calls from taking them."""
        current, revision, executions = self._current, self.matcher.revision, record.executions()
        for each in executions:
            each.expected_in.add(revision)
            if each.operation.worktree:
                current.openers.setdefault(each.operation.worktree, record)
        if record.source and not record.keeps_source:
            record.source.execution.expected_in.discard(revision)
        current.kept |= executions
        current.matcher.claimed |= {record.execution} if record.operation.request.cause else executions

    def _logged_source(self, request: OperationRequested) -> Record | None:
        if request.source:
            return self._earlier.by_id.get(request.source)
        # A log without sources matched by path alone.
        records = self._earlier.by_path.get(request.path) if request.cause in (None, *REPLAYED) else None
        return records[-1] if records else None

    def _start_afresh(self, record: Record) -> None:
        executions = record.executions()
        self._current.kept.difference_update(executions)
        self.matcher.claimed -= executions - {record.execution}
        record.execution.expected_in.discard(self.matcher.revision)
        record.execution, record.lost_processes = Execution(record.operation, {self.matcher.revision}), None
        self.kept.add(record.execution)

    def _note_outcome(self, record: Record, seq: int) -> None:
        current, request = self._current, record.operation.request
        record.order, record.outcome = (0, seq), self._outcome_of(record)
        if request.parent and current.state.created.format == 1:  # it logged children as they were asked for
            record.order = record.source.order if record.source and not request.cause else (self.matcher.run, seq)
        current.programs[request.parent].settle(record.number, request.frame, record.outcome)
        if current.state.parent_agent(request) and request.cause in ("forced", "reopened", "rolled_back"):
            current.records[request.parent or ""].has_changed_child = True
        if not request.parent and request.policy.reuse == "superseded_failures":
            self._note_superseded(record)
        if worktree := current.state.worktrees.get(record.operation.worktree or ""):
            if request.kind == "worktree":
                record.start = events.WorktreeStart(worktree.base, worktree.snapshot, worktree.started_from)
            elif written := record.operation.agent.written:
                names = [name_in(worktree, each) for each in written]
                self.files.add(LoggedWrites(worktree.name, record.execution, names))
            elif request.cause and record.operation.is_work and not record.operation.is_agent:
                earlier = {each.execution for each in self._earlier.by_path.get(record.keys.path, [])}
                self.files.add(LoggedRepeat(record.execution, earlier))

    def _outcome_of(self, record: Record) -> Dependencies:
        """Return the set that code gains by awaiting a record's outcome."""
        operation, source, run = record.operation, record.source, self.matcher.run
        if operation.is_internal or operation.policy.reuse == "never":  # nothing depends on these
            return record.after
        exact, loose = (self._graph.outcome(each, run) for each in record.after)
        if source and source.outcome and record.has_same_inputs:
            if operation.request.cause is None and record.after.exact is source.after.exact:
                exact = source.outcome.exact
            if operation.request.cause is None or _is_repeat(record, source):
                loose = source.outcome.loose
        return Dependencies(exact, loose)

    def _note_superseded(self, record: Record) -> None:
        key = record.operation.request.scope, record.operation.request.kind
        if record.operation.error:
            self._current.failures.setdefault(key, []).append(record)
        else:
            for failure in self._current.failures.pop(key, []):
                failure.is_superseded = True

    def _shares_of(self, commit: events.WorktreeCommitted) -> list[LoggedShare]:
        shares, state = commit.shares, self._current.state
        if shares is None:
            at_work = (state.operations[path] for path in {*state.running, *filter(None, [commit.path])})
            paths = [each.path for each in at_work if each.is_work and each.worktree in (commit.name, None)]
            shares = [events.Share([paths])] if paths and commit.path else []
        return [
            LoggedShare(tuple(frozenset(self.records[path].execution for path in group) for group in groups), changes)
            for groups, changes in ((share.authors, share.changes or commit.changes) for share in shares)
            if all(state.operations[path].policy.reuse != "never" for group in groups for path in group)
        ]


def _is_repeat(record: Record, source: Record) -> bool:
    """Tell whether an operation that ran again, after the same outcomes, gives what follows no reason to run again."""
    now, before = record.operation, source.origin.operation
    if now.request.kind == "function":
        inner = [{child.outcome and child.outcome.loose for child in each.children} for each in (record, source.origin)]
        return inner[0] == inner[1] and now.value == before.value and now.request.cause != "forced"
    if now.request.cause == "failed":
        return now.error is not None
    return now.request.cause == "outdated"
