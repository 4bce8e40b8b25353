"""From an ended run to the first event of its retry. Nothing is stored here, so a plan is free."""

import uuid
from dataclasses import dataclass, replace
from difflib import get_close_matches

import msgspec
import orjson

from piewf_protocol import __version__
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FORMAT, Ancestry, RunCreated
from piewf_protocol.methods import Retry
from piewfd.operations.worktree.git import Git
from piewfd.operations.worktree.worktrees import require_present
from piewfd.programs.program import ProgramLost
from piewfd.runs.archive import Archive, Record
from piewfd.runs.caller import Caller
from piewfd.runs.footing import Ground, compare, renewed_choices, survey_ground
from piewfd.runs.launch import Draft, clear_for_launch
from piewfd.runs.retry.heritage import Heritage
from piewfd.runs.retry.lineage import Prior
from piewfd.runs.retry.rehearsal import Rehearsal
from piewfd.runs.services import Services
from piewfd.runs.source import Source, read_source
from piewfd.store.blobs import pack

_REHEARSAL_TRIES = 3


@dataclass(frozen=True)
class Family:
    """A run and its retries form one line, whichever of them is retried: the latest knows the most."""

    source: Record
    latest: Record
    run_ids: list[str]


@dataclass(frozen=True)
class RetryDraft(Draft):
    rehearsal: Rehearsal
    named: set[str]
    """The operations that `rerun` names."""


async def draft_retry(
    request: Retry, family: Family, caller: Caller, archive: Archive, services: Services
) -> RetryDraft:
    source, latest = family.source.state, family.latest.state
    edit = None
    if request.script is not None or request.script_path is not None:
        edit = await read_source(request.script, request.script_path, caller.cwd)
    script = edit or Source(await _script_of(family.source), source.created.source_path)
    for worktree in latest.worktrees.values():
        await require_present(worktree)

    caller = replace(caller, cwd=source.created.cwd)
    choices, phases, has_agents = (
        renewed_choices(source.footing, caller),
        source.created.phases,
        source.created.has_agents,
    )
    if edit:
        outline, ground = await clear_for_launch(edit.text, caller, choices, services)
        phases, has_agents = outline.phases, "agent" in outline.kinds
    else:  # what completed need not be possible any more, so its calls are not judged again
        ground = await survey_ground(caller, choices, services, has_agents=has_agents)
    compare(source.footing, ground)

    heritage = await Heritage.of(family.run_ids, archive)
    for warning in heritage.unreadable:
        ground.warn(warning)
    is_edition = bool(request.rerun) or script.text != await _script_of(family.latest)
    edition = (latest.created.ancestry.edition if latest.created.ancestry else 0) + is_edition
    args, blobs = await family.source.journal.unpack(source.created.args), dict[str, bytes]()
    created = msgspec.structs.replace(
        source.created,
        format=FORMAT,
        version=__version__,
        run_id=str(uuid.uuid4()),
        source=pack(msgspec.json.encode(script.text), blobs),
        source_path=script.path,
        args=pack(args, blobs),
        phases=phases,
        has_agents=has_agents,
        checkout=await Git(caller.cwd, caller.env).checkout(),
        footing=ground.for_start(request, source.footing),
        budget=latest.budget.limits,
        parent_run_id=source.run_id,
        borrowed=list(latest.worktrees.values()),
        ancestry=Ancestry(family.run_ids, edition, [], latest.usage(), latest.budget.version),
        idempotency_key=request.idempotency_key,
    )

    named = _named(request.rerun, (await heritage.lineage([created])).earlier) if request.rerun else set()
    rehearsal = await _settle(created, named, heritage, script.text, args, services)
    await _require_equipment(rehearsal, heritage, ground)
    return RetryDraft(rehearsal.state.created, blobs, ground, rehearsal, named)


async def _script_of(run: Record) -> str:
    script: str = orjson.loads(await run.journal.unpack(run.state.created.source))
    return script


def _named(wanted: list[str], earlier: dict[str, Prior]) -> set[str]:
    named: set[str] = set()
    for text in wanted:
        within = text.rstrip("/") + "/"
        found = {text} & earlier.keys() or {
            path for path, prior in earlier.items() if path.startswith(within) or prior.operation.request.label == text
        }
        if not found:
            near = get_close_matches(text, earlier, n=1)
            hint = f"Did you mean {near[0]}?" if near else "`piewfctl retry RUN --plan` lists their paths."
            raise WorkflowError(Code.INVALID_METADATA, f"--rerun {text} names none of the run's operations. {hint}")
        named |= found
    return named


async def _settle(
    created: RunCreated, forced: set[str], heritage: Heritage, script: str, args: bytes, services: Services
) -> Rehearsal:
    """A rollback takes later work in its worktree with it, even work that another branch would have reused."""
    assert created.ancestry
    losses = 0
    while True:
        forcing = msgspec.structs.replace(
            created, ancestry=msgspec.structs.replace(created.ancestry, forced=sorted(forced))
        )
        rehearsal = Rehearsal(forcing, await heritage.lineage([forcing]), heritage)
        try:
            async with services.workers.open(script, args) as program:
                await rehearsal.play(program)
        except ProgramLost:
            if (losses := losses + 1) < _REHEARSAL_TRIES:
                continue
            raise WorkflowError(Code.WORKER_UNRESPONSIVE, "Script workers keep dying. Is memory short?") from None
        dragged = {path for rollback in rehearsal.rollbacks.values() for path in rollback.kept}
        if dragged <= forced:
            return rehearsal
        forced = forced | dragged


async def _require_equipment(rehearsal: Rehearsal, heritage: Heritage, ground: Ground) -> None:
    for operation in rehearsal.state.unsettled.values():
        if (prior := rehearsal.lineage.to_continue(operation.request)) and (prepared := prior.operation.prepared):
            await ground.require(await heritage.value_from(prior.run_id, prepared.equipment), operation.path)
