"""The methods that act on a run, or on one of its agents."""

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Cleanup, Delete, Pause, Restart, Steer, Stop
from piewf_protocol.results import AgentStatus, Deletion, RunResult, Stopped
from piewf_protocol.settings import Retention
from piewf_protocol.states import AT_REST, ENDED, RUN_MOVES
from piewfd.operations.remote.fitness import is_remote, not_remote
from piewfd.runs.deletion import Deleter
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner, wrong_state
from piewfd.server.peer import Peer
from piewfd.system.clock import now
from piewfd.views.agents.lookup import agent_named
from piewfd.views.status.run import agent_status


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


async def steer(request: Steer, peer: Peer, supervisor: Supervisor) -> AgentStatus:
    if (run := await supervisor.open(request.run_id)).state.created.subagent:
        with peer.patience():  # a person sees the subagent before its script has asked for its agent
            await run.journal.progress.until(lambda: "agent" in run.state.counts or run.state.state in AT_REST)
    async with supervisor.hold(request.run_id) as run:
        require_owner(run.state, request.context)
        agent = agent_named(run.state, request.agent)
        if agent.outcome or agent.state == "cancelled":
            raise WorkflowError(Code.AGENT_FAILED, f"The agent is {agent.state}, so it will read nothing more.")
        if await is_remote(agent, run.state, run.journal):
            raise not_remote("Steering", "`piewfctl restart` and `piewfctl stop` do reach it", is_launch=False)
        await supervisor.amend(run, events.AgentSteered(path=agent.path, text=request.text))
        return agent_status(run.state, agent, run.directory, now())


async def restart(request: Restart, peer: Peer, supervisor: Supervisor) -> AgentStatus:
    async with supervisor.hold(request.run_id) as run:
        require_owner(run.state, request.context)
        agent = agent_named(run.state, request.agent)
        if agent.state != "running":
            raise WorkflowError(Code.AGENT_FAILED, f"The agent is {agent.state}. Only a running one can be restarted.")
        await supervisor.amend(run, events.AgentRestarted(path=agent.path))
        return agent_status(run.state, agent, run.directory, now())


async def delete(request: Delete, peer: Peer, supervisor: Supervisor) -> Deletion:
    caller, found = await peer.caller(request.context), await supervisor.archive.find(request.run_id)
    if caller.session_id:
        require_owner((await supervisor.open(request.run_id)).state, request.context)
    await Deleter(supervisor, caller.env, force=request.force).delete(found)
    return Deletion(found.summary.run_id, found.summary.workflow_name, deleted=True)


async def cleanup(request: Cleanup, peer: Peer, supervisor: Supervisor) -> list[Deletion]:
    caller = await peer.caller(request.context)
    deleter = Deleter(supervisor, caller.env, dry_run=request.dry_run)
    return await deleter.prune(caller.cwd, Retention(older_than_days=request.older_than_days))
