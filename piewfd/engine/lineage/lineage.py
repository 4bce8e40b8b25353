"""Decides which outcomes a retry or a fork reuses, by folding the logs of its lineage, oldest first. No I/O.

A call reuses the result of the earlier operation with the same path and digest, unless one of these holds:

- Its policy says that it is never reused.
- The earlier operation was invalidated: a person forced it, its saved script was edited, its edits were rolled back, or
  it came after a fork's starting point.
- It is stale: a new, changed or invalidated operation came before it, or it is a handle's turn whose conversation
  has changed. Either way its inputs may differ. `dependencies.py` says what counts as coming before a call.
- The script has been revised, and an operation that had completed before it is no longer requested.
- The earlier operation failed or did not finish. Running it again for that reason alone makes nothing stale.

A retry that edits the script or forces an operation begins a new revision. Staleness is kept as a revision number, not
as a flag: a stale scope refuses only the results of older revisions. So a retry of a retry keeps what the first retry
has already redone.

Operations nest. Reusing a parent covers all its children. If a child must run again, so must its parent, which may
still reuse the other children.

Failures are reused in two cases. A fork reuses every outcome up to its starting point, and nothing after it. A retry
reuses a failure whose policy is `superseded_failures`, if a later call of that kind and scope succeeded.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field

from piewf_protocol import events
from piewf_protocol.budget import Usage
from piewf_protocol.commands import option
from piewf_protocol.events import CallPolicy, Cause, Event, OperationRequested
from piewf_protocol.scope import Scope, lies_within
from piewfd.engine.lineage.dependencies import Predecessors, PredecessorSearch, ScopeDataflow, Status, concatenate
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.points import SettledPaths

_PARENT_KINDS = ("function", "agent")
_UNCHANGED: frozenset[Cause | None] = frozenset({None, "failed", "unfinished", "nulled"})
_ONLY_REOPENED = (None, "reopened", "nulled")
REPLAYED: frozenset[Cause] = frozenset({"failed", "unfinished", "reopened", "nulled", "rolled_back", "cut"})
"""A parent that runs again for one of these causes may reuse its children."""
_MAX_WARNINGS = 16  # rerunning the first doubtful result reruns those after it too


@dataclass
class CachedResult:
    """The latest record of an operation in the lineage, whether or not it finished."""

    operation: Operation
    run_id: str
    revision: int
    predecessors: Predecessors
    stale_below: int
    """Results that come after it in its scope are stale if their revision is lower than this."""
    order: tuple[int, int] = (0, 0)
    """The sort key for delivering reused outcomes. A later run's sort first, since what remains of an earlier run came
    after them."""
    usage: Usage = field(default_factory=Usage)
    invalidated_by: Cause | None = None
    """Why it can be neither reused nor continued, if so."""
    missed: int | None = None
    """The last revision that did not request it. If a later one does, the results after it are stale."""
    is_superseded: bool = False
    script: tuple[str, events.SavedScript] | None = None
    """For a call of `workflow()`: the ID of the run whose log holds the saved script, and that script."""
    lost_processes: Operation | None = None
    """The operation, this one or one below it, whose background processes were ended with its run."""


@dataclass
class _RunFold:
    """The fold's state for one run of the lineage."""

    state: RunState
    number: int
    revision: int
    discards: dict[str, Cause]
    """The operations that its pending rollbacks will discard, and their ancestors."""
    is_fork: bool
    results: dict[str, CachedResult] = field(default_factory=dict)
    stale: ScopeDataflow[int] = field(default_factory=lambda: ScopeDataflow(0, max))
    """For each scope, the lowest revision whose results are still valid there."""
    redone: ScopeDataflow[bool] = field(default_factory=lambda: ScopeDataflow(False, operator.or_))
    """For each scope, whether an operation that had failed has run again in it."""
    predecessors: ScopeDataflow[Predecessors] = field(default_factory=lambda: ScopeDataflow(None, concatenate))
    failures: dict[tuple[Scope, str], list[CachedResult]] = field(default_factory=dict)
    """For each scope and kind of operation, the failures since the last success."""


