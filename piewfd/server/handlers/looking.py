"""The methods that only look. A run's state is ahead of its log, so an answer waits for the log to catch up."""

from contextlib import nullcontext

import anyio
import msgspec

from piewf_protocol.errors import INTERNAL_FAULT, Code, WorkflowError
from piewf_protocol.methods import GetStatus, GetTree, List, Start, Wait
from piewf_protocol.results import Obstacle, RunResult, Status, Summary
from piewf_protocol.states import AT_REST, ENDED
from piewf_protocol.tree import Tree
from piewfd.runs.archive import Record
from piewfd.runs.legacy import ReadOnly
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer
from piewfd.store.legacy.files import completed_paths
from piewfd.system.clock import now
from piewfd.views.state import State
from piewfd.views.status import legacy
from piewfd.views.status import run as views
from piewfd.views.status.tree import tree
from piewfd.views.status.why import Surroundings, reasons

_SMALL_TREE = 200  # a larger one would hold up the event loop


async def status(request: GetStatus, peer: Peer, supervisor: Supervisor) -> Status:
    try:
        run = await supervisor.open(request.run_id)
    except ReadOnly as found:
        if request.context.session_id and (await peer.caller(request.context)).cwd != found.run.state.cwd:
            message = f"The run is another folder's. Use a terminal: piewfctl status {found.run.directory.name[:8]}"
            raise WorkflowError(Code.RUN_NOT_FOUND, message) from None
        return legacy.status(found.run)
    if request.context.session_id and (await peer.caller(request.context)).cwd != run.state.created.cwd:
        require_owner(run.state, request.context)
    attended = bool(supervisor.services.sessions.lines_to(run.state.created.session_id))
    answer = views.status(run.state, run.directory, now(), attended=attended)
    if await run.journal.durable_or_stuck():
        if answer.state in AT_REST:
            await supervisor.rest(run)  # whoever reads "completed" will look for result.json next
        return answer
    async with run.as_stored() as stored:
        answer = views.status(stored, run.directory)
    return msgspec.structs.replace(answer, waiting_on=[storage_obstacle(run)])


def storage_obstacle(run: Record) -> Obstacle:
    message = f"The run's log cannot be written: {run.journal.trouble}. It goes on by itself once it can be."
    return Obstacle("storage", message)


async def get_tree(request: GetTree, peer: Peer, supervisor: Supervisor) -> Tree:
    try:
        run = await supervisor.open(request.run_id)
    except ReadOnly as found:
        completed = await anyio.to_thread.run_sync(completed_paths, found.run)
        return legacy.tree(found.run, completed, now(), why=request.why)
    around = await _surroundings(run, supervisor) if request.why else None
    live = supervisor.live.get(run.state.run_id)
    last_lines = live.last_lines() if live else {}

    def draw(state: State, stuck_on: Obstacle | None = None) -> Tree:
        drawn = tree(state, run.directory, now(), last_lines, request.limit)
        waiting_on = [stuck_on] if stuck_on else drawn.waiting_on
        why = reasons(state, waiting_on, around, drawn.at) if around else []
        return msgspec.structs.replace(drawn, waiting_on=waiting_on, why=why)

    answer = draw(run.state) if len(run.state.operations) + len(run.state.phases) <= _SMALL_TREE else None
    is_stored = await run.journal.durable_or_stuck()
    if is_stored and answer:
        return answer
    stuck_on = None if is_stored else storage_obstacle(run)
    async with run.as_stored() if live else nullcontext(run.state) as still:  # a live one's would change under a thread
        return await anyio.to_thread.run_sync(draw, still, stuck_on)


async def _surroundings(run: Record, supervisor: Supervisor) -> Surroundings:
    governor, state = supervisor.services.governor, run.state
    if state.state in ENDED:
        heirs = [entry.summary for entry in await supervisor.archive.index.needing(state.run_id)]
        return Surroundings(retries=[await fresh(h, supervisor) for h in heirs if h.parent_run_id == state.run_id])
    agents, commands = (
        each.capacity if each.active >= each.capacity else None for each in (governor.agents, governor.commands)
    )
    ceilings = {name.lower(): most for name, most in governor.settings.ceilings.items()}
    return Surroundings(
        settings_file=str(supervisor.services.steward.file),
        max_agents=agents,
        max_commands=commands,
        session_agents=governor.agents.group_ceiling_reached(state.created.session_id or ""),
        ceilings={name: most for name, most in ceilings.items() if governor.seats[name] >= most},
    )


async def list_runs(request: List, peer: Peer, supervisor: Supervisor) -> list[Summary]:
    wanted = request.cwd, request.limit, request.session_id
    own = [await fresh(entry.summary, supervisor) for entry in await supervisor.archive.index.newest(*wanted)]
    if not request.legacy:
        return own
    over = [*(run for run in own if run.state in ENDED), *await supervisor.archive.legacy.newest(*wanted)]
    kept = _newest_first(over)[: request.limit]
    return _newest_first([*kept, *(run for run in own if run.state not in ENDED)])


def _newest_first(runs: list[Summary]) -> list[Summary]:
    return sorted(runs, key=lambda run: -run.created_at)


async def fresh(indexed: Summary, supervisor: Supervisor) -> Summary:
    if indexed.state in AT_REST:
        return indexed
    try:
        run = await supervisor.open(indexed.run_id)
        summary = views.summary(run.state, run.directory, now())
        if await run.journal.durable_or_stuck():
            return summary
        async with run.as_stored() as stored:
            return views.summary(stored, run.directory)
    except WorkflowError as error:  # one run's trouble must not hide the others
        return msgspec.structs.replace(indexed, error=error.failure)


async def wait(request: Wait, peer: Peer, supervisor: Supervisor) -> RunResult:
    run = await supervisor.open(request.run_id)
    supervisor.services.sessions.claim(run.state, peer.line)  # a new daemon knows nothing of who launched it
    return await _result(run, peer, supervisor)


async def started(request: Start, run: Record, peer: Peer, supervisor: Supervisor) -> RunResult:
    """The answer to a request that has set a run going."""
    supervisor.services.sessions.claim(run.state, peer.line)
    if run.state.footing.launch_mode == "foreground" if request.wait is None else request.wait:
        return await _result(run, peer, supervisor)
    return RunResult(run.state.run_id, "running", parent_run_id=run.state.created.parent_run_id)


async def _result(run: Record, peer: Peer, supervisor: Supervisor) -> RunResult:
    with peer.patience():
        await supervisor.rest(run)
    if run.state.state not in AT_REST:
        raise WorkflowError.of(INTERNAL_FAULT)
    value = await run.journal.unpack(run.state.value) if run.state.value else None
    return views.result(run.state, run.directory, value)
