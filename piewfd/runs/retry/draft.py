"""From an ended run to the first event of its retry. Nothing is stored here, so a plan is free."""

import dataclasses
import uuid

import msgspec
from msgspec.structs import replace

from piewf_protocol import __version__
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FORMAT, Ancestry, Checkout, RunCreated
from piewf_protocol.methods import Fork, Retry
from piewf_protocol.usage import Usage
from piewfd.runs.archive.archive import Archive
from piewfd.runs.archive.program_spec import ProgramSpec
from piewfd.runs.archive.record import Record
from piewfd.runs.launch.caller import Caller
from piewfd.runs.launch.configured import configured
from piewfd.runs.launch.context import LaunchContext, compare, launch_context
from piewfd.runs.launch.draft import Draft
from piewfd.runs.launch.graph.revision import warn_of_unchangeable, without_configured_retro
from piewfd.runs.launch.submission import Cleared, Submission
from piewfd.runs.launch.vetting import vet
from piewfd.runs.retry.family import Family
from piewfd.runs.retry.inheritance import Heir, inherit
from piewfd.runs.retry.rehearsal import Rehearsal
from piewfd.runs.scripts.source import read_source
from piewfd.runs.services import Services
from piewfd.system.files import plain
from piewfd.views.advice import edit_left_out
from piewfd.workspaces.git import Git


async def draft_retry(
    request: Retry, family: Family, caller: Caller, archive: Archive, services: Services
) -> tuple[Draft, Rehearsal]:
    latest = family.latest.state
    heir, draft = await draft_heir(request, family.source, caller, services)
    carried = Ancestry([], 0, latest.usage(), latest.budget.version)
    created = replace(heir.created, budget=latest.budget.limits, ancestry=carried)
    heir = dataclasses.replace(heir, created=created, rerun=request.rerun)
    rehearsal = await _best_inheritance(heir, family, archive, services)
    return await finished(draft, rehearsal), rehearsal


async def draft_heir(request: Retry | Fork, source: Record, caller: Caller, services: Services) -> tuple[Heir, Draft]:
    """A run like `source`, which has inherited nothing yet."""
    state = source.state
    spec, revised, context = await _revise(request, source, caller, services)
    git = Git(state.created.cwd, caller.env)
    created = replace(
        revised,
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        origin=state.created.origin or state.run_id,
        checkout=await _checkout(git, state.created),
        footing=context.for_start(request, state.footing),
        budget=state.budget.limits,
        parent_run_id=state.run_id,
        ancestry=Ancestry([], 0, Usage(), 1),
        idempotency_key=request.idempotency_key,
    )
    spec, created, blobs = await configured(created, spec, caller.env, services.daemon_paths)
    return Heir(created, spec, [], git), Draft(created, blobs, context)


async def _checkout(git: Git, source: RunCreated) -> Checkout | None:
    """A repository that has appeared around a confined run may be of its own making, so it does not count."""
    now, before = await git.checkout(), source.checkout
    return now if source.sandbox.provider == "local" or (now and before and now.root == before.root) else before


async def finished(draft: Draft, rehearsal: Rehearsal) -> Draft:
    for warning in rehearsal.earlier_runs.unreadable:
        draft.context.warn(warning)
    await _require_equipment(rehearsal, draft.context)
    return dataclasses.replace(draft, created=rehearsal.state.created)


async def _revise(
    request: Retry | Fork, source: Record, caller: Caller, services: Services
) -> tuple[ProgramSpec, RunCreated, LaunchContext]:
    """The heir's script, the source's first event with the facts of that script, and what it will work under."""
    created, earlier, spec = source.state.created, source.state.footing, await source.program_spec()
    there, choices = dataclasses.replace(caller, cwd=created.cwd), caller.choices(earlier.choices)
    if request.script is None and request.script_path is None:
        # What completed need not be possible any more, so its calls are not judged again.
        context = await launch_context(there, choices, services, has_agents=created.has_agents, is_dry=created.dry_run)
        if created.source_path and await _has_changed(created.source_path, spec.source):
            context.warn(edit_left_out(created.source_path, request.method))
    else:
        args, script, path = msgspec.json.decode(spec.args), request.script, request.script_path
        if created.dialect == "claude":  # though the edited copy lies elsewhere
            choices = replace(choices, dialect="claude")
        edit = Submission(
            script, path, caller.cwd, there, choices, args, created.goal, created.dry_run, is_retry=True, earlier=spec
        )
        cleared = await _cleared(edit, services)
        created = without_configured_retro(cleared.facts_in(created), spec)
        warn_of_unchangeable(created, cleared, request.method)
        spec, context = cleared.spec(spec.args), cleared.context
    compare(earlier, context)
    return spec, created, context


async def _cleared(submission: Submission, services: Services) -> Cleared:
    """There are two scripts in play, so a line says whose it is. A graph's faults name their files already."""
    try:
        return (await vet(submission, services)).obeyed()
    except WorkflowError as error:
        fault, file = error.failure, submission.script_path
        if file and fault.line and error.code != Code.INVALID_GRAPH:
            raise WorkflowError.of(replace(fault, message=f"{file}: {fault.message}")) from None
        raise


async def _has_changed(path: str, source: str) -> bool:
    try:
        return plain((await read_source(None, path, "/")).text) != plain(source)
    except WorkflowError:
        return False


async def _best_inheritance(heir: Heir, family: Family, archive: Archive, services: Services) -> Rehearsal:
    """People retry the first run again and again, meaning either "and then this" or "no, this instead"."""
    is_edit = {base: heir.spec != await base.program_spec() for base in (family.latest, family.source)}
    rehearsals, refusals = [], []
    for base in sorted(is_edit, key=is_edit.__getitem__):  # of two that are worth the same, the first is taken
        try:
            rehearsals.append(await inherit(heir, base, archive, services.workers))
        except WorkflowError as refusal:  # `rerun` may name what only one of them has
            refusals.append(refusal)
    if not rehearsals:
        raise refusals[0]
    return max(rehearsals, key=_worth)


def _worth(rehearsal: Rehearsal) -> int:
    return sum(not rehearsal.lineage.earlier[path].operation.is_bookkeeping for path in rehearsal.reused)


async def _require_equipment(rehearsal: Rehearsal, context: LaunchContext) -> None:
    for operation in rehearsal.state.unsettled.values():
        prior = rehearsal.lineage.to_continue(operation.request)
        if prior and not prior.operation.trip and (prepared := prior.operation.prepared):
            await context.require(await rehearsal.value_from(prior.run_id, prepared.equipment), operation.path)
