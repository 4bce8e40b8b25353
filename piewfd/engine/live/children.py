"""Starts, steers and awaits the children that an agent or a handler asks for. A child's ID is the end of its path.

Every request is idempotent, because it may be repeated after a crash.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import anyio
import msgspec
from anyio.abc import TaskGroup

from piewf_protocol import agents, events
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import CallPolicy
from piewf_protocol.scope import Scope
from piewfd.engine.live.admission import RunAdmission
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.program import Call
from piewfd.engine.replay.identity import Identities
from piewfd.harnesses.harness import AgentSession
from piewfd.harnesses.options import agent_options
from piewfd.model.operation import Operation
from piewfd.operations.agent.children import ChildAgents
from piewfd.operations.agent.timeout import PausableTimeout
from piewfd.system.concurrency import unwrap_errors

_DEPTH_LIMIT = 32
_CANCELLED = Failure(Code.CANCELLED, "The child was cancelled. Start another, if you still need its work.")


class Children(ChildAgents):
    """The `ChildAgents` of an agent in the daemon."""

    def __init__(self, parent: Operation, dispatcher: Dispatcher, admission: RunAdmission) -> None:
        self.parent, self.dispatcher, self.admission = parent, dispatcher, admission

    def check_tools(self, tools: Iterable[str]) -> None:
        pass

    async def resume(self) -> None:
        for child in self.parent.children:
            if child.path in self.dispatcher.state.unsettled:
                await self.dispatcher.find_child(self.parent, child.path)

    @asynccontextmanager
    async def serving(self, session: AgentSession, time_limit: PausableTimeout) -> AsyncIterator[AgentSession]:
        with unwrap_errors(Exception):
            async with anyio.create_task_group() as waits:
                if time_limit.has_limit:
                    waits.start_soon(self._pause_while_idle, time_limit)
                yield _ParentSession(session, self, waits, time_limit)
                waits.cancel_scope.cancel()

    async def reacquire_slot(self) -> None:
        """Wait for a slot again, at the back of the queue, if the parent has released its own."""
        await self.admission.slots[self.parent.path].take(rank=self.dispatcher.state.seq)

    async def _pause_while_idle(self, time_limit: PausableTimeout) -> None:
        """Pause the parent's timeout while nothing in the run works, as when a child waits for a provider."""
        state, activity = self.dispatcher.state, self.admission.activity
        while True:
            await activity.wait_for(lambda: not state.is_working)
            with time_limit.paused():
                await activity.wait_for(lambda: state.is_working)

    async def cancel(self) -> None:
        await self.dispatcher.cancel_children(self.parent)


class ChildCalls:
    """Carries out a handler's calls as its operation's children. A call that is logged gives its logged outcome."""

    def __init__(self, parent: Operation, dispatcher: Dispatcher, policy: CallPolicy) -> None:
        self._parent, self._dispatcher, self._policy = parent, dispatcher, policy
        self._identities = Identities(parent.request)
        self.last: Operation | None = None
        """The child of the latest call."""

    @property
    def is_replaying(self) -> bool:
        """Whether the log has later calls, so that what was decided at this point is not to be decided again."""
        return bool(self._parent.children) and self._parent.children[-1] is not self.last

    async def ask(self, kind: str, subject: str, options: dict[str, Json], within: Scope = ()) -> Json:
        """Return the value of a call in the frames `within` the parent's scope, or raise its error."""
        parent, dispatcher = self._parent, self._dispatcher
        call = Call(0, (*parent.request.scope, *within), kind, subject, options, policy=self._policy)
        child = self.last = await dispatcher.start_child(parent, call, self._identities, lambda _: False)
        await dispatcher.child_wakeup(parent).wait_for(lambda: child.outcome)
        if child.error:
            raise WorkflowError.of(child.error)
        assert child.value
        return msgspec.json.decode(await dispatcher.journal.unpack(child.value))


