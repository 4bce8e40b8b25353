"""Builds the first event of a retry or a fork. Nothing is stored here, so planning has no effects.

A fork is a retry of a run's log up to some point, with worktrees of its own. A family is a run and all its retries, of
which only one is live at a time. A fork starts a family of its own.
"""

import dataclasses
import re
import uuid
from contextlib import suppress

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import __version__, events
from piewf_protocol.budget import Usage
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import FORMAT, Ancestry, Checkout, Event, ForkPoint, RunCreated, Worktree
from piewf_protocol.methods import Fork, Retry
from piewf_protocol.states import ENDED
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.context import Caller, LaunchContext, check_config_changes, launch_context
from piewfd.engine.launch.draft import NewRun, with_findings, with_program
from piewfd.engine.launch.language import ProgramSpec, Submission, ValidatedLaunch
from piewfd.engine.launch.source import read_source
from piewfd.engine.retry.planner import RetryDraft, RetryPlanner, inherit
from piewfd.engine.supervisor import Supervisor
from piewfd.model.state import RunState
from piewfd.system.files import normalize_text
from piewfd.views.advice import ignored_edit_warning, step
from piewfd.views.points import SettledPaths, choices, find, points_in
from piewfd.workspaces.git import Git

_NUMBER = re.compile("-?[0-9]{1,18}")


async def draft_retry(
    request: Retry, source: StoredRun, caller: Caller, supervisor: Supervisor
) -> tuple[NewRun, RetryPlanner]:
    """Draft a retry, and return it with the plan of what it reuses."""
    latest = await ended_latest_of(source, supervisor)
    draft = await _draft_successor(request, source, caller, supervisor)
    cuts = earlier.cuts if (earlier := latest.state.created.ancestry) else []
    # Each run lists all those before it. In format 1 it could leave out some, which may be the source's.
    runs = [*dict.fromkeys([*latest.lineage_ids[:-1], *source.lineage_ids, latest.state.run_id])]
    ancestry = Ancestry(runs, _revision_of(source), latest.state.usage(), latest.state.budget.version, cuts=cuts)
    created = replace(draft.created, budget=latest.state.budget.limits, ancestry=ancestry)
    worktrees = [each for each in latest.state.worktrees.values() if not each.scratch]
    retry_draft = RetryDraft(created, draft.spec, Git(created.cwd, caller.env), worktrees, request.rerun)
    planner = await inherit(retry_draft, source, supervisor)
    return await _with_plan(draft, planner), planner


def _revision_of(run: StoredRun) -> int:
    return run.state.created.ancestry.revision if run.state.created.ancestry else 0


async def _draft_successor(request: Retry | Fork, source: StoredRun, caller: Caller, supervisor: Supervisor) -> NewRun:
    """Draft a run like `source`, with its edit if there is one. It has inherited nothing yet."""
    state = source.state
    if state.created.lands:
        message = f"A landing has nothing to edit or to reuse. To try it again: piewfctl retry {state.short_id}"
        raise WorkflowError(Code.INVALID_REQUEST, message)
    spec, revised, context = await _revise(request, source, caller, supervisor)
    created = replace(
        revised,
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        origin=state.created.origin or state.run_id,
        checkout=await _checkout(state.created, caller),
        config=context.config_for_start(request, state.config),
        budget=state.budget.limits,
        parent_run_id=state.run_id,
        idempotency_key=request.idempotency_key,
    )
    if moved := _moved_head_warning(created.checkout, await _first_checkout(source, supervisor), state):
        context.warn(moved)
    return await with_program(created, spec, context, supervisor.services.daemon_paths)


async def _first_checkout(run: StoredRun, supervisor: Supervisor) -> Checkout | None:
    """Return the repository as the oldest of the work that a retry may reuse saw it."""
    with suppress(WorkflowError):
        return (await supervisor.open(run.lineage_ids[0])).state.created.checkout
    return run.state.created.checkout


def _moved_head_warning(now: Checkout | None, before: Checkout | None, source: RunState) -> str | None:
    if not (now and before) or now.commit == before.commit:
        return None
    stays = ", and its worktrees do not get the new commits" if source.worktrees else ""
    return (
        f"HEAD has moved from {before.commit[:12]} to {now.commit[:12]} in {now.root} since the run was launched. "
        f"Reused results have not seen that{stays}. To start from there, launch the workflow anew."
    )


async def _checkout(source: RunCreated, caller: Caller) -> Checkout | None:
    """Return the repository as it is now. A sandboxed run keeps its first one, since it could have planted another."""
    now, before = await Git(source.cwd, caller.env).checkout(), source.checkout
    return now if source.sandbox.provider == "local" or (now and before and now.root == before.root) else before


async def _with_plan(draft: NewRun, planner: RetryPlanner) -> NewRun:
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
        if created.dialect == "claude":  # It keeps that dialect even if the edited copy is outside `.claude`.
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


