"""`tree`: a run's phases, scopes and operations, and why it is where it is."""

from contextlib import nullcontext

import anyio
import msgspec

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
from piewfd.views.status.why import MachineLimits, reasons

_SMALL_TREE = 200  # a larger one would hold up the event loop


async def get_tree(request: GetTree, peer: Peer, supervisor: Supervisor) -> Tree:
    try:
        run = await supervisor.open(request.run_id)
    except ReadOnly as found:
        completed = await anyio.to_thread.run_sync(completed_paths, found.run)
        return legacy.tree(found.run, completed, now(), why=request.why)
    around = await _surroundings(run, supervisor) if request.why else None
    live = supervisor.live.get(run.state.run_id)
    last_lines = live.last_lines() if live else {}

    def draw(state: RunState, stuck_on: Obstacle | None = None) -> Tree:
        drawn = tree(state, run.directory, now(), last_lines, request.limit)
        waiting_on = [stuck_on] if stuck_on else drawn.waiting_on
        why = reasons(state, waiting_on, around, drawn.at) if around else []
        return msgspec.structs.replace(drawn, waiting_on=waiting_on, why=why)

    answer = draw(run.state) if len(run.state.operations) + len(run.state.phases) <= _SMALL_TREE else None
    is_stored = await run.journal.durable_or_stuck()
    if is_stored and answer:
        return answer
    stuck_on = None if is_stored else storage_obstacle(run.journal.trouble)
    async with run.as_stored() if live else nullcontext(run.state) as still:  # a live one's would change under a thread
        return await anyio.to_thread.run_sync(draw, still, stuck_on)


async def _surroundings(run: StoredRun, supervisor: Supervisor) -> MachineLimits:
    governor, state = supervisor.services.governor, run.state
    if state.state in ENDED:
        heirs = [entry.summary for entry in await supervisor.archive.index.needing(state.run_id)]
        retries = [
            await fresh(retry_draft, supervisor) for retry_draft in heirs if retry_draft.parent_run_id == state.run_id
        ]
        return MachineLimits(retries=retries, overtaken_by=await overtaker_of(run, supervisor))
    agents, commands = (
        each.capacity if each.active >= each.capacity else None for each in (governor.agents, governor.commands)
    )
    ceilings = {name.lower(): most for name, most in governor.settings.ceilings.items()}
    return MachineLimits(
        settings_file=str(supervisor.services.governor_io.file),
        max_agents=agents,
        max_commands=commands,
        session_agents=governor.agents.group_ceiling_reached(state.created.session_id or ""),
        ceilings={name: most for name, most in ceilings.items() if governor.seats[name] >= most},
    )
