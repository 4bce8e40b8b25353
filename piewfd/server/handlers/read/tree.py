"""Handles `tree`, which returns a run's phases, scopes and operations, and the reasons for its state."""

from contextlib import nullcontext

import anyio
from msgspec.structs import replace

from piewf_protocol.methods import GetTree
from piewf_protocol.results import Obstacle
from piewf_protocol.states import ENDED
from piewf_protocol.tree import Tree
from piewfd.engine.archive.legacy import ReadOnly
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.retry.family import overtaker_of
from piewfd.engine.supervisor import Supervisor
from piewfd.model.state import RunState
from piewfd.server.handlers.read.summaries import fresh
from piewfd.server.peer import Peer
from piewfd.store.legacy.files import completed_paths
from piewfd.system.clock import now
from piewfd.views.status import legacy
from piewfd.views.status.obstacles import storage_obstacle
from piewfd.views.status.tree import tree
from piewfd.views.status.why import OutsideFacts, reasons

_SMALL_TREE = 200  # a larger one would hold up the event loop


async def get_tree(request: GetTree, peer: Peer, supervisor: Supervisor) -> Tree:
    try:
        run = await supervisor.open(request.run_id)
    except ReadOnly as found:
        completed = await anyio.to_thread.run_sync(completed_paths, found.run)
        return legacy.tree(found.run, completed, now(), why=request.why)
    outside = await _outside_facts(run, supervisor) if request.why else None
    live = supervisor.live.get(run.state.run_id)
    last_lines = live.last_lines() if live else {}

    def draw(state: RunState, waiting_on: list[Obstacle] | None = None) -> Tree:
        drawn = tree(state, run.directory, now(), last_lines, request.limit, waiting_on)
        return replace(drawn, why=reasons(state, drawn.waiting_on, outside, drawn.at)) if outside else drawn

    answer = draw(run.state) if len(run.state.operations) + len(run.state.phases) <= _SMALL_TREE else None
    is_stored = await run.journal.durable_or_stuck()
    if is_stored and answer:
        return answer
    waiting_on = None if is_stored else [storage_obstacle(run.journal.trouble)]
    async with run.as_stored() if live else nullcontext(run.state) as stored:  # a live state changes under a thread
        return await anyio.to_thread.run_sync(draw, stored, waiting_on)


async def _outside_facts(run: StoredRun, supervisor: Supervisor) -> OutsideFacts:
    governor, state = supervisor.services.governor, run.state
    if state.state in ENDED:
        dependents = [entry.summary for entry in await supervisor.archive.index.needing(state.run_id)]
        retries = [await fresh(each, supervisor) for each in dependents if each.parent_run_id == state.run_id]
        return OutsideFacts(retries=retries, overtaken_by=await overtaker_of(run, supervisor))
    agents, commands = (
        each.capacity if each.active >= each.capacity else None for each in (governor.agents, governor.commands)
    )
    ceilings = {name.lower(): most for name, most in governor.settings.ceilings.items()}
    return OutsideFacts(
        settings_file=str(supervisor.services.governor_io.file),
        max_agents=agents,
        max_commands=commands,
        session_agents=governor.agents.group_ceiling_reached(state.created.session_id or ""),
        ceilings={name: most for name, most in ceilings.items() if governor.seats[name] >= most},
    )
