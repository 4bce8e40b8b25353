"""The handler of `agent(prompt, options)`, which makes up to `retries` + 1 attempts, each with a session of its own.

The next step is always read from the operation's logged progress, so one code path serves new and recovered agents.
"""

import dataclasses
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

import anyio
import msgspec

from piewf_protocol import events
from piewf_protocol.agents import SPAWN_TOOL, Answered, SessionRequest, ToolSandbox
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewfd.harnesses.harness import HookFailed, SessionContext, SessionLost, Terminal
from piewfd.harnesses.options import AgentOptions, agent_options
from piewfd.harnesses.preparation.resolver import AgentConfig, AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources, after_setup, is_within
from piewfd.operations.agent import handles
from piewfd.operations.agent.access import Deferred, ModelAccess, routes_of
from piewfd.operations.agent.children import refuse_children
from piewfd.operations.agent.terminal.handover import Handover
from piewfd.operations.agent.timeout import PausableTimeout, TimedOut
from piewfd.operations.agent.turn_limits import TurnLimits
from piewfd.operations.agent.turn_loop import TurnLoop, save_progress, schedule_transcript_sync
from piewfd.operations.context import OperationContext
from piewfd.operations.handler import Handler
from piewfd.operations.local import LocalContext
from piewfd.operations.remote.wire import not_remote
from piewfd.operations.samples import sample
from piewfd.operations.shell.invocation import environment
from piewfd.settings.options import seconds
from piewfd.store import layout
from piewfd.system.secrets import redact_failure

_LIMITS = (Code.AGENT_LOOPING, Code.AGENT_TIMEOUT, Code.AGENT_TURN_LIMIT, Code.RESULT_INVALID)
_RETRYABLE = (Code.AGENT_FAILED, *_LIMITS)
_POWER_CUT = (
    "The machine stopped while you were working, and what you did after this point is missing from the conversation. "
    "Some of it may still have taken effect, so check before you repeat anything that is not safe to do twice."
)


class AgentRequest(NamedTuple):
    """The typed request of an `agent()` call."""

    prompt: str
    options: AgentOptions
    written: dict[str, Json]
    """The options as the call wrote them, including those that belong to extensions."""


class AgentHandler(Handler[AgentRequest, OperationContext]):
    """Runs an agent until it has a result, and returns that: text, or a value that fits its `outputSchema`."""

    pool = "agents"
    may_run_remotely = logs_start = True

    def __init__(self, subject: str, options: dict[str, Json], context: OperationContext) -> None:
        super().__init__(subject, options, context)
        self._timeout = PausableTimeout(seconds(self.request.options.timeout_ms))

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> AgentRequest:
        return AgentRequest(subject, agent_options(options), options)

    def check_remote(self) -> None:
        refuse_children(self.request.options.tools)
        if self.context.parent_agent:
            raise not_remote("A child agent", "Start it from the script")

    async def start(self) -> None:
        await self.context.children.resume()

    async def run(self) -> Json:
        try:
            value = await self._run_attempts()
        except WorkflowError as error:
            if error.code != Code.STORAGE_FAILED:  # The agent continues once the disk has space.
                await self.context.children.cancel()
            raise
        await self.context.children.cancel()
        return value

    async def simulate(self) -> Json:
        context = self.context
        if isinstance(context, LocalContext) and context.has_harness:
            model, thinking = await context.resolver.likely_model(self.request.written)
        else:
            model, thinking = context.resolver.model_as_named(self.request.options.model)
        resources = context.pack(AgentResources([], [], [], []))
        context.emit(events.AgentPrepared(path=context.path, model=model, thinking=thinking, resources=resources))
        await context.flush()  # A real agent does too, so a dry run puts the same load on the engine.
        if (schema := self.request.options.schema) is not None:
            return await anyio.to_thread.run_sync(sample, schema)
        return self.simulated_text()

    def simulated_text(self) -> str:
        return f"[Simulated] Response {self.context.operation.number}"

    async def _run_attempts(self) -> Json:
        """Resolve the agent's configuration, and make attempts until one has a result or no retry is left."""
        request, context, resolver = self.request, self.context, self.context.resolver
        _require_capabilities(request.options, context)
        prepared = await _prepare(request, context)
        resources = await context.read(prepared.resources, AgentResources)
        context.children.check_tools(resources.tools)
        if SPAWN_TOOL in resources.tools:  # The settings or a role can turn it on too.
            context.harness.require("children")
        access = context.model_access(await routes_of(prepared, request.options, resolver))
        while True:
            try:
                value = await _Attempt(request, context, resolver, resources, self._timeout, access).run()
                break
            except WorkflowError as error:
                if error.code in _LIMITS and (postponed := context.operation.agent.postponed):
                    value = await _accept_postponed(postponed, error, context)
                    break
                is_retryable = error.code in _RETRYABLE and not isinstance(error, HookFailed)
                if not is_retryable or len(context.operation.agent.attempts) > request.options.retries:
                    raise
                await context.children.cancel()
                context.emit(events.AgentRetrying(path=context.path, error=redact_failure(error.failure, context.env)))
        if context.operation.request.turn:
            await handles.log_turn_end(context)
        return value


