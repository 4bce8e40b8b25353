"""Owns a task for each operation of a live run, including those that other operations ask for."""

from collections.abc import Awaitable, Callable, Iterable

import anyio
import msgspec
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from piewf_protocol import events
from piewf_protocol.base import Json
from piewf_protocol.events import Event, Payload
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.file_sync import FileSync
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.program import Call
from piewfd.engine.replay.identity import Identities, Identity
from piewfd.engine.replay.pacing import Pacer
from piewfd.engine.replay.recording import log_reuse, operation_for
from piewfd.engine.replay.relocation import Relocation
from piewfd.engine.replay.replay import YIELD_EVERY, Work
from piewfd.model.operation import Operation, OutcomeEvent
from piewfd.operations.process_tags import end_interrupted_processes
from piewfd.operations.remote.dispatch import RemoteDispatcher
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.system.concurrency import Condition

_Wakes = OutcomeEvent | events.AgentPaused | events.AgentWaiting | events.QuestionAsked | events.RunResumed

Execute = Callable[[Operation, str, dict[str, Json]], Awaitable[Event]]
"""Carries out an operation, given its call's subject and options, and returns its outcome."""


class Dispatcher:
    """Starts and cancels a run's operations, and wakes the programs that wait for them."""

    tasks: TaskGroup
    """Where operations run. It is set while the run's program does."""

    def __init__(
        self,
        run: RunContext,
        execute: Execute,
        remote: RemoteDispatcher,
        worktrees: Worktrees,
        earlier_runs: EarlierRuns,
        lineage: Lineage | None,
    ) -> None:
        self.state, self.journal, self.warn = run.state, run.journal, run.warn
        self.earlier_runs, self.lineage = earlier_runs, lineage
        self.onward = Relocation.onward(run.state.created.borrowed)
        self.wakeup = Condition()
        """Notified when the run's own program may be able to go on, or the budget may have stopped it."""
        self._execute, self._remote = execute, remote
        self.files = FileSync(lineage, run.state, run.journal.append, worktrees, self._read) if lineage else None
        self.pacers: dict[str | None, Pacer] = {}
        """For each program that is running: the run's own under None, and the others under their operations' paths."""
        self._back = Relocation.back(run.state.created.borrowed)
        self._started: dict[str, anyio.TaskHandle[None]] = {}
        self._set_aside: set[str] = set()
        self._child_wakeups: dict[str, Condition] = {}

    # Starting

    async def start(self, work: Work) -> None:
        """Start a task for each operation that has none."""
        work = [(call, operation) for call, operation in work if operation.path not in self._started]
        work.sort(key=lambda each: each[1].wait_until or 0)  # timers that came due during an outage fire in order
        await self._prepare_for(work)
        for count, (call, operation) in enumerate(work, 1):
            self._started[operation.path] = self.tasks.start_soon(self._run_task, operation, call)
            if count % YIELD_EVERY == 0:
                await checkpoint()

    async def keep_files(self, operation: Operation) -> None:
        if self.files:
            await self.files.keep(operation)

    async def _prepare_for(self, work: Work) -> None:
        """In a retry, give the work its files, and the conversations that it continues."""
        if not (self.lineage and self.files):
            return
        await self.files.prepare_for([operation for _, operation in work])
        for _, operation in work:
            if cached := self.lineage.to_continue(operation.request):
                await self.earlier_runs.carry_over(cached, operation, self.journal)

    async def _read(self, run_id: str, payload: Payload) -> bytes:
        is_own = run_id == self.state.run_id
        return await (self.journal.unpack(payload) if is_own else self.earlier_runs.value_from(run_id, payload))

    async def _run_task(self, operation: Operation, call: Call) -> None:
        try:
            outcome = await self._execute(operation, call.subject, call.options)
            if operation.outcome is None:  # a person's answer may have come first
                self._started.pop(operation.path, None)  # so that `observe` has no task to cancel
                self.journal.append(outcome)
        finally:
            self._child_wakeups.pop(operation.path, None)
            self.pacers.pop(operation.path, None)
            if operation.outcome:
                self._started.pop(operation.path, None)

    # Cancelling

    async def cancel(self, operation: Operation) -> None:
        """Stop an operation with all that is below it."""
        await self._cancel(lambda: [operation, *operation.descendants()])

    async def cancel_children(self, parent: Operation) -> None:
        """Stop all that is unfinished below an operation. A retry continues those, as it does after a crash."""
        await self._cancel(parent.descendants)

    async def _cancel(self, members: Callable[[], Iterable[Operation]]) -> None:
        def unsettled() -> list[Operation]:
            return [each for each in members() if each.path in self.state.unsettled]

        # This loops because an operation may start a child, or finish, while it is being cancelled.
        while tasks := [task for each in unsettled() if (task := self._started.pop(each.path, None))]:
            for task in tasks:
                task.cancel()
            for task in tasks:
                await task.wait()
        left = unsettled()
        await end_interrupted_processes(self.state, left)
        await self._remote.cancel(left)
        for each in left:
            if each.path in self.state.unsettled:  # a person may just have answered it
                self.journal.append(events.OperationCancelled(path=each.path))

    # Waiting

    def child_wakeup(self, parent: Operation) -> Condition:
        """Return what is notified whenever a child of that operation has its outcome, or is stopped by the budget."""
        return self._child_wakeups.setdefault(parent.path, Condition())

    def observe(self, event: Event) -> None:
        """Wake whatever waits for an event that has just been logged."""
        if not isinstance(event, _Wakes):
            return
        if isinstance(event, OutcomeEvent) and (task := self._started.get(event.path)):
            task.cancel()  # a question's task is still waiting when a person answers
        if isinstance(event, (OutcomeEvent, events.AgentPaused)):
            parent = self.state.operations[event.path].request.parent
            if parent in self._child_wakeups:
                self._child_wakeups[parent].notify_all()
        self.wakeup.notify_all()
        for condition in self._child_wakeups.values() if self.only_waits_for_people else ():
            condition.notify_all()

    @property
    def only_waits_for_people(self) -> bool:
        """Whether nothing in the run can go on until a question is answered."""
        state = self.state
        return bool(state.questions) and len(state.questions) + len(state.waiting) == len(state.unsettled)

    @property
    def is_out_of_budget(self) -> bool:
        """Whether the budget has stopped some agents, and all else that is unsettled cannot go on without them."""
        state = self.state
        if state.state != "running" or not state.budget.stopped:
            return False
        return all(
            path in state.budget.stopped
            or path in state.waiting
            or each.policy.background
            or (path in self._set_aside and path not in self._started)
            for path, each in state.unsettled.items()
        )

    def set_aside(self, children: Iterable[str]) -> None:
        """Note logged children that their parent has not asked for again, so that the run does not wait for them."""
        for child in filter(None, map(self.state.unsettled.get, children)):
            self._set_aside |= {child.path, *(each.path for each in child.descendants())}
            self.wakeup.notify_all()

    # An agent's children, which come from a model's tool calls and not from a program

    async def start_child(
        self, parent: Operation, call: Call, identities: Identities, is_taken: Callable[[str], bool]
    ) -> Operation:
        """Return the child for a call: the logged one, a reused one, or a new one, which is started."""
        original = self._back.of_call(call)
        identity = identities.of(original)
        while is_taken(identity.path) or (
            (logged := self.state.operations.get(identity.path)) and logged.state == "cancelled"
        ):
            identity = identities.of(original)
        return await self._provide(parent, call, identity)

    async def find_child(self, parent: Operation, path: str) -> Operation | None:
        """Like `start_child`, for a call that the parent has made before, in this run or an earlier one."""
        child = self.state.operations.get(path)
        cached = self.lineage.earlier_child(parent.path, path) if self.lineage else None
        if child and child.request.parent == parent.path:
            if path in self._started or path not in self.state.unsettled:
                return child
            request, written = child.request, await self.journal.unpack(child.request.request)
        elif cached:
            request = cached.operation.request
            written = await self.earlier_runs.value_from(cached.run_id, request.request)
        else:
            return None
        call = Call(0, parent.request.scope, request.kind, **msgspec.json.decode(written), policy=request.policy)
        return await self._provide(parent, call, Identity(path, request.digest))

    async def _provide(self, parent: Operation, call: Call, identity: Identity) -> Operation:
        call = self.onward.of_call(call)
        child = operation_for(call, identity, self.state, self.journal, self.lineage, parent)
        if child.path in self.state.unsettled:
            await self.keep_files(child)
            if self.lineage and child.request.cause is None and self.lineage.source_of(child.path):
                await log_reuse(child.path, self.earlier_runs, self.journal, self.lineage)
            else:
                await self.start([(call, child)])
        return child
