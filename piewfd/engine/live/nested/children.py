"""Serves an agent's tools for children. A child is a nested operation, and its ID is the tail of its path.

Every request can be made again after a crash, and then finds what it did the first time.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import anyio
import msgspec
from anyio.abc import TaskGroup

from piewf_protocol import events, host
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewfd.engine.live.admission import RunAdmission
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.program import Call
from piewfd.engine.replay.identity import Identities
from piewfd.harnesses.options import agent_options
from piewfd.harnesses.pi.exchange import Exchange
from piewfd.harnesses.pi.host import Conversation
from piewfd.model.operation import Operation
from piewfd.operations.agent.clock import Clock
from piewfd.operations.run_context import RunContext
from piewfd.system.ungrouped import ungrouped

_DEPTH_LIMIT = 32
_CANCELLED = Failure(Code.CANCELLED, "The child was cancelled. Start another, if you still need its work.")


class Children:
    def __init__(self, parent: Operation, run: RunContext, dispatcher: Dispatcher, admission: RunAdmission) -> None:
        self.parent, self.state, self.journal = parent, run.state, run.journal
        self.dispatcher = dispatcher
        self._admission = admission

    def check_tools(self, tools: Iterable[str]) -> None:
        pass

    async def resume(self) -> None:
        for child in self.parent.children:
            if child.path in self.state.unsettled:
                await self.dispatcher.find_child(self.parent, child.path)

    @asynccontextmanager
    async def attending(self, conversation: Conversation, clock: Clock) -> AsyncIterator[Conversation]:
        with ungrouped(Exception):
            async with anyio.create_task_group() as waits:
                if clock.has_limit:
                    waits.start_soon(self._mind, clock)
                yield _Attended(conversation.exchange, self, waits, clock)
                waits.cancel_scope.cancel()

    def step_aside(self, child: Operation) -> None:
        self._admission.step_aside(self.parent)
        self.journal.append(events.AgentWaiting(path=self.parent.path, child=child.path))

    async def come_back(self) -> None:
        await self._admission.come_back(self.parent)

    async def _mind(self, clock: Clock) -> None:
        """A child's pause, or its wait for a provider, takes none of its parent's time."""
        state, activity = self.state, self._admission.activity
        while True:
            await activity.wait_for(lambda: not state.is_working)
            with clock.paused():
                await activity.wait_for(lambda: state.is_working)

    async def cancel(self) -> None:
        await self.dispatcher.cancel_children(self.parent)


class _Attended(Conversation):
    def __init__(self, exchange: Exchange, children: Children, waits: TaskGroup, clock: Clock) -> None:
        super().__init__(exchange)
        self._clock = clock
        self._children = children
        self._waits = waits
        self._dispatcher, self._parent = children.dispatcher, children.parent
        self._state, self._journal = children.state, children.journal
        self._identities = Identities(self._parent.request)
        self._known: set[str] = set()
        """The children that the model was told of before this conversation."""

    async def receive(self) -> host.Report:
        while True:
            match report := await super().receive():
                case host.Rejoined():
                    await self._rejoin(report)
                case host.ChildRequest():
                    try:
                        await self._serve(report)
                    except WorkflowError as error:
                        self.send(host.Hand(report.call, None, error.failure, self._parent.path))
                case host.Gate() if self._needs_slot(report):
                    with self._clock.paused():
                        await self._children.come_back()
                    self._journal.append(events.AgentContinued(path=self._parent.path))
                    return report
                case _:
                    return report

    def _needs_slot(self, gate: host.Gate) -> bool:
        """Codemode can leave a wait open and go on. A transport asks leave for its tools all through one."""
        return self._parent.state == "queued" or (self._parent.state == "waiting_for_child" and gate.before == "turn")

    async def _rejoin(self, report: host.Rejoined) -> None:
        """In a retry, this is what brings an earlier run's children along."""
        self._known = set(map(self._path_of, report.children))
        for name in report.children:
            if name not in report.given_up:
                await self._dispatcher.find_child(self._parent, self._path_of(name))

    async def _serve(self, request: host.ChildRequest) -> None:
        match request:
            case host.StartChild():
                child = await self._start(request.prompt, request.options)
                await self._answer(request, {"id": child.path.removeprefix(self._path_of(""))})
            case host.SteerChild():
                self._steer(await self._own(request.id), request.message, request.occurrence)
                await self._answer(request, None)
            case host.AwaitChild():
                if (child := await self._own(request.id)).path in self._state.unsettled:
                    self._children.step_aside(child)
                self._waits.start_soon(self._await, request, child)

    async def _start(self, prompt: str, options: dict[str, Json]) -> Operation:
        """An equal call whose answer the model never saw has the same child, unless that came to nothing."""
        if not prompt.strip():
            raise WorkflowError(Code.INVALID_METADATA, "A child's prompt cannot be blank.")
        if len(self._state.ancestors(self._parent)) >= _DEPTH_LIMIT:
            raise WorkflowError(Code.AGENT_FAILED, f"Agents are nested {_DEPTH_LIMIT} deep. Do this work yourself.")
        agent_options(options)

        def is_taken(path: str) -> bool:
            return path in self._known or (path in self._state.operations and bool(self._state.operations[path].error))

        call = Call(0, self._parent.request.scope, "agent", prompt, options, policy=self._parent.policy)
        return await self._dispatcher.nest(self._parent, call, self._identities, is_taken)

    def _steer(self, child: Operation, message: str, occurrence: int | None) -> None:
        if occurrence and occurrence <= child.agent.steering.count(message):
            return
        if child.path not in self._state.unsettled:
            raise WorkflowError(Code.AGENT_FAILED, f"The child is {child.state}, so it will read nothing more.")
        self._journal.append(events.AgentSteered(path=child.path, text=message))

    async def _await(self, request: host.AwaitChild, child: Operation) -> None:
        await self._dispatcher.child_news(self._parent).wait_for(lambda: child.path not in self._state.unsettled)
        if child.value:
            value = msgspec.Raw(await self._journal.unpack(child.value))
            outcome = {"ok": True, "value": self._dispatcher.onward.of_value(value)}
        else:
            outcome = {"ok": False, "error": child.error or _CANCELLED}
        await self._answer(request, {"id": request.id, **outcome})

    async def _own(self, name: str) -> Operation:
        if child := await self._dispatcher.find_child(self._parent, self._path_of(name)):
            return child
        raise WorkflowError(
            Code.UNKNOWN_AGENT_TYPE, f"You have no child {name[:200]!r}. Use an ID that your own `agent` call gave."
        )

    async def _answer(self, request: host.ChildRequest, value: Json) -> None:
        await self._journal.durable()
        self.send(host.Hand(request.call, value, None, self._parent.path))

    def _path_of(self, name: str) -> str:
        return f"{self._parent.path}/{name}"
