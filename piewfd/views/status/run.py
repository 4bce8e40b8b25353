"""Builds the results that describe a whole run: its status, summary, outcome and entry in the page's list."""

from collections import Counter
from pathlib import Path

import msgspec
from msgspec.structs import replace

from piewf_protocol.errors import Code, Failure
from piewf_protocol.events import OperationCompleted
from piewf_protocol.results import (
    AgentStatus,
    Blocker,
    DryRun,
    RunDisplayState,
    RunResult,
    Status,
    Summary,
)
from piewf_protocol.states import ENDED
from piewf_protocol.timeline import RunOverview
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.store.layout import RESULT, RETRO
from piewfd.views.advice import advice_after_end
from piewfd.views.failures.reports import failure_report, nulls
from piewfd.views.files import pretty
from piewfd.views.notices.delivery import delivery
from piewfd.views.status.blockers import blockers, need_of, run_display_state
from piewfd.views.worktrees import worktrees


def status(
    run: RunState, directory: Path, now: int | None = None, *, attended: bool = False, overtaken_by: str | None = None
) -> Status:
    """Build the result of `status`. `overtaken_by` is a later retry that took over the run's branches."""
    return Status(
        run_id=run.run_id,
        workflow_name=run.created.name,
        state=run.state,
        display_state=_refined_state(run, now),
        cwd=run.created.cwd,
        run_directory=str(directory),
        created_at=run.created.at,
        last_seq=run.seq,
        usage=run.usage(now),
        agents=[agent_status(run, each, directory, now) for each in run.operations.values() if each.is_agent],
        parent_run_id=run.created.parent_run_id,
        budget=run.budget.limits or None,
        budget_version=run.budget.version if run.budget.limits else None,
        crossings=dict(run.budget.crossings),
        phase=run.phase,
        error=run.error,
        failed_at=run.failed_at,
        waiting_on=list(blockers(run)),
        worktrees=worktrees(run),
        warnings=list(run.warnings),
        delivery=delivery(run, attended=attended),
        retro_path=_retro_path(run, directory),
        dry_run=_dry_run_counts(run),
        nulls=nulls(run),
        advice=advice_after_end(run, overtaken_by),
    )


def summary(run: RunState, directory: Path, now: int | None = None) -> Summary:
    ancestry = run.created.ancestry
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
        parent_run_id=run.created.parent_run_id,
        error=run.error,
        subagent=run.created.subagent,
        simulated=run.created.dry_run,
        nulls=len(run.nulls),
        display_state=_refined_state(run, now),
        clock_running=run.is_working,
        is_retry=bool(ancestry and not ancestry.fork),
        carried=ancestry.usage if ancestry and not ancestry.fork else None,
    )


def as_listed(run: Summary) -> Summary:
    """Return a summary with only what the run itself has used."""
    return run if run.carried is None else replace(run, usage=run.usage - run.carried, carried=None)


def _refined_state(run: RunState, now: int | None) -> RunDisplayState | None:
    shown = run_display_state(run, list(blockers(run)), now or 0)
    return None if shown == run.state else shown


def result(run: RunState, directory: Path, value: bytes | None, overtaken_by: str | None = None) -> RunResult:
    """Build the outcome of an inactive run. `value` is the JSON that it returned, if it did."""
    return RunResult(
        run_id=run.run_id,
        state=run.state,
        parent_run_id=run.created.parent_run_id,
        seq=run.moved_seq,
        value=msgspec.UNSET if value is None else msgspec.Raw(value),
        result_path=None if value is None else str(directory / RESULT),
        result_bytes=None if value is None else len(pretty(value)),
        error=_why_no_value(run),
        failed_at=run.failed_at,
        diagnostics=failure_report(run, run.error, directory) if run.error else None,
        usage=run.usage(),
        retro_path=_retro_path(run, directory),
        worktrees=worktrees(run),
        warnings=list(run.warnings),
        dry_run=_dry_run_counts(run),
        nulls=nulls(run),
        advice=advice_after_end(run, overtaken_by),
    )


def _dry_run_counts(run: RunState) -> DryRun | None:
    """Count what a dry run simulated, leaving out what it reused."""
    if not run.created.dry_run:
        return None
    done = [each for each in run.operations.values() if isinstance(each.outcome, OperationCompleted)]
    kinds = Counter(each.request.kind for each in done)
    models = Counter(each.agent.prepared.model for each in done if each.agent.prepared)
    return DryRun(dict(models.most_common()), kinds["shell"], kinds["checkpoint"] + kinds["ask"])


def _retro_path(run: RunState, directory: Path) -> str | None:
    return str(directory / RETRO) if run.state in ENDED and run.retro and run.retro.value else None


def _why_no_value(run: RunState) -> Failure | None:
    if run.state == "stopped":
        return Failure(Code.CANCELLED, "The run was stopped.")  # It has no next step, since a model may not retry it.
    if run.state in ("interrupted", "budget_exhausted"):
        code, blocker = Code.CANCELLED if run.state == "interrupted" else Code.BUDGET_EXHAUSTED, next(blockers(run))
        return Failure(code, blocker.message, next_step=blocker.next_step, before_command=blocker.before_command)
    return run.error


def agent_status(run: RunState, agent: Operation, directory: Path, now: int | None) -> AgentStatus:
    turn, parent = agent.request.turn, run.parent_agent(agent.request)
    return AgentStatus(
        id=run.agent_id(agent),
        path=agent.path,
        state=agent.state,
        accounting=agent.spent,
        last_event_at=agent.last_event_at,
        title=agent.request.title,
        label=agent.display_label,
        role=agent.role,
        model=agent.model,
        attempt=len(agent.agent.attempts) or None,
        activity=", ".join(agent.agent.tools_running.values()) or None,
        stalled=agent.is_stalled(now or 0),
        looping=agent.loop is not None,
        reused_from=agent.reused_from,
        transcript=f"{directory}/{agent.agent.attempts[-1].transcript}" if agent.agent.attempts else None,
        error=agent.error,
        attached=agent.attached,
        handle=turn.handle if turn else None,
        turn=turn.number if turn else None,
        parent_id=run.agent_id(parent) if parent else None,
        queue=agent.remote.dispatch.queue if agent.remote else None,
        worker=agent.remote.worker if agent.remote else None,
    )


def overview(about: Summary, run: RunState, now: int) -> RunOverview:
    """Build a live run's entry in the page's list."""
    running = [each for path in run.running if (each := run.operations[path]).is_shown]
    stalled, waiting_on = len([each for each in running if each.is_stalled(now)]), list(blockers(run))
    kinds, state = sorted({blocker.kind for blocker in waiting_on}), run_display_state(run, waiting_on, now)
    return RunOverview(
        as_listed(about), state, run.phase, len(running), stalled, kinds, need=need_of(about.state, kinds, stalled)
    )


def overview_from_summary(about: Summary, *waiting_on: Blocker) -> RunOverview:
    """Build the entry of a run that is not live, or whose state is ahead of a log that cannot be written."""
    kinds = [blocker.kind for blocker in waiting_on]
    state: RunDisplayState = "needs_person" if waiting_on and about.state == "running" else about.state
    return RunOverview(as_listed(about), state, obstacles=kinds, need=need_of(about.state, kinds, stalled=0))
