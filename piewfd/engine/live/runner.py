"""Runs a program in a live run: `Replay` follows the log, and this starts the calls and waits for their outcomes."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial

import anyio
import structlog

from piewf_protocol.errors import Failure
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.program import Program, ProgramResult, Returned, Threw, retry_on_loss
from piewfd.engine.replay.pacing import Pacer
from piewfd.engine.replay.recording import EarlierValues
from piewfd.engine.replay.replay import Replay, TolerantReplay, Work
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.run_context import StallLimit
from piewfd.system.capture import Output

_EVICT_AFTER_SECONDS = 2
_STALL_CHECKS = 10
OpenProgram = Callable[[], AbstractAsyncContextManager[Program]]

log = structlog.get_logger()


class _Evicted(Exception):
    """Closes a program that only waits for a person, which may take days. It is replayed once it can go on."""

    def __init__(self, can_go_on: Callable[[], bool]) -> None:
        self.can_go_on = can_go_on


class ProgramRunner:
    """Runs the run's own program or, with a `parent`, one whose calls become that operation's children."""

    def __init__(self, dispatcher: Dispatcher, parent: Operation | None = None) -> None:
        self._dispatcher, self._parent = dispatcher, parent
        self._state, self._journal = dispatcher.state, dispatcher.journal
        self.earlier: EarlierValues = dispatcher.earlier_runs
        self.clock: Callable[[], float] | None = anyio.current_time
        self.wakeup = dispatcher.child_wakeup(parent) if parent else dispatcher.wakeup
        """Notified whenever the program may be able to go on."""
        self._tolerant: TolerantReplay | None = None

    async def run(self, open_program: OpenProgram) -> ProgramResult | None:
        """Run a deterministic program to its result. Return None if the budget has stopped all the run's work."""
        operations = self._parent.children if self._parent else self._state.operations
        return await retry_on_loss(partial(self._run_from_top, open_program), operations)

    async def _run_from_top(self, open_program: OpenProgram) -> ProgramResult | None:
        while True:
            try:
                async with open_program() as program:
                    # Format 1 logged a nested script's reused outcomes in another order than it delivered them.
                    if self._parent and self._state.created.format == 1:
                        return await self.run_tolerantly(program)
                    replay = Replay(
                        self._state, self._journal, self._dispatcher.lineage, self._parent, self._new_pacer()
                    )
                    return await replay.play(program, self)
            except _Evicted as evicted:
                log.info("program evicted", run=self._state.run_id, operation=self._parent and self._parent.path)
                can_go_on = evicted.can_go_on
            if not await self._wait(can_go_on, evict=False):
                return None

    async def run_tolerantly(self, program: Program) -> ProgramResult:
        """Run a nested program that may make other calls than its log has, and warn if it does."""
        assert self._parent
        replay = self._tolerant = TolerantReplay(
            self._state, self._journal, self._dispatcher.lineage, self._parent, self._new_pacer()
        )
        result = await replay.play(program, self)
        assert result
        if replay.unmatched and (replay.has_new_calls or isinstance(result, Returned)):
            self._dispatcher.warn(
                f"The function {self._parent.request.title} made different calls when it was replayed, and no longer "
                f"asked for {min(replay.unmatched)}. Whatever it asked for instead ran anew."
            )
        return result

    def _new_pacer(self) -> Pacer:
        pacers, parent = self._dispatcher.pacers, self._parent
        pacer = Pacer(pacers.get(parent.request.parent), parent.path) if parent else Pacer()
        pacers[parent.path if parent else None] = pacer
        return pacer

    # As the replay's `CallRunner`

    async def cancel(self, operation: Operation) -> None:
        await self._dispatcher.cancel(operation)

    async def wait_out_pause(self) -> None:
        await self._dispatcher.wakeup.wait_for(lambda: self._state.state not in ("pausing", "paused"))

    async def keep_files(self, operation: Operation) -> None:
        await self._dispatcher.keep_files(operation)

    async def carry_out(self, work: Work, can_go_on: Callable[[], bool], seconds: float | None = None) -> bool:
        await self._dispatcher.start(work)
        if self._tolerant and not can_go_on():
            self._dispatcher.set_aside(self._tolerant.unmatched)
        with anyio.move_on_after(seconds):
            # A replay might not bring a program that is not deterministic back to where it is.
            return await self._wait(can_go_on, evict=not self._tolerant)
        return True

    async def _wait(self, can_go_on: Callable[[], bool], *, evict: bool) -> bool:
        """Wait until the program can go on. Return False to the run's own if the budget has stopped all work."""
        dispatcher = self._dispatcher
        while not can_go_on():
            if self._parent is None and dispatcher.is_out_of_budget:
                return False
            may_evict = evict and dispatcher.only_waits_for_people
            with anyio.move_on_after(_EVICT_AFTER_SECONDS if may_evict else None) as idle:
                await self.wakeup.wait()
            if idle.cancelled_caught and dispatcher.only_waits_for_people:
                raise _Evicted(can_go_on)
        return True


async def fail_on_stall(
    state: RunState, outputs: Mapping[str, Output], limit: StallLimit, is_held_up: Callable[[], bool]
) -> Threw:
    """Return a failure once all running work has been silent for as long as the limit allows. Waits do not count."""
    seen, silent_checks = (0, 0), 0
    while True:
        await anyio.sleep(limit.ms / 1000 / _STALL_CHECKS)
        busy = [each for path in state.running if (each := state.operations[path]).is_work]
        signs = state.seq, sum(hash((len(it.stdout), len(it.stderr), it.left_out, it.tail)) for it in outputs.values())
        seen, silent_checks = signs, silent_checks + 1 if busy and signs == seen and not is_held_up() else 0
        if silent_checks == _STALL_CHECKS:
            stalled = min(busy, key=lambda each: each.request.seq)
            message = (
                f"`{stalled.request.title}` has shown no activity for {limit.ms / 1000:g} s, {limit.setting}. "
                "A retry goes on from there."
            )
            return Threw(Failure(limit.code, message), stalled.path)
