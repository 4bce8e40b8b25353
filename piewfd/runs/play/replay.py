"""Keeps a program and its log in step. It does no I/O of its own.

A program always starts from the top. What it says is checked against the log for as far as the log goes, and
appended from there on; outcomes are handed to it in the log's order. So a live run is a replay that has caught up.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, Protocol, assert_never

import msgspec
from anyio.lowlevel import checkpoint

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, Footprint, Payload
from piewfd.programs.program import (
    Call,
    Entered,
    Fault,
    Handing,
    Left,
    Log,
    Noted,
    Nulled,
    Outcome,
    Phase,
    Program,
    Returned,
    Step,
    Threw,
    Value,
)
from piewfd.runs.play.identity import Identities, Identity
from piewfd.runs.play.relocation import Relocation
from piewfd.runs.play.requests import noted, remark, requested
from piewfd.runs.retry.lineage import Lineage, Prior
from piewfd.views.operation import Operation
from piewfd.views.state import State

BREATH = 200
"""How many items of a long step are dealt with before other runs get a turn."""

_HANDED_BYTES = 256 * 1024
_MOST_OPERATIONS = 250_000  # each takes about 3 KB of the daemon's memory for as long as its run is live

Work = list[tuple[Call, Operation]]


class Recorder(Protocol):
    """Folds what is appended into the run's state, and into its lineage if it has one."""

    def append(self, event: Event) -> None: ...

    def pack(self, value: object, *, repeats: bool = False) -> Payload: ...

    async def unpack(self, payload: Payload) -> bytes: ...


class Stage(Protocol):
    """What a program is played on: a live run, or the plan of a retry."""

    async def value_from(self, run_id: str, payload: Payload) -> bytes:
        """Read a value of an earlier run's."""

    async def footprint_of(self, prior: Prior) -> Footprint:
        """Fit to be logged in this run."""

    async def carry_out(self, work: Work, has_outcome: Callable[[], bool]) -> bool:
        """Set new calls going, and wait for any outcome. False if none will come."""

    async def leave_to_go_on(self) -> None:
        """Wait out a pause."""


class Replay:
    def __init__(self, state: State, recorder: Recorder, lineage: Lineage | None) -> None:
        self._state = state
        self._recorder = recorder
        self._lineage = lineage
        self._identities = Identities()
        self._relocation = Relocation.onward(state.created.borrowed)
        self._expected = deque(each for each in state.operations.values() if each.request.parent is None)
        self._numbers = {each.path: number for number, each in enumerate(self._expected, 1)}
        """Of the calls whose outcomes are yet to be handed over."""
        self._remarks = 0
        self._handed = 0
        self._open: dict[str, Call] = {}
        self._unclaimed: list[str] = []

    async def play(self, program: Program, stage: Stage) -> Returned | Threw | None:
        """Gives the program's last word, or None if it waits for outcomes that will not come."""
        last_word = await self._hear(await program.start())
        while last_word is None:
            if not self._has_outcome() and not await self._reuse(stage):  # noqa: SIM102 - the order is the point
                if not await stage.carry_out(self._claim_work(), self._has_outcome):
                    return None
            await stage.leave_to_go_on()
            last_word = await self._hand_over(program)
        return last_word

    def _has_outcome(self) -> bool:
        return self._handed < len(self._state.settled)

    async def _reuse(self, stage: Stage) -> bool:
        """What is already paid for is handed over first, in the order that it had then."""
        if self._lineage is None or (prior := self._lineage.next_reusable()) is None:
            return False
        await log_reuse(prior, await stage.footprint_of(prior), stage.value_from, self._recorder, self._lineage)
        return True

    def _claim_work(self) -> Work:
        """The calls that have no outcome, each given once, in the order in which they were made."""
        paths, self._unclaimed = self._unclaimed, []
        return [(self._open[path], self._state.unsettled[path]) for path in paths if path in self._state.unsettled]

    async def _hand_over(self, program: Program) -> Returned | Threw | None:
        """All that is ready goes at once, even for calls that the program has yet to make again."""
        ready = self._state.settled[self._handed : self._handed + BREATH]
        if ready[0].path not in self._open:
            raise _diverged(f"no longer asks for {ready[0].path}")
        handings, size = [], 0
        for operation in ready:
            outcome = await outcome_of(operation, self._recorder)
            handings.append(Handing(self._numbers[operation.path], outcome, operation.reading))
            if (size := size + (len(outcome.json) if isinstance(outcome, Value) else 0)) > _HANDED_BYTES:
                break
        taken, step = await program.hand_each(handings)
        last_word = await self._hear(step)
        for operation in ready[:taken]:
            self._open.pop(operation.path, None)
            del self._numbers[operation.path]
        self._handed += taken
        return last_word

    async def _hear(self, step: Step) -> Returned | Threw | None:
        for count, saying in enumerate(step, 1):
            match saying:
                case Call():
                    self._hear_call(saying)
                case Log():
                    self._hear_remark(partial(remark, self._relocation.of_fields(saying, "message"), None))
                case Entered() | Left() | Phase() | Nulled():
                    self._hear_remark(partial(remark, saying, None))
                case Noted(event):
                    self._hear_remark(partial(noted, event, self._pack_relocated))
                case Returned() if self._expected:
                    raise _diverged(f"no longer asks for {self._expected[0].path}")
                case Returned(value):
                    return Returned(self._relocation.of_value(value))
                case Threw(failure, failed_at):
                    return Threw(self._relocation.of_fields(failure, "message"), failed_at)
                case _:
                    assert_never(saying)
            if count % BREATH == 0:
                await checkpoint()
        return None

    def _pack_relocated(self, value: object) -> Payload:
        return self._recorder.pack(self._relocation.of_value(value))

    def _hear_remark(self, event: Callable[[], Event]) -> None:
        self._remarks += 1
        if self._remarks > self._state.remarks:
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


