"""Translates a run's events into lifecycle events for other Pi extensions. These hold no prompt, result or message."""

from collections.abc import Iterator
from pathlib import Path

from piewf_protocol import events
from piewf_protocol.base import Json
from piewf_protocol.events import Event
from piewf_protocol.session import Lifecycle
from piewf_protocol.states import HALTED, OperationStatus, RunStatus
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.store.layout import RESULT

_Change = tuple[str, dict[str, Json]]

_CROSSINGS = {"soft": "soft_crossed", "exhausted": "hard_exhausted", "overrun": "hard_overrun"}
_AFFECTS_ALL_AGENTS = (
    events.RunMoved | events.RunRecovered | events.RunResumed | events.RunCompleted | events.RunFailed
) | (events.RunConcluded | events.BudgetChanged)


def run_started(run: RunState, directory: Path) -> Lifecycle:
    return _notification(run, directory, run.created.at, "run-started", {})


def apply_and_report(run: RunState, event: Event, directory: Path) -> list[Lifecycle]:
    """Fold the event into the run's state, and return a lifecycle event for each thing that it changed."""
    state, phase, limits, proposal = run.state, run.phase, run.budget.limits, run.budget.proposal
    before: dict[str, OperationStatus | None] = {}
    if isinstance(event, events.OperationEvent):
        before = {event.path: found.state if (found := run.operations.get(event.path)) else None}
        if found and (parent := run.parent_agent(found.request)):  # The parent may be waiting for this child.
            before[parent.path] = parent.state
    elif isinstance(event, _AFFECTS_ALL_AGENTS):
        before = {path: operation.state for path, operation in run.unsettled.items()}
    run.apply(event)

    changes = [
        each for path, was in before.items() for each in _operation_changes(run, run.operations[path], was, event)
    ]
    if run.phase != phase:
        changes.append(("phase-changed", {"previousPhase": phase, "phase": run.phase}))
    if budget := _budget_change(event, limits, proposal):
        facts = {"budgetVersion": run.budget.version, "usage": run.usage(), "limits": run.budget.limits, "at": event.at}
        changes.append(("budget-event", {"dimensions": [], **facts, **budget}))
    if isinstance(event, events.WorktreeCreated):
        made = event.worktree
        place = {"owner": _owner(made.name), "branch": made.branch, "path": made.root, "base": made.base}
        changes.append(("worktree-created", place))
    if run.state != state:
        changes += _run_changes(run, state, directory)
    return [_notification(run, directory, event.at, *change) for change in changes]


def _notification(run: RunState, directory: Path, at: int, name: str, facts: dict[str, Json]) -> Lifecycle:
    created = run.created
    base = {"runId": run.run_id, "sessionId": created.session_id, "workflowName": created.name, "cwd": created.cwd}
    payload = {**base, "runDirectory": str(directory), "timestamp": at, **facts}
    return Lifecycle(f"workflow:{name}", {key: value for key, value in payload.items() if value is not None})


def _run_changes(run: RunState, was: RunStatus, directory: Path) -> Iterator[_Change]:
    code = run.error.code if run.error else None
    yield "run-state-changed", {"previousState": was, "state": run.state, "reason": run.reason, "errorCode": code}
    if run.state == "running" and was in HALTED:
        yield "run-resumed", {}
    elif run.state == "completed":
        yield "run-completed", {"resultPath": str(directory / RESULT)}
    elif run.state == "failed":
        yield "run-failed", {"error": {"code": code, "message": "The workflow failed."}}


def _operation_changes(
    run: RunState, operation: Operation, was: OperationStatus | None, event: Event
) -> Iterator[_Change]:
    if operation.request.kind == "agent" and operation.state != was:
        above = run.ancestors(operation)
        functions = [each.caption for each in reversed(above) if each.request.kind == "function"]
        agent = {
            "agentId": run.agent_id(operation),
            "displayLabel": operation.display_label or "agent",
            "role": operation.role,
            "structuralPath": operation.structural_path,
            "parentId": next((run.agent_id(each) for each in above if each.request.kind == "agent"), None),
            "parentBreadcrumb": " > ".join(functions) or None,
            "worktreeOwner": operation.worktree and _owner(operation.worktree),
        }
        move = {"previousState": was, "state": operation.state, "attempt": len(operation.agent.attempts)}
        yield "agent-state-changed", agent | move
    elif operation.request.kind == "checkpoint" and isinstance(event, events.QuestionAsked):
        yield "checkpoint-state-changed", {"name": operation.question_name, "state": "awaiting"}
    elif operation.request.kind == "checkpoint" and isinstance(event, events.OperationCompleted):
        yield "checkpoint-state-changed", {"name": operation.question_name, "state": event.value.value}


def _budget_change(event: Event, was: object, proposal: events.BudgetProposed | None) -> dict[str, Json] | None:
    match event:
        case events.BudgetCrossed():
            return {"type": _CROSSINGS[event.crossing], "dimensions": event.dimensions, "usage": event.usage}
        case events.BudgetProposed():
            verdict, proposed = "requested", event.budget
        case events.BudgetChanged():
            verdict, proposed = "approved", event.budget
        case events.BudgetRejected() if proposal:
            verdict, proposed = "rejected", proposal.budget
        case _:
            return None
    change = {"proposalId": event.proposal_id, "previous": was, "proposed": proposed}
    return {"type": f"adjustment_{verdict}", **change}


def _owner(worktree: str) -> str:
    return f"worktree/named/{worktree}"
