"""Owns a task for each of a run's operations, those that other operations ask for included."""

from collections.abc import Awaitable, Callable, Iterable

import anyio
import msgspec
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from piewf_protocol import events
from piewf_protocol.base import Json
from piewf_protocol.events import Event
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.program import Call
from piewfd.engine.replay.identity import Identities, Identity
from piewfd.engine.replay.recording import log_request, log_reuse
from piewfd.engine.replay.relocation import Relocation
from piewfd.engine.replay.replay import YIELD_EVERY, Work
from piewfd.model.operation import Operation, OutcomeEvent
from piewfd.operations.process_tags import end_processes_cut_off
from piewfd.operations.remote.dispatch import RemoteDispatcher
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.system.condition import Condition


class _Task:
    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        self.over = anyio.Event()


class Dispatcher:
    tasks: TaskGroup
    """Set for as long as the run works."""

    def __init__(
        self,
        run: RunContext,
        execute: Callable[[Operation, str, dict[str, Json]], Awaitable[None]],
        remote: RemoteDispatcher,
        worktrees: Worktrees,
        earlier_runs: EarlierRuns,
        lineage: Lineage | None,
    ) -> None:
        self.state, self.journal = run.state, run.journal
        self._execute, self._remote = execute, remote
        self._worktrees = worktrees
        self._earlier_runs = earlier_runs
        self._lineage = lineage
        self.onward = Relocation.onward(run.state.created.borrowed)
        self._back = Relocation.back(run.state.created.borrowed)
        self._in_hand: dict[str, _Task] = {}
        self._set_aside: set[str] = set()
        self.news = Condition()
        """Announced when the run may have something to hand its program, or nothing left that can go on."""
        self._child_news: dict[str, Condition] = {}
        self._rolling_back = anyio.Lock(fast_acquire=True)

    async def start(self, work: Work) -> None:
        """Those that are going already are left alone."""
        work = [(call, operation) for call, operation in work if operation.path not in self._in_hand]
        await self._make_way_for(work)
        for count, (call, operation) in enumerate(work, 1):
            task = self._in_hand[operation.path] = _Task()
            self.tasks.start_soon(self._see_to, operation, call, task)
            if count % YIELD_EVERY == 0:
                await checkpoint()

    async def roll_back(self, worktrees: list[str]) -> None:
        async with self._rolling_back:
            for name in worktrees:
                if rollback := self.state.rollbacks.get(name):
                    await self._worktrees.roll_back(rollback)

    async def _make_way_for(self, work: Work) -> None:
        """Rollbacks wait until they are needed, so that an edit with a slip in it destroys nothing."""
        places = {operation.worktree for _, operation in work if not operation.is_internal}
        if due := [name for name in self.state.rollbacks if places & {name, None}]:
            await self.roll_back(due)
        for _, operation in work:
            if self._lineage and (cached := self._lineage.to_continue(operation.request)):
                await self._earlier_runs.carry_over(cached, operation, self.journal)
            await self._earlier_runs.bring_conversation(operation, self.journal)

    async def _see_to(self, operation: Operation, call: Call, task: _Task) -> None:
        try:
            with task.scope:
                await self._execute(operation, call.subject, call.options)
        finally:
            task.over.set()
            self._child_news.pop(operation.path, None)
            if operation.outcome:
                self._in_hand.pop(operation.path, None)

    # For an operation that asks for others

    async def nest(
        self, parent: Operation, call: Call, identities: Identities, is_taken: Callable[[str], bool] = lambda _: False
    ) -> Operation:
        """The child for a call: as the log has it, or reused, or set going. `call.scope` is the whole scope."""
        as_at_first = self._back.of_call(call)
        identity = identities.of(as_at_first)
        while is_taken(identity.path) or (
            (logged := self.state.operations.get(identity.path)) and logged.state == "cancelled"
        ):
            identity = identities.of(as_at_first)
        return await self._provide(parent, call, identity)

    async def find_child(self, parent: Operation, path: str) -> Operation | None:
        """Like `nest`, for a call that the parent has made before, in this run or an earlier one."""
        child = self.state.operations.get(path)
        cached = self._lineage.earlier.get(path) if self._lineage else None
        if child and child.request.parent == parent.path:
            if path in self._in_hand or path not in self.state.unsettled:
                return child
            request, written = child.request, await self.journal.unpack(child.request.request)
        elif cached and cached.operation.request.parent == parent.path:
            request = cached.operation.request
            written = await self._earlier_runs.value_from(cached.run_id, request.request)
        else:
            return None
        call = Call(0, request.scope, request.kind, **msgspec.json.decode(written), policy=request.policy)
        return await self._provide(parent, call, Identity(path, request.digest))

    async def _provide(self, parent: Operation, call: Call, identity: Identity) -> Operation:
        call = self.onward.of_call(call)
        if identity.path not in self.state.operations:
            log_request(call, identity, self.state, self.journal, self._lineage, parent.path)
        child = self.state.operations[identity.path]
        if child.path in self.state.unsettled:
            if self._lineage and child.request.cause is None and not child.policy.background:
                cached = self._lineage.earlier[child.path]
                effects = await self._earlier_runs.effects_of(cached, self.journal)
                await log_reuse(cached, effects, self._earlier_runs.value_from, self.journal, self._lineage)
            else:
                await self.start([(call, child)])
        return child

    async def kept_script(self, call: Operation) -> events.SavedScript | None:
        """What a call of `workflow()` ran in an earlier run, if it is to go on with that. Fit to be logged here."""
        if not (kept := self._lineage and self._lineage.kept_script(call.path)):
            return None
        source = msgspec.Raw(await self._earlier_runs.value_from(kept[0], kept[1].source))
        return msgspec.structs.replace(kept[1], source=self.journal.pack(source, repeats=True))

    def paid_for(self, parent: Operation) -> set[str]:
        """The children that it had completed in an earlier run, if a retry goes on with it."""
        cached = self._lineage.to_continue(parent.request) if self._lineage else None
        return {each.path for each in cached.operation.children if each.value} if cached else set()

    def set_aside(self, children: Iterable[str]) -> None:
        """The log has these, but their parent has taken another course. It may yet ask for them."""
        for child in filter(None, map(self.state.unsettled.get, children)):
            self._set_aside |= {child.path, *(each.path for each in child.descendants())}
        self.news.notify_all()

    @property
    def unwanted(self) -> set[str]:
        """The unsettled operations that nobody runs, and nobody is about to."""
        return {path for path in self._set_aside if path in self.state.unsettled and path not in self._in_hand}

    def rank(self, child: Operation) -> tuple[int, int]:
        """Puts outcomes in the order in which they first came, be that in an earlier run."""
        assert child.outcome
        return self._lineage.order_of(child.path) if self._lineage else (0, child.outcome.seq)

    def child_news(self, parent: Operation) -> Condition:
        """Announced whenever a child of that operation has its outcome, or is stopped by the budget."""
        return self._child_news.setdefault(parent.path, Condition())

    def observe(self, event: Event) -> None:
        if isinstance(event, OutcomeEvent) and (task := self._in_hand.get(event.path)):
            task.scope.cancel()  # a question's task is still waiting when a person answers
        if isinstance(event, OutcomeEvent | events.AgentPaused):
            parent = self.state.operations[event.path].request.parent
            if parent in self._child_news:
                self._child_news[parent].notify_all()

    async def cancel_children(self, parent: Operation) -> None:
        """End all that is unfinished below it. A retry goes on with those, as with any that were cut off."""
        doomed = [each for each in parent.descendants() if each.path in self.state.unsettled]
        going = [task for each in doomed if (task := self._in_hand.pop(each.path, None))]
        for task in going:
            task.scope.cancel()
        for task in going:
            await task.over.wait()
        # One of them may have asked for more, or had its outcome, as it was being cancelled.
        if any(each.path in self._in_hand for each in parent.descendants() if not each.outcome):
            return await self.cancel_children(parent)
        left = [each for each in parent.descendants() if each.path in self.state.unsettled]
        await end_processes_cut_off(self.state, left)
        await self._remote.cancel(left)
        for each in left:
            if each.path in self.state.unsettled:  # a person may just have answered it
                self.journal.append(events.OperationCancelled(path=each.path))
        return None
