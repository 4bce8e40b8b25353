"""Keeps a program and its log in step. It does no I/O of its own.

A program always starts from the top. What it says is checked against the log for as far as the log goes, and
appended from there on; outcomes are handed to it in the log's order. So a live run is a replay that has caught up.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol, assert_never

from anyio.lowlevel import checkpoint

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, OperationEffects, Payload
from piewfd.engine.lineage.lineage import CachedResult, Lineage
from piewfd.engine.program import (
    Activation,
    Call,
    Entered,
    Left,
    Log,
    Noted,
    Nulled,
    Phase,
    Program,
    Resolution,
    Returned,
    Threw,
    Value,
)
from piewfd.engine.replay.identity import Identities
from piewfd.engine.replay.recording import Recorder, log_request, log_reuse, noted, outcome_of, remark
from piewfd.engine.replay.relocation import Relocation
from piewfd.model.operation import Operation
from piewfd.model.state import RunState

YIELD_EVERY = 200
"""How many items of a long step are dealt with before other runs get a turn."""

_HANDED_BYTES = 256 * 1024


Work = list[tuple[Call, Operation]]


class Executor(Protocol):
    """What carries out a program's calls: a live run, or the plan of a retry."""

    async def value_from(self, run_id: str, payload: Payload) -> bytes:
        """Read a value of an earlier run's."""

    async def effects_of(self, cached: CachedResult) -> OperationEffects:
        """Fit to be logged in this run."""

    async def carry_out(self, work: Work, has_outcome: Callable[[], bool]) -> bool:
        """Set new calls going, and wait for any outcome. False if none will come."""

    async def wait_out_pause(self) -> None:
        """Wait out a pause."""


class Replay:
    def __init__(self, state: RunState, recorder: Recorder, lineage: Lineage | None) -> None:
        self._state = state
        self._recorder = recorder
        self._lineage = lineage
        self._identities = Identities()
        self._relocation = Relocation.onward(state.created.borrowed)
        self._expected = deque(each for each in state.operations.values() if each.request.parent is None)
        self._numbers = {each.path: number for number, each in enumerate(self._expected, 1)}
        """Of the calls whose outcomes are yet to be handed over."""
        self._markers = 0
        self._handed = 0
        self._open: dict[str, Call] = {}
        self._unclaimed: list[str] = []

    async def play(self, program: Program, executor: Executor) -> Returned | Threw | None:
        """Gives the program's last word, or None if it waits for outcomes that will not come."""
        result = await self._hear(await program.start())
        while result is None:
            if not self._has_outcome() and not await self._reuse(executor):  # noqa: SIM102 - the order is the point
                if not await executor.carry_out(self._claim_work(), self._has_outcome):
                    return None
            await executor.wait_out_pause()
            result = await self._hand_over(program)
        return result

    def _has_outcome(self) -> bool:
        return self._handed < len(self._state.settled)

    async def _reuse(self, executor: Executor) -> bool:
        """What is already paid for is handed over first, in the order that it had then."""
        if self._lineage is None or (cached := self._lineage.next_reusable()) is None:
            return False
        await log_reuse(cached, await executor.effects_of(cached), executor.value_from, self._recorder, self._lineage)
        return True

    def _claim_work(self) -> Work:
        """The calls that have no outcome, each given once, in the order in which they were made."""
        paths, self._unclaimed = self._unclaimed, []
        return [(self._open[path], self._state.unsettled[path]) for path in paths if path in self._state.unsettled]

    async def _hand_over(self, program: Program) -> Returned | Threw | None:
        """All that is ready goes at once, even for calls that the program has yet to make again."""
        ready = self._state.settled[self._handed : self._handed + YIELD_EVERY]
        if ready[0].path not in self._open:
            raise _diverged(f"no longer asks for {ready[0].path}")
        resolutions, size = [], 0
        for operation in ready:
            outcome = await outcome_of(operation, self._recorder)
            resolutions.append(Resolution(self._numbers[operation.path], outcome, operation.budget))
            if (size := size + (len(outcome.json) if isinstance(outcome, Value) else 0)) > _HANDED_BYTES:
                break
        taken, step = await program.activate(resolutions)
        result = await self._hear(step)
        for operation in ready[:taken]:
            self._open.pop(operation.path, None)
            del self._numbers[operation.path]
        self._handed += taken
        return result

    async def _hear(self, step: Activation) -> Returned | Threw | None:
        for count, command in enumerate(step, 1):
            match command:
                case Call():
                    self._hear_call(command)
                case Log():
                    self._hear_remark(partial(remark, self._relocation.of_fields(command, "message"), None))
                case Entered() | Left() | Phase() | Nulled():
                    self._hear_remark(partial(remark, command, None))
                case Noted(event):
                    self._hear_remark(partial(noted, event, self._pack_relocated))
                case Returned() if self._expected:
                    raise _diverged(f"no longer asks for {self._expected[0].path}")
                case Returned(value):
                    return Returned(self._relocation.of_value(value))
                case Threw(failure, failed_at, blamed):
                    return Threw(self._relocation.of_fields(failure, "message"), failed_at, blamed)
                case _:
                    assert_never(command)
            if count % YIELD_EVERY == 0:
                await checkpoint()
        return None

    def _pack_relocated(self, value: object) -> Payload:
        return self._recorder.pack(self._relocation.of_value(value))

    def _hear_remark(self, event: Callable[[], Event]) -> None:
        self._markers += 1
        if self._markers > self._state.markers:
            self._recorder.append(event())

    def _hear_call(self, call: Call) -> None:
        identity, call = self._identities.of(call), self._relocation.of_call(call)
        if self._expected:
            logged = self._expected.popleft().request
            if (logged.path, logged.digest) != (identity.path, identity.digest):
                raise _diverged(f"asks for {identity.path} where it asked for {logged.path}")
        else:
            log_request(call, identity, self._state, self._recorder, self._lineage)
        self._open[identity.path], self._numbers[identity.path] = call, call.number
        self._unclaimed.append(identity.path)


def _diverged(how: str) -> WorkflowError:
    return WorkflowError(
        Code.RESUME_INCOMPATIBLE,
        f"The workflow has left the course in its log: it {how}. `piewfctl retry` reuses all that still fits.",
    )
