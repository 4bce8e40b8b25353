"""Plays a retry in memory, for as far as it can go without running anything."""

import heapq
from collections.abc import Callable
from contextlib import suppress

import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Address, Event, OperationEffects, Payload, RunCreated
from piewfd.engine.archive.program_spec import ProgramSpec
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import CachedResult, Lineage
from piewfd.engine.program import ProgramLost, Returned, Threw
from piewfd.engine.replay.replay import Replay, Work
from piewfd.engine.services import Services
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.handler import Handlers

_TRIES = 3


class RetryPlanner:
    """Stands in for both the journal and the live run."""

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

    async def wait_out_pause(self) -> None:
        pass

    async def carry_out(self, work: Work, has_outcome: Callable[[], bool]) -> bool:
        for _, operation in work:
            if operation.is_internal or operation.policy.reuse == "never":
                self.append(events.OperationCompleted(path=operation.path, value=Payload(self._placeholder(operation))))
            elif self._failing_again and operation.request.cause == "failed":
                heapq.heappush(self._failures, (self.lineage.earlier[operation.path].order, operation.path))
        if self._failures and not has_outcome():
            _, path = heapq.heappop(self._failures)
            failure = self.lineage.earlier[path].operation.outcome
            assert failure
            self.append(failure)
        return has_outcome()

    def _placeholder(self, operation: Operation) -> object:
        """Return a likely value for an operation that need not stop a plan."""
        worktree = self.state.worktrees.get(operation.worktree or "")
        address = Address(worktree.root, worktree.branch) if worktree else Address("(new)", "(new)")
        return self._handlers[operation.request.kind].placeholder(address if operation.worktree else None)


async def plan_in_memory(
    spec: ProgramSpec,
    earlier_runs: EarlierRuns,
    services: Services,
    created: RunCreated,
    *,
    failing_again: bool = False,
) -> RetryPlanner:
    """With `failing_again`, what failed does so again, which shows what lies beyond a failure that was caught."""
    for _ in range(_TRIES):
        planner = RetryPlanner(
            created,
            await earlier_runs.lineage([created]),
            earlier_runs,
            failing_again,
            services.handlers[created.language],
        )
        with suppress(ProgramLost):
            async with spec.open(created, services.workers) as program:
                planner.result = await Replay(planner.state, planner, planner.lineage).play(program, planner)
            return planner
    raise WorkflowError(Code.WORKER_UNRESPONSIVE, "Script workers keep dying. Is memory short?")
