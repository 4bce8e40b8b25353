"""`resume` and `respond`: the ways in which a person lets a waiting run go on."""

import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Respond, Resume
from piewf_protocol.results import Responded, RunResult
from piewf_protocol.states import ENDED
from piewfd.operations import question
from piewfd.runs import resume as resumption
from piewfd.runs.archive import Record
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers.guards import not_found_as, require_expected, require_owner, wrong_state
from piewfd.server.handlers.looking import started
from piewfd.server.peer import Peer


async def resume(request: Resume, peer: Peer, supervisor: Supervisor) -> RunResult:
    caller = await peer.caller(request.context)
    with not_found_as(Code.RESUME_INCOMPATIBLE):
        async with supervisor.hold(request.run_id) as run:
            state, since = run.state, run.state.seq
            require_owner(state, request.context)
            require_expected(state, request.expected_state)
            if state.state in ENDED or state.stopping or (not state.is_resumable and request.budget is None):
                raise wrong_state(state, Code.RESUME_INCOMPATIBLE, ", so there is nothing to resume")
            supervisor.services.sessions.claim(state, peer.line)
            if proposal_id := await resumption.resume(request, run, caller, supervisor):
                return RunResult(state.run_id, "awaiting_approval", proposal_id=proposal_id, since=since)
    return msgspec.structs.replace(await started(request, run, peer, supervisor), since=since)


async def respond(request: Respond, peer: Peer, supervisor: Supervisor) -> Responded:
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


async def _decide(request: Respond, run: Record, peer: Peer, supervisor: Supervisor) -> Responded:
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
