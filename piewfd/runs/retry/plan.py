"""Puts a rehearsal into words. No I/O."""

from collections import deque
from collections.abc import Iterator

from piewf_protocol.events import Cause
from piewf_protocol.results import Plan, Planned
from piewf_protocol.usage import Usage
from piewfd.programs.program import Returned, Threw
from piewfd.runs.lineage.earlier_runs import is_worth_continuing
from piewfd.runs.lineage.lineage import REPLAYED, Prior
from piewfd.runs.retry.rehearsal import Rehearsal
from piewfd.views.operation import Operation

_REASONS: dict[Cause, str] = {
    "new": "it is new",
    "forced": "it is named by --rerun",
    "stale": "it follows work that is new, changed or forced",
    "after_removed": "work that came before it is no longer asked for",
    "rolled_back": "its worktree is rolled back to before it",
    "failed": "it failed",
    "unfinished": "it did not finish",
    "reopened": "an operation inside it runs anew",
    "nulled": "a failure inside it became null",
    "revised": "its script has been edited",
    "cut": "it had not ended where the run was forked",
    "fixture": "every run sets up and cleans up for itself",
}


def describe(rehearsal: Rehearsal) -> Plan:
    earlier, asked = rehearsal.lineage.earlier, rehearsal.state.operations
    work = [operation for operation in asked.values() if not operation.is_bookkeeping]
    unasked = {
        path: prior
        for path, prior in earlier.items()
        if path not in asked and not prior.operation.is_bookkeeping and prior.void != "cut"
    }
    inner = [(unasked.pop(path), cause) for path, cause in rehearsal.lineage.forecast().items() if path in unasked]
    replaceable: dict[object, deque[Prior]] = {}
    for prior in unasked.values():
        replaceable.setdefault(_place(prior.operation), deque()).append(prior)

    rerun = []
    for operation in work:
        if (cause := operation.request.cause) is None:
            continue
        last, reason = earlier.get(operation.path), _REASONS[cause]
        if last and rehearsal.lineage.to_continue(operation.request) and is_worth_continuing(last.operation):
            reason += ", and goes on from its last finished turn"
        if cause == "new" and (candidates := replaceable.get(_place(operation))):
            last = unasked.pop(candidates.popleft().operation.path)
            reason = f"it has changed, and replaces {last.operation.path}"
        rerun.append(_planned(operation, reason, last))
    rerun += [_planned(prior.operation, _REASONS[cause], prior) for prior, cause in inner if cause]
    reused = [earlier[each.path] for each in work if not each.request.cause]
    reused += [prior for prior, cause in inner if not cause]
    beyond = "it lies beyond a new result, or is no longer asked for" if rerun else "it is no longer asked for"
    return Plan(
        reused=[_planned(prior.operation, "it is unchanged", prior) for prior in reused],
        rerun=rerun,
        unreached=[_planned(prior.operation, beyond, prior) for prior in unasked.values() if prior.operation.value],
        notes=list(_notes(rehearsal)),
    )


def _place(operation: Operation) -> object:
    return operation.request.scope, operation.request.kind


def _planned(operation: Operation, reason: str, last: Prior | None) -> Planned:
    usage: Usage | None = None
    if last:
        usage = last.usage if last.operation.outcome else last.operation.usage
    return Planned(operation.path, operation.request.kind, operation.request.title, reason, usage)


def _is_replayed_function(operation: Operation) -> bool:
    return operation.request.kind == "function" and operation.request.cause in REPLAYED


def _notes(rehearsal: Rehearsal) -> Iterator[str]:
    match rehearsal.last_word:
        case Returned() if any(each.request.cause == "fixture" for each in rehearsal.state.operations.values()):
            yield "The graph completes with nothing run anew but its sandbox's hooks."
        case Returned():
            yield "The script completes with nothing run anew."
        case Threw(failure):
            yield f"The script fails with nothing run anew: {failure}"
        case None:
            yield "Each branch of the plan stops at an operation that runs anew: what follows depends on its result."
    replayed = {each.request.title for each in rehearsal.state.unsettled.values() if _is_replayed_function(each)}
    for name in sorted(replayed):
        yield (
            f"The function {name} runs from the top, which no plan can try out. What is listed inside it is reused "
            "only if it makes the same calls again."
        )
    is_put_off = isinstance(rehearsal.last_word, Threw)  # a retry that does no work and fails destroys nothing
    for name, rollback in () if is_put_off else rehearsal.state.rollbacks.items():
        yield (
            f"The worktree {name!r} is reset to {rollback.commit[:12]}. "
            "What it holds now, your own edits included, is kept under a backup ref."
        )
    yield "The launch folder is never reset: what earlier operations did there stays."
