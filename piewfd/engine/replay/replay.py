"""The one replay loop, for a run's own program and for those that its operations run. It does no I/O of its own.

A program always starts from the top. Its calls are matched with the log for as far as that goes, and appended from
there on. Outcomes are delivered in the order of the log. So a live run is a replay that has caught up.
"""

import heapq
from collections.abc import Callable, Iterable
from typing import Protocol, assert_never

import msgspec
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from piewf_protocol.errors import Code, WorkflowError
from piewfd.engine import program
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.program import Activation, Call, Outcome, Program, ProgramResult, Resolution, Returned, Threw, Value
from piewfd.engine.replay.identity import Identities, Identity
from piewfd.engine.replay.pacing import Pacer
from piewfd.engine.replay.recording import EarlierValues, EventLog, log_reuse, marker_event, operation_for, outcome_of
from piewfd.engine.replay.relocation import Relocation
from piewfd.model.operation import Operation
from piewfd.model.state import RunState

YIELD_EVERY = 200
"""How many items of a long list are dealt with before other runs get a turn."""

_BATCH_BYTES = 256 * 1024

Work = list[tuple[Call, Operation]]


class CallRunner(Protocol):
    """Carries out a program's calls: a live run, or the plan of a retry."""

    earlier: EarlierValues
    clock: Callable[[], float] | None
    """Gives the time in seconds. A plan has none, since new work never ends there."""

    async def carry_out(self, work: Work, can_go_on: Callable[[], bool], seconds: float | None = None) -> bool:
        """Start new calls, and wait until the program can go on or `seconds` pass. Return False if it never will."""

    async def keep_files(self, operation: Operation) -> None:
        """Make sure of the files of an operation that is about to be reused, or log that it cannot be."""

    async def cancel(self, operation: Operation) -> None:
        """Stop an unsettled operation, and log that."""

    async def wait_out_pause(self) -> None: ...


