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

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from piewf_protocol.events import Cause, OperationRequested, TranscriptPosition
from piewfd.engine.lineage.dependencies import Dependencies, DependencyGraph
from piewfd.engine.lineage.records import CallKeys, Execution, Record, RecordIndex

REPLAYED: frozenset[Cause] = frozenset({"failed", "unfinished", "reopened", "nulled", "rolled_back", "cut", "outdated"})
"""A parent that runs again for one of these causes goes on with the script that it had."""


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
    is_rerun_of_log: bool = False
    """Whether every outcome is to come again as it was, failures too, to find out whether an edit changes any call."""

    def match(self, call: PendingCall) -> Match:
        if call.request.policy.reuse == "never":
            return Match("fixture")
        own = self._free(self.earlier.by_path.get(call.keys.path, []), call)
        for records in self._candidates(own, call):
            if matches := [Match(self.cause_for(each, call), each) for each in records]:
                if all(each.cause for each in matches):
                    unedited = (each for each in own if self._is_unedited(each, call))
                    matches += (Match(None, each) for each in unedited if not self.cause_for(each, call))
                return min(matches, key=lambda each: (each.cause is not None, each.cause in ("forced", "cut")))
        return Match("stale" if own else "new")

    def _candidates(self, own: list[Record], call: PendingCall) -> Iterator[list[Record]]:
        """Yield the records that could answer the call, the best kind first."""
        yield [each for each in own if self.fits(each, call)]
        equals = self.earlier.by_dependencies.get((call.keys.scope, call.after(None).loose), [])
        yield [each for each in self._free(equals, call) if self.fits(each, call)]
        yield [each for each in own if self._is_unedited(each, call)]
        pool = self._free(self.earlier.by_pool.get(call.keys.pool, []), call)
        yield [each for each in pool if self._is_unedited(each, call)]

    def _free(self, records: list[Record], call: PendingCall) -> list[Record]:
        free = (each for each in records if each.execution not in self.claimed and not each.is_replaced)
        same = (each for each in free if each.operation.request.digest == call.request.digest)
        return sorted(same, key=lambda each: self.ranks[each.run_id])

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

    def _is_unedited(self, record: Record, call: PendingCall) -> bool:
        return self.revision in record.revisions and record.operation.agent.starts_from == call.starts_from

    def cause_for(self, record: Record, call: PendingCall | None = None) -> Cause | None:
        """Return why a record's outcome cannot be reused. Without a call, its dependencies are taken to hold."""
        operation = record.operation
        if cause := "cut" if record.is_cut else self.barred.get(record.execution):
            return cause
        if self.barred and not self.barred.keys().isdisjoint(record.executions()):
            return "reopened"
        if not operation.outcome:
            return "unfinished"
        if self.is_rerun_of_log:
            return None
        if operation.error and not (self.is_fork or record.is_superseded):
            return "failed"
        if record.has_nulls and operation.value:
            return "nulled"
        if operation.is_agent or operation.is_passive:
            return None
        is_current = call is None or self.fits_exactly(record, call)
        return None if is_current and not record.execution.is_overwritten else "outdated"
