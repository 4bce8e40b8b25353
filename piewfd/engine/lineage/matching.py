"""Decides which earlier record answers a call of a retry or a fork, or why the call must run. No I/O.

An outcome is reused if its call is the same and it depends on the same outcomes. An outcome that is reused stays the
same one, so this holds through any chain of retries, and for the records of any run of the family.

With no edit in between, an agent or an answer is reused whatever it now depends on, and another branch may take an
agent. That keeps a pool of workers from paying again when a failure changes who does what. A command is reused only if
nothing that it depends on has run again.

Operations nest. Reusing a parent covers all its children. If a child must run again, so must its parent, which may
still reuse the other children.

Failures are reused in two cases. A fork reuses every outcome up to its starting point, and nothing after it. A retry
reuses a failure whose policy is `superseded_failures`, if a later call of that kind and scope succeeded.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from piewf_protocol.events import Cause, OperationRequested, TranscriptPosition
from piewfd.engine.lineage.dependencies import Dependencies, DependencyGraph
from piewfd.engine.lineage.records import CallKeys, Execution, Record, RecordIndex

REPLAYED: frozenset[Cause] = frozenset({"failed", "unfinished", "reopened", "nulled", "rolled_back", "cut", "outdated"})
"""A parent that runs again for one of these causes goes on with the script that it had."""
_CANDIDATES = 16


class Match(NamedTuple):
    cause: Cause | None
    """Why the call must run, or None if the source's outcome is reused."""
    source: Record | None = None


class PendingCall(NamedTuple):
    """A request, with what the lineage knows of it."""

    request: OperationRequested
    keys: CallKeys
    awaited: Dependencies | None
    inferred: Dependencies
    parent: Record | None
    starts_from: TranscriptPosition | None

    def after(self, record: Record | None) -> Dependencies:
        """Return its dependencies, worked out in the same way as that record's."""
        return self.awaited if self.awaited and (record is None or record.is_awaited) else self.inferred


@dataclass
class Matcher:
    """Matches the calls of one run."""

    earlier: RecordIndex
    graph: DependencyGraph
    run: int
    revision: int
    is_fork: bool
    ranks: dict[str, int]
    """Orders the earlier runs by preference: the one that was named, those that it retried, the unedited, the rest."""
    barred: dict[Execution, Cause]
    """What `--rerun` or an edited saved script has ruled out, for this run or for one that it is a retry of."""
    claimed: set[Execution] = field(default_factory=set)
    """What other calls have taken."""
    replays_failures: bool = False
    """Whether every outcome is to come again as it was, failures too, to find out whether an edit changes any call."""
    _queues: dict[Hashable, deque[Record]] = field(default_factory=dict)

    def match(self, call: PendingCall) -> Match:
        if call.request.policy.reuse == "never":
            return Match("fixture")
        at_path = filter(self._is_free, self.earlier.by_path.get(call.keys.path, []))
        own = [each for each in at_path if each.operation.request.digest == call.request.digest]
        own.sort(key=lambda each: self.ranks[each.run_id])
        for records in self._candidates(own, call):
            if matches := [Match(self.cause_for(each, call), each) for each in records]:
                if all(each.cause for each in matches):  # it may have completed elsewhere, with no edit since
                    borrowed = [] if self._unedited(records, call) else self._of_other_branches(call)
                    others = [*self._unedited(own, call), *borrowed]
                    matches += (Match(None, each) for each in others if not self.cause_for(each, call))
                return min(matches, key=lambda each: (each.cause is not None, each.cause in ("forced", "cut")))
        return Match("stale" if own else "new")

    def _candidates(self, own: list[Record], call: PendingCall) -> Iterator[list[Record]]:
        """Yield the records that could answer the call, the best kind first."""
        yield [each for each in own if self.fits(each, call)]
        key = call.keys.scope, call.after(None).loose
        equals = self._best_free(key, self.earlier.by_dependencies.get(key, []))
        yield [each for each in equals if self.fits(each, call)]
        yield self._unedited(own, call)
        yield self._of_other_branches(call)

    def _of_other_branches(self, call: PendingCall) -> list[Record]:
        pool = (each for each in self.earlier.by_pool.get(call.keys.pool, []) if self.revision in each.revisions)
        return self._unedited(self._best_free(call.keys.pool, pool), call)

    def _is_free(self, record: Record) -> bool:
        return record.execution not in self.claimed and not record.is_replaced

    def _best_free(self, key: Hashable, equals: Iterable[Record]) -> list[Record]:
        """Return the best few of the records of equal calls, so that thousands of them take linear time."""
        if (queue := self._queues.get(key)) is None:
            ranked = sorted(equals, key=lambda each: (self.cause_for(each) is not None, self.ranks[each.run_id]))
            queue = self._queues[key] = deque(ranked)
        while queue and not self._is_free(queue[0]):
            queue.popleft()
        return list(filter(self._is_free, islice(queue, _CANDIDATES)))

    def fits(self, record: Record, call: PendingCall) -> bool:
        """Tell whether the call depends on the same outcomes as the record did."""
        if record.operation.agent.starts_from != call.starts_from:
            return False
        if call.parent and call.parent.has_changed_child:  # what an agent does with its children's results is unknown
            return False
        is_after_new = call.awaited is not None and call.awaited.loose.run == self.run
        return not is_after_new and self.graph.are_equal(record.after.loose, call.after(record).loose)

    def fits_exactly(self, record: Record, call: PendingCall) -> bool:
        """Tell whether, besides, none of those outcomes has been repeated."""
        is_after_new = call.awaited is not None and call.awaited.exact.run == self.run
        return not is_after_new and self.graph.are_equal(record.after.exact, call.after(record).exact)

    def _unedited(self, records: list[Record], call: PendingCall) -> list[Record]:
        unedited = (each for each in records if self.revision in each.revisions)
        return [each for each in unedited if each.operation.agent.starts_from == call.starts_from]

    def cause_for(self, record: Record, call: PendingCall | None = None) -> Cause | None:
        """Return why a record's outcome cannot be reused. Without a call, its dependencies are taken to hold."""
        operation = record.operation
        if cause := "cut" if record.is_cut else self.barred.get(record.execution):
            return cause
        if self.barred and not self.barred.keys().isdisjoint(record.executions()):
            return "reopened"
        if not operation.outcome:
            return "unfinished"
        if self.replays_failures:
            return None
        if operation.error and not (self.is_fork or record.is_superseded):
            return "failed"
        if record.has_nulls and operation.value:
            return "nulled"
        is_overwritten = record.execution.is_overwritten and record.execution.operation.works_in_launch_folder
        if operation.is_agent or operation.is_passive:
            return "rolled_back" if is_overwritten else None
        is_current = call is None or self.fits_exactly(record, call)
        return None if is_current and not is_overwritten else "outdated"