class Replay:
    """Runs a deterministic program against the log. A call that differs from the logged one is an error."""

    def __init__(
        self,
        state: RunState,
        log: EventLog,
        lineage: Lineage | None,
        parent: Operation | None = None,
        pacer: Pacer | None = None,
    ) -> None:
        """`parent` is the operation that runs the program, unless it is the run's own."""
        self._state, self._log, self._lineage, self._parent = state, log, lineage, parent
        request = parent.request if parent else None
        self._identities = Identities(request, hashes_max_turns=state.created.hashes_max_turns)
        self._onward, self._back = Relocation.onward(state.created.borrowed), Relocation.back(state.created.borrowed)
        self._settled = parent.settled_children if parent else state.settled
        logged = parent.children if parent else [each for each in state.operations.values() if not each.request.parent]
        self.unmatched = {each.path: each for each in reversed(logged)}
        """The logged operations that the program has yet to ask for again, the next one last."""
        self._numbers = {each.path: number for number, each in enumerate(logged, 1)}
        """The call number of each operation whose outcome is still to be delivered."""
        self._open: dict[int, Operation] = {}
        self._unstarted: Work = []
        self._pacer = pacer or Pacer()
        self._unchecked: dict[str, tuple[Call, Operation]] = {}
        """The calls that wait to be reused, and whose files have not been made sure of."""
        self._logs_awaits = not logged or logged[0].request.after is not None
        """False for a log that began without them, since its groups could not be numbered."""
        self._markers = self._delivered = 0

    async def play(self, running: Program, runner: CallRunner) -> ProgramResult | None:
        """Run the program to its result. Return None if it waits for outcomes that will not come."""

        def can_go_on() -> bool:
            return self._has_outcome() or running.has_commands()

        result = await self._handle(await running.start(), runner)
        while result is None:
            while not can_go_on():
                path, seconds = self._pacer.next(_now(runner))
                if path and not seconds:
                    await self._reuse(path, runner)
                elif self._unchecked:  # new work must not build on files that may yet be reverted
                    await self._check_files(next(iter(self._unchecked)), runner)
                elif not await runner.carry_out(self._take_work(), can_go_on, seconds):
                    return None
            await runner.wait_out_pause()
            result = await self._deliver(running, runner)
        return result

    # Outcomes

    def _has_outcome(self) -> bool:
        while self._delivered < len(self._settled) and self._settled[self._delivered].path not in self._numbers:
            self._delivered += 1  # it is delivered, or its call was cancelled
        return self._delivered < len(self._settled)

    def _next_outcomes(self) -> Iterable[Operation]:
        """List the operations to deliver next. On replay that includes calls which the program is about to make."""
        ready = self._settled[self._delivered : self._delivered + YIELD_EVERY] if self._has_outcome() else []
        if ready and ready[0].path in self.unmatched:
            raise _diverged(f"no longer asks for {ready[0].path}")
        return (each for each in ready if each.path in self._numbers)

    async def _deliver(self, running: Program, runner: CallRunner) -> ProgramResult | None:
        resolutions, paths, size = [], [], 0
        for operation in self._next_outcomes():
            outcome = self._relocated(await outcome_of(operation, self._log))
            resolutions.append(Resolution(self._numbers[operation.path], outcome, operation.budget))
            paths.append(operation.path)
            if isinstance(outcome, Value) and (size := size + len(outcome.json)) > _BATCH_BYTES:
                break
        taken, commands = await running.activate(resolutions)
        result = await self._handle(commands, runner, self._waker(paths[:taken]))
        for path in paths[:taken]:
            self._close(path)
        return result

    def _waker(self, delivered: list[str]) -> str | None:
        """Return the outcome that an activation's calls depend on, if the program does not say so itself."""
        return None

    def _close(self, path: str) -> None:
        self._open.pop(self._numbers.pop(path, 0), None)
        self._pacer.forget(path)
        self._unchecked.pop(path, None)

    def _relocated(self, outcome: Outcome) -> Outcome:
        """Rewrite a nested program's outcome with the paths of the fork's worktrees, which its input has too."""
        if self._parent and isinstance(outcome, Value):
            return Value(bytes(self._onward.of_value(msgspec.Raw(outcome.json))))
        return outcome

    async def _reuse(self, path: str, runner: CallRunner) -> None:
        assert self._lineage
        if await self._check_files(path, runner):
            self._pacer.take(path, _now(runner) or 0)
            if path in self._state.unsettled:
                await log_reuse(path, runner.earlier, self._log, self._lineage)

    async def _check_files(self, path: str, runner: CallRunner) -> bool:
        """Tell whether a call can be reused with its files. If not, queue it to be started."""
        if waiting := self._unchecked.pop(path, None):
            await runner.keep_files(waiting[1])
            if waiting[1].request.cause:
                self._pacer.refuse(path, _now(runner) or 0)
                self._queue(*waiting, runner)
                return False
        return True

    def _take_work(self) -> Work:
        """Return the calls that are yet to be started, in the order in which they were made."""
        work, self._unstarted = self._unstarted, []
        for call, operation in work:
            if operation.state == "cancelled" and call.number in self._open:
                raise _diverged(f"waits for {operation.path}, which it had cancelled")
        return [(call, operation) for call, operation in work if operation.path in self._state.unsettled]

    # Commands

    async def _handle(
        self, commands: Activation, runner: CallRunner, woken_by: str | None = None
    ) -> ProgramResult | None:
        outer = self._parent.request.scope if self._parent else ()
        for count, command in enumerate(commands, 1):
            if outer and isinstance(command, Call | program.Entered | program.Left):
                command = replace(command, scope=outer + command.scope)
            match command:
                case Call():
                    self._open_call(command, runner, woken_by)
                case program.Racing(is_racing):
                    self._pacer.is_racing = is_racing
                case program.Cancel(number):
                    self._close((operation := self._open[number]).path)
                    if operation.path in self._state.unsettled:
                        await runner.cancel(operation)
                case _ if isinstance(command, program.MarkerCommand):
                    self._markers += 1
                    if self._markers > (self._parent.function if self._parent else self._state).markers:
                        emitter = self._parent.path if self._parent else None
                        self._log.append(marker_event(command, emitter, self._onward, self._log))
                case Returned(value):
                    self._check_complete()
                    return Returned(self._onward.of_value(value))
                case Threw():
                    return replace(command, failure=self._onward.of_fields(command.failure, "message"))
                case _:
                    assert_never(command)
            if count % YIELD_EVERY == 0:
                await self._yield(runner)
        return None

    async def _yield(self, runner: CallRunner) -> None:
        """Let other runs go on in the middle of a long activation."""
        await checkpoint()

    def _open_call(self, call: Call, runner: CallRunner, woken_by: str | None) -> None:
        identity = self._match(self._back.of_call(call) if self._parent else call)
        call = self._onward.of_call(call if self._logs_awaits else replace(call, after=None, groups=[]))
        operation = operation_for(call, identity, self._state, self._log, self._lineage, self._parent, woken_by)
        self._open[call.number] = operation
        self._numbers[operation.path] = call.number
        if operation.outcome is None:
            self._queue(call, operation, runner)

    def _queue(self, call: Call, operation: Operation, runner: CallRunner) -> None:
        """Queue an open call, to be started or to be reused."""
        lineage, path, cause = self._lineage, operation.path, operation.request.cause
        source = lineage.source_of(path) if lineage and cause is None and path in self._state.unsettled else None
        if lineage and source:
            self._pacer.queue(path, source, lineage.matcher.ranks[source.run_id], _now(runner) or 0)
            self._unchecked[path] = call, operation
        else:
            self._unstarted.append((call, operation))
        if lineage:
            self._pacer.note_open(operation)

    def _match(self, call: Call) -> Identity:
        """Return the call's identity, which must be the next one in the log, if that goes so far."""
        identity = self._identities.of(call)
        if self.unmatched:
            logged = self.unmatched.popitem()[1].request
            if (logged.path, logged.digest) != (identity.path, identity.digest):
                raise _diverged(f"asks for {identity.path} where it asked for {logged.path}")
        return identity

    def _check_complete(self) -> None:
        if self.unmatched:
            raise _diverged(f"no longer asks for {next(reversed(self.unmatched))}")


