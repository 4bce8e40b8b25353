"""`steer` and `restart`."""

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Restart, Steer
from piewf_protocol.results import AgentStatus
from piewf_protocol.states import INACTIVE
from piewfd.engine.supervisor import Supervisor
from piewfd.operations.remote.eligibility import is_remote, not_remote
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer
from piewfd.system.clock import now
from piewfd.views.agents.lookup import agent_named
from piewfd.views.status.run import agent_status


async def steer(request: Steer, peer: Peer, supervisor: Supervisor) -> AgentStatus:
    if (run := await supervisor.open(request.run_id)).state.created.subagent:
        with peer.patience():  # a person sees the subagent before its script has asked for its agent
            await run.journal.progress.wait_for(lambda: "agent" in run.state.counts or run.state.state in INACTIVE)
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
