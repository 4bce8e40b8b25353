"""Plays a retry in memory, for as far as it can go without running anything."""

import heapq
from collections.abc import Callable

import msgspec

from piewf_protocol import events
from piewf_protocol.events import Event, OperationEffects, Payload, RunCreated, WorktreeLocation
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import CachedResult, Lineage
from piewfd.engine.program import Returned, Threw, retry_on_loss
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

    async def effects_of(self, cached: CachedResult) -> OperationEffects:
        total, spent = cached.operation.budget
        return OperationEffects(
            output_tokens=spent, token_limit=total
        )  # no plan depends on the rest, which may be large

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
