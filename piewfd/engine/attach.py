"""Whether a terminal may have an agent, and the copy of its session that it gets if that is not going."""

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewf_protocol.states import INACTIVE
from piewf_protocol.terminal import Copy
from piewf_protocol.transport import LOCAL
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.live.run import Run
from piewfd.engine.session_copy import copy_of
from piewfd.engine.supervisor import Supervisor
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.remote.dispatch import is_remote
from piewfd.operations.remote.wire import not_remote


def is_going(run: RunState, agent: Operation) -> bool:
    return run.state not in INACTIVE and agent.path in run.unsettled and agent.state != "paused"


async def require_attachable(record: StoredRun, agent: Operation, run: Run | None) -> None:
    if run and run.visits.to(agent.path):
        raise WorkflowError(
            Code.INVALID_STATE, f"Another terminal has agent {agent.number}, or waits for it. Quit there first."
        )
    if is_going(record.state, agent) and await is_remote(agent, record.state, record.journal):
        raise not_remote(
            "Attaching", "Follow its transcript with `piewfctl inspect`, or attach once it has ended", is_launch=False
        )
    set_up = agent.agent.attempts[-1].set_up if agent.agent.attempts else None
    if set_up and set_up.transport != LOCAL and is_going(record.state, agent):
        raise WorkflowError(
            Code.INVALID_STATE,
            f"Agent {agent.number} runs on the transport {set_up.transport}, which no terminal can show. "
            "`piewfctl steer` reaches it.",
        )


async def session_copy(record: StoredRun, agent: Operation, env: Environment, supervisor: Supervisor) -> Copy:
    if agent.reused_from:
        paid_for = await supervisor.open(agent.reused_from)
        return await session_copy(paid_for, paid_for.state.operations[agent.path], env, supervisor)
    if copy := await copy_of(record.state, record.journal, agent, env, supervisor.services.hosts):
        return copy
    raise WorkflowError(
        Code.INVALID_STATE,
        f"Agent {agent.number} is {agent.state}, and has no session to open. "
        f"See: piewfctl status {record.state.short_id}",
    )