async def _accept_postponed(result: events.Payload, limit: WorkflowError, context: OperationContext) -> Json:
    """Fall back on the result that an agent gave before it read its steering, which is valid and paid for."""
    context.emit(events.AgentAnswered(path=context.path))
    context.warn(
        f"`{context.operation.caption}` did not finish what its steering asked ({limit.code}), so its earlier result "
        "stands. Any edits that it made since then are kept."
    )
    return msgspec.json.decode(await context.unpack(result))


def _require_capabilities(options: AgentOptions, context: OperationContext) -> None:
    """Refuse an agent whose harness would have to ignore one of its options or one of the run's limits."""
    context.harness.require_for(options)
    if context.operation.request.turn:
        context.harness.require("handles")
    if context.has_budget:
        context.harness.require("budgets")
    if context.sandbox.is_on:
        context.harness.require("sandbox")
    if context.tool_hooks:
        context.harness.require("tool hooks")


async def _prepare(request: AgentRequest, context: OperationContext) -> events.AgentPrepared:
    """Return the agent's logged configuration. Resolve and log one if it has none, or has more than its parent."""
    resolver, progress = context.resolver, context.operation.agent
    if progress.prepared is None:
        await handles.inherit_config(context)
    parent = await _parent_config(context)
    if (logged := progress.prepared) and (
        parent is None or is_within(await context.read(logged.resources, AgentResources), parent.resources)
    ):
        return logged
    config = await resolver.resolve(request.written, parent=parent, cwd=context.cwd)
    prepared = events.AgentPrepared(
        path=context.path,
        model=config.model,
        thinking=config.thinking,
        resources=context.pack(config.resources, repeats=True),
        label=config.label,
        role=config.role,
        named=config.named,
        max_turns=config.max_turns,
    )
    context.emit(prepared)
    return prepared


async def _parent_config(context: OperationContext) -> AgentConfig | None:
    """Return the parent agent's configuration, without what its setup hooks removed."""
    if not (parent := context.parent_agent):
        return None
    prepared = parent.agent.prepared
    assert prepared
    resources = await context.read(prepared.resources, AgentResources)
    setup = next((attempt.set_up for attempt in reversed(parent.agent.attempts) if attempt.set_up), None)
    return AgentConfig(prepared.model, prepared.thinking, after_setup(setup, resources) if setup else resources)


