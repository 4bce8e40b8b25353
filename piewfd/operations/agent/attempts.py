"""`agent(prompt, options)`: up to `retries` + 1 attempts, each a Pi session of its own.

What to do next is read from the run's state, so the same code serves a new agent and one that a crash cut off.
"""

import dataclasses

import anyio

from piewf_protocol import events
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import Confined, Converse, Project
from piewfd.harnesses.pi.crashes import Crashes
from piewfd.harnesses.pi.exchange import HookFailed, HostLost
from piewfd.harnesses.pi.pool import OWNER
from piewfd.harnesses.preparation.resolver import AgentConfig, AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources, is_within, left_by
from piewfd.model.operation import Operation
from piewfd.operations.agent import turns
from piewfd.operations.agent.access import ModelAccess, Route
from piewfd.operations.agent.call import call_of
from piewfd.operations.agent.clock import Clock
from piewfd.operations.agent.conversation import converse
from piewfd.operations.agent.orders import equipped_order
from piewfd.operations.agent.request import AgentRequest
from piewfd.operations.agent.routes import routes_of
from piewfd.operations.agent.saving import Saver
from piewfd.operations.context import OperationContext
from piewfd.operations.shell.invocation import environment
from piewfd.store import layout
from piewfd.system.secrets import redact_failure

_WORTH_RETRYING = (Code.AGENT_FAILED, Code.AGENT_TIMEOUT, Code.RESULT_INVALID)


async def run_agent(request: AgentRequest, context: OperationContext, clock: Clock) -> Json:
    resolver, options, children, saver = context.resolver, request.options, context.children, Saver(context)
    if context.operation.agent.prepared is None:
        await turns.inherit_outfit(context, resolver)
    await _prepare(request, context, resolver)
    prepared = context.operation.agent.prepared
    assert prepared
    children.check_tools((await context.read(prepared.resources, AgentResources)).tools)
    access = context.model_access(await routes_of(prepared, options, resolver))
    while True:
        try:
            value = await _attempt(request, context, resolver, clock, access, saver)
            break
        except HookFailed:
            raise
        except WorkflowError as error:
            if error.code not in _WORTH_RETRYING or len(context.operation.agent.attempts) > options.retries:
                raise
            await children.cancel()
            context.emit(events.AgentRetrying(path=context.path, error=redact_failure(error.failure, context.env)))
    if context.operation.request.turn:
        await turns.mark_end(context)
    return value


async def _prepare(request: AgentRequest, context: OperationContext, resolver: AgentConfigResolver) -> None:
    within = await _ceiling_from(parent, context) if (parent := context.parent_agent) else None
    # A child that a retry carries over may find that its parent has less than it had.
    if (prepared := context.operation.agent.prepared) and (
        within is None or is_within((await _outfit_of(prepared, context)).resources, within.resources)
    ):
        return
    outfit = await resolver.outfit(request.written, within=within, cwd=context.cwd)
    context.emit(
        events.AgentPrepared(
            path=context.path,
            model=outfit.model,
            thinking=outfit.thinking,
            resources=context.pack(outfit.resources, repeats=True),
            label=outfit.label,
            role=outfit.role,
            named=outfit.named,
        )
    )


async def _ceiling_from(parent: Operation, context: OperationContext) -> AgentConfig:
    assert parent.agent.prepared
    outfit = await _outfit_of(parent.agent.prepared, context)
    setup = next((attempt.set_up for attempt in reversed(parent.agent.attempts) if attempt.set_up), None)
    return dataclasses.replace(outfit, resources=left_by(setup, outfit.resources)) if setup else outfit


async def _outfit_of(prepared: events.AgentPrepared, context: OperationContext) -> AgentConfig:
    resources = await context.read(prepared.resources, AgentResources)
    return AgentConfig(prepared.model, prepared.thinking, resources, prepared.label, prepared.role)


async def _attempt(
    request: AgentRequest,
    context: OperationContext,
    resolver: AgentConfigResolver,
    clock: Clock,
    access: ModelAccess,
    saver: Saver,
) -> Json:
    """One session, which goes on after its host dies or a person restarts it."""

    async def start() -> Converse:
        await context.children.come_back()
        project = await resolver.project()
        await access.enter()
        return await _start(request, context, project, resolver, access.route, saver)

    crashes = Crashes()
    while not crashes.are_too_many:
        order = await start()
        env = {**context.env, OWNER: context.process_tag} if crashes.call_for_isolation else context.env
        crashes.begin()
        try:
            async with resolver.catalog.host(env) as host:
                with context.until_restarted():
                    return await converse(context, host, order, start, request.options.timeout_ms, clock, access, saver)
            await context.end_processes()
        except HostLost as lost:
            crashes.note()
            cause = str(lost)
        finally:
            saver.sync_transcript()
    raise WorkflowError(
        Code.AGENT_FAILED,
        f"Pi crashed {crashes.in_a_row} times under this agent. If an extension is to blame, "
        f"turn it off with an `extensions` selector. {cause}",
    )


async def _start(
    request: AgentRequest,
    context: OperationContext,
    project: Project,
    resolver: AgentConfigResolver,
    route: Route,
    saver: Saver,
) -> Converse:
    """Log where the session is kept before it exists, so that no session is ever lost track of."""
    agent, prepared = context.operation, context.operation.agent.prepared
    assert prepared
    errors = [attempt.error for attempt in agent.agent.attempts if attempt.error]
    number = len(errors) + 1
    notes = context.relocation_notes() + ([_retry_note(number, str(errors[-1]))] if errors else [])
    notes += context.check_budget(launch=number > len(agent.agent.attempts)) + agent.agent.steering + saver.notes
    transcript, continuation = layout.transcript(agent.number, number), None
    if agent.agent.starts_from:
        transcript, continuation = (
            await turns.transcript_to_extend(context, agent.agent.starts_from),
            turns.continuation(context, agent.agent.starts_from, number),
        )
    section = continuation.section if continuation else None
    saved = 0 if number > len(agent.agent.attempts) and not agent.agent.starts_from else None
    context.emit(
        events.AgentStarted(path=context.path, attempt=number, transcript=transcript, section=section, saved=saved)
    )
    if saved is None or agent.agent.has_unsaved_edits:  # it goes on from earlier work
        await saver.save()
    await context.flush()
    resources = (await _outfit_of(prepared, context)).resources
    for lost in await resolver.lost_extensions(resources):  # only a recovery gets this far without one
        resolver.warn(f"{lost} is gone from Pi, so agents that began with it go on without.")
    order = await equipped_order(resources, resolver)
    return order(
        project=project,
        cwd=context.cwd,
        env=environment(context),
        session_file=str(context.directory / transcript),
        prompt=request.prompt,
        notes=notes,
        model=route.model,
        thinking=route.thinking,
        output_schema=request.options.schema,
        continuation=continuation,
        call=await call_of(request, context, project, resources, resolver),
        confined=await _confined(context),
        worktree=context.worktree_paths,
        has_tool_hooks=context.tool_hooks is not None,
    )


async def _confined(context: OperationContext) -> Confined | None:
    confinement = context.sandbox
    only_reads = context.operation.policy.read_only
    if (bwrap := await (confinement.of_reading() if only_reads else confinement.of_work(context.worktree))) is None:
        return None
    workspace = await anyio.to_thread.run_sync(confinement.workspace, context.worktree)
    return Confined(bwrap.options(), str(workspace), bwrap.network)


def _retry_note(number: int, error: str) -> str:
    return (
        f"This is attempt {number} at the task. Files are as the last attempt left them. "
        f"It ended with: {' '.join(error.split())[:2000]}"
    )