async def outcome_of(operation: Operation, recorder: Recorder) -> Outcome:
    if operation.error:
        return Fault(operation.error, operation.path)
    assert operation.value
    return Value(await recorder.unpack(operation.value))


def log_request(
    call: Call, identity: Identity, state: State, recorder: Recorder, lineage: Lineage | None, parent: str | None = None
) -> None:
    if len(state.operations) >= _MOST_OPERATIONS:
        raise WorkflowError(
            Code.RPC_LIMIT_EXCEEDED,
            f"A run is limited to {_MOST_OPERATIONS:,} operations. Look for a loop that never ends, or share the work "
            "among several runs.",
        )
    request = requested(call, identity, parent, state.phase, recorder.pack)
    recorder.append(msgspec.structs.replace(request, cause=lineage.cause_to_run(request)) if lineage else request)


async def log_reuse(
    prior: Prior,
    footprint: Footprint,
    value_from: Callable[[str, Payload], Awaitable[bytes]],
    recorder: Recorder,
    lineage: Lineage,
) -> None:
    operation = prior.operation
    value = operation.value and recorder.pack(msgspec.Raw(await value_from(prior.run_id, operation.value)))
    if operation.request.turn and (prepared := operation.prepared):  # the next turn needs these
        equipment = recorder.pack(msgspec.Raw(await value_from(prior.run_id, prepared.equipment)), repeats=True)
        recorder.append(msgspec.structs.replace(prepared, equipment=equipment))
    if value is None:
        assert operation.error
        if operation.cut:
            output = recorder.pack(msgspec.Raw(await value_from(prior.run_id, operation.cut)))
            reason: Literal["timeout", "output"] = "timeout" if operation.timed_out else "output"
            recorder.append(events.ShellCut(path=operation.path, reason=reason, output=output))
        recorder.append(events.OperationFailed(path=operation.path, error=operation.error, footprint=footprint))
        return
    if operation.bookmark:
        recorder.append(events.AgentBookmarked(path=operation.path, bookmark=operation.bookmark))
    if warning := lineage.doubt(operation.path):
        recorder.append(events.RunWarned(message=warning))
    source, exit_code = operation.reused_from or prior.run_id, operation.exit_code
    recorder.append(
        events.OperationReused(
            path=operation.path, source=source, value=value, exit_code=exit_code, footprint=footprint
        )
    )


def _diverged(how: str) -> WorkflowError:
    return WorkflowError(
        Code.RESUME_INCOMPATIBLE,
        f"The workflow has left the course in its log: it {how}. `piewfctl retry` reuses all that still fits.",
    )
