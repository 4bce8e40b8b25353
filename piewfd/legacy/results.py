"""Builds the results of `list`, `status` and `tree` for a legacy run, in the same shapes as for a run of piewfd."""

import json
import shlex
from collections import Counter

from piewf_protocol.budget import Accounting, Usage
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.results import Advice, AgentStatus, Status
from piewf_protocol.states import ENDED, INACTIVE, RunStatus
from piewf_protocol.tree import Legacy, Listed, Node, Reason, Tree
from piewfd.legacy.files import Agent, LegacyRun, Problem, completed_paths

READ_ONLY = "pi-extensible-workflows made this run, so piewfd can only show it."

_MAX_INLINE_INPUT = 500


def summary(run: LegacyRun) -> Listed:
    return Listed(
        run_id=run.directory.name,
        workflow_name=run.state.workflow_name,
        state=_state(run),
        cwd=run.state.cwd,
        run_directory=str(run.directory),
        created_at=run.created_at,
        updated_at=run.updated_at,
        usage=_usage(run),
        session_id=run.state.session_id,
        parent_run_id=run.state.parent_run_id,
        error=_failure(run.state.error),
        legacy=True,
    )


def status(run: LegacyRun, session_cwd: str | None = None) -> Status:
    """Build the result of `status`. A Pi session, whose folder is `session_cwd`, sees only that folder's runs."""
    if session_cwd not in (None, run.state.cwd):
        message = f"The run belongs to another folder. Use a terminal: piewfctl status {run.directory.name[:8]}"
        raise WorkflowError(Code.RUN_NOT_FOUND, message)
    about = summary(run)
    return Status(
        run_id=about.run_id,
        workflow_name=about.workflow_name,
        state=about.state,
        cwd=about.cwd,
        run_directory=about.run_directory,
        created_at=about.created_at,
        last_seq=0,
        usage=about.usage,
        agents=[_agent(run, agent) for agent in run.state.agents],
        parent_run_id=about.parent_run_id,
        budget=run.state.budget,
        budget_version=run.state.budget_version,
        phase=run.state.phase,
        error=about.error,
        failed_at=_failed_at(run),
        warnings=[READ_ONLY, *_messages(run, "warning")],
    )


def tree(run: LegacyRun, now: int, *, why: bool) -> Tree:
    """Build a tree of the run's agents only, since its files do not say when or where a command ran. This blocks."""
    nodes, retry = [_node(run, agent) for agent in run.state.agents], run.state.retry
    return Tree(
        run=summary(run),
        at=now,
        display_state=_state(run),
        foreground=False,
        accounting=_spent(run),
        tally=dict(Counter(node.state for node in nodes)),
        nodes=nodes,
        working=len([node for node in nodes if node.state in ("running", "retrying")]),
        budget=run.state.budget,
        budget_version=run.state.budget_version,
        warnings=_messages(run, "warning"),
        logs=_messages(run, "log")[-2:],
        why=_reasons(run) if why else [],
        legacy=Legacy(
            replayable_paths=list(dict.fromkeys([*retry.completed_paths, *completed_paths(run)])),
            incomplete_paths=list(dict.fromkeys([*retry.incomplete_paths, *filter(None, [_failed_at(run)])])),
        ),
    )


def transcript_file(run: LegacyRun, wanted: str) -> str:
    """Return the transcript file of the agent with this number, path or label, or else of the only agent."""
    agents = status(run).agents
    found = [each for each in agents if wanted in (each.id, each.id.rpartition(":")[2], each.path, each.title)]
    if (found := found if wanted or len(agents) > 1 else agents) and found[-1].transcript:
        return found[-1].transcript
    fault = f"No agent {wanted!r} has a transcript" if wanted else "Say which agent you mean"
    raise WorkflowError(Code.UNKNOWN_AGENT_TYPE, f"{fault}. See: piewfctl status {run.directory.name[:8]}")


