"""`action.*`: what extensions have registered for an agent's latest attempt. It runs in an agent host."""

from piewf_protocol import host
from piewf_protocol.actions import OfferedActions
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import AnswerDialog, CancelAction, ListActions, RunAction
from piewf_protocol.results import Taken
from piewf_protocol.session import ShowDialog
from piewfd.engine.attempt_actions import Target, attempted, target_of
from piewfd.engine.supervisor import Supervisor
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer, RunningAction


async def list_actions(request: ListActions, peer: Peer, supervisor: Supervisor) -> OfferedActions:
    if not (target := await _target(request, peer, supervisor)):
        return OfferedActions()
    return (await target.resolver.catalog.ask(host.Offer(target.project, target.records), host.Offered)).offered


async def run_action(request: RunAction, peer: Peer, supervisor: Supervisor) -> None:
    if request.key in peer.actions:
        raise WorkflowError(Code.INVALID_REQUEST, "An action with that `key` is running. Give each a key of its own.")
    running = peer.actions[request.key] = RunningAction()
    try:
        with peer.patience(), running.scope:
            return await _run(request, running, peer, supervisor)
    except HostLost as lost:
        raise WorkflowError(Code.AGENT_FAILED, f"The action was cut off, and may be half done. {lost}") from None
    finally:
        del peer.actions[request.key]
    raise WorkflowError(Code.CANCELLED, "The action was cancelled.")


async def answer(request: AnswerDialog, peer: Peer, supervisor: Supervisor) -> Taken:
    running = peer.actions.get(request.key)
    if exchange := running and running.exchange:
        exchange.send(host.Answer(request.dialog, request.value))
    return Taken(bool(exchange))


async def cancel(request: CancelAction, peer: Peer, supervisor: Supervisor) -> Taken:
    if running := peer.actions.get(request.key):
        running.scope.cancel()
    return Taken(bool(running))


async def _run(request: RunAction, running: RunningAction, peer: Peer, supervisor: Supervisor) -> None:
    if not (target := await _target(request, peer, supervisor)):
        raise WorkflowError(Code.INVALID_STATE, "The agent has no actions. `action.list` gives those that apply.")
    order = host.Act(target.project, target.records, request.action)
    async with target.resolver.catalog.host() as pi, pi.exchange(order) as running.exchange:
        while isinstance(report := await running.exchange.receive(), host.Asked):
            await peer.notify(ShowDialog.method, [ShowDialog(request.key, report.dialog)])
    if isinstance(report, host.Failed):
        raise WorkflowError.of(report.failure)


async def _target(request: ListActions | RunAction, peer: Peer, supervisor: Supervisor) -> Target | None:
    run = await supervisor.open(request.run_id)
    require_owner(run.state, request.context)
    found = await attempted(run, request.agent, supervisor)
    return await target_of(found, run, await peer.caller(request.context), supervisor) if found else None
