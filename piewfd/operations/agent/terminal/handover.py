"""Passes one agent's session between the run's host and people's terminals. Only one of them has it open at a time."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

import anyio
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import Converse, Display
from piewf_protocol.terminal import Release
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.harnesses.pi.host import Host
from piewfd.operations.agent.access import Deferred
from piewfd.operations.agent.terminal import panes
from piewfd.operations.agent.terminal.guest import end_guest, guest_host
from piewfd.operations.agent.terminal.visits import AttachRequest
from piewfd.operations.context import OperationContext, OverBudget
from piewfd.system.secrets import redact_failure

_RETURN_SECONDS = 10  # for a terminal to find a new daemon
_PANE_SECONDS = 30  # Herdr starts the person's shell first

Start = Callable[[], Awaitable[Converse]]
Talk = Callable[[Host, Converse], Awaitable[Json]]


class AttachRequested(Exception):
    """Ends a conversation in the run's host, because a terminal has asked for the agent."""


class Handover:
    def __init__(self, context: OperationContext, pi: Host, talk: Talk) -> None:
        self._context = context
        self._visits = context.attach_requests
        self._pi = pi
        self._talk = talk

    async def converse(self, order: Converse, start: Start) -> Json:
        held = await self._expect_terminal()
        while True:
            if visit := self._visits.to(self._context.path):
                display = Display(panes.title_of(self._context.run_id, self._context.operation), held)
                value = await self._lend(visit, replace(order, display=display))
                if visit.released == "answered":
                    return value
            else:
                with suppress(AttachRequested):
                    return await self._talk(self._pi, order)
            order, held = await start(), True

    async def _expect_terminal(self) -> bool:
        """Waits for one that had the agent until an interruption, or that is due. Tells whether it is a person's."""
        context, before = self._context, self._context.operation.agent.attachment
        if before:
            await end_guest(context)
            if not await self._visits.arrival(context.path, _RETURN_SECONDS):
                context.emit(events.AgentReleased(path=context.path, reason="lost"))
        if self._visits.to(context.path):
            return before != "working"
        return not (panes.is_for_every_agent(context.config.settings, context.env) and await self._open_pane())

    async def _open_pane(self) -> bool:
        context = self._context
        try:
            await panes.open_apart(context.env, context.run_id, context.launch_folder, context.operation)
        except WorkflowError as error:
            context.warn(f"Agents work out of sight. {error.failure.message}")
            return False
        if not (arrived := await self._visits.arrival(self._context.path, _PANE_SECONDS)):
            context.warn(f"An agent's pane did not start in {_PANE_SECONDS} seconds, so it works out of sight.")
        return arrived

    async def _lend(self, visit: AttachRequest, order: Converse) -> Json:
        """Being cut off releases nothing, since the terminal is then expected back."""
        try:
            with anyio.CancelScope() as visit.presence:
                value = await self._talk_in_terminal(visit, order)
                self._release(visit, "answered")
                return value
            self._release(visit, "lost")
        except HostLost:
            self._release(visit, "lost")
        except OverBudget:
            self._release(visit, "budget")
            raise
        except Deferred:
            self._release(visit, "deferred")
            raise
        except WorkflowError as error:
            # What goes wrong in a person's hands, or for want of a local session, costs the agent no attempt.
            is_its_own = self._context.operation.agent.attachment == "working" and error.code != Code.INVALID_STATE
            if error.code == Code.CANCELLED:
                self._release(visit, "left")
            else:
                visit.error = redact_failure(error.failure, self._context.env)
                self._release(visit, "failed")
                if is_its_own:
                    raise
        return None

    async def _talk_in_terminal(self, visit: AttachRequest, order: Converse) -> Json:
        assert order.display
        context = self._context
        announce = partial(context.emit, events.AgentAttached(path=context.path, held=order.display.held))
        async with guest_host(context, visit, announce) as guest, AsyncExitStack() as kept:
            if keep := self._pi.keeping.get(order.project.keeper):
                await kept.enter_async_context(guest.exchange(keep))
            await context.flush()  # a new daemon must know to look for that Pi
            return await self._talk(guest, order)

    def _release(self, visit: AttachRequest, reason: Release) -> None:
        visit.released = reason
        self._context.emit(events.AgentReleased(path=self._context.path, reason=reason))