class Lineage:
    """A fold of the earlier runs' events and then the present run's, which answers what can be reused."""

    _current: _RunFold
    _search: PredecessorSearch

    def __init__(self, history: Iterable[Event] = ()) -> None:
        self.earlier: dict[str, CachedResult] = {}
        """The results of the runs before the present one, by path."""
        self._runs = 0
        for event in history:
            self.apply(event)

    # Decisions

    def cause_to_run(self, request: OperationRequested) -> Cause | None:
        """Return why the call must run, or None if its earlier outcome can be reused."""
        cached, current = self.earlier.get(request.path), self._current
        if request.policy.reuse == "never":
            return "fixture"
        if cached is None or cached.operation.request.digest != request.digest:
            return "new"
        if cached.invalidated_by not in _ONLY_REOPENED:
            return cached.invalidated_by
        has_other_history = cached.operation.agent.starts_from != current.state.position_before(request)
        if cached.revision < current.stale.at(request.place) or has_other_history:
            return "stale"
        if cached.revision < current.revision and self._search.status_of(cached.predecessors) is Status.MISSING:
            return "after_removed"
        return self._own_cause(cached)

    def forecast(self) -> dict[str, Cause | None]:
        """Predict `cause_to_run` for the earlier children of the requested operations, for a retry's plan.

        A plan cannot run a parent to find out. Children that come after a new result are left out.
        """
        current, causes = self._current, dict[str, Cause | None]()

        def status_of(path: str) -> Status:
            is_changed = self.earlier[path].invalidated_by or path in current.discards
            return Status.MISSING if is_changed else Status.SATISFIED

        changes = PredecessorSearch(status_of)
        for path, cached in self.earlier.items():
            ancestors = self.ancestors(path)
            if not ancestors or (outermost := current.state.operations.get(ancestors[-1])) is None:
                continue
            if outermost.request.cause is None:
                causes |= {path: None} if cached.operation.value else {}
            elif outermost.request.cause in REPLAYED and changes.status_of(cached.predecessors) is Status.SATISFIED:
                causes[path] = self._own_cause(cached)
        return causes

    def ancestors(self, path: str) -> list[str]:
        """List the paths of an earlier operation's ancestors, its parent first."""
        paths = []
        while cached := self.earlier.get(path):
            if path := cached.operation.request.parent or "":
                paths.append(path)
        return paths

    def order_of(self, path: str) -> tuple[int, int]:
        """Return the sort key that puts this run's outcomes in the order in which its program first got them."""
        return self._current.results[path].order

    def kept_script(self, path: str) -> tuple[str, events.SavedScript] | None:
        """Return the saved script that this call of `workflow()` ran before, and the run that stores it."""
        return self._current.results[path].script

    def reuse_warning(self, path: str) -> str | None:
        """Return a warning if this operation's reused result may be worse than running it again."""
        request = (operation := self._current.state.operations[path]).request
        if len(self._current.state.warnings) > _MAX_WARNINGS:
            return None
        if starter := self._current.results[path].lost_processes:
            return _lost_processes_warning(starter)
        if operation.is_agent or not operation.is_work or not self._current.redone.at(request.place):
            return None
        return (
            f"The result of `{request.title}` is reused, but an operation before it had failed and has now run anew, "
            f"so it may be out of date. To run it again, retry with {option('--rerun', path)}"
        )

    def to_continue(self, request: OperationRequested) -> CachedResult | None:
        """Return the earlier record of an operation that runs again only because it did not complete."""
        return self.earlier.get(request.path) if request.cause in ("failed", "unfinished") else None

    def _own_cause(self, cached: CachedResult) -> Cause | None:
        if cause := cached.invalidated_by or self._current.discards.get(cached.operation.path):
            return cause
        if cached.operation.error:
            return None if self._current.is_fork or cached.is_superseded else "failed"
        return None if cached.operation.value else "unfinished"

    def _status_of_path(self, path: str) -> Status:
        if (operation := self._current.state.operations.get(path)) is None:
            return Status.MISSING if self.earlier[path].operation.value else Status.SATISFIED
        is_rerunning = operation.request.cause == "failed" and not operation.outcome
        return Status.PENDING if is_rerunning else Status.SATISFIED

    # The fold

    def apply(self, event: Event) -> None:
        if isinstance(event, events.RunCreated):
            self._begin(event)
            return
        current = self._current
        current.state.apply(event)
        match event:
            case events.ScopeEntered():
                for dataflow in (current.stale, current.redone, current.predecessors):
                    dataflow.enter((event.emitter, event.frame), (event.emitter, event.parent))
            case events.ScopeLeft():
                for dataflow in (current.stale, current.redone, current.predecessors):
                    dataflow.leave((event.emitter, event.frame))
            case events.OperationRequested():
                self._note_request(event)
            case events.OperationCompleted() | events.OperationReused() | events.OperationFailed():
                self._note_outcome(current.results[event.path], event.seq)
            case events.FunctionStarted() if event.script:
                current.results[event.path].script = current.state.run_id, event.script
            case events.WorktreeRolledBack():
                self._invalidate(event.discarded, "rolled_back")
            case events.RunLeftoversEnded():
                for starter in (current.state.operations[path] for path in reversed(event.paths)):
                    for each in (starter, *current.state.ancestors(starter)):
                        current.results[each.path].lost_processes = starter

    def _begin(self, created: events.RunCreated) -> None:
        state, ancestry = RunState.of(created), created.ancestry
        cut = ancestry.fork if ancestry else None
        if self._runs:
            self._end_run(self._current)
            if cut:
                self._invalidate_after_fork(self._current.state, cut)
        self._runs += 1
        discarded = [path for each in state.rollbacks.values() for path in each.discarded]
        revision, discards = ancestry.revision if ancestry else 0, self._with_parents(discarded, "rolled_back")
        self._current = _RunFold(state, self._runs, revision, discards, is_fork=cut is not None)
        self._search = PredecessorSearch(self._status_of_path)
        if ancestry:
            self._invalidate(ancestry.forced, "forced")
            self._invalidate(ancestry.revised, "revised")

    def _invalidate_after_fork(self, last: RunState, cut: events.ForkPoint) -> None:
        """Invalidate what a fork's source had not settled or reused by then, or everything if its log is unreadable."""
        kept = SettledPaths(last) if last.run_id == cut.run_id else ()
        for path, cached in self.earlier.items():
            if path not in kept or not cached.operation.outcome:
                cached.invalidated_by = "cut"

    def _invalidate(self, paths: list[str], cause: Cause) -> None:
        for path, why in self._with_parents(paths, cause).items():
            if (cached := self.earlier.get(path)) and cached.invalidated_by in _ONLY_REOPENED:
                cached.invalidated_by = why

    def _with_parents(self, paths: list[str], cause: Cause) -> dict[str, Cause]:
        parents: dict[str, Cause] = {parent: "reopened" for path in paths for parent in self.ancestors(path)}
        return parents | dict.fromkeys(paths, cause)

    def _end_run(self, ended: _RunFold) -> None:
        """Merge a finished run's results into `earlier`."""
        if ended.state.retro:  # a retro describes one run, so it is never reused
            del ended.results[ended.state.retro.path]
        work = (operation for operation in ended.state.operations.values() if not operation.is_internal)
        saw_removal = any(operation.request.cause == "after_removed" for operation in work)
        if saw_removal or ended.state.state == "completed":
            reused = {path for path, cached in ended.results.items() if cached.operation.reused_from}
            for path in self.earlier.keys() - ended.results.keys():
                if not lies_within(path, reused):
                    self.earlier[path].missed = ended.revision
        for path, cached in ended.results.items():
            # An unchanged operation that was interrupted before it made any progress keeps its earlier record.
            operation = cached.operation
            if operation.outcome or operation.agent.prepared or operation.request.cause not in _UNCHANGED:
                self.earlier[path] = cached
            else:
                self.earlier.setdefault(path, cached)
        for nulled in ended.state.nulls:  # a parent that completed by turning a failure into null must run again
            for path in [nulled.emitter, *self.ancestors(nulled.emitter)] if nulled.emitter else []:
                if (parent := self.earlier[path]).operation.value:
                    parent.invalidated_by = parent.invalidated_by or "nulled"

    def _note_request(self, request: OperationRequested) -> None:
        current, before = self._current, self.earlier.get(request.path)
        is_back = before is not None and before.missed is not None and before.missed < current.revision
        stale_below = before.stale_below if before and request.cause in _UNCHANGED and not is_back else current.revision
        if (operation := current.state.operations[request.path]).is_internal:
            stale_below = 0
        # A continued agent does not request all its children again. That is no removal, so they share its predecessors.
        parent = current.state.parent_agent(request)
        preceding = current.results[parent.path].predecessors if parent else current.predecessors.at(request.place)
        cached = CachedResult(operation, current.state.run_id, current.revision, preceding, stale_below)
        current.results[request.path] = cached
        if before and request.cause in (None, *REPLAYED):
            cached.script = before.script
        if before and request.cause is None:
            cached.lost_processes = before.lost_processes
        if request.kind in _PARENT_KINDS:
            for dataflow in (current.stale, current.redone, current.predecessors):
                dataflow.enter((request.path, 0), request.place)

    def _note_outcome(self, cached: CachedResult, seq: int) -> None:
        current, operation = self._current, cached.operation
        place, before = operation.request.place, self.earlier.get(operation.path)
        cached.order = (-current.number, seq)
        if operation.request.parent and current.state.created.format == 1:  # it logged children as they were asked for
            cached.order = before.order if operation.reused_from and before else (current.number, seq)
        if operation.request.kind in _PARENT_KINDS:
            # Its children do not become predecessors outside it, or reusing it would look like their removal.
            current.stale.leave((operation.path, 0))
            current.redone.leave((operation.path, 0))
        cached.usage = before.usage if operation.reused_from and before else operation.usage
        if operation.policy.reuse == "never":  # nothing depends on its result
            return
        self._note_superseded(cached, before)
        current.stale.add(place, cached.stale_below)
        current.predecessors.add(place, operation.path)
        if operation.request.cause == "failed":
            current.redone.add(place, True)
            self._search.forget_unsatisfied()

    def _note_superseded(self, cached: CachedResult, before: CachedResult | None) -> None:
        """Track failures under the `superseded_failures` policy, and flag them when a later call succeeds."""
        request, failures = cached.operation.request, self._current.failures
        if request.parent or request.policy.reuse != "superseded_failures":
            return
        if cached.operation.error:
            cached.is_superseded = request.cause is None and before is not None and before.is_superseded
            failures.setdefault((request.scope, request.kind), []).append(cached)
        else:
            for failure in failures.pop((request.scope, request.kind), []):
                failure.is_superseded = True


def _lost_processes_warning(starter: Operation) -> str:
    request = starter.request
    gone = f"The result of `{starter.caption}` is reused, but its background processes ended with the earlier run."
    if request.kind == "worktree":  # a worktree is set up only once
        return f"{gone} If they are needed, start them in a command of the workflow instead."
    # A call with a policy was generated by its language, so its author has no options to edit.
    can_keep = request.kind == "shell" and request.policy == CallPolicy()
    keep = "give the call `keepAlive: true`, or " if can_keep else ""
    return f"{gone} If they are needed, {keep}retry with {option('--rerun', starter.path)}"
