"""From an ended run to the first event of its retry. Nothing is stored here, so a plan is free."""

import dataclasses
import uuid

import msgspec
from msgspec.structs import replace

from piewf_protocol import __version__
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import FORMAT, Ancestry, RunCreated
from piewf_protocol.methods import Retry
from piewfd.operations.worktree.git import Git
from piewfd.runs.archive import Archive, Record
from piewfd.runs.launch.caller import Caller
from piewfd.runs.launch.draft import Draft, clear_for_launch
from piewfd.runs.launch.footing import Ground, compare, survey_ground
from piewfd.runs.launch.source import read_source
from piewfd.runs.retry.family import Family
from piewfd.runs.retry.inheritance import Heir, inherit
from piewfd.runs.retry.rehearsal import Rehearsal
from piewfd.runs.services import Services
from piewfd.store.blobs import pack


async def draft_retry(
    request: Retry, family: Family, caller: Caller, archive: Archive, services: Services
) -> tuple[Draft, Rehearsal]:
    source, latest = family.source.state, family.latest.state
    script, revised, ground = await _revise(request, family.source, caller, services)
    args, blobs = await family.source.journal.unpack(source.created.args), dict[str, bytes]()
    git = Git(source.created.cwd, caller.env)
    created = replace(
        revised,
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        source=pack(msgspec.json.encode(script), blobs),
        args=pack(args, blobs),
        checkout=await git.checkout(),
        footing=ground.for_start(request, source.footing),
        budget=latest.budget.limits,
        parent_run_id=source.run_id,
        ancestry=Ancestry([], 0, latest.usage(), latest.budget.version),
        idempotency_key=request.idempotency_key,
    )
    rehearsal = await _best_inheritance(Heir(created, script, args, request.rerun, git), family, archive, services)
    for warning in rehearsal.heritage.unreadable:
        ground.warn(warning)
    await _require_equipment(rehearsal, ground)
    return Draft(rehearsal.state.created, blobs, ground), rehearsal


async def _revise(request: Retry, source: Record, caller: Caller, services: Services) -> tuple[str, RunCreated, Ground]:
    """The retry's script, the source's first event with the facts of that script, and what it will work under."""
    created, earlier = source.state.created, source.state.footing
    there, choices = dataclasses.replace(caller, cwd=created.cwd), caller.choices(earlier.choices)
    if request.script is None and request.script_path is None:
        # What completed need not be possible any more, so its calls are not judged again.
        script = await source.script()
        ground = await survey_ground(there, choices, services, has_agents=created.has_agents)
    else:
        edit = await read_source(request.script, request.script_path, caller.cwd)
        script, (outline, ground) = edit.text, await clear_for_launch(edit.text, there, choices, services)
        created = replace(
            created,
            source_path=edit.path,
            phases=outline.phases,
            has_agents=ground.has_agents,
            functions=ground.functions,
        )
    compare(earlier, ground)
    return script, created, ground


async def _best_inheritance(heir: Heir, family: Family, archive: Archive, services: Services) -> Rehearsal:
    """People retry the first run again and again, meaning either "and then this" or "no, this instead"."""
    is_edit = {base: heir.script != await base.script() for base in (family.latest, family.source)}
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
        if (prior := rehearsal.lineage.to_continue(operation.request)) and (prepared := prior.operation.prepared):
            await ground.require(await rehearsal.value_from(prior.run_id, prepared.equipment), operation.path)
