"""Builds the first event of a run's retry. Nothing is stored here, so a plan is free."""

import dataclasses
import uuid

import msgspec
from msgspec.structs import replace

from piewf_protocol import __version__
from piewf_protocol.budget import Usage
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FORMAT, Ancestry, Checkout, RunCreated
from piewf_protocol.methods import Fork, Retry
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.context import Caller, LaunchContext, check_config_changes, launch_context
from piewfd.engine.launch.draft import NewRun, with_findings, with_program
from piewfd.engine.launch.language import ProgramSpec, Submission, ValidatedLaunch
from piewfd.engine.launch.source import read_source
from piewfd.engine.retry.family import ended_latest_of
from piewfd.engine.retry.inheritance import RetryDraft, inherit
from piewfd.engine.retry.planner import RetryPlanner
from piewfd.engine.supervisor import Supervisor
from piewfd.system.files import normalize_text
from piewfd.views.advice import ignored_edit_warning
from piewfd.workspaces.git import Git


async def draft_retry(
    request: Retry, source: StoredRun, caller: Caller, supervisor: Supervisor
) -> tuple[NewRun, RetryPlanner]:
    """Draft a retry, and return it with the plan of what it reuses."""
    latest = await ended_latest_of(source, supervisor)
    retry_draft, draft = await draft_successor(request, source, caller, supervisor)
    carried = Ancestry([], 0, latest.state.usage(), latest.state.budget.version)
    created = replace(retry_draft.created, budget=latest.state.budget.limits, ancestry=carried)
    retry_draft = dataclasses.replace(retry_draft, created=created, rerun=request.rerun)
    planner = await _best_inheritance(retry_draft, [latest, source], supervisor)
    return await with_plan(draft, planner), planner


async def draft_successor(
    request: Retry | Fork, source: StoredRun, caller: Caller, supervisor: Supervisor
) -> tuple[RetryDraft, NewRun]:
    """Draft a run like `source`, with its edit if there is one. It has inherited nothing yet."""
    state = source.state
    spec, revised, context = await _revise(request, source, caller, supervisor)
    git = Git(state.created.cwd, caller.env)
    created = replace(
        revised,
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        origin=state.created.origin or state.run_id,
        checkout=await _checkout(git, state.created),
        config=context.config_for_start(request, state.config),
        budget=state.budget.limits,
        parent_run_id=state.run_id,
        ancestry=Ancestry([], 0, Usage(), 1),
        idempotency_key=request.idempotency_key,
    )
    spec, new_run = await with_program(created, spec, context, supervisor.services.daemon_paths)
    return RetryDraft(new_run.created, spec, [], git), new_run


async def _checkout(git: Git, source: RunCreated) -> Checkout | None:
    """Return the repository as it is now. One that has appeared around a confined run may be of its making."""
    now, before = await git.checkout(), source.checkout
    return now if source.sandbox.provider == "local" or (now and before and now.root == before.root) else before


async def with_plan(draft: NewRun, planner: RetryPlanner) -> NewRun:
    """Complete a draft with its plan's first event. Refuse it if an agent to continue had what Pi no longer offers."""
    for warning in planner.earlier_runs.unreadable:
        draft.context.warn(warning)
    for operation in planner.state.unsettled.values():
        cached = planner.lineage.to_continue(operation.request)
        if cached and not cached.operation.remote and (prepared := cached.operation.agent.prepared):
            resources = await planner.value_from(cached.run_id, prepared.resources)
            await draft.context.require_resources(resources, operation.path)
    return dataclasses.replace(draft, created=planner.state.created)


async def _revise(
    request: Retry | Fork, source: StoredRun, caller: Caller, supervisor: Supervisor
) -> tuple[ProgramSpec, RunCreated, LaunchContext]:
    """Return the new run's program, the source's first event with that program's facts, and the new context."""
    created, earlier, spec = source.state.created, source.state.config, await supervisor.languages.spec_of(source)
    there, choices = dataclasses.replace(caller, cwd=created.cwd), caller.choices(earlier.choices)
    if request.script is None and request.script_path is None:
        # What completed need not be possible any more, so its calls are not checked again.
        context = await launch_context(
            there, choices, supervisor.services, has_agents=created.has_agents, is_dry=created.dry_run
        )
        if created.source_path and await _has_changed(created.source_path, spec.source):
            context.warn(ignored_edit_warning(created.source_path, request.method))
    else:
        args, script, path = msgspec.json.decode(spec.args), request.script, request.script_path
        if created.dialect == "claude":  # though the edited copy lies elsewhere
            choices = replace(choices, dialect="claude")
        edit = Submission(script, path, caller.cwd, there, choices, args, created.goal, created.dry_run, earlier=spec)
        validated = await _validated(edit, supervisor)
        # A retro that the earlier program asked for is the new one's to decide.
        created = replace(with_findings(created, validated), retro=created.retro and not spec.policy(created).retro)
        spec, context = dataclasses.replace(validated.spec, args=spec.args), validated.context
        spec.warn_of_edit(created, context, request.method)
    check_config_changes(earlier, context)
    return spec, created, context


async def _validated(submission: Submission, supervisor: Supervisor) -> ValidatedLaunch:
    """Validate an edit. Two scripts are in play, so an error names its file, as a graph's does already."""
    try:
        return (await supervisor.languages.validate(submission)).unwrap()
    except WorkflowError as error:
        fault, file = error.failure, submission.script_path
        if file and fault.line and error.code != Code.INVALID_GRAPH:
            raise WorkflowError.of(replace(fault, message=f"{file}: {fault.message}")) from None
        raise


async def _has_changed(path: str, source: str) -> bool:
    try:
        return normalize_text((await read_source(None, path, "/")).text) != normalize_text(source)
    except WorkflowError:
        return False


async def _best_inheritance(retry_draft: RetryDraft, bases: list[StoredRun], supervisor: Supervisor) -> RetryPlanner:
    """Plan against both the retried run and its latest retry, and return the plan that reuses more.

    People retry the first run again and again, meaning either "and then this" or "no, this instead".
    """
    is_edit = {base: retry_draft.spec != await supervisor.languages.spec_of(base) for base in bases}
    plans, refusals = [], []
    for base in sorted(is_edit, key=is_edit.__getitem__):  # of two that are worth the same, the first is taken
        try:
            plans.append(await inherit(retry_draft, base, supervisor))
        except WorkflowError as refusal:  # `rerun` may name what only one of them has
            refusals.append(refusal)
    if not plans:
        raise refusals[0]
    return max(plans, key=_reused_count)


def _reused_count(planner: RetryPlanner) -> int:
    return sum(not planner.lineage.earlier[path].operation.is_internal for path in planner.reused)