class TolerantReplay(Replay):
    """Runs a program that need not make the same calls twice, such as a registered function, which no sandbox holds.

    Each call is looked up by its identity. One that the log has is answered from there, and any other runs anew.
    """

    def __init__(
        self, state: RunState, log: EventLog, lineage: Lineage | None, parent: Operation, pacer: Pacer
    ) -> None:
        super().__init__(state, log, lineage, parent, pacer)
        earlier = lineage.to_continue(parent.request) if lineage else None
        is_same = earlier and earlier.path == parent.path
        paid_for = [each for each in earlier.operation.children if each.value] if earlier and is_same else []
        self.unmatched = {each.path: each for each in [*paid_for, *parent.children] if each.state != "cancelled"}
        self._numbers.clear()
        self._logs_awaits = False  # its calls need not have the numbers that the log would give them
        self._ready: list[tuple[tuple[int, int], str]] = []
        """A heap of the open calls that have an outcome, in the order of delivery."""
        self._noticed = len(self._settled)
        self.has_new_calls = False

    def _match(self, call: Call) -> Identity:
        identity = self._identities.of(call)
        # Stopped work starts again under a new identity. A timer that the program cleared will be cleared again.
        while (logged := self._state.operations.get(identity.path)) and _was_stopped(logged):
            identity = self._identities.of(call)
        if self.unmatched.pop(identity.path, None) is None and not logged:
            self.has_new_calls = True
        if logged and logged.outcome:
            self._note_ready(logged)
        return identity

    def _has_outcome(self) -> bool:
        for each in self._settled[self._noticed :]:
            self._note_ready(each)
        self._noticed = len(self._settled)
        while self._ready and self._ready[0][1] not in self._numbers:
            heapq.heappop(self._ready)
        return bool(self._ready)

    def _waker(self, delivered: list[str]) -> str | None:
        return delivered[-1] if delivered else None

    def _note_ready(self, child: Operation) -> None:
        assert child.outcome
        order = self._lineage.records[child.path].order if self._lineage else (0, child.outcome.seq)
        heapq.heappush(self._ready, (order, child.path))

    def _next_outcomes(self) -> Iterable[Operation]:
        return [self._state.operations[self._ready[0][1]]] if self._has_outcome() else []

    async def _yield(self, runner: CallRunner) -> None:
        # Start the calls early, unless something later in the activation may show that they are not needed.
        if not self._pacer.has_queue and all(each.state != "cancelled" for _, each in self._unstarted):
            await runner.carry_out(self._take_work(), lambda: True)
        await checkpoint()

    def _check_complete(self) -> None:
        pass


def _now(runner: CallRunner) -> float | None:
    return runner.clock() if runner.clock else None


def _was_stopped(operation: Operation) -> bool:
    return operation.state == "cancelled" and not operation.policy.background


def _diverged(how: str) -> WorkflowError:
    return WorkflowError(
        Code.RESUME_INCOMPATIBLE,
        f"The workflow made different calls on replay than its log records: it {how}. "
        "`piewfctl retry` reuses all that still fits.",
    )
