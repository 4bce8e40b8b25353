"""Decides what a retry reuses. It is a fold of the logs of a run and all its retries, oldest first. No I/O.

A retry that edits the script or forces an operation begins a new *edition*. An operation that is new, changed or
forced makes its scope stale for that edition, and a stale scope reuses nothing from an earlier one. Counting editions,
rather than keeping a flag, lets a retry of a retry finish what the first one began.
"""

import heapq
import operator
import shlex
from dataclasses import dataclass, field

from piewf_protocol import events
from piewf_protocol.events import Cause, Event, OperationRequested
from piewf_protocol.usage import Usage
from piewfd.runs.retry import past
from piewfd.runs.retry.flow import Flow
from piewfd.runs.retry.past import Finding, Past, Search
from piewfd.views.operation import Operation
from piewfd.views.state import State

_UNCHANGED: frozenset[Cause | None] = frozenset({None, "failed", "unfinished"})
_WARNINGS = 16  # rerunning the first doubtful result reruns those after it too


@dataclass
class Prior:
    """The last that the lineage knows of an operation."""

    operation: Operation
    run_id: str
    edition: int
    past: Past
    stales: int
    """The edition for which its outcome makes a scope stale."""
    order: tuple[int, int] = (0, 0)
    """Of its outcome. A later run's come first, since an earlier run's leftovers lay beyond them."""
    usage: Usage = field(default_factory=Usage)
    void: Cause | None = None
    """Why it cannot be reused or continued, whatever the scope."""
    missed: int | None = None
    """The last edition that went without it. If a later one brings it back, what follows has not seen it."""


@dataclass
class _Generation:
    """What one run's log has shown so far."""

    state: State
    number: int
    edition: int
    discards: set[str]
    priors: dict[str, Prior] = field(default_factory=dict)
    stale: Flow[int] = field(default_factory=lambda: Flow(0, max))
    redone: Flow[bool] = field(default_factory=lambda: Flow(False, operator.or_))
    pasts: Flow[Past] = field(default_factory=lambda: Flow[Past](None, past.join))
    reusable: list[tuple[tuple[int, int], str]] = field(default_factory=list)


class Lineage:
    _now: _Generation
    _search: Search

    def __init__(self) -> None:
        self.earlier: dict[str, Prior] = {}
        """From the runs before the present one."""
        self._runs = 0

    # Decisions

    def cause_to_run(self, request: OperationRequested) -> Cause | None:
        """None if it can be reused."""
        prior, now = self.earlier.get(request.path), self._now
        if prior is None or prior.operation.request.digest != request.digest:
            return "new"
        if prior.void:
            return prior.void
        if prior.edition < now.stale.at(request.frame):
            return "stale"
        if prior.edition < now.edition and self._search.within(prior.past) is Finding.GAP:
            return "after_removed"
        if request.path in now.discards:
            return "rolled_back"
        if prior.operation.value is None:
            return "failed" if prior.operation.error else "unfinished"
        return None

    def next_reusable(self) -> Prior | None:
        """Of the calls that wait to be handed a reused outcome, the one whose outcome came first."""
        waiting = self._now.reusable
        while waiting and waiting[0][1] not in self._now.state.unsettled:
            heapq.heappop(waiting)
        return self.earlier[waiting[0][1]] if waiting else None

    def doubt(self, path: str) -> str | None:
        request = self._now.state.operations[path].request
        if (
            request.kind not in ("shell", "tool")
            or not self._now.redone.at(request.frame)
            or len(self._now.state.warnings) > _WARNINGS
        ):
            return None
        return (
            f"The result of `{request.title}` is reused, but an operation before it had failed and has now run anew, "
            f"so it may be out of date. To run it again, retry with --rerun {shlex.quote(path)}"
        )

    def to_continue(self, request: OperationRequested) -> Prior | None:
        """The earlier try at an operation that runs again only because it did not complete."""
        return self.earlier.get(request.path) if request.cause in ("failed", "unfinished") else None

    def _judge(self, path: str) -> Finding:
        if (operation := self._now.state.operations.get(path)) is None:
            return Finding.GAP if self.earlier[path].operation.value else Finding.WHOLE
        return Finding.WAITING if operation.request.cause == "failed" and not operation.outcome else Finding.WHOLE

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
                    flow.enter(event.frame, event.parent)
            case events.ScopeLeft():
                for flow in (now.stale, now.redone, now.pasts):
                    flow.leave(event.frame)
            case events.OperationRequested():
                self._note_request(event)
            case events.OperationCompleted() | events.OperationReused() | events.OperationFailed():
                self._note_outcome(now.priors[event.path], event.seq)
            case events.WorktreeRolledBack():
                self._make_void(event.discarded, "rolled_back")

    def _begin(self, created: events.RunCreated) -> None:
        if self._runs:
            self._close(self._now)
        self._runs += 1
        state, ancestry = State.of(created), created.ancestry
        discards = {path for rollback in state.rollbacks.values() for path in rollback.discarded}
        self._now = _Generation(state, self._runs, ancestry.edition if ancestry else 0, discards)
        self._search = Search(self._judge)
        self._make_void(ancestry.forced if ancestry else [], "forced")

    def _make_void(self, paths: list[str], cause: Cause) -> None:
        for prior in filter(None, map(self.earlier.get, paths)):
            prior.void = prior.void or cause

    def _close(self, ended: _Generation) -> None:
        work = (operation for operation in ended.state.operations.values() if not operation.is_bookkeeping)
        went_past = any(operation.request.cause == "after_removed" for operation in work)
        if went_past or ended.state.state == "completed":
            for path in self.earlier.keys() - ended.priors.keys():
                self.earlier[path].missed = ended.edition
        for path, prior in ended.priors.items():
            # One that was cut off before it had anything of its own leaves the earlier one standing.
            operation = prior.operation
            if operation.outcome or operation.prepared or operation.request.cause not in _UNCHANGED:
                self.earlier[path] = prior
            else:
                self.earlier.setdefault(path, prior)

    def _note_request(self, request: OperationRequested) -> None:
        now, before = self._now, self.earlier.get(request.path)
        is_back = before is not None and before.missed is not None and before.missed < now.edition
        stales = before.stales if before and request.cause in _UNCHANGED and not is_back else now.edition
        if (operation := now.state.operations[request.path]).is_bookkeeping:
            stales = 0
        now.priors[request.path] = Prior(operation, now.state.run_id, now.edition, now.pasts.at(request.frame), stales)
        if request.cause is None and before and before.operation.value:
            heapq.heappush(now.reusable, (before.order, request.path))

    def _note_outcome(self, prior: Prior, seq: int) -> None:
        now, operation = self._now, prior.operation
        frame, before = operation.request.frame, self.earlier.get(operation.path)
        prior.order = (-now.number, seq)
        prior.usage = before.usage if operation.reused_from and before else operation.usage
        now.stale.add(frame, prior.stales)
        now.pasts.add(frame, operation.path)
        if operation.request.cause == "failed":
            now.redone.add(frame, True)
            self._search.look_again()
