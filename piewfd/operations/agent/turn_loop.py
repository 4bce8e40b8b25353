"""The turn loop of an open session: it logs the session's events, replies to its requests, and saves its progress."""

from collections import Counter
from dataclasses import dataclass, field

import anyio
import msgspec

from piewf_protocol import agents, events
from piewf_protocol.base import Json
from piewf_protocol.budget import Accounting
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.transport import LOCAL
from piewfd.harnesses.harness import AgentSession, error_of
from piewfd.model.progress import READ_ONLY_TOOLS
from piewfd.operations.agent.access import ModelAccess
from piewfd.operations.agent.terminal.requests import AttachRequested
from piewfd.operations.agent.timeout import PausableTimeout
from piewfd.operations.agent.turn_limits import TurnLimits
from piewfd.operations.context import OperationContext, OverBudget
from piewfd.settings.schema import misquoted_places, validation_error
from piewfd.system.clock import now

_ACTIVITY_MS = 60_000
_ACTIVITY_SHARE = 0.01  # of a stall limit, which is therefore as exact as this
_STEERED = (
    "The result was not accepted yet, because a new message for you has arrived. "
    f"Read it and act on it, then call {agents.RESULT_TOOL} again."
)


@dataclass
class TurnLoop:
    """Drives one open session to its result."""

    context: OperationContext
    request: agents.SessionRequest
    session: AgentSession
    time_limit: PausableTimeout
    access: ModelAccess
    limits: TurnLimits
    _steers_handed_over: int = field(default=0, init=False)
    """How many steering messages a custom transport has been given. It decides by itself when they are read."""
    _is_request_paid: bool = field(default=False, init=False)
    """Whether the request in flight has cost anything yet."""

    async def run(self) -> Json:
        """Handle events until the session has its final result, and return that."""
        if self.session.has_setup:
            await self._wait_for_setup()
        sent_notes = Counter(self.request.notes)
        with self.time_limit.running():
            if self._is_held:
                self.time_limit.stop()
            while not isinstance(event := await self.session.receive(), agents.Answered):
                await self._handle(event, sent_notes)
        if self._has_unread_steering:  # After a crash, a session may hold a result that the log lacks.
            self._warn_of_unread_steering()
        return event.value

    def log_spending(self, total: Accounting | None) -> bool:
        """Log the part of the session's total that the log lacks, even after a crash. Return whether there was any."""
        logged = self.context.operation.agent.attempts[-1].in_session
        if total is None or (total.tokens <= logged.tokens and total.cost <= logged.cost + 1e-9):
            return False
        self.context.emit(events.AgentSpent(path=self.context.path, spent=total - logged))
        return True

    @property
    def _is_held(self) -> bool:
        """Whether a person controls the agent in a terminal. Neither the timeout nor the governor applies then."""
        return self.context.operation.agent.attachment == "held"

    @property
    def _has_unread_steering(self) -> bool:
        progress = self.context.operation.agent
        return len(progress.steering) > max(progress.steers_read, self._steers_handed_over)

    async def _wait_for_setup(self) -> None:
        context, event = self.context, await self.session.receive()
        if isinstance(event, agents.Failed):
            raise error_of(event)
        assert isinstance(event, agents.SetUp)
        context.emit(events.AgentSetUp(path=context.path, **msgspec.structs.asdict(event)))
        if event.transport != LOCAL and (self.request.sandbox or self.request.has_tool_hooks):
            context.warn(f"What the transport {event.transport} runs by itself is outside the sandbox and tool hooks.")

    async def _handle(self, event: agents.SessionEvent, sent_notes: Counter[str]) -> None:
        context, path, session = self.context, self.context.path, self.session
        match event:
            case agents.Opened():
                self._log_opening(event)
            case agents.Metered():
                self._is_request_paid |= self.log_spending(event.spent)
            case agents.SystemPrompt():
                context.emit(events.AgentPrompted(path=path, system_prompt=context.pack(event.text, repeats=True)))
            case agents.Responding():
                self.access.responding()
            case agents.Active():
                self._log_activity()
            case agents.Replied():
                read = (sent_notes & Counter(context.operation.agent.steering)).total()
                context.emit(events.AgentReplied(path=path, text=context.pack(event.text), steers_read=read))
                self.log_spending(event.spent)
                self.access.replied()
            case agents.Refused():
                self._is_request_paid |= self.log_spending(event.spent)
                is_governed = await self.access.refused(event, paid=self._is_request_paid)
                session.send(agents.Retry() if is_governed and not self._is_held else agents.Proceed())
            case agents.Gate():
                self._is_request_paid = False
                await self._open_gate(event, sent_notes)
            case agents.Warned():
                context.warn(event.message)
            case agents.Held():
                self.time_limit.stop()
                context.emit(events.AgentAttached(path=path, held=True))
            case agents.ToolStarted():
                context.emit(events.ToolStarted(path=path, call=event.call, name=event.name, file=event.file))
            case agents.ToolEnded():
                context.emit(events.ToolEnded(path=path, call=event.call, failed=event.failed, digest=event.digest))
            case agents.ToolUse():
                assert context.tool_hooks
                session.send(agents.Verdict(await context.tool_hooks.check(context, event)))
            case agents.Proposed():
                session.send(await self._judge(event))
            case agents.Failed():
                raise self.access.after_failure(error_of(event))

    def _log_activity(self) -> None:
        """Log a sign of life, but only as often as it takes for the agent not to seem stalled."""
        context = self.context
        interval = min(_ACTIVITY_MS, context.stall_ms * _ACTIVITY_SHARE) if context.stall_ms else _ACTIVITY_MS
        if now() - context.operation.last_event_at >= interval:
            context.emit(events.AgentActive(path=context.path))

    async def _judge(self, proposed: agents.Proposed) -> agents.Verdict:
        """Accept a valid result, unless the agent has steering to read and a turn in which to read it."""
        context, schema, value = self.context, self.request.output_schema, proposed.value
        if schema is not None and (error := await anyio.to_thread.run_sync(validation_error, schema, value)):
            return agents.Verdict(error, misquoted=await anyio.to_thread.run_sync(misquoted_places, schema, value))
        if proposed.is_steered or self._has_unread_steering:
            if self._may_take_turn():
                context.emit(events.AgentPostponed(path=context.path, value=context.pack(value)))
                return agents.Verdict(_STEERED, is_postponed=True)
            self._warn_of_unread_steering()
        context.emit(events.AgentAnswered(path=context.path))
        return agents.Verdict(None)

    def _warn_of_unread_steering(self) -> None:
        title = self.context.operation.caption
        self.context.warn(f"`{title}` had no turn left in which to read its last steering, so its result stands.")

    def _may_take_turn(self) -> bool:
        try:
            self.context.check_budget(launch=False)
        except OverBudget:
            return False
        return self._is_held or not self.limits.error()

    def _log_opening(self, event: agents.Opened) -> None:
        logged = self.context.operation.agent.attempts[-1].in_session
        self.context.emit(
            events.AgentOpened(
                path=self.context.path,
                session_id=event.session_id,
                thinking=event.thinking,
                transport=event.transport,
                locator=event.locator,
                forgotten=logged - event.spent if event.spent.tokens < logged.tokens else None,
            )
        )
        self.log_spending(event.spent)
        if self._is_held:
            self.access.between_requests()

    async def _open_gate(self, gate: agents.Gate, sent_notes: Counter[str]) -> None:
        """Let the session proceed once its limits, the governor and the budget allow it, and pass on any new notes."""
        context, is_turn = self.context, gate.before == "turn"
        if is_turn:
            with self.time_limit.paused():
                await save_progress(context)
        if not self._is_held and (error := self.limits.error(needs_turn=is_turn)):
            raise error
        if is_turn and not self._is_held:
            context.check_budget(launch=False)  # Do not wait for the governor if the budget will stop the agent.
            with self.time_limit.paused():
                await self.access.before_turn(gate.prefixes)
        else:
            self.access.between_requests()
        if not is_turn and not (gate.tools and READ_ONLY_TOOLS.issuperset(gate.tools)):
            with self.time_limit.paused():
                await context.before_tools()
        await context.flush()  # Nothing more is spent while the log cannot be written.
        notes = Counter(context.check_budget(launch=False) + context.operation.agent.steering)
        notes.update([] if self._is_held else self.limits.notes())
        if is_turn and not self.request.display and context.attach_requests.get(context.path):
            raise AttachRequested
        for text in (notes - sent_notes).elements():
            self.session.send(agents.Steer(text))
        sent_notes |= notes
        if self.limits.attempt.transport != LOCAL:
            self._steers_handed_over = len(context.operation.agent.steering)
        self.session.send(agents.Proceed())


async def save_progress(context: OperationContext) -> None:
    """Put the agent's transcript and edits on disk and log that, so that the two still agree after a power cut."""
    progress, attempt = context.operation.agent, context.operation.agent.attempts[-1]
    file = context.directory / attempt.transcript
    length = await anyio.to_thread.run_sync(lambda: file.stat().st_size if file.exists() else 0)
    if progress.has_unsaved_edits:
        try:
            await context.save_files()
        except WorkflowError as error:
            if error.code not in (Code.WORKTREE_FAILED, Code.STORAGE_FAILED):
                raise
            return  # A power cut then goes back to the previous save. The final commit reports the error.
    elif length == attempt.saved:
        return
    schedule_transcript_sync(context)
    context.emit(events.AgentSaved(path=context.path, length=length))


def schedule_transcript_sync(context: OperationContext) -> None:
    """Have the latest attempt's transcript synced to disk before the next event is."""
    context.sync_with_next_event(context.operation.agent.attempts[-1].transcript)
