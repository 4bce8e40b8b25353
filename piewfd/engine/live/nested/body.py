"""Plays the body of a function, or of a saved script, against the log.

A body need not take the same course twice. Each request is looked up by its identity: one that the log has is answered
from there, and any other runs anew.
"""

import heapq
from typing import Protocol, assert_never

import anyio
import msgspec
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import WorkflowError
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.program import (
    Activation,
    Call,
    Entered,
    Left,
    Log,
    Noted,
    Nulled,
    Outcome,
    Phase,
    ProgramLost,
    Returned,
    Threw,
    Value,
)
from piewfd.engine.replay.identity import Identities
from piewfd.engine.replay.recording import outcome_of, remark
from piewfd.engine.replay.replay import YIELD_EVERY
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.model.operation import Operation
from piewfd.operations.context import OperationContext
from piewfd.system.ungrouped import ungrouped


class Body(Protocol):
    async def listen(self) -> tuple[Activation, int]:
        """What it says next, and how many outcomes it has had; or -1, if more of this step follows."""

    def hand(self, call: int, outcome: Outcome, reading: BudgetSnapshot) -> None: ...


class BodyReplay:
    def __init__(self, context: OperationContext, name: str, body: Body, dispatcher: Dispatcher) -> None:
        self._context, self._name = context, name
        self._function = context.operation
        self._body = body
        self._dispatcher = dispatcher
        self._news = dispatcher.child_news(context.operation)
        self._identities = Identities(context.operation.request)
        self._logged = {child.path for child in context.operation.children if child.state != "cancelled"}
        self._logged |= dispatcher.paid_for(context.operation)
        self._has_strayed = False
        """Whether it has asked for anything that it had not before."""
        self._has_caught_up = False
        self._sayings = 0
        self._markers = 0
        self._open: dict[str, int] = {}
        self._ready: list[tuple[tuple[int, int], int, str]] = []
        self._noticed = len(context.operation.settled_children)
        self._handed = 0
        self._is_waiting = False
        """Whether the body has said all that followed from the last outcome."""

    async def play(self) -> Json:
        with ungrouped(HostLost, ProgramLost, WorkflowError):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._hand_over_outcomes)
                while (result := await self._hear(*await self._body.listen())) is None:
                    pass
                tasks.cancel_scope.cancel()
        if self._logged and (self._has_strayed or isinstance(result, Returned)):
            self._context.warn(
                f"The function {self._name} took another course when it was replayed, and no longer asked for "
                f"{min(self._logged)}. Whatever it asked for instead ran anew."
            )
        if isinstance(result, Threw):
            raise WorkflowError.of(result.failure)
        assert result
        return result.value

    async def _hear(self, step: Activation, handed: int) -> Returned | Threw | None:
        self._is_waiting = False
        outer = self._function.request.scope
        for command in step:
            match command:
                case Call():
                    await self._hear_call(replace(command, scope=outer + command.scope))
                case Entered() | Left():
                    self._hear_remark(replace(command, scope=outer + command.scope))
                case Phase() | Log() | Nulled():
                    self._hear_remark(command)
                case Returned() | Threw():
                    return command
                case Noted():
                    raise AssertionError("a body is no graph")
                case _:
                    assert_never(command)
            self._sayings += 1
            if self._sayings % YIELD_EVERY == 0:
                await checkpoint()
        self._is_waiting = handed == self._handed
        if self._is_waiting and self._open and not self._has_caught_up and not self._can_hand_over():
            self._has_caught_up = True
            self._dispatcher.set_aside(self._logged)
        self._news.notify_all()
        return None

    async def _hear_call(self, call: Call) -> None:
        child = await self._dispatcher.nest(self._function, call, self._identities)
        self._has_strayed |= child.path not in self._logged
        self._logged.discard(child.path)
        self._open[child.path] = call.number
        self._notice(child)

    def _hear_remark(self, command: Entered | Left | Phase | Log | Nulled) -> None:
        self._markers += 1
        if self._markers > self._function.function.markers:
            self._context.emit(remark(command, self._function.path))

    def _notice(self, child: Operation) -> None:
        if child.outcome and child.path in self._open:
            heapq.heappush(self._ready, (self._dispatcher.rank(child), self._open.pop(child.path), child.path))

    def _can_hand_over(self) -> bool:
        settled = self._function.settled_children
        for child in settled[self._noticed :]:
            self._notice(child)
        self._noticed = len(settled)
        return self._is_waiting and bool(self._ready)

    async def _hand_over_outcomes(self) -> None:
        """One at a time, and in the order of the log, so that a race comes out as it did before."""
        while True:
            await self._news.wait_for(self._can_hand_over)
            _, number, path = heapq.heappop(self._ready)
            child, self._is_waiting = self._dispatcher.state.operations[path], False
            self._handed += 1
            if isinstance(outcome := await outcome_of(child, self._dispatcher.journal), Value):
                outcome = Value(bytes(self._dispatcher.onward.of_value(msgspec.Raw(outcome.json))))
            self._body.hand(number, outcome, child.budget)
