"""Decides what a retry reuses. It is a fold of the logs of a run and all its retries, oldest first. No I/O.

A retry that edits the script or forces an operation begins a new *edition*. An operation that is new, changed or
forced makes its scope stale for that edition, and a stale scope reuses nothing from an earlier one. Counting editions,
rather than keeping a flag, lets a retry of a retry finish what the first one began.

Operations nest. A parent that is reused stands for its children, and a child that must run again reopens its parent.

A fork is a retry of a log that is cut short. It reuses every outcome in that log, failures too, and nothing else.
A retry reuses a failure only if a graph has already *outlived* it, by trying the node again and getting a result.
"""

import heapq
import operator
from dataclasses import dataclass, field

from piewf_protocol import events
from piewf_protocol.commands import option
from piewf_protocol.events import Cause, Event, OperationRequested
from piewf_protocol.scope import Scope, is_of_graph, lies_within
from piewf_protocol.usage import Usage
from piewfd.engine.lineage import past
from piewfd.engine.lineage.flow import ScopeDataflow
from piewfd.engine.lineage.past import DependencyStatus, Predecessors, Search
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.points import Settled

_PARENTS = ("function", "agent")
_UNCHANGED: frozenset[Cause | None] = frozenset({None, "failed", "unfinished", "nulled"})
_ONLY_REOPENED = (None, "reopened", "nulled")
REPLAYED: frozenset[Cause] = frozenset({"failed", "unfinished", "reopened", "nulled", "rolled_back", "cut"})
"""A parent that runs again for one of these causes may reuse its children."""
_WARNINGS = 16  # rerunning the first doubtful result reruns those after it too


@dataclass
class CachedResult:
    """The last that the lineage knows of an operation."""

    operation: Operation
    run_id: str
    revision: int
    past: Predecessors
    stales: int
    """The edition for which its outcome makes a scope stale."""
    order: tuple[int, int] = (0, 0)
    """Of its outcome. A later run's come first, since an earlier run's leftovers lay beyond them. A child's is simply
    the order in which it was first had, since children are reused as soon as they are asked for."""
    usage: Usage = field(default_factory=Usage)
    invalidated_by: Cause | None = None
    """Why it cannot be reused or continued, whatever the scope."""
    missed: int | None = None
    """The last edition that went without it. If a later one brings it back, what follows has not seen it."""
    is_superseded: bool = False
    script: tuple[str, events.SavedScript] | None = None
    """For a call of `workflow()`: what it runs, after the run whose log has that."""
    lost_processes: Operation | None = None
    """The operation, this one or one below it, whose background processes were ended with its run."""


@dataclass
class _Generation:
    """What one run's log has shown so far."""

    state: RunState
    number: int
    revision: int
    discards: dict[str, Cause]
    """What its rollbacks will take away, and the parents of that."""
    is_fork: bool
    results: dict[str, CachedResult] = field(default_factory=dict)
    stale: ScopeDataflow[int] = field(default_factory=lambda: ScopeDataflow(0, max))
    redone: ScopeDataflow[bool] = field(default_factory=lambda: ScopeDataflow(False, operator.or_))
    pasts: ScopeDataflow[Predecessors] = field(default_factory=lambda: ScopeDataflow[Predecessors](None, past.join))
    failures: dict[tuple[Scope, str], list[CachedResult]] = field(default_factory=dict)
    """Of each node and kind of operation, those since its last result."""
    reusable: list[tuple[tuple[int, int], str]] = field(default_factory=list)