class _ParentSession:
    """Wraps a session, answers its events about children, and passes the others on."""

    def __init__(
        self, session: AgentSession, children: Children, waits: TaskGroup, time_limit: PausableTimeout
    ) -> None:
        self._session, self._children, self._waits, self._time_limit = session, children, waits, time_limit
        self.has_setup, self.send = session.has_setup, session.send
        self._dispatcher, self._parent = children.dispatcher, children.parent
        self._state, self._journal = children.dispatcher.state, children.dispatcher.journal
        self._identities = Identities(self._parent.request, hashes_max_turns=self._state.created.hashes_max_turns)
        self._known: set[str] = set()
        """The children that the model knew of before the session was resumed."""

    @property
    def outcome(self) -> agents.Answered | agents.Failed | None:
        return self._session.outcome

    async def receive(self) -> agents.SessionEvent:
        while True:
            match event := await self._session.receive():
                case agents.KnownChildren():
                    await self._restore(event)
                case agents.ChildRequest():
                    try:
                        await self._serve(event)
                    except WorkflowError as error:
                        self.send(agents.ChildResponse(event.call, None, error.failure))
                case agents.Gate() if self._needs_slot(event):
                    with self._time_limit.paused():
                        await self._children.reacquire_slot()
                    self._journal.append(events.AgentContinued(path=self._parent.path))
                    return event
                case _:
                    return event

    def _needs_slot(self, gate: agents.Gate) -> bool:
        """Tell whether the parent must get its slot back. Codemode can start a turn while a wait is still open."""
        # A transport sends gates for its tools throughout a wait, so those do not count.
        return self._parent.state == "queued" or (self._parent.state == "waiting_for_child" and gate.before == "turn")

    async def _restore(self, event: agents.KnownChildren) -> None:
        """Find the children that a resumed session knows of. In a retry, this brings them from the earlier run."""
        self._known = set(map(self._path_of, event.children))
        for name in event.children:
            if name not in event.given_up:
                await self._dispatcher.find_child(self._parent, self._path_of(name))

    async def _serve(self, request: agents.ChildRequest) -> None:
        match request:
            case agents.StartChild():
                child = await self._start(request.prompt, request.options)
                await self._answer(request, {"id": child.path.removeprefix(self._path_of(""))})
            case agents.SteerChild():
                self._steer(await self._child_named(request.id), request.message, request.occurrence)
                await self._answer(request, None)
            case agents.AwaitChild():
                if (child := await self._child_named(request.id)).path in self._state.unsettled:
                    self._children.admission.slots[self._parent.path].release()  # doing so twice frees no more
                    self._journal.append(events.AgentWaiting(path=self._parent.path, child=child.path))
                self._waits.start_soon(self._await, request, child)

    async def _start(self, prompt: str, options: dict[str, Json]) -> Operation:
        """Start a child. An identical call whose answer the model never saw gets the same one, unless that failed."""
        if not prompt.strip():
            raise WorkflowError(Code.INVALID_METADATA, "A child's prompt cannot be blank.")
        if len(self._state.ancestors(self._parent)) >= _DEPTH_LIMIT:
            raise WorkflowError(Code.AGENT_FAILED, f"Agents are nested {_DEPTH_LIMIT} deep. Do this work yourself.")
        agent_options(options)

        def is_taken(path: str) -> bool:
            return path in self._known or (path in self._state.operations and bool(self._state.operations[path].error))

        call = Call(0, self._parent.request.scope, "agent", prompt, options, policy=self._parent.policy)
        return await self._dispatcher.start_child(self._parent, call, self._identities, is_taken)

    def _steer(self, child: Operation, message: str, occurrence: int | None) -> None:
        if occurrence and occurrence <= child.agent.steering.count(message):
            return
        if refusal := child.steering_refusal:
            raise WorkflowError(Code.AGENT_FAILED, f"The message was not sent, because the child {refusal}.")
        self._journal.append(events.AgentSteered(path=child.path, text=message))

    async def _await(self, request: agents.AwaitChild, child: Operation) -> None:
        await self._dispatcher.child_wakeup(self._parent).wait_for(lambda: child.path not in self._state.unsettled)
        if child.value:
            value = msgspec.Raw(await self._journal.unpack(child.value))
            outcome = {"ok": True, "value": self._dispatcher.onward.of_value(value)}
        else:
            outcome = {"ok": False, "error": child.error or _CANCELLED}
        await self._answer(request, {"id": request.id, **outcome})

    async def _child_named(self, name: str) -> Operation:
        if child := await self._dispatcher.find_child(self._parent, self._path_of(name)):
            return child
        raise WorkflowError(
            Code.UNKNOWN_AGENT_TYPE, f"You have no child {name[:200]!r}. Use an ID that your own `agent` call gave."
        )

    async def _answer(self, request: agents.ChildRequest, value: Json) -> None:
        await self._journal.durable()
        self.send(agents.ChildResponse(request.call, value))

    def _path_of(self, name: str) -> str:
        return f"{self._parent.path}/{name}"
