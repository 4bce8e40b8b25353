"""`resume` and `respond`: the ways in which a person lets a waiting run go on."""

import uuid
from dataclasses import replace

import msgspec

from piewf_protocol import events
from piewf_protocol.budget import Budget
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event
from piewf_protocol.methods import Respond, Resume, Start
from piewf_protocol.results import Responded, RunResult
from piewf_protocol.states import ENDED
from piewfd.operations import question
from piewfd.operations.worktree.worktrees import require_present
from piewfd.runs import budget
from piewfd.runs.archive import Record
from piewfd.runs.caller import Caller
from piewfd.runs.footing import compare, renewed_choices, survey_ground
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers.guards import require_expected, require_owner, wrong_state
from piewfd.server.handlers.looking import started
from piewfd.server.peer import Peer
from piewfd.views.obstacles import used
from piewfd.views.state import State

_RESUMABLE = ("pausing", "paused", "interrupted", "budget_exhausted")


async def resume(request: Resume, peer: Peer, supervisor: Supervisor) -> RunResult:
    caller = await peer.caller(request.context)
    try:
        async with supervisor.hold(request.run_id) as run:
            require_owner(run.state, request.context)
            since = run.state.seq
            proposal_id = await _resume(request, run, caller, supervisor)
    except WorkflowError as error:
        if error.code == Code.RUN_NOT_FOUND:
            raise WorkflowError(Code.RESUME_INCOMPATIBLE, error.failure.message) from None
        raise
    if proposal_id:
        return RunResult(run.state.run_id, "awaiting_approval", proposal_id=proposal_id, since=since)
    return msgspec.structs.replace(await started(request, run, peer, supervisor), since=since)


async def _resume(request: Resume, run: Record, caller: Caller, supervisor: Supervisor) -> str | None:
    """Gives the ID of a proposal, if the run must wait for one."""
    state = run.state
    require_expected(state, request.expected_state)
    if state.state in ENDED or state.stopping or (state.state not in _RESUMABLE and request.budget is None):
        raise wrong_state(state, Code.RESUME_INCOMPATIBLE, ", so there is nothing to resume")
    limits = budget.patched(state.budget.limits, request.budget)
    _require_room(state, limits)
    if budget.loosens(state.budget.limits, limits) and not request.auto_approve:
        proposal_id = str(uuid.uuid4())
        await supervisor.amend(run, events.BudgetProposed(proposal_id=proposal_id, budget=limits))
        return proposal_id
    change = [events.BudgetChanged(budget=limits)] if limits != state.budget.limits else []
    await _go_on(request, run, caller, supervisor, *change)
    return None


def _require_room(state: State, limits: Budget) -> None:
    if state.state != "budget_exhausted":
        return
    usage, stoppers = state.usage(), state.budget.crossings.get("exhausted", [])
    if still := budget.blocking(limits, usage, launch="agentLaunches" in stoppers):
        needs = " and ".join(f"{name}.hard above {used(usage, name):,}" for name in still)
        raise WorkflowError(
            Code.RESUME_INCOMPATIBLE, f"The budget is still used up. With --budget, set {needs}, or null."
        )


async def _go_on(request: Start, run: Record, caller: Caller, supervisor: Supervisor, *changes: Event) -> None:
    state = run.state
    if state.state not in _RESUMABLE:
        return await supervisor.amend(run, *changes)
    caller = replace(caller, cwd=state.created.cwd)
    choices = renewed_choices(state.footing, caller)
    ground = await survey_ground(caller, choices, supervisor.services, has_agents=state.created.has_agents)
    compare(state.footing, ground)
    for operation in list(state.unsettled.values()):
        if operation.prepared:
            await ground.require(await run.journal.unpack(operation.prepared.equipment), operation.path)
        if worktree := state.worktrees.get(operation.worktree or ""):
            await require_present(worktree)

    warnings = [events.RunWarned(message=warning) for warning in ground.warnings if warning not in state.warnings]
    resumed = events.RunResumed(footing=ground.for_start(request, state.footing))
    await supervisor.wake(run, ground.catalog, [*changes, *warnings, resumed])
    for name in list(state.questions):
        question.auto_approve(state, run.journal, name)
    return None


async def respond(request: Respond, peer: Peer, supervisor: Supervisor) -> Responded:
    async with supervisor.hold(request.run_id) as run:
        require_owner(run.state, request.context)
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
    if not request.approved:
        await supervisor.amend(run, events.BudgetRejected(proposal_id=proposal.proposal_id))
        return Responded(True, state.state, False, "rejected")
    change = events.BudgetChanged(budget=proposal.budget, proposal_id=proposal.proposal_id)
    as_before = Start(auto_approve=state.footing.auto_approve)
    await _go_on(as_before, run, await peer.caller(request.context), supervisor, change)
    return Responded(True, "running", True, "approved")
