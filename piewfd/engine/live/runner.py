"""Plays a live run's program: `Replay` follows the log, and this has the calls carried out and waits for them."""

from collections.abc import Callable, Mapping
from functools import partial

import anyio
import structlog

from piewf_protocol.events import OperationEffects, Payload
from piewfd.engine.archive.program_spec import ProgramSpec
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import CachedResult, Lineage
from piewfd.engine.live.admission import RunAdmission
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.live.losses import through_losses
from piewfd.engine.live.watchdog import stall
from piewfd.engine.program import Returned, Threw
from piewfd.engine.replay.replay import Replay, Work
from piewfd.languages.script.workers import ScriptWorkers
from piewfd.operations.run_context import RunContext
from piewfd.system.processes import Output
from piewfd.system.race import first_of

_WAKEFUL_SECONDS = 2

log = structlog.get_logger()


class _Dozing(Exception):
    """A program that only waits for a person is closed, and replayed once there is an answer. That may take days."""

    def __init__(self, has_outcome: Callable[[], bool]) -> None:
        self.has_outcome = has_outcome


class ProgramRunner:
    def __init__(
        self,
        run: RunContext,
        dispatcher: Dispatcher,
        admission: RunAdmission,
        earlier_runs: EarlierRuns,
        lineage: Lineage | None,
        workers: ScriptWorkers,
        outputs: Mapping[str, Output],
    ) -> None:
        self._run = run
        self._state, self._journal = run.state, run.journal
        self._dispatcher, self._news = dispatcher, dispatcher.news
        self._admission = admission
        self._earlier_runs = earlier_runs
        self._lineage = lineage
        self._workers = workers
        self._outputs = outputs

    async def play(self, spec: ProgramSpec) -> Returned | Threw | None:
        """Gives the program's last word, or None if the budget has stopped all its work."""
        play = partial(through_losses, partial(self._play_from_the_top, spec), self._state.operations)
        if timeout_ms := self._run.policy.stall_timeout_ms:
            return await first_of(play, partial(stall, self._state, self._outputs, timeout_ms))
        return await play()

    async def _play_from_the_top(self, spec: ProgramSpec) -> Returned | Threw | None:
        while True:
            try:
                async with spec.open(self._state.created, self._workers) as program:
                    return await Replay(self._state, self._journal, self._lineage).play(program, self)
            except _Dozing as dozing:
                log.info("run dozes", run=self._state.run_id)
                has_outcome = dozing.has_outcome
            await self._news.wait_for(has_outcome)

    # As a replay's executor

    async def value_from(self, run_id: str, payload: Payload) -> bytes:
        return await self._earlier_runs.value_from(run_id, payload)

    async def effects_of(self, cached: CachedResult) -> OperationEffects:
        return await self._earlier_runs.effects_of(cached, self._journal)

    async def wait_out_pause(self) -> None:
        await self._news.wait_for(lambda: not self._admission.paused)

    async def carry_out(self, work: Work, has_outcome: Callable[[], bool]) -> bool:
        await self._dispatcher.start(work)
        if all(each.question_name is not None for each in self._state.unsettled.values()):
            with anyio.move_on_after(_WAKEFUL_SECONDS):
                await self._news.wait_for(has_outcome)
                return True
            raise _Dozing(has_outcome)
        await self._news.wait_for(lambda: has_outcome() or self._out_of_budget())
        return has_outcome()

    def _out_of_budget(self) -> bool:
        state = self._state
        if state.state != "running" or not state.budget.stopped:
            return False
        timers = {path for path, each in state.unsettled.items() if each.policy.background}
        unwanted = (self._dispatcher.unwanted | timers) - state.waiting - state.budget.stopped.keys()
        return len(state.budget.stopped) + len(state.waiting) + len(unwanted) == len(state.unsettled)
