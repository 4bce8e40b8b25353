"""Decides what a retry reuses. It is a fold of the logs of a run and all its retries, oldest first. No I/O.

A retry that edits the script or forces an operation begins a new *edition*. An operation that is new, changed or
forced makes its scope stale for that edition, and a stale scope reuses nothing from an earlier one. Counting editions,
rather than keeping a flag, lets a retry of a retry finish what the first one began.
"""

import heapq
import operator
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from piewf_protocol import events
from piewf_protocol.events import Cause, Event, OperationRequested, WorktreeCommitted
from piewf_protocol.usage import Usage
from piewfd.runs.retry import past
from piewfd.runs.retry.flow import Flow
from piewfd.runs.retry.past import Gaps, Past
from piewfd.views.operation import Operation
from piewfd.views.state import State

_CHANGES: frozenset[Cause | None] = frozenset({"new", "forced", "stale", "skipping", "rolled_back"})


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


class Rollback(NamedTuple):
    commit: str
    discarded: list[str]
    kept: list[str]
    """Later operations whose outcomes this run has already been handed."""
    changes: list[WorktreeCommitted]
    """The commits of those."""


class _Layer(NamedTuple):
    """A completed operation whose work is in a worktree now."""

    path: str
    edition: int
    committed: WorktreeCommitted | None


@dataclass
class _Generation:
    """What one run's log has shown so far."""

    state: State
    number: int
    edition: int
    priors: dict[str, Prior] = field(default_factory=dict)
    stale: Flow[int] = field(default_factory=lambda: Flow(0, max))
    redone: Flow[bool] = field(default_factory=lambda: Flow(False, operator.or_))
    pasts: Flow[Past] = field(default_factory=lambda: Flow[Past](None, past.join))
    reusable: list[tuple[tuple[int, int], str]] = field(default_factory=list)


class Lineage:
    _now: _Generation
    _gaps: Gaps

    def __init__(self) -> None:
        self.earlier: dict[str, Prior] = {}
        """From the runs before the present one."""
        self._layers: dict[str, list[_Layer]] = {}
        self._runs = 0

    def apply(self, event: Event) -> None:
        if isinstance(event, events.RunCreated):
            return self._begin(event)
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
                self._note_rollback(event)
        return None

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
        if prior.edition < now.edition and self._gaps.within(prior.past):
            return "skipping"
        if prior.operation.value is None:
            return "failed" if prior.operation.error else "unfinished"
        return None

    def next_reusable(self) -> Prior | None:
        """Of the calls that wait to be handed a reused outcome, the one whose outcome came first."""
        waiting = self._now.reusable
        while waiting:
            prior = self.earlier[waiting[0][1]]
            if prior.operation.path in self._now.state.unsettled and not prior.void:
                return prior
            heapq.heappop(waiting)
        return None

    def doubt(self, prior: Prior) -> str | None:
        request = prior.operation.request
        if request.kind != "shell" or not self._now.redone.at(request.frame):
            return None
        return (
            f"The result of `{request.title}` is reused, but an operation before it had failed and has now run anew, "
            f"so it may be out of date. To run it again, retry with --rerun {shlex.quote(request.path)}"
        )

    def to_continue(self, request: OperationRequested) -> Prior | None:
        """The earlier try at an operation that runs again only because it did not complete."""
        prior = self.earlier.get(request.path)
        return prior if prior and not prior.void and request.cause in ("failed", "unfinished") else None

    def rollback_before(self, operation: Operation) -> Rollback | None:
        """Changed work must not start on top of the files of work that it replaces."""
        if operation.worktree is None or operation.request.cause not in _CHANGES:
            return None
        layers = self._layers.get(operation.worktree, [])
        for depth, layer in enumerate(layers):
            if layer.committed and not self._counted_on(layer) and layer.edition < self._now.edition:
                above = layers[depth:]
                lost = [each.path for each in above if not self._counted_on(each)]
                lost += self._unfinished_in(operation.worktree)
                kept = [each for each in above if self._counted_on(each)]
                changes = [each.committed for each in kept if each.committed]
                return Rollback(layer.committed.previous, lost, [each.path for each in kept], changes)
        return None

    def _counted_on(self, layer: _Layer) -> bool:
        operation = self._now.state.operations.get(layer.path)
        if operation is None or operation.value is None:
            return False
        return operation.reused_from is not None or operation.committed is layer.committed

    def _unfinished_in(self, worktree: str) -> Iterator[str]:
        """Their edits go too, so their sessions would be wrong to go on."""
        for path, prior in self.earlier.items():
            if prior.operation.worktree == worktree and prior.operation.value is None:
                yield path

    # The fold

    def _begin(self, created: events.RunCreated) -> None:
        if self._runs:
            self._close(self._now)
        self._runs += 1
        self._now = _Generation(State.of(created), self._runs, created.ancestry.edition if created.ancestry else 0)
        self._gaps = Gaps(self._now.priors)
        for path in created.ancestry.forced if created.ancestry else []:
            if path in self.earlier:
                self.earlier[path].void = "forced"

    def _close(self, ended: _Generation) -> None:
        if ended.state.state == "completed":  # what it never asked for is new to the script if it comes back
            for path in self.earlier.keys() - ended.priors.keys():
                self.earlier[path].stales = ended.edition + 1
        for path, prior in ended.priors.items():
            # One that was cut off before it had anything of its own leaves the earlier one standing.
            operation, cause = prior.operation, prior.operation.request.cause
            if operation.outcome or operation.prepared or cause in _CHANGES or path not in self.earlier:
                self.earlier[path] = prior

    def _note_request(self, request: OperationRequested) -> None:
        now, before = self._now, self.earlier.get(request.path)
        stales = now.edition if request.cause in _CHANGES else min(before.stales if before else 0, now.edition)
        operation = now.state.operations[request.path]
        now.priors[request.path] = Prior(operation, now.state.run_id, now.edition, now.pasts.at(request.frame), stales)
        if request.cause is None and before and before.operation.value:
            heapq.heappush(now.reusable, (before.order, request.path))

    def _note_outcome(self, prior: Prior, seq: int) -> None:
        now, operation = self._now, prior.operation
        frame, before = operation.request.frame, self.earlier.get(operation.path)
        prior.order = (-now.number, seq)
        prior.usage = before.usage if operation.reused_from and before else operation.usage
        now.stale.add(frame, prior.stales)
        now.redone.add(frame, operation.request.cause == "failed")
        if operation.value:
            now.pasts.add(frame, operation.path)
            if operation.worktree and not operation.reused_from and operation.request.kind != "worktree":
                layer = _Layer(operation.path, now.edition, operation.committed)
                self._layers.setdefault(operation.worktree, []).append(layer)

    def _note_rollback(self, event: events.WorktreeRolledBack) -> None:
        discarded = set(event.discarded)
        layers = self._layers.get(event.name, [])
        self._layers[event.name] = [each for each in layers if each.path not in discarded or self._counted_on(each)]
        for path in discarded & self.earlier.keys():
            self.earlier[path].void = self.earlier[path].void or "rolled_back"
