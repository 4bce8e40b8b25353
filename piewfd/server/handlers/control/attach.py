"""`attach`: lends an agent to the client's terminal, or shows a copy of one that is not going."""

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewf_protocol.methods import Attach, AttachInPane
from piewf_protocol.states import AT_REST
from piewf_protocol.terminal import Attached, Copy, Pane, Waiting
from piewf_protocol.transport import LOCAL
from piewfd.operations.agent.host.environment import in_terminal
from piewfd.operations.agent.terminal import panes
from piewfd.operations.agent.terminal.inspection import copy_of
from piewfd.operations.agent.terminal.visits import Visit
from piewfd.operations.remote.eligibility import is_remote, not_remote
from piewfd.runs.archive.record import Record
from piewfd.runs.live.run import Run
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer
from piewfd.views.agents.lookup import agent_named
from piewfd.views.operation import Operation
from piewfd.views.state import State


async def attach(request: Attach, peer: Peer, supervisor: Supervisor) -> Attached:
    env = (await peer.caller(request.context)).env
    record, agent, run = await _find(request, supervisor)
    id, title = record.state.agent_id(agent), agent.caption
    if run and _is_going(record.state, agent):
        visit = Visit(env, supervisor.services.daemon_paths.runtime)
        with peer.patience(), run.visits.receive(agent.path, visit):
            await _attend(visit, record, agent, peer, id)
        if visit.presence:
            return Attached(id, title, visit.released, visit.error)
    copy = await _copy(record, agent, in_terminal(run.env if run else env, env), supervisor)
    return Attached(id, title, copy=copy)


async def attach_in_pane(request: AttachInPane, peer: Peer, supervisor: Supervisor) -> Pane:
    env = (await peer.caller(request.context)).env
    record, agent, _ = await _find(request, supervisor)
    return await panes.open_beside(env, record.state, agent)


async def _find(request: Attach | AttachInPane, supervisor: Supervisor) -> tuple[Record, Operation, Run | None]:
    record = await supervisor.open(request.run_id)
    require_owner(record.state, request.context)
    agent, run = agent_named(record.state, request.agent), supervisor.live.get(record.state.run_id)
    if run and run.visits.to(agent.path):
        raise WorkflowError(
            Code.INVALID_STATE, f"Another terminal has agent {agent.number}, or waits for it. Quit there first."
        )
    if _is_going(record.state, agent) and await is_remote(agent, record.state, record.journal):
        raise not_remote(
            "Attaching", "Follow its transcript with `piewfctl inspect`, or attach once it has ended", is_launch=False
        )
    set_up = agent.attempts[-1].set_up if agent.attempts else None
    if set_up and set_up.transport != LOCAL and _is_going(record.state, agent):
        raise WorkflowError(
            Code.INVALID_STATE,
            f"Agent {agent.number} runs on the transport {set_up.transport}, which no terminal can show. "
            "`piewfctl steer` reaches it.",
        )
    return record, agent, run


def _is_going(run: State, agent: Operation) -> bool:
    return run.state not in AT_REST and agent.path in run.unsettled and agent.state != "paused"


async def _attend(visit: Visit, record: Record, agent: Operation, peer: Peer, id: str) -> None:
    def is_over() -> bool:
        return visit.released is not None or not _is_going(record.state, agent)

    def awaits_others() -> bool:
        return not visit.presence and not agent.awaited <= told

    async def explain() -> None:
        told.update(agent.awaited)
        children = [child.caption for child in agent.children if child.path in agent.awaited]
        await peer.notify(Waiting.method, [Waiting(id, agent.caption, agent.state == "queued", children)])

    told: set[str] = set()
    await explain()
    while not is_over():
        if awaits_others():
            await explain()
        if pi := visit.to_open:
            visit.to_open = None
            await peer.notify(pi.method, [pi])
        await record.journal.progress.until(lambda: visit.to_open or awaits_others() or is_over())
    await record.journal.acknowledge()


async def _copy(record: Record, agent: Operation, env: Environment, supervisor: Supervisor) -> Copy:
    if agent.reused_from:
        paid_for = await supervisor.open(agent.reused_from)
        return await _copy(paid_for, paid_for.state.operations[agent.path], env, supervisor)
    if copy := await copy_of(record.state, record.journal, agent, env, supervisor.services.hosts):
        return copy
    raise WorkflowError(
        Code.INVALID_STATE,
        f"Agent {agent.number} is {agent.state}, and has no session to open. "
        f"See: piewfctl status {record.state.short_id}",
    )