def relaunch_command(run: LegacyRun) -> str:
    """Return the shell command that launches the run's script again under piewfd."""
    command = shlex.join(["piewfctl", "run", str(run.directory / "workflow.js"), f"--name={run.state.workflow_name}"])
    if run.args is not None:
        given, snapshot = json.dumps(run.args), shlex.quote(str(run.directory / "snapshot.json"))
        command += " --input=" + (
            shlex.quote(given) if len(given) <= _MAX_INLINE_INPUT else f'"$(jq .args {snapshot})"'
        )
    return f"cd {shlex.quote(run.state.cwd)} && {command}"


def _reasons(run: LegacyRun) -> list[Reason]:
    state, error, failed_at = _state(run), _failure(run.state.error), _failed_at(run)
    if state not in INACTIVE:
        return [Reason("legacy", f"{READ_ONLY} The Pi that runs it is still open: use /workflow there.")]
    ending = str(error) if error else f"The run {'has' if state == 'completed' else 'is'} {state.replace('_', ' ')}."
    return [
        Reason(state, ending, details=[f"At {failed_at}"] if failed_at else []),
        Reason("legacy", READ_ONLY, advice=[Advice("To launch its script again", relaunch_command(run))]),
    ]


def _state(run: LegacyRun) -> RunStatus:
    """Return the run's state. If its Pi was killed, its files still call it active, but it is interrupted."""
    return run.state.state if run.is_pi_open or run.state.state in INACTIVE else "interrupted"


def _agent(run: LegacyRun, agent: Agent) -> AgentStatus:
    last, model = agent.attempt_details[-1] if agent.attempt_details else None, agent.model
    locator = last.session.get("locator") if last else None
    file = locator.get("sessionFile") if isinstance(locator, dict) else None
    return AgentStatus(
        id=agent.id,
        path=agent.result_path or agent.id,
        state="cancelled" if _state(run) in INACTIVE and agent.state not in ENDED else agent.state,
        accounting=agent.accounting,
        last_event_at=run.updated_at,
        title=agent.label or agent.name,
        label=agent.label,
        role=agent.role,
        model=f"{model.provider}/{model.model}:{model.thinking or 'off'}" if model else None,
        attempt=agent.attempts or None,
        transcript=file if isinstance(file, str) else None,
        error=_failure(last.error) if last and agent.state == "failed" else None,
        parent_id=agent.parent_id,
    )


def _node(run: LegacyRun, agent: Agent) -> Node:
    about, started_at = _agent(run, agent), round(agent.started_at or 0)
    return Node(
        id=about.path,
        kind="agent",
        title=about.title,
        state=about.state,
        trail=agent.structural_path,
        started_at=started_at or None,
        ended_at=started_at + round(agent.duration_ms) if started_at and agent.duration_ms is not None else None,
        accounting=about.accounting,
        error=about.error,
        agent_id=about.id,
        model=about.model,
        role=about.role,
        attempt=about.attempt,
        artifacts=["transcript"] if about.transcript else [],
    )


def _usage(run: LegacyRun) -> Usage:
    spent, launches = _spent(run), sum(agent.attempts for agent in run.state.agents)
    if used := run.state.usage:
        return Usage(round(used.tokens), used.cost_usd, round(used.duration_ms), used.agent_launches, spent.cache)
    return Usage(spent.tokens, spent.cost, max(0, run.updated_at - run.created_at), launches, spent.cache)


def _spent(run: LegacyRun) -> Accounting:
    return sum((agent.accounting for agent in run.state.agents), Accounting())


def _failed_at(run: LegacyRun) -> str | None:
    return run.state.failed_at or (run.state.error.failed_at if run.state.error else None)


def _failure(problem: Problem | None) -> Failure | None:
    return Failure(problem.code, problem.message) if problem else None


def _messages(run: LegacyRun, kind: str) -> list[str]:
    return [each.message for each in run.state.events if each.type == kind]
