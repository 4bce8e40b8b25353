"""Plans a retry: plays it in memory for as far as it can go without running anything, and describes the result."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator

import msgspec

from piewf_protocol import events
from piewf_protocol.budget import Usage
from piewf_protocol.events import Cause, Event, OperationEffects, Payload, RunCreated, WorktreeLocation
from piewf_protocol.results import Plan, Planned
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.lineage.earlier_runs import EarlierRuns, is_worth_continuing
from piewfd.engine.lineage.lineage import REPLAYED, CachedResult, Lineage
from piewfd.engine.program import Returned, Threw, retry_on_loss
from piewfd.engine.replay.recording import EarlierValues
from piewfd.engine.replay.replay import Replay, Work
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.handler import Handlers


class RetryPlanner:
    """Stands in for both the journal and the live run, to find what a retry would reuse."""

    def __init__(
        self, created: RunCreated, lineage: Lineage, earlier_runs: EarlierRuns, failing_again: bool, handlers: Handlers
    ) -> None:
        self._handlers = handlers
        self.state = RunState.of(created)
        self.lineage = lineage
        self.result: Returned | Threw | None = None
        self.earlier_runs = earlier_runs
        self.earlier: EarlierValues = self
        self.value_from = earlier_runs.value_from
        self._failing_again = failing_again
        self._failures: list[tuple[tuple[int, int], str]] = []

    @property
    def reused(self) -> set[str]:
        """The paths of the operations that the retry is sure to reuse."""
        causes = {path: operation.request.cause for path, operation in self.state.operations.items()}
        return {path for path, cause in (causes | self.lineage.forecast()).items() if cause is None}

    def append(self, event: Event) -> None:
        event = msgspec.structs.replace(event, seq=self.state.seq + 1)
        self.state.apply(event)
        self.lineage.apply(event)

    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        return Payload(value)

    async def unpack(self, payload: Payload) -> bytes:
        return msgspec.json.encode(payload.value)

    async def effects_of(self, cached: CachedResult, pack: Callable[[object], Payload]) -> OperationEffects:
        total, spent = cached.operation.budget  # no plan depends on the other effects, which may be large
        return OperationEffects(output_tokens=spent, token_limit=total)

    async def cancel(self, operation: Operation) -> None:
        self.append(events.OperationCancelled(path=operation.path))

    async def wait_out_pause(self) -> None:
        pass

    async def carry_out(self, work: Work, can_go_on: Callable[[], bool]) -> bool:
        for _, operation in work:
            if operation.is_internal or operation.policy.reuse == "never":
                self.append(events.OperationCompleted(path=operation.path, value=Payload(self._placeholder(operation))))
            elif self._failing_again and operation.request.cause == "failed":
                heapq.heappush(self._failures, (self.lineage.earlier[operation.path].order, operation.path))
        if self._failures and not can_go_on():
            _, path = heapq.heappop(self._failures)
            failure = self.lineage.earlier[path].operation.outcome
            assert failure
            self.append(failure)
        return can_go_on()

    def _placeholder(self, operation: Operation) -> object:
        """Return a likely value for an operation that need not stop a plan."""
        worktree = self.state.worktrees.get(operation.worktree or "")
        address = WorktreeLocation(worktree.root, worktree.branch) if worktree else WorktreeLocation("(new)", "(new)")
        return self._handlers[operation.request.kind].placeholder(address if operation.worktree else None)


async def plan_in_memory(
    spec: ProgramSpec, earlier_runs: EarlierRuns, created: RunCreated, *, failing_again: bool = False
) -> RetryPlanner:
    """Play the retry. With `failing_again`, what failed does so again, to show what lies beyond a caught failure."""

    async def play() -> RetryPlanner:
        lineage = await earlier_runs.lineage([created])
        planner = RetryPlanner(created, lineage, earlier_runs, failing_again, spec.handlers())
        async with spec.open(created) as program:
            planner.result = await Replay(planner.state, planner, lineage).play(program, planner)
        return planner

    return await retry_on_loss(play, ())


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


def describe(planner: RetryPlanner) -> Plan:
    """List what the retry reuses, what it runs anew and why, and what it does not reach."""
    earlier, asked = planner.lineage.earlier, planner.state.operations
    work = [operation for operation in asked.values() if not operation.is_internal]
    unasked = {
        path: cached
        for path, cached in earlier.items()
        if path not in asked and not cached.operation.is_internal and cached.invalidated_by != "cut"
    }
    inner = [(unasked.pop(path), cause) for path, cause in planner.lineage.forecast().items() if path in unasked]
    replaceable: dict[object, deque[CachedResult]] = {}
    for cached in unasked.values():
        replaceable.setdefault(_place(cached.operation), deque()).append(cached)

    rerun = []
    for operation in work:
        if (cause := operation.request.cause) is None:
            continue
        last, reason = earlier.get(operation.path), _REASONS[cause]
        if last and planner.lineage.to_continue(operation.request) and is_worth_continuing(last.operation):
            reason += ", and goes on from its last finished turn"
        if cause == "new" and (candidates := replaceable.get(_place(operation))):
            last = unasked.pop(candidates.popleft().operation.path)
            reason = f"it has changed, and replaces {last.operation.path}"
        rerun.append(_planned(operation, reason, last))
    rerun += [_planned(cached.operation, _REASONS[cause], cached) for cached, cause in inner if cause]
    reused = [earlier[each.path] for each in work if not each.request.cause]
    reused += [cached for cached, cause in inner if not cause]
    beyond = "it lies beyond a new result, or is no longer asked for" if rerun else "it is no longer asked for"
    return Plan(
        reused=[_planned(cached.operation, "it is unchanged", cached) for cached in reused],
        rerun=rerun,
        unreached=[_planned(cached.operation, beyond, cached) for cached in unasked.values() if cached.operation.value],
        notes=list(_notes(planner)),
    )


def _place(operation: Operation) -> object:
    return operation.request.scope, operation.request.kind


def _planned(operation: Operation, reason: str, last: CachedResult | None) -> Planned:
    usage: Usage | None = None
    if last:
        usage = last.usage if last.operation.outcome else last.operation.usage
    return Planned(operation.path, operation.request.kind, operation.request.title, reason, usage)


def _notes(planner: RetryPlanner) -> Iterator[str]:
    match planner.result:
        case Returned() if any(each.request.cause == "fixture" for each in planner.state.operations.values()):
            yield "The graph completes with nothing run anew but its sandbox's hooks."
        case Returned():
            yield "The script completes with nothing run anew."
        case Threw(failure):
            yield f"The script fails with nothing run anew: {failure}"
        case None:
            yield "Each branch of the plan stops at an operation that runs anew: what follows depends on its result."
    requests = (each.request for each in planner.state.unsettled.values())
    replayed = {each.title for each in requests if each.kind == "function" and each.cause in REPLAYED}
    for name in sorted(replayed):
        yield (
            f"The function {name} runs from the top, which no plan can try out. What is listed inside it is reused "
            "only if it makes the same calls again."
        )
    is_put_off = isinstance(planner.result, Threw)  # a retry that does no work and fails destroys nothing
    for name, rollback in () if is_put_off else planner.state.rollbacks.items():
        yield (
            f"The worktree {name!r} is reset to {rollback.commit[:12]}. "
            "What it holds now, your own edits included, is kept under a backup ref."
        )
    yield "The launch folder is never reset: what earlier operations did there stays."
