"""The methods that only look. A run's state is ahead of its log, so an answer waits for the log to catch up."""

from functools import partial

import anyio
import msgspec

from piewf_protocol.errors import INTERNAL_FAULT, WorkflowError
from piewf_protocol.methods import GetStatus, GetTree, List, Start, Wait
from piewf_protocol.results import Obstacle, RunResult, Status, Summary
from piewf_protocol.states import AT_REST
from piewf_protocol.tree import Tree
from piewfd.runs.archive import Record, read_record
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer
from piewfd.system.clock import now
from piewfd.views import status as views
from piewfd.views.tree import tree

_SMALL_TREE = 200  # a larger one would hold up the event loop


async def status(request: GetStatus, peer: Peer, supervisor: Supervisor) -> Status:
    run = await supervisor.open(request.run_id)
    if request.context.session_id and (await peer.caller(request.context)).cwd != run.state.created.cwd:
        require_owner(run.state, request.context)
    attended = bool(supervisor.services.sessions.lines_to(run.state.created.session_id))
    answer = views.status(run.state, run.directory, now(), attended=attended)
    if await run.journal.durable_or_stuck():
        if answer.state in AT_REST:
            await supervisor.rest(run)  # whoever reads "completed" will look for result.json next
        return answer
    message = f"The run's log cannot be written: {run.journal.trouble}. It goes on by itself once it can be."
    answer = views.status((await _as_stored(run)).state, run.directory)
    return msgspec.structs.replace(answer, waiting_on=[Obstacle("storage", message)])


async def get_tree(request: GetTree, peer: Peer, supervisor: Supervisor) -> Tree:
    run = await supervisor.open(request.run_id)
    live = supervisor.live.get(run.state.run_id)
    draw = partial(tree, directory=run.directory, now=now(), limit=request.limit)
    last_lines = live.last_lines() if live else {}
    is_small = len(run.state.operations) + len(run.state.phases) <= _SMALL_TREE
    answer = draw(run.state, last_lines=last_lines) if is_small else None
    if await run.journal.durable_or_stuck() and answer:
        return answer
    still = await _as_stored(run) if live else run  # a live run's state would change under a thread
    return await anyio.to_thread.run_sync(partial(draw, still.state, last_lines=last_lines))


async def list_runs(request: List, peer: Peer, supervisor: Supervisor) -> list[Summary]:
    entries = await supervisor.archive.index.newest(request.cwd, request.limit, request.session_id)
    return [await fresh(entry.summary, supervisor) for entry in entries]


async def fresh(indexed: Summary, supervisor: Supervisor) -> Summary:
    if indexed.state in AT_REST:
        return indexed
    try:
        run = await supervisor.open(indexed.run_id)
        summary = views.summary(run.state, run.directory, now())
        if await run.journal.durable_or_stuck():
            return summary
        return views.summary((await _as_stored(run)).state, run.directory)
    except WorkflowError as error:  # one run's trouble must not hide the others
        return msgspec.structs.replace(indexed, error=error.failure)


async def _as_stored(run: Record) -> Record:
    return await anyio.to_thread.run_sync(read_record, run.directory, run.journal.stored_size)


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
