"""Resumes a run, under a changed budget if need be."""

import uuid
from dataclasses import replace

from piewf_protocol import events
from piewf_protocol.budget import Budget, used
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event
from piewf_protocol.methods import Resume, Start
from piewf_protocol.states import INACTIVE
from piewfd.engine import budget
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.context import Caller, check_config_changes, launch_context
from piewfd.engine.supervisor import Supervisor
from piewfd.model.state import RunState
from piewfd.operations.question import auto_approve
from piewfd.sandbox.confinement import SandboxPolicy


async def resume(request: Resume, run: StoredRun, caller: Caller, supervisor: Supervisor) -> str | None:
    """Resume a run that the caller holds. If a higher budget needs approval, return the ID of that proposal."""
    state = run.state
    limits = budget.patched(state.budget.limits, request.budget)
    _require_room(state, limits)
    if budget.loosens(state.budget.limits, limits) and not request.auto_approve:
        proposal_id = str(uuid.uuid4())
        await supervisor.append_events(run, events.BudgetProposed(proposal_id=proposal_id, budget=limits))
        return proposal_id
    change = [events.BudgetChanged(budget=limits)] if limits != state.budget.limits else []
    if state.is_resumable:
        await _wake(request, run, caller, supervisor, *change)
    else:
        await supervisor.append_events(run, *change)
    return None


async def approve(proposal: events.BudgetProposed, run: StoredRun, caller: Caller, supervisor: Supervisor) -> None:
    """Apply a proposed budget, and resume the run if it is inactive. A run that a person has paused stays so."""
    change = events.BudgetChanged(budget=proposal.budget, proposal_id=proposal.proposal_id)
    if run.state.state in INACTIVE:
        await _wake(Start(auto_approve=run.state.config.auto_approve), run, caller, supervisor, change)
    else:
        await supervisor.append_events(run, change)


def _require_room(state: RunState, limits: Budget) -> None:
    """Refuse to resume an exhausted run under a budget that is still used up."""
    if state.state != "budget_exhausted":
        return
    usage, exhausted = state.usage(), state.budget.crossings.get("exhausted", [])
    if still := budget.blocking(limits, usage, launch="agentLaunches" in exhausted):
        needs = " and ".join(f"{name}.hard above {used(usage, name):,}" for name in still)
        raise WorkflowError(
            Code.RESUME_INCOMPATIBLE, f"The budget is still used up. Resume with one that sets {needs}, or null."
        )


async def _wake(request: Start, run: StoredRun, caller: Caller, supervisor: Supervisor, *changes: Event) -> None:
    state = run.state
    there, choices = replace(caller, cwd=state.created.cwd), caller.choices(state.config.choices)
    has_agents, is_dry = state.created.has_agents, state.created.dry_run
    context = await launch_context(there, choices, supervisor.services, has_agents=has_agents, is_dry=is_dry)
    check_config_changes(state.config, context)
    await SandboxPolicy.of(state.created, caller.env, supervisor.services.daemon_paths).require()
    for operation in list(state.unsettled.values()):
        if operation.agent.prepared and not operation.remote:
            resources = await run.journal.unpack(operation.agent.prepared.resources)
            await context.require_resources(resources, operation.path)

    warnings = [events.RunWarned(message=warning) for warning in context.warnings if warning not in state.warnings]
    if (await supervisor.languages.spec_of(run)).policy(state.created).auto_approve:
        request = Start(foreground=request.foreground, auto_approve=True)
    resumed = events.RunResumed(config=context.config_for_start(request, state.config))
    await supervisor.resume_run(run, context.catalog, [*changes, *warnings, resumed])
    for name in list(state.questions):
        auto_approve(state, run.journal, name)