class Lineage:
    _now: _Generation
    _search: Search

    def __init__(self) -> None:
        self.earlier: dict[str, CachedResult] = {}
        """From the runs before the present one."""
        self._runs = 0

    # Decisions

    def cause_to_run(self, request: OperationRequested) -> Cause | None:
        """None if it can be reused."""
        cached, now = self.earlier.get(request.path), self._now
        if request.policy.reuse == "never":
            return "fixture"
        if cached is None or cached.operation.request.digest != request.digest:
            return "new"
        if cached.invalidated_by not in _ONLY_REOPENED:
            return cached.invalidated_by
        if cached.revision < now.stale.at(
            request.place
        ) or cached.operation.agent.starts_from != now.state.position_before(request):
            return "stale"
        if cached.revision < now.revision and self._search.within(cached.past) is DependencyStatus.GAP:
            return "after_removed"
        return self._own_cause(cached)

    def forecast(self) -> dict[str, Cause | None]:
        """For the earlier children of what has been asked for, since a rehearsal cannot run a parent to find out.

        It leaves out those that lie beyond a new result.
        """
        now, causes = self._now, dict[str, Cause | None]()
        changes = Search(
            lambda path: (
                DependencyStatus.GAP
                if self.earlier[path].invalidated_by or path in now.discards
                else DependencyStatus.WHOLE
            )
        )
        for path, cached in self.earlier.items():
            ancestors = self.ancestors(path)
            if not ancestors or (outermost := now.state.operations.get(ancestors[-1])) is None:
                continue
            if outermost.request.cause is None:
                causes |= {path: None} if cached.operation.value else {}
            elif outermost.request.cause in REPLAYED and changes.within(cached.past) is DependencyStatus.WHOLE:
                causes[path] = self._own_cause(cached)
        return causes

    def ancestors(self, path: str) -> list[str]:
        """Of an earlier operation, its parent first."""
        line = []
        while cached := self.earlier.get(path):
            if path := cached.operation.request.parent or "":
                line.append(path)
        return line

    def order_of(self, path: str) -> tuple[int, int]:
        return self._now.results[path].order

    def next_reusable(self) -> CachedResult | None:
        """Of the calls that wait to be handed a reused outcome, the one whose outcome came first."""
        waiting = self._now.reusable
        while waiting and not self._may_be_handed(waiting[0][1]):
            heapq.heappop(waiting)
        return self.earlier[waiting[0][1]] if waiting else None

    def kept_script(self, path: str) -> tuple[str, events.SavedScript] | None:
        return self._now.results[path].script

    def doubt(self, path: str) -> str | None:
        """Give a warning if reusing this operation's result may not be as good as running it."""
        request = self._now.state.operations[path].request
        if len(self._now.state.warnings) > _WARNINGS:
            return None
        if starter := self._now.results[path].lost_processes:
            return _processes_are_gone(starter)
        if request.kind not in ("shell", "tool") or not self._now.redone.at(request.place):
            return None
        return (
            f"The result of `{request.title}` is reused, but an operation before it had failed and has now run anew, "
            f"so it may be out of date. To run it again, retry with {option('--rerun', path)}"
        )

    def to_continue(self, request: OperationRequested) -> CachedResult | None:
        """The earlier try at an operation that runs again only because it did not complete."""
        return self.earlier.get(request.path) if request.cause in ("failed", "unfinished") else None

    def _may_be_handed(self, path: str) -> bool:
        """A timer that was handed over at once would win any race against work that runs anew, so it runs too."""
        unsettled = self._now.state.unsettled
        if (operation := unsettled.get(path)) is None:
            return False
        return not (operation.policy.background and any(each.request.cause for each in unsettled.values()))

    def _own_cause(self, cached: CachedResult) -> Cause | None:
        if cause := cached.invalidated_by or self._now.discards.get(cached.operation.path):
            return cause
        if cached.operation.error:
            return None if self._now.is_fork or cached.is_superseded else "failed"
        return None if cached.operation.value else "unfinished"

    def _judge(self, path: str) -> DependencyStatus:
        if (operation := self._now.state.operations.get(path)) is None:
            return DependencyStatus.GAP if self.earlier[path].operation.value else DependencyStatus.WHOLE
        return (
            DependencyStatus.WAITING
            if operation.request.cause == "failed" and not operation.outcome
            else DependencyStatus.WHOLE
        )

    # The fold

    def apply(self, event: Event) -> None:
        if isinstance(event, events.RunCreated):
            self._begin(event)
            return
        now = self._now
        now.state.apply(event)
        match event:
            case events.ScopeEntered():
                for flow in (now.stale, now.redone, now.pasts):
                    flow.enter((event.emitter, event.frame), (event.emitter, event.parent))
            case events.ScopeLeft():
                for flow in (now.stale, now.redone, now.pasts):
                    flow.leave((event.emitter, event.frame))
            case events.OperationRequested():
                self._note_request(event)
            case events.OperationCompleted() | events.OperationReused() | events.OperationFailed():
                self._note_outcome(now.results[event.path], event.seq)
            case events.FunctionStarted() if event.script:
                now.results[event.path].script = now.state.run_id, event.script
            case events.WorktreeRolledBack():
                self._make_void(event.discarded, "rolled_back")
            case events.RunLeftoversEnded():
                for starter in (now.state.operations[path] for path in reversed(event.paths)):
                    for each in (starter, *now.state.ancestors(starter)):
                        now.results[each.path].lost_processes = starter

    def _begin(self, created: events.RunCreated) -> None:
        state, ancestry = RunState.of(created), created.ancestry
        cut = ancestry.fork if ancestry else None
        if self._runs:
            self._close(self._now)
            if cut:
                self._cut_off(self._now.state, cut)
        self._runs += 1
        discards = self._with_parents(
            [path for each in state.rollbacks.values() for path in each.discarded], "rolled_back"
        )
        self._now = _Generation(
            state, self._runs, ancestry.revision if ancestry else 0, discards, is_fork=cut is not None
        )
        self._search = Search(self._judge)
        if ancestry:
            self._make_void(ancestry.forced, "forced")
            self._make_void(ancestry.revised, "revised")

    def _cut_off(self, last: RunState, cut: events.Cut) -> None:
        """If the source is itself a retry, what it had yet to reuse goes too. All goes if its log is unreadable."""
        kept = Settled(last) if last.run_id == cut.run_id else ()
        for path, cached in self.earlier.items():
            if path not in kept or not cached.operation.outcome:
                cached.invalidated_by = "cut"

    def _make_void(self, paths: list[str], cause: Cause) -> None:
        for path, why in self._with_parents(paths, cause).items():
            if (cached := self.earlier.get(path)) and cached.invalidated_by in _ONLY_REOPENED:
                cached.invalidated_by = why

    def _with_parents(self, paths: list[str], cause: Cause) -> dict[str, Cause]:
        parents: dict[str, Cause] = {parent: "reopened" for path in paths for parent in self.ancestors(path)}
        return parents | dict.fromkeys(paths, cause)

    def _close(self, ended: _Generation) -> None:
        if ended.state.retro:  # it was of that run alone
            del ended.results[ended.state.retro.path]
        work = (operation for operation in ended.state.operations.values() if not operation.is_internal)
        went_past = any(operation.request.cause == "after_removed" for operation in work)
        if went_past or ended.state.state == "completed":
            reused = {path for path, cached in ended.results.items() if cached.operation.reused_from}
            for path in self.earlier.keys() - ended.results.keys():
                if not lies_within(path, reused):
                    self.earlier[path].missed = ended.revision
        for path, cached in ended.results.items():
            # One that was cut off before it had anything of its own leaves the earlier one standing.
            operation = cached.operation
            if operation.outcome or operation.agent.prepared or operation.request.cause not in _UNCHANGED:
                self.earlier[path] = cached
            else:
                self.earlier.setdefault(path, cached)
        for nulled in ended.state.nulls:  # what completed around such a failure does not stand for it
            for path in [nulled.emitter, *self.ancestors(nulled.emitter)] if nulled.emitter else []:
                if (parent := self.earlier[path]).operation.value:
                    parent.invalidated_by = parent.invalidated_by or "nulled"

    def _note_request(self, request: OperationRequested) -> None:
        now, before = self._now, self.earlier.get(request.path)
        is_back = before is not None and before.missed is not None and before.missed < now.revision
        stales = before.stales if before and request.cause in _UNCHANGED and not is_back else now.revision
        if (operation := now.state.operations[request.path]).is_internal:
            stales = 0
        # An agent that goes on does not ask again for all its children, which must not pass for their removal.
        parent = now.state.parent_agent(request)
        preceding = now.results[parent.path].past if parent else now.pasts.at(request.place)
        now.results[request.path] = CachedResult(operation, now.state.run_id, now.revision, preceding, stales)
        if before and request.cause in (None, *REPLAYED):
            now.results[request.path].script = before.script
        if before and request.cause is None:
            now.results[request.path].lost_processes = before.lost_processes
        if request.kind in _PARENTS:
            for flow in (now.stale, now.redone, now.pasts):
                flow.enter((request.path, 0), request.place)
        if request.cause is None and request.parent is None and before and before.operation.outcome:
            heapq.heappush(now.reusable, (before.order, request.path))

    def _note_outcome(self, cached: CachedResult, seq: int) -> None:
        now, operation = self._now, cached.operation
        place, before = operation.request.place, self.earlier.get(operation.path)
        if operation.request.parent is None:
            cached.order = (-now.number, seq)
        else:
            cached.order = before.order if operation.reused_from and before else (now.number, seq)
        if operation.request.kind in _PARENTS:  # its children are in no past outside it, or reusing it would leave gaps
            now.stale.leave((operation.path, 0))
            now.redone.leave((operation.path, 0))
        cached.usage = before.usage if operation.reused_from and before else operation.usage
        if operation.policy.reuse == "never":  # nothing depends on its result
            return
        self._note_try(cached, before)
        now.stale.add(place, cached.stales)
        now.pasts.add(place, operation.path)
        if operation.request.cause == "failed":
            now.redone.add(place, True)
            self._search.look_again()

    def _note_try(self, cached: CachedResult, before: CachedResult | None) -> None:
        request, failures = cached.operation.request, self._now.failures
        if request.parent or request.policy.reuse != "superseded_failures":
            return
        if cached.operation.error:
            cached.is_superseded = request.cause is None and before is not None and before.is_superseded
            failures.setdefault((request.scope, request.kind), []).append(cached)
        else:
            for failure in failures.pop((request.scope, request.kind), []):
                failure.is_superseded = True


def _processes_are_gone(starter: Operation) -> str:
    request = starter.request
    gone = f"The result of `{starter.caption}` is reused, but its background processes ended with the earlier run."
    if request.kind == "worktree":  # a worktree is set up only once
        return f"{gone} If they are needed, start them in a command of the workflow instead."
    can_keep = request.kind == "shell" and not is_of_graph(request.scope)
    keep = "give the call `keepAlive: true`, or " if can_keep else ""
    return f"{gone} If they are needed, {keep}retry with {option('--rerun', starter.path)}"
