"""`agent(prompt, options)`: up to `retries` + 1 attempts, each a Pi session of its own.

What to do next is read from the run's state, so the same code serves a new agent and one that a crash cut off.
"""

import dataclasses

import anyio

from piewf_protocol import events
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import Confined, Converse, InWorktree, Project
from piewfd.harnesses.options import AgentOptions
from piewfd.harnesses.pi.crashes import Crashes
from piewfd.harnesses.pi.exchange import HookFailed, HostLost
from piewfd.harnesses.pi.pool import OWNER
from piewfd.harnesses.preparation.resolver import AgentConfig, AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources, is_within, left_by
from piewfd.model.operation import Operation
from piewfd.operations.agent import turns
from piewfd.operations.agent.access import ModelAccess, Route
from piewfd.operations.agent.call import call_of
from piewfd.operations.agent.children import ChildAgents
from piewfd.operations.agent.conversation import converse
from piewfd.operations.agent.orders import equipped_order
from piewfd.operations.agent.routes import routes_of
from piewfd.operations.agent.saving import Saver
from piewfd.operations.job import Job
from piewfd.operations.shell.invocation import environment
from piewfd.store import layout
from piewfd.store.journal import Journal
from piewfd.system.secrets import redact_failure

_WORTH_RETRYING = (Code.AGENT_FAILED, Code.AGENT_TIMEOUT, Code.RESULT_INVALID)


async def run_agent(
    job: Job, options: AgentOptions, resolver: AgentConfigResolver, children: ChildAgents, saver: Saver
) -> Json:
    if job.operation.agent.prepared is None:
        await turns.inherit_outfit(job, resolver)
    await _prepare(job, resolver)
    assert job.operation.agent.prepared
    access = job.site.admission.access(job, await routes_of(job.operation.agent.prepared, options, resolver))
    while True:
        try:
            value = await _attempt(job, options, resolver, children, access, saver)
            break
        except HookFailed:
            raise
        except WorkflowError as error:
            if error.code not in _WORTH_RETRYING or len(job.operation.agent.attempts) > options.retries:
                raise
            await children.cancel()
            job.site.journal.append(
                events.AgentRetrying(path=job.path, error=redact_failure(error.failure, job.site.env))
            )
    if job.operation.request.turn:
        await turns.mark_end(job)
    return value


async def _prepare(job: Job, resolver: AgentConfigResolver) -> None:
    journal, parent = job.site.journal, job.site.state.parent_agent(job.operation.request)
    within = await _ceiling_from(parent, journal) if parent else None
    # A child that a retry carries over may find that its parent has less than it had.
    if (prepared := job.operation.agent.prepared) and (
        within is None or is_within((await _outfit_of(prepared, journal)).resources, within.resources)
    ):
        return
    outfit = await resolver.outfit(job.options, within=within, cwd=job.cwd)
    journal.append(
        events.AgentPrepared(
            path=job.path,
            model=outfit.model,
            thinking=outfit.thinking,
            resources=journal.pack(outfit.resources, repeats=True),
            label=outfit.label,
            role=outfit.role,
            named=outfit.named,
        )
    )


async def _ceiling_from(parent: Operation, journal: Journal) -> AgentConfig:
    assert parent.agent.prepared
    outfit = await _outfit_of(parent.agent.prepared, journal)
    setup = next((attempt.set_up for attempt in reversed(parent.agent.attempts) if attempt.set_up), None)
    return dataclasses.replace(outfit, resources=left_by(setup, outfit.resources)) if setup else outfit


async def _outfit_of(prepared: events.AgentPrepared, journal: Journal) -> AgentConfig:
    resources = await journal.read(prepared.resources, AgentResources)
    return AgentConfig(prepared.model, prepared.thinking, resources, prepared.label, prepared.role)


async def _attempt(
    job: Job,
    options: AgentOptions,
    resolver: AgentConfigResolver,
    children: ChildAgents,
    access: ModelAccess,
    saver: Saver,
) -> Json:
    """One session, which goes on after its host dies or a person restarts it."""

    async def start() -> Converse:
        await children.come_back()
        project = await resolver.project()
        await access.enter()
        return await _start(job, options, project, resolver, access.route, saver)

    crashes = Crashes()
    while not crashes.are_too_many:
        order = await start()
        env = {**job.site.env, OWNER: job.mark} if crashes.call_for_isolation else job.site.env
        crashes.begin()
        try:
            async with resolver.catalog.host(env) as host:
                with job.site.restarts.until_asked(job.path):
                    return await converse(job, host, order, start, options.timeout_ms, children, access, saver)
            await job.end_processes()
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
    job: Job, options: AgentOptions, project: Project, resolver: AgentConfigResolver, route: Route, saver: Saver
) -> Converse:
    """Log where the session is kept before it exists, so that no session is ever lost track of."""
    journal, agent, prepared = job.site.journal, job.operation, job.operation.agent.prepared
    assert prepared
    errors = [attempt.error for attempt in agent.agent.attempts if attempt.error]
    number = len(errors) + 1
    notes = [_retry_note(number, str(errors[-1]))] if errors else []
    notes += (
        job.site.admission.allow_model_work(launch=number > len(agent.agent.attempts))
        + agent.agent.steering
        + saver.notes
    )
    transcript, continuation = layout.transcript(agent.number, number), None
    if agent.agent.starts_from:
        notes = turns.notes_of_moves(job, agent.agent.starts_from) + notes
        transcript, continuation = (
            await turns.transcript_to_extend(job, agent.agent.starts_from),
            turns.continuation(job, agent.agent.starts_from, number),
        )
    section = continuation.section if continuation else None
    saved = 0 if number > len(agent.agent.attempts) and not agent.agent.starts_from else None
    journal.append(
        events.AgentStarted(path=job.path, attempt=number, transcript=transcript, section=section, saved=saved)
    )
    if saved is None or agent.agent.has_unsaved_edits:  # it goes on from earlier work
        await saver.save()
    await journal.durable()
    resources = (await _outfit_of(prepared, journal)).resources
    for lost in await resolver.lost_extensions(resources):  # only a recovery gets this far without one
        resolver.warn(f"{lost} is gone from Pi, so agents that began with it go on without.")
    order = await equipped_order(resources, resolver)
    return order(
        project=project,
        cwd=job.cwd,
        env=environment(job),
        session_file=str(journal.directory / transcript),
        prompt=job.subject,
        notes=notes,
        model=route.model,
        thinking=route.thinking,
        output_schema=options.schema,
        continuation=continuation,
        call=await call_of(job, project, resources, resolver),
        confined=await _confined(job),
        worktree=_in_worktree(job),
        has_tool_hooks=job.site.tool_hooks is not None,
    )


async def _confined(job: Job) -> Confined | None:
    confinement = job.site.confinement
    only_reads = job.operation.policy.read_only
    if (bwrap := await (confinement.of_reading() if only_reads else confinement.of_work(job.worktree))) is None:
        return None
    workspace = await anyio.to_thread.run_sync(confinement.workspace, job.worktree)
    return Confined(bwrap.options(), str(workspace), bwrap.network)


def _in_worktree(job: Job) -> InWorktree | None:
    if (worktree := job.worktree) is None:
        return None
    return InWorktree(worktree.root, job.site.state.checkout_of(worktree), str(job.site.daemon_paths.store))


def _retry_note(number: int, error: str) -> str:
    return (
        f"This is attempt {number} at the task. Files are as the last attempt left them. "
        f"It ended with: {' '.join(error.split())[:2000]}"
    )
