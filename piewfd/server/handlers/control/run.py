"""`pause` and `stop`."""

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Pause, Stop
from piewf_protocol.results import RunResult, Stopped
from piewf_protocol.states import ENDED, RUN_MOVES
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner, wrong_state
from piewfd.server.peer import Peer


async def pause(request: Pause, peer: Peer, supervisor: Supervisor) -> RunResult:
    async with supervisor.hold(request.run_id) as run:
        require_owner(run.state, request.context)
        if "pausing" in RUN_MOVES[run.state.state]:
            await supervisor.amend(run, events.RunMoved(state="pausing"))
        elif run.state.state not in ("pausing", "paused"):
            raise wrong_state(run.state, Code.INVALID_STATE, ", so there is nothing to pause")
        answer = RunResult(run.state.run_id, run.state.state)
        await run.journal.acknowledge()
        return answer


async def stop(request: Stop, peer: Peer, supervisor: Supervisor) -> Stopped:
    try:
        async with supervisor.hold(request.run_id) as run:
            require_owner(run.state, request.context, "stop")
            if was_active := run.state.state not in ENDED:
                await supervisor.stop(run)
    except WorkflowError as error:
        if error.code != Code.RUN_NOT_FOUND:
            raise
        return Stopped(request.run_id, "unknown", stopped=False, reason="unknown_run", message=error.failure.message)
    await supervisor.rest(run)
    if was_active and run.state.state == "stopped":
        return Stopped(run.state.run_id, "stopped", stopped=True)
    return Stopped(run.state.run_id, run.state.state, stopped=False, reason="already_terminal")
