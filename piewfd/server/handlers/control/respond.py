"""`respond`: answers a checkpoint, a question or a budget proposal."""

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Respond
from piewf_protocol.results import Responded
from piewf_protocol.states import ENDED
from piewfd.engine import resume as resumption
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.retry.family import latest_of
from piewfd.engine.supervisor import Supervisor
from piewfd.operations import question
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer


async def respond(request: Respond, peer: Peer, supervisor: Supervisor) -> Responded:
    responded = await _respond(request, peer, supervisor)
    if not responded.accepted and (run := await supervisor.open(request.run_id)).state.state in ENDED:
        latest = (await latest_of(run, supervisor)).state
        return replace(responded, retry_run_id=None if latest.state in ENDED else latest.run_id)
    return responded


async def _respond(request: Respond, peer: Peer, supervisor: Supervisor) -> Responded:
    async with supervisor.hold(request.run_id) as run:
        require_owner(run.state, request.context)
        supervisor.services.sessions.claim(run.state, peer.line)
        if request.proposal_id is not None:
            return await _decide(request, run, peer, supervisor)
        if request.name is None:
            raise WorkflowError(Code.INVALID_METADATA, "Give the `name` of a checkpoint, or a `proposalId`.")
        if (asked := run.state.questions.get(request.name)) is None:
            return Responded(False, "not_pending", request.approved, "checkpoint")
        await supervisor.amend(run, question.answer(run.state, asked, request.approved, request.text))
        return Responded(True, "checkpoint_answered", request.approved, "checkpoint")


async def _decide(request: Respond, run: StoredRun, peer: Peer, supervisor: Supervisor) -> Responded:
    state, proposal = run.state, run.state.budget.proposal
    if request.approved is None:
        raise WorkflowError(Code.INVALID_METADATA, "A budget proposal is either approved or rejected.")
    if proposal is None or proposal.proposal_id != request.proposal_id:
        return Responded(False, state.state, False, "proposal_not_pending")
    if request.approved:
        await resumption.approve(proposal, run, await peer.caller(request.context), supervisor)
    else:
        await supervisor.amend(run, events.BudgetRejected(proposal_id=proposal.proposal_id))
    return Responded(True, state.state, request.approved, "approved" if request.approved else "rejected")
