"""Moves an agent's session between the background and people's terminals. Only one of them has it open at a time."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import anyio
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.agents import Display, SessionRequest
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.terminal import Open, Release
from piewfd.harnesses.harness import SessionLost, Terminal
from piewfd.operations.agent.access import Deferred
from piewfd.operations.agent.terminal import panes
from piewfd.operations.agent.terminal.requests import AttachRequest, AttachRequested
from piewfd.operations.context import OperationContext, OverBudget
from piewfd.system.secrets import redact_failure

_RECONNECT_SECONDS = 10  # How long a terminal has to find a new daemon.
_PANE_SECONDS = 30  # Herdr starts the person's shell first.


@dataclass(frozen=True)
class Handover:
    """Runs a session in a terminal while one asks for it, and in the background otherwise."""

    context: OperationContext
    next_request: Callable[[], Awaitable[SessionRequest]]
    run_session: Callable[[SessionRequest, Terminal | None], Awaitable[Json]]

    async def run(self, request: SessionRequest) -> Json:
        """Return the session's result. It is closed and resumed each time that it moves."""
        held = await self._wait_for_terminal()
        while True:
            if attach := self.context.attach_requests.get(self.context.path):
                value = await self._run_attached(attach, request, held=held)
                if attach.released == "answered":
                    return value
            else:
                with suppress(AttachRequested):
                    return await self.run_session(request, None)
            request, held = await self.next_request(), True

    async def _wait_for_terminal(self) -> bool:
        """Wait for a terminal that is reconnecting, or for a new pane. Return whether a person is to control it."""
        context, before = self.context, self.context.operation.agent.attachment
        if before:
            await context.harness.close_terminal(context.process_tag)
            if not await context.attach_requests.wait_for(context.path, _RECONNECT_SECONDS):
                context.emit(events.AgentReleased(path=context.path, reason="lost"))
        if context.attach_requests.get(context.path):
            return before != "working"
        return not (panes.is_for_every_agent(context.config.settings, context.env) and await self._open_pane())

    async def _open_pane(self) -> bool:
        context = self.context
        try:
            context.harness.require("attach")
            await panes.open_in_background(context.env, context.run_id, context.launch_folder, context.operation)
        except WorkflowError as error:
            context.warn(f"Agents run in the background instead. {error.failure.message}")
            return False
        if not (arrived := await context.attach_requests.wait_for(context.path, _PANE_SECONDS)):
            context.warn(f"An agent's pane did not start in {_PANE_SECONDS} seconds, so it runs in the background.")
        return arrived

    async def _run_attached(self, attach: AttachRequest, request: SessionRequest, *, held: bool) -> Json:
        """Run the session in a terminal, then release that. A cancellation does not, as the terminal will reconnect."""
        context = self.context

        async def run_in_terminal(program: Open) -> None:
            attach.to_open = program
            context.emit(events.AgentAttached(path=context.path, held=held))
            await context.flush()  # A new daemon must know to look for that process.

        def release(reason: Release) -> None:
            attach.released = reason
            context.emit(events.AgentReleased(path=context.path, reason=reason))

        request = replace(request, display=Display(panes.title_of(context.run_id, context.operation), held))
        try:
            with anyio.CancelScope() as attach.scope:
                value = await self.run_session(request, Terminal(attach.env, attach.socket_folder, run_in_terminal))
                release("answered")
                return value
            release("lost")
        except SessionLost:
            release("lost")
        except (OverBudget, Deferred) as pause:
            release("budget" if isinstance(pause, OverBudget) else "deferred")
            raise
        except WorkflowError as error:
            # A failure under a person's control, or because the session is not local, does not use up an attempt.
            fails_attempt = context.operation.agent.attachment == "working" and error.code != Code.INVALID_STATE
            if error.code == Code.CANCELLED:
                release("left")
            else:
                attach.error = redact_failure(error.failure, context.env)
                release("failed")
                if fails_attempt:
                    raise
        return None
