"""What clients are told of a run."""

from pathlib import Path

import msgspec

from piewf_protocol.errors import Code, Failure
from piewf_protocol.results import AgentStatus, Obstacle, RunResult, Status, Summary, WorktreeSummary
from piewfd.store.layout import RESULT
from piewfd.views.state import Operation, State


def status(run: State, directory: Path, now: int | None = None) -> Status:
    return Status(
        run_id=run.run_id,
        workflow_name=run.created.name,
        state=run.state,
        cwd=run.created.cwd,
        run_directory=str(directory),
        created_at=run.created.at,
        last_seq=run.seq,
        usage=run.usage(now),
        agents=[_agent(run, each, directory) for each in run.operations.values() if each.request.kind == "agent"],
        phase=run.phase,
        error=run.error,
        failed_at=run.failed_at,
        waiting_on=_obstacles(run),
        worktrees=_worktrees(run),
        warnings=list(run.warnings),
    )


def summary(run: State, directory: Path, now: int | None = None) -> Summary:
    return Summary(
        run_id=run.run_id,
        workflow_name=run.created.name,
        state=run.state,
        cwd=run.created.cwd,
        run_directory=str(directory),
        created_at=run.created.at,
        updated_at=run.updated_at,
        usage=run.usage(now),
        session_id=run.created.session_id,
        error=run.error,
    )


def result(run: State, directory: Path, value: bytes | None) -> RunResult:
    """For a run at rest. `value` is the JSON that it returned, if it did."""
    return RunResult(
        run_id=run.run_id,
        state=run.state,
        value=msgspec.UNSET if value is None else msgspec.Raw(value),
        result_path=None if value is None else str(directory / RESULT),
        error=_why_no_value(run),
        failed_at=run.failed_at,
        usage=run.usage(),
        worktrees=_worktrees(run),
    )


def _why_no_value(run: State) -> Failure | None:
    match run.state:
        case "stopped":
            return Failure(Code.CANCELLED, "The run was stopped.")
        case "interrupted":
            return Failure(Code.CANCELLED, _obstacles(run)[0].message)
        case _:
            return run.error


def _obstacles(run: State) -> list[Obstacle]:
    if run.state == "interrupted":
        return [Obstacle("environment", f"The run was interrupted: {run.reason}.")]
    return []


def _worktrees(run: State) -> list[WorktreeSummary]:
    return [
        WorktreeSummary(name, each.created.root, each.created.branch, changed=each.tip != each.created.base)
        for name, each in run.worktrees.items()
    ]


def _agent(run: State, agent: Operation, directory: Path) -> AgentStatus:
    prepared = agent.prepared
    return AgentStatus(
        id=f"{run.run_id}:{agent.number}",
        path=agent.path,
        state=agent.state,
        accounting=agent.spent,
        last_event_at=agent.last_event_at,
        label=agent.request.label or (prepared.model.partition("/")[2] if prepared else None),
        model=f"{prepared.model}:{prepared.thinking}" if prepared else None,
        attempt=len(agent.attempts) or None,
        activity=", ".join(agent.tools_running.values()) or None,
        transcript=f"{directory}/{agent.attempts[-1].transcript}" if agent.attempts else None,
        error=agent.error,
    )