async def draft_fork(request: Fork, source: StoredRun, caller: Caller, supervisor: Supervisor) -> NewRun:
    """Draft a fork of `source` at the point that the request names."""
    log = await source.events()
    cut = await anyio.to_thread.run_sync(_cut_at, str(request.at), source.state.run_id, log)
    then = await anyio.to_thread.run_sync(_folded, log[: cut.seq])
    draft = await _draft_successor(request, source, caller, supervisor)
    copies, git = _copies(then, draft.spec), Git(draft.created.cwd, caller.env)
    for copy in copies:
        if not (copy.dropped or await git.has_commit(copy.tip)):
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The worktree {copy.name!r} was at {copy.tip[:12]}, and git does not find that commit from {git.cwd}. "
                + (
                    "It was dropped, and git has pruned it. Launch the workflow anew."
                    if source.state.worktrees[copy.name].dropped
                    else f"Restore the repository, or its branch {copy.branch}."
                ),
            )
    if _goes_on_in_launch_folder(source.state, then):
        draft.context.warn(
            f"The launch folder is never reset: what {then.short_id} did in {then.created.cwd} after this point stays, "
            "and the fork works in the same place."
        )
    cuts = [*(then.created.ancestry.cuts if then.created.ancestry else []), cut]
    ancestry = Ancestry(source.lineage_ids, _revision_of(source), Usage(), 1, cuts=cuts)
    retry_draft = RetryDraft(replace(draft.created, ancestry=ancestry), draft.spec, git, copies)
    return await _with_plan(draft, await inherit(retry_draft, source, supervisor))


def _cut_at(at: str, run_id: str, log: list[Event]) -> ForkPoint:
    """Find the point that `at` names: an event's number, or the end of a stage or an operation."""
    points, numbers = points_in(log), f"an event's number, from 1 to {len(log)}"
    if not _NUMBER.fullmatch(at):
        point = find(points, at, ended=True, otherwise=numbers)
        if point.fan_out:  # its siblings' progress at that moment was only chance
            point = find(points, point.fan_out.title, ended=True, otherwise=numbers)
        assert point.end
        return ForkPoint(run_id, point.end, point.title)
    if not 1 <= int(at) <= len(log):
        advice = choices([point for point in points if point.end], numbers)
        raise WorkflowError(Code.INVALID_METADATA, f"The run has no event {at}. {advice}")
    return ForkPoint(run_id, int(at))


def _folded(log: list[Event]) -> RunState:
    assert isinstance(log[0], events.RunCreated)
    state = RunState.of(log[0])
    for event in log[1:]:
        state.apply(event)
    return state


def _copies(then: RunState, spec: ProgramSpec) -> list[Worktree]:
    """Plan the fork's worktrees. What they hold of work that the fork does not reuse, it reverts as a retry does."""
    policy = spec.policy(then.created)
    steps = {policy.prepared_worktree: list(policy.prepare_steps)} if then.stage_starts else {}
    return [
        replace(each, checked_out=False, ready=False, preparation=steps.get(name, each.preparation))
        for name, each in then.worktrees.items()
        if not each.scratch
    ]


def _goes_on_in_launch_folder(source: RunState, then: RunState) -> bool:
    """Tell whether the source did work in the launch folder after the cut, which a fork cannot undo."""
    settled = SettledPaths(then)
    return not source.created.dry_run and any(
        each.is_work and each.works_in_launch_folder and path not in settled
        for path, each in source.operations.items()
        if each is not source.retro
    )


async def ended_latest_of(source: StoredRun, supervisor: Supervisor) -> StoredRun:
    """Return the latest run of `source`'s family, or refuse if that has not ended."""
    latest = await latest_of(source, supervisor)
    if (state := latest.state).state not in ENDED:
        fact = f"The run already has a retry, {state.short_id}, which is {state.state}. "
        refusal = Failure(Code.RESUME_INCOMPATIBLE.value, fact)
        raise WorkflowError.of(refusal.with_next_step("Go on with that one, or end it: ", step("stop", state)))
    await supervisor.wait_until_inactive(latest)
    return latest


async def superseding_retry(source: StoredRun, supervisor: Supervisor) -> str | None:
    """Return the short ID of the later retry that now has an ended run's branches, and may have reset them."""
    if source.state.state not in ENDED or not source.state.worktrees:
        return None
    latest = await latest_of(source, supervisor)
    return None if latest is source else latest.state.short_id


async def latest_of(source: StoredRun, supervisor: Supervisor) -> StoredRun:
    """Return the newest readable run of `source`'s family, preferring one that has not ended."""
    ancestry = source.state.created.ancestry
    first = ancestry.family[0] if ancestry and ancestry.family else source.state.run_id
    retries = [entry for entry in await supervisor.archive.index.dependents_of(first) if entry.retry_of == first]
    # A retry needs all the runs before it, so their number orders the family even if the clock has been set back.
    retries.sort(key=lambda entry: (entry.summary.state in ENDED, -len(entry.needs), -entry.summary.created_at))
    for retry in (entry.summary for entry in retries):
        if retry.run_id == source.state.run_id:
            break
        try:
            return await supervisor.open(retry.run_id)
        except WorkflowError as error:
            if error.code not in (Code.RUN_DAMAGED, Code.RUN_NOT_FOUND):
                raise
    return source
