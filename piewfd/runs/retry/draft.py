"""From an ended run to the first event of its retry. Nothing is stored here, so a plan is free."""

import dataclasses
import uuid

import msgspec
from msgspec.structs import replace

from piewf_protocol import __version__
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import FORMAT, Ancestry, Checkout, RunCreated
from piewf_protocol.methods import Fork, Retry
from piewf_protocol.usage import Usage
from piewfd.operations.worktree.git import Git
from piewfd.runs.archive import Archive, Record
from piewfd.runs.launch.caller import Caller
from piewfd.runs.launch.configured import configured
from piewfd.runs.launch.draft import Draft
from piewfd.runs.launch.footing import Ground, compare, survey_ground
from piewfd.runs.launch.sandbox import is_looser
from piewfd.runs.launch.submission import Submission
from piewfd.runs.launch.vetting import vet
from piewfd.runs.play.material import Material
from piewfd.runs.retry.family import Family
from piewfd.runs.retry.inheritance import Heir, inherit
from piewfd.runs.retry.rehearsal import Rehearsal
from piewfd.runs.services import Services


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
    material, revised, ground = await _revise(request, source, caller, services)
    git = Git(state.created.cwd, caller.env)
    created = replace(
        revised,
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        origin=state.created.origin or state.run_id,
        checkout=await _checkout(git, state.created),
        footing=ground.for_start(request, state.footing),
        budget=state.budget.limits,
        parent_run_id=state.run_id,
        ancestry=Ancestry([], 0, Usage(), 1),
        idempotency_key=request.idempotency_key,
    )
    material, created, blobs = await configured(created, material, caller.env, services.premises)
    return Heir(created, material, [], git), Draft(created, blobs, ground)


async def _checkout(git: Git, source: RunCreated) -> Checkout | None:
    """A repository that has appeared around a confined run may be of its own making, so it does not count."""
    now, before = await git.checkout(), source.checkout
    return now if source.sandbox.provider == "local" or (now and before and now.root == before.root) else before


async def finished(draft: Draft, rehearsal: Rehearsal) -> Draft:
    for warning in rehearsal.heritage.unreadable:
        draft.ground.warn(warning)
    await _require_equipment(rehearsal, draft.ground)
    return dataclasses.replace(draft, created=rehearsal.state.created)


async def _revise(
    request: Retry | Fork, source: Record, caller: Caller, services: Services
) -> tuple[Material, RunCreated, Ground]:
    """The heir's script, the source's first event with the facts of that script, and what it will work under."""
    created, earlier, material = source.state.created, source.state.footing, await source.material()
    there, choices = dataclasses.replace(caller, cwd=created.cwd), caller.choices(earlier.choices)
    if request.script is None and request.script_path is None:
        # What completed need not be possible any more, so its calls are not judged again.
        ground = await survey_ground(there, choices, services, has_agents=created.has_agents, is_dry=created.dry_run)
    else:
        args, script, path = msgspec.json.decode(material.args), request.script, request.script_path
        before = material.blueprint
        if created.dialect == "claude":  # though the edited copy lies elsewhere
            choices = replace(choices, dialect="claude")
        submission = Submission(
            script, path, caller.cwd, there, choices, args, created.goal, created.dry_run, is_retry=True, earlier=before
        )
        cleared = (await vet(submission, services)).obeyed()
        material, created, ground = cleared.material(material.args), cleared.facts_in(created), cleared.ground
        if before and before.configuration.retro:  # the new configuration has the say
            created = replace(created, retro=False)
        if cleared.blueprint and cleared.blueprint.configuration.env != created.sandbox.env:
            ground.warn("`run.sandbox.env` has changed, but only for what runs anew. A retry's --rerun forces a node.")
        if is_looser(created.sandbox, cleared.blueprint) and not created.dry_run:
            ground.warn(
                f"A {request.method} keeps its run's sandbox, which is looser than `run.sandbox`. "
                "A new run would obey it."
            )
    compare(earlier, ground)
    return material, created, ground


async def _best_inheritance(heir: Heir, family: Family, archive: Archive, services: Services) -> Rehearsal:
    """People retry the first run again and again, meaning either "and then this" or "no, this instead"."""
    is_edit = {base: heir.material != await base.material() for base in (family.latest, family.source)}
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


async def _require_equipment(rehearsal: Rehearsal, ground: Ground) -> None:
    for operation in rehearsal.state.unsettled.values():
        prior = rehearsal.lineage.to_continue(operation.request)
        if prior and not prior.operation.trip and (prepared := prior.operation.prepared):
            await ground.require(await rehearsal.value_from(prior.run_id, prepared.equipment), operation.path)
