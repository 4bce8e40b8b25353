"""`attach`: lends an agent to the client's terminal, or shows a copy of one that is not going."""

from piewf_protocol.methods import Attach, AttachInPane
from piewf_protocol.terminal import Attached, Pane, Waiting
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.attach import is_going, require_attachable, session_copy
from piewfd.engine.live.run import Run
from piewfd.engine.supervisor import Supervisor
from piewfd.harnesses.pi.environment import in_terminal
from piewfd.model.operation import Operation
from piewfd.operations.agent.terminal import panes
from piewfd.operations.agent.terminal.visits import AttachRequest
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer
from piewfd.views.agents.lookup import agent_named


async def attach(request: Attach, peer: Peer, supervisor: Supervisor) -> Attached:
    env = (await peer.caller(request.context)).env
    record, agent, run = await _find(request, supervisor)
    id, title = record.state.agent_id(agent), agent.caption
    if run and is_going(record.state, agent):
        visit = AttachRequest(env, supervisor.services.daemon_paths.runtime)
        with peer.patience(), run.visits.receive(agent.path, visit):
            await _attend(visit, record, agent, peer, id)
        if visit.presence:
            return Attached(id, title, visit.released, visit.error)
    copy = await session_copy(record, agent, in_terminal(run.env if run else env, env), supervisor)
    return Attached(id, title, copy=copy)


async def attach_in_pane(request: AttachInPane, peer: Peer, supervisor: Supervisor) -> Pane:
    env = (await peer.caller(request.context)).env
    record, agent, _ = await _find(request, supervisor)
    return await panes.open_beside(env, record.state, agent)


async def _find(request: Attach | AttachInPane, supervisor: Supervisor) -> tuple[StoredRun, Operation, Run | None]:
    record = await supervisor.open(request.run_id)
    require_owner(record.state, request.context)
    agent, run = agent_named(record.state, request.agent), supervisor.live.get(record.state.run_id)
    await require_attachable(record, agent, run)
    return record, agent, run


async def _attend(visit: AttachRequest, record: StoredRun, agent: Operation, peer: Peer, id: str) -> None:
    def is_over() -> bool:
        return visit.released is not None or not is_going(record.state, agent)

    def awaits_others() -> bool:
        return not visit.presence and not agent.agent.awaited <= told

    async def explain() -> None:
        told.update(agent.agent.awaited)
        children = [child.caption for child in agent.children if child.path in agent.agent.awaited]
        await peer.notify(Waiting.method, [Waiting(id, agent.caption, agent.state == "queued", children)])

    told: set[str] = set()
    await explain()
    while not is_over():
        if awaits_others():
            await explain()
        if pi := visit.to_open:
            visit.to_open = None
            await peer.notify(pi.method, [pi])
        await record.journal.progress.wait_for(lambda: visit.to_open or awaits_others() or is_over())
    await record.journal.acknowledge()
