"""Describes a planned retry for `--plan`: what it reuses, what it runs anew and why, and what happens to files."""

from collections import deque
from collections.abc import Iterator

from piewf_protocol.events import Cause
from piewf_protocol.results import Plan, Planned
from piewfd.engine.lineage import notes
from piewfd.engine.lineage.dependencies import followers_of
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.lineage.matching import REPLAYED
from piewfd.engine.lineage.records import Execution, Record
from piewfd.engine.program import Returned, Threw
from piewfd.engine.retry.planner import RetryPlanner
from piewfd.model.operation import Operation
from piewfd.system.files import name_list

_REASONS: dict[Cause, str] = {
    "new": "it is new",
    "forced": "it is named by --rerun",
    "stale": "what it depends on has changed",
    "outdated": "its result or its files may be out of date",
    "rolled_back": "it wrote a file that is rolled back or overwritten",
    "failed": "it failed",
    "unfinished": "it did not finish",
    "reopened": "an operation inside it runs anew",
    "nulled": "a failure inside it became null",
    "revised": "its script has been edited",
    "cut": "it had not ended where the run was forked",
    "fixture": "set-up and clean-up are never reused",
}


def describe(planner: RetryPlanner) -> Plan:
    """List what the retry reuses, what it runs anew and why, and what it does not reach."""
    lineage = planner.lineage
    abandoned = planner.state.unsettled if isinstance(planner.result, Returned) else ()  # only timers can be left
    asked = [each for each in lineage.records.values() if not each.operation.is_internal]
    inner = [each for record in asked for each in _forecast(record, lineage)]
    taken = {each.source.execution for each in asked if each.source} | {record.execution for record, _ in inner}
    unasked = {record.path: record for record in lineage.of_named_run() if record.execution not in taken}
    lasts = {each.path: unasked.pop(each.path, None) or each.source for each in asked}
    replaceable: dict[object, deque[Record]] = {}
    for record in unasked.values():
        replaceable.setdefault(_place(record.operation), deque()).append(record)

    is_edited = not any(lineage.matcher.revision in each.revisions for each in lineage.earlier())
    rerun, reused = [], []
    for record in (each for each in asked if each.operation.state != "cancelled" and each.path not in abandoned):
        operation, last = record.operation, lasts[record.path]
        if (cause := operation.request.cause) is None:
            if operation.policy.background and not operation.outcome:
                rerun.append(_planned(operation, "it is a timer, and may race work that runs anew", None))
            else:
                reused.append(_planned(operation, "it is unchanged", record.source))
            continue
        reason = _REASONS[cause] + (", and goes on from its last finished turn" if record.keeps_source else "")
        if cause == "new" and is_edited and (candidates := replaceable.get(_place(operation))):
            last = unasked.pop(candidates.popleft().path)
            reason = f"it has changed, and replaces {last.path}"
        rerun.append(_planned(operation, reason, last))
    for record, cause in inner:
        if not record.operation.policy.background:  # only the program knows if it waits
            reason = _REASONS[cause] if cause else "it is unchanged"
            (rerun if cause else reused).append(_planned(record.operation, reason, record))
    beyond = "it comes after work that runs anew, or is no longer asked for" if rerun else "it is no longer asked for"
    unreached = [_planned(each.operation, beyond, each) for each in unasked.values() if each.operation.value]
    kept = lineage.kept.union(*(record.executions() for record, cause in inner if not cause))
    return Plan(reused, rerun, unreached, [*_notes(planner), *_notes_on_files(planner, kept)])


def _forecast(parent: Record, lineage: Lineage) -> Iterator[tuple[Record, Cause | None]]:
    """Predict what becomes of an operation's earlier descendants, since a plan cannot run it to find out."""
    cause, matcher = parent.operation.request.cause, lineage.matcher
    if parent.source is None or cause not in (None, *REPLAYED):
        return
    inner = {each.path: each for each in reversed(list(parent.source.family())) if each.path != parent.source.path}
    causes = {each: cause and matcher.cause_for(each) for each in inner.values() if not each.operation.is_internal}
    is_after_change = followers_of(each.outcome for each, why in causes.items() if why and each.outcome)
    for record in sorted(causes, key=lambda each: each.operation.request.seq):
        is_kept_anyway = matcher.revision in record.revisions and record.operation.is_agent
        if (causes[record] or record.operation.value) and (is_kept_anyway or not is_after_change(record.after)):
            yield record, causes[record]


def _place(operation: Operation) -> object:
    return operation.request.scope, operation.request.kind


def _planned(operation: Operation, reason: str, last: Record | None) -> Planned:
    usage = last.usage if last else None
    return Planned(operation.path, operation.request.kind, operation.request.title, reason, usage)


def _notes(planner: RetryPlanner) -> Iterator[str]:
    match planner.result:
        case Returned() if any(each.request.cause == "fixture" for each in planner.state.operations.values()):
            yield "The workflow completes with nothing run anew but its set-up and clean-up."
        case Returned():
            yield "The script completes with nothing run anew."
        case Threw(failure):
            yield f"The script fails with nothing run anew: {failure}"
        case None:
            yield "Each branch of the plan stops at an operation that runs anew: what follows depends on its result."
    yield from notes.on_reuse_without_edit(planner.lineage.records)
    requests = (each.request for each in planner.state.unsettled.values())
    replayed = {each.title for each in requests if each.kind == "function" and each.cause in REPLAYED}
    for name in sorted(replayed):
        yield (
            f"The function {name} runs again from its start, which a plan cannot simulate. What is listed inside it "
            "is reused only if it makes the same calls again."
        )


def _notes_on_files(planner: RetryPlanner, kept: set[Execution]) -> Iterator[str]:
    lineage = planner.lineage
    if not isinstance(planner.result, Threw):  # a retry that does no work and fails destroys nothing
        for name in planner.state.worktrees:
            if name in planner.state.rollbacks:
                yield f"The worktree {name!r} first goes back to where this run left it, since another has moved it."
            if files := sorted({each.file for each in lineage.files.to_revert(name, kept)}):
                yield (
                    f"In the worktree {name!r}, the changes to {name_list(files)} are rolled back, except for work "
                    "that is reused later. What it holds now, your own edits included, is backed up."
                )
        expected = {it.execution for it in lineage.earlier() if lineage.matcher.revision in it.execution.expected_in}
        yield from notes.on_left_over(lineage.files, planner.state.worktrees, (kept | expected) - planner.to_restore)
    yield "The launch folder is never reset: what earlier operations did there stays."
