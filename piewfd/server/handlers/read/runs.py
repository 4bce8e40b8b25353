"""Handles `status`, `list` and `tree`, which describe the present state of runs."""

from contextlib import nullcontext

import anyio
from msgspec.structs import replace

from piewf_protocol.errors import WorkflowError
from piewf_protocol.methods import GetStatus, GetTree, List
from piewf_protocol.results import Blocker, Status, Summary
from piewf_protocol.states import ENDED, INACTIVE
from piewf_protocol.tree import Tree
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.retry.draft import superseding_retry
from piewfd.engine.supervisor import Supervisor
from piewfd.model.state import RunState
from piewfd.server.handlers.guards import require_reader
from piewfd.server.peer import Peer
from piewfd.system.capture import descriptor_limit
from piewfd.system.clock import now
from piewfd.views.status.blockers import storage_blocker
from piewfd.views.status.run import as_listed, status, summary
from piewfd.views.status.tree import tree
from piewfd.views.status.why import OutsideFacts, reasons


async def get_status(request: GetStatus, peer: Peer, supervisor: Supervisor) -> Status:
    run = await supervisor.open(request.run_id)
    await require_reader(run.state, request.context, peer)
    attended = bool(supervisor.services.sessions.connections_of(run.state.created.session_id))
    overtaken_by = await superseding_retry(run, supervisor)
    answer = status(run.state, run.directory, now(), attended=attended, overtaken_by=overtaken_by)
    if await run.journal.try_durable():
        if answer.state in INACTIVE:
            await supervisor.wait_until_inactive(run)  # A client that sees "completed" expects result.json to exist.
        return answer
    async with run.as_stored() as stored:
        answer = status(stored, run.directory)
    return replace(answer, waiting_on=[storage_blocker(run.journal.disk_error)])


async def list_runs(request: List, peer: Peer, supervisor: Supervisor) -> list[Summary]:
    """List the newest runs that match the request, with those of pi-extensible-workflows if it asks for them."""
    wanted = request.cwd, request.limit, request.session_id
    entries = await supervisor.archive.index.newest(*wanted)
    own = [as_listed(await fresh(entry.summary, supervisor)) for entry in entries]
    if not request.legacy:
        return own
    over = [*(run for run in own if run.state in ENDED), *await supervisor.archive.legacy.newest(*wanted)]
    kept = _newest_first(over)[: request.limit]
    return _newest_first([*kept, *(run for run in own if run.state not in ENDED)])


async def fresh(indexed: Summary, supervisor: Supervisor) -> Summary:
    """Return a run's present summary. The index is up to date only for inactive runs."""
    if indexed.state in INACTIVE:
        return indexed
    try:
        run = await supervisor.open(indexed.run_id)
        current = summary(run.state, run.directory, now())
        if await run.journal.try_durable():
            return current
        async with run.as_stored() as stored:
            return summary(stored, run.directory)
    except WorkflowError as error:  # One damaged run must not hide the others.
        return replace(indexed, error=error.failure)


def _newest_first(runs: list[Summary]) -> list[Summary]:
    return sorted(runs, key=lambda run: -run.created_at)


_SMALL_TREE = 200  # a larger one would hold up the event loop


async def get_tree(request: GetTree, peer: Peer, supervisor: Supervisor) -> Tree:
    run = await supervisor.open(request.run_id)
    outside = await _outside_facts(run, supervisor) if request.why else None
    live = supervisor.live.get(run.state.run_id)
    last_lines = live.last_lines() if live else {}

    def draw(state: RunState, waiting_on: list[Blocker] | None = None) -> Tree:
        drawn = tree(state, run.directory, now(), last_lines, request.limit, waiting_on)
        return replace(drawn, why=reasons(state, drawn.waiting_on, outside, drawn.at)) if outside else drawn

    answer = draw(run.state) if len(run.state.operations) + len(run.state.phases) <= _SMALL_TREE else None
    is_stored = await run.journal.try_durable()
    if is_stored and answer:
        return answer
    waiting_on = None if is_stored else [storage_blocker(run.journal.disk_error)]
    async with run.as_stored() if live else nullcontext(run.state) as stored:  # A thread needs a stable copy.
        return await anyio.to_thread.run_sync(draw, stored, waiting_on)


async def _outside_facts(run: StoredRun, supervisor: Supervisor) -> OutsideFacts:
    governor, state = supervisor.services.governor, run.state
    if state.state in ENDED:
        dependents = [entry.summary for entry in await supervisor.archive.index.dependents_of(state.run_id)]
        retries = [await fresh(each, supervisor) for each in dependents if each.parent_run_id == state.run_id]
        return OutsideFacts(retries=retries, overtaken_by=await superseding_retry(run, supervisor))
    agents, commands = (
        each.capacity if each.active >= each.capacity else None for each in (governor.agents, governor.commands)
    )
    ceilings = {name.lower(): most for name, most in governor.settings.ceilings.items()}
    live = supervisor.live.get(state.run_id)
    return OutsideFacts(
        holdups=supervisor.services.harness.holdups(state.run_id),
        descriptor_limit=descriptor_limit(),
        lacks_descriptors=live is not None and live.resources.admission.lacks_descriptors,
        awaiting_descriptors={path for path, each in live.outputs.items() if each.awaits_descriptors} if live else (),
        settings_file=str(supervisor.services.governor_io.file),
        max_agents=agents,
        max_commands=commands,
        session_agents=governor.agents.group_ceiling_reached(state.created.session_id or ""),
        ceilings={name: most for name, most in ceilings.items() if governor.working_agents[name] >= most},
    )