@dataclasses.dataclass
class _Attempt:
    """One session, which is resumed when its process is lost, a person restarts it, or it moves to a terminal."""

    request: AgentRequest
    context: OperationContext
    resolver: AgentConfigResolver
    resources: AgentResources
    time_limit: PausableTimeout
    access: ModelAccess
    crashes: int = 0
    turn_loop: TurnLoop | None = None

    @property
    def _limits(self) -> TurnLimits:
        progress = self.context.operation.agent
        assert progress.prepared
        return TurnLimits(progress.attempts[-1], self.request.options.max_turns or progress.prepared.max_turns)

    async def run(self) -> Json:
        while True:
            request = await self._start()
            try:
                with self.context.until_restarted():
                    return await self._run_within_timeout(request)
                await self.context.end_processes()
            except SessionLost as lost:
                self.crashes = lost.crashes
            finally:
                schedule_transcript_sync(self.context)

    async def _run_within_timeout(self, request: SessionRequest) -> Json:
        is_deferred = False
        try:
            with suppress(TimedOut):
                return await Handover(self.context, self._start, self._run_session).run(request)
        except Deferred:
            is_deferred = True
            raise
        finally:
            if not is_deferred:  # Waiting for the provider does not give the agent more time.
                self.time_limit.reset()
        if self.turn_loop and isinstance(outcome := self.turn_loop.session.outcome, Answered):
            return outcome.value  # The result arrived while the session was being closed.
        await self.context.end_processes()
        raise WorkflowError(
            Code.AGENT_TIMEOUT,
            f"The agent had no result after {self.request.options.timeout_ms} ms. "
            "Raise its `timeoutMs`, or ask for less.",
        )

    async def _run_session(self, request: SessionRequest, terminal: Terminal | None) -> Json:
        context, self.turn_loop = self.context, None
        session_context = SessionContext(
            resolver=self.resolver,
            env=context.env,
            resources=self.resources,
            options=self.request.written,
            operation=context.operation,
            ancestors=context.ancestors,
            run_name=context.run_name,
            process_tag=context.process_tag,
            unpack=context.unpack,
            crashes=self.crashes,
            terminal=terminal,
            pause_timeout=self._held_up,
        )
        try:
            async with (
                context.harness.open(request, session_context) as opened,
                context.children.serving(opened, self.time_limit) as session,
            ):
                self.turn_loop = TurnLoop(context, request, session, self.time_limit, self.access, self._limits)
                return await self.turn_loop.run()
        finally:
            if self.turn_loop and (outcome := self.turn_loop.session.outcome):  # An aborted session costs money too.
                self.turn_loop.log_spending(outcome.spent)

    def _held_up(self, seconds_so_far: float) -> AbstractContextManager[None]:
        """Stop the timeout while other work blocks the session's process, and let no agent wait for its response."""
        self.access.between_requests()
        return self.time_limit.paused(seconds_so_far)

    async def _start(self) -> SessionRequest:
        """Wait for the governor, and build the session's request. Its file is logged first, so that none is lost."""
        context, progress = self.context, self.context.operation.agent
        resolver, resources = self.resolver, self.resources
        await context.children.reacquire_slot()
        await self.access.enter()
        route, errors = self.access.route, [attempt.error for attempt in progress.attempts if attempt.error]
        number = len(errors) + 1
        is_new = number > len(progress.attempts)
        notes = context.relocation_notes() + ([_retry_note(number, str(errors[-1]))] if errors else [])
        notes += context.check_budget(launch=is_new) + progress.steering
        notes += [_POWER_CUT for _ in range(context.operation.power_cuts)]
        transcript, continuation = layout.transcript(context.operation.number, number), None
        if progress.starts_from:
            transcript = await handles.transcript_to_extend(context, progress.starts_from)
            continuation = handles.continuation(context, progress.starts_from, number)
        section = continuation.section if continuation else None
        saved = 0 if is_new and not progress.starts_from else None
        context.emit(
            events.AgentStarted(path=context.path, attempt=number, transcript=transcript, section=section, saved=saved)
        )
        if saved is None or progress.has_unsaved_edits:  # It continues earlier work.
            await save_progress(context)
        await context.flush()
        for lost in await resolver.missing_extensions(resources):  # This can only happen after a recovery.
            resolver.warn(f"{lost} is gone from Pi, so agents that began with it continue without it.")
        return (await resolver.session_request(resources))(
            cwd=context.cwd,
            env=environment(context),
            session_file=str(context.directory / transcript),
            prompt=self.request.prompt,
            notes=notes + self._limits.notes(),
            is_out_of_turns=self._limits.error() is not None,
            model=route.model,
            thinking=route.thinking,
            output_schema=self.request.options.schema,
            continuation=continuation,
            sandbox=await _tool_sandbox(context),
            worktree=context.worktree_paths,
            has_tool_hooks=context.tool_hooks is not None,
        )


async def _tool_sandbox(context: OperationContext) -> ToolSandbox | None:
    sandbox, read_only = context.sandbox, context.operation.policy.read_only
    if (bwrap := await (sandbox.of_reading() if read_only else sandbox.of_work(context.worktree))) is None:
        return None
    workspace = await anyio.to_thread.run_sync(sandbox.workspace, context.worktree)
    return ToolSandbox(bwrap.options(), str(workspace), bwrap.network)


def _retry_note(number: int, error: str) -> str:
    return (
        f"This is attempt {number} at the task. Files are as the last attempt left them. "
        f"It ended with: {' '.join(error.split())[:2000]}"
    )
