"""The `status`, `why`, `list` and `inspect` commands, which print the state of runs."""

from argparse import Namespace
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import starmap
from pathlib import Path

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import count, dollars, duration
from piewf_protocol.methods import GetStatus, GetTree, List
from piewf_protocol.results import AgentStatus, Status, Summary
from piewf_protocol.states import ENDED
from piewf_protocol.tree import ATTACHMENT_LABELS, GROUP_KINDS, Listed, Node, Reason, Tree
from piewfctl.client import Client
from piewfctl.questions import MOST_SUMMARISED, change_lines, change_summary, context_lines, whole_context
from piewfctl.text import (
    advised,
    budget_lines,
    cache_figures,
    first_line,
    local_time,
    print_json,
    print_table,
    printable,
    simulated,
    spending,
    tell,
    totals,
    with_work,
    worktree_lines,
)

_RECENT_RUNS = 50


def _state(run: Status | Summary, note: str | None = None) -> str:
    """Format a run's state, with its display state and `note` in brackets: `running (needs you, 2 nulls)`."""
    notes = ", ".join(filter(None, ["needs you" if run.display_state == "needs_person" else run.display_state, note]))
    return f"{run.state} ({notes})" if notes else run.state


def list_runs(client: Client, options: Namespace) -> None:
    folder, limit = (None, None) if options.all else (str(Path.cwd()), _RECENT_RUNS)
    runs = client.call(List(cwd=folder, limit=limit, legacy=True))
    if options.json:
        print_json(runs)
    elif not runs:
        tell("There are no runs." if options.all else "No run was launched in this folder. Try --all.")
    else:
        rows = [("RUN", "NAME", "STATE", "STARTED", "TOOK", "COST", "FOLDER")]
        for run in runs:
            started = local_time(run.created_at)
            took, cost = duration(run.usage.duration_ms), "dry run" if run.simulated else dollars(run.usage.cost_usd)
            retry_of = f"retry of {run.parent_run_id[:8]}" if run.is_retry and run.parent_run_id else None
            notes = [retry_of, "read-only" if run.legacy else count(run.nulls, "null") if run.nulls else None]
            note = ", ".join(filter(None, notes))
            rows.append((run.run_id[:8], run.workflow_name, _state(run, note), started, took, cost, run.cwd))
        print_table([row if options.all else row[:-1] for row in rows], spare=["TOOK", "STARTED", "FOLDER"])
    if not options.all and len(runs) >= _RECENT_RUNS:
        tell("Older runs are left out. --all lists every run.")


_MAX_ROWS = 30


def status(client: Client, options: Namespace) -> None:
    run = client.call(GetStatus(run_id=options.run))
    if options.json:
        return print_json(run)
    facts = _status_facts(client, run)
    print_table([("" if at else name, line) for name, text in facts for at, line in enumerate(text.splitlines())])
    if run.agents:
        print()
        shown = _nested(run.agents)[:_MAX_ROWS]
        head = ("AGENT", "STATE", "LABEL", "SPENT", "PATH")
        print_table([head, *starmap(_agent_row, shown)], spare=["PATH", "SPENT"])
        if hidden := len(run.agents) - len(shown):
            print(f"and {hidden:,} more; --json shows them all")
    return None


def _status_facts(client: Client, run: Status) -> list[tuple[str, str]]:
    facts = [("Run", f"{run.workflow_name} ({run.run_id})"), ("State", _state(run))]
    for at, blocker in enumerate(run.waiting_on):
        details = [*filter(None, [blocker.message, blocker.prompt]), *context_lines(run.run_id, blocker)]
        details += [" | ".join(blocker.choices)] if blocker.choices else []
        details += change_summary(client, run.run_id, blocker) if at < MOST_SUMMARISED else []
        facts.append(("Waiting", "\n".join(details)))
    optional = [("Error", run.error), ("Failed at", run.failed_at), ("Phase", run.phase), ("Parent", run.parent_run_id)]
    facts += [(name, str(value)) for name, value in optional if value]
    if run.nulls:
        each = [f"{null.title or 'The script'}: {first_line(str(null.error))}" for null in run.nulls.first]
        facts.append(("Nulls", "\n".join([run.nulls.message, *each])))
    facts += [("Dry run", simulated(run.dry_run)) if run.dry_run else ("Used", totals(run.usage))]
    facts += [("Cache", cache_figures(run.usage)), ("Budget", "\n".join(budget_lines(run, run.usage)))]
    facts += [("Folder", run.cwd), ("Files", run.run_directory)]
    facts += [("Retro", run.retro_path)] if run.retro_path else []
    facts += [("Worktree", line) for line in worktree_lines(run.worktrees, _MAX_ROWS)]
    facts += [("Warning", warning) for warning in run.warnings]
    in_error = run.error.next_step.command if run.error and run.error.next_step else ""
    return [*facts, ("Next", "\n".join(advised(run.advice, besides=in_error)))]


def _nested(agents: list[AgentStatus]) -> list[tuple[AgentStatus, int]]:
    """List the agents with their depth, each followed by its children. Active and failed ones come first."""
    children: dict[str | None, list[AgentStatus]] = {}
    for agent in sorted(agents, key=lambda agent: agent.state in ("completed", "queued", "cancelled")):
        children.setdefault(agent.parent_id, []).append(agent)

    def below(parent_id: str | None, depth: int) -> Iterator[tuple[AgentStatus, int]]:
        for agent in children.get(parent_id, []):
            yield agent, depth
            yield from below(agent.id, depth + 1)

    return list(below(None, 0))


def _agent_row(agent: AgentStatus, depth: int) -> tuple[str, ...]:
    details = (
        agent.error and agent.error.code,
        agent.reused_from and "reused",
        agent.stalled and "stalled",
        agent.looping and "looping",
        agent.attached and ATTACHMENT_LABELS[agent.attached],
        agent.activity,
    )
    detail = ", ".join(each for each in details if isinstance(each, str))
    state = f"{agent.state} ({detail})" if detail else agent.state
    spent = spending(agent.accounting)
    title = f"{'  ' * (depth - 1)}└ {agent.title}" if depth else agent.title
    return agent.id.rpartition(":")[2], state, title, spent, agent.path


def why(client: Client, options: Namespace) -> None:
    """Print what a run waits on or why it ended, and the commands to type next."""
    tree = client.call(GetTree(run_id=options.run, limit=0, why=True))
    if options.json:
        return print_json(_why_as_json(tree))
    run, state = tree.run, _state(tree.run).replace("_", " ")
    print(printable(f"{run.workflow_name} ({run.run_id[:8]}): {state} after {totals(run.usage)}"))
    for warning in tree.warnings:
        print(printable(f"Warning: {warning}", keep="\n"))
    for line in worktree_lines(with_work(tree.worktrees)) if run.state in ENDED else ():
        print(line)
    questions = {each.name: each for each in tree.waiting_on if each.name}
    for at, reason in enumerate(tree.why):
        details = reason.details
        if question := questions.get(reason.question or ""):
            details = [question.prompt or "", whole_context(client, run.run_id, question)]
            if question.worktree and at < MOST_SUMMARISED:
                details += change_lines(client, run.run_id, question.worktree)
        print("", *(printable(line, keep="\n\t") for line in _reason_lines(reason, details)), sep="\n")
    return None


def _reason_lines(reason: Reason, details: list[str]) -> Iterator[str]:
    """Yield a reason's lines. None is wrapped or cut, so that a command can be copied whole."""
    yield reason.message
    yield from (f"  │ {line}".rstrip() for detail in details for line in detail.rstrip().splitlines())
    yield from (f"  {line}" for line in advised(reason.advice, besides=reason.command or ""))


def _why_as_json(tree: Tree) -> dict[str, object]:
    return {
        "runId": tree.run.run_id,
        "workflowName": tree.run.workflow_name,
        "state": tree.run.state,
        "needsPerson": any(reason.needs_person for reason in tree.why),
        "next": next((advice.command for reason in tree.why for advice in reason.advice), None),
        "reasons": [{"details": [], "advice": [], "needsPerson": False} | msgspec.to_builtins(r) for r in tree.why],
        "warnings": tree.warnings,
    }


_NO_SESSION = "cli"
"""Stands for the session of a run that no Pi launched, as it does in the store."""


Sessions = dict[str, list[Listed]]


def inspect(client: Client, options: Namespace) -> None:
    """Print this folder's runs and agents, grouped by Pi session."""
    cwd = str(Path.cwd())
    launched_here = [run for run in client.call(List(cwd=cwd, legacy=True)) if run.cwd == cwd]
    sessions = _by_session(launched_here, options.session)
    if options.failed:
        sessions = {name: [run for run in runs if run.state == "failed"] for name, runs in sessions.items()}
    if options.json:
        header = {"schemaVersion": 1, "cwd": cwd}
        each = [
            header | {"sessionId": name, "runs": [_as_json(client, run) for run in runs]}
            for name, runs in sessions.items()
            if runs or options.session
        ]
        print_json(each[0] if options.session else header | {"sessions": each})
    elif not any(sessions.values()):
        tell("No run has failed here." if options.failed else "No run was launched in this folder.")
    elif options.summary or options.failed:
        rows = [("SESSION", "RUN", "NAME", "STATE", "STARTED", "OUTCOME")]
        for name, runs in sessions.items():
            for run in runs:
                outcome = first_line(str(run.error)) if run.error else totals(run.usage)
                started = local_time(run.created_at)
                rows.append((name, run.run_id[:8], run.workflow_name, _state(run), started, outcome))
        print_table(rows, spare=["STARTED"])
    else:
        _print_in_full(client, sessions)


def _by_session(runs: list[Listed], wanted: str | None) -> Sessions:
    sessions: Sessions = {}
    for run in runs:
        sessions.setdefault(run.session_id or _NO_SESSION, []).append(run)
    if not wanted:
        return sessions
    names = [wanted] if wanted in sessions else [name for name in sessions if name.startswith(wanted)]
    if len(names) != 1:
        fault = "More than one session" if names else "No session"
        message = f"{fault} with runs in this folder has an ID that starts with {wanted!r}."
        raise WorkflowError(Code.RUN_NOT_FOUND, f"{message} `piewfctl inspect --summary` lists them.")
    return {names[0]: sessions[names[0]]}


def _print_in_full(client: Client, sessions: Sessions) -> None:
    for name, runs in sessions.items():
        print("Launched outside Pi" if name == _NO_SESSION else printable(f"Session {name}"))
        for run in runs:
            facts = f"{_state(run)}, {totals(run.usage)}, started {local_time(run.created_at)}"
            print(printable(f"  {run.run_id[:8]}  {run.workflow_name} ({facts})"))
            if run.error:
                print(printable(f"    {first_line(str(run.error))}"))
            if status := _status_if_readable(client, run):
                for line in _details(status):
                    print(printable(f"    {line}"))
        print()
    print("`piewfctl transcript RUN AGENT`, or `transcript FILE`, prints an agent's conversation.")


def _details(run: Status) -> Iterator[str]:
    if run.usage.cache:
        yield f"Cache: {cache_figures(run.usage)}"
    yield from (f"Budget, {gauge}" for gauge in budget_lines(run, run.usage))
    yield from (f"Warning: {first_line(warning)}" for warning in run.warnings)
    for agent in run.agents:
        facts = agent.state, agent.model, spending(agent.accounting)
        yield f"{agent.id.rpartition(':')[2]}. {agent.title} ({', '.join(filter(None, facts))})"
        if agent.transcript:
            yield f"  {agent.transcript}"


def _status_if_readable(client: Client, run: Listed) -> Status | None:
    """Fetch a run's status, or None if it is damaged or was just deleted, which must not hide the others."""
    try:
        return client.call(GetStatus(run_id=run.run_id))
    except WorkflowError as error:
        if error.code in (Code.RUN_DAMAGED, Code.RUN_NOT_FOUND):
            return None
        raise


def _as_json(client: Client, run: Listed) -> dict[str, Json]:
    """Describe a run in the JSON format of pi-extensible-workflows, for the scripts that read that."""
    status = _status_if_readable(client, run)
    tree = client.call(GetTree(run_id=run.run_id)) if status else None
    work, legacy = list(_operations(tree.nodes)) if tree else [], tree.legacy if tree else None
    fields = {
        "schemaVersion": 1,
        "runId": run.run_id,
        "sessionId": run.session_id or _NO_SESSION,
        "workflowName": run.workflow_name,
        "state": run.state,
        "createdAt": _iso(run.created_at),
        "updatedAt": _iso(run.updated_at),
        "terminalAt": _iso(run.updated_at) if run.state in ENDED else None,
        "usage": run.usage,
        "agents": [
            {"id": each.id, "name": each.title, "label": each.label, "state": each.state, "attempts": each.attempt or 0}
            | ({"role": each.role} if each.role else {})
            for each in (status.agents if status else [])
        ],
        "error": run.error,
        "failedAt": status and status.failed_at,
        "replayablePaths": [each.id for each in work if each.state == "completed"],
        "incompletePaths": [each.id for each in work if each.state != "completed"],
        "artifacts": _artifacts(run),
    }
    fields |= msgspec.to_builtins(legacy) if legacy else {}
    return {key: value for key, value in fields.items() if value is not None}


def _artifacts(run: Listed) -> dict[str, str]:
    """Name a run's files. A run of piewfd has one log in place of a state, a journal and a summary."""
    own = {"journalPath": "events.jsonl"}
    legacy = {"statePath": "state.json", "journalPath": "journal.json", "summaryPath": "summary.json"}
    shared = {"snapshotPath": "snapshot.json", "workflowPath": "workflow.js", "resultPath": "result.json"}
    files = (legacy if run.legacy else own) | shared
    return {"runDirectory": run.run_directory} | {key: f"{run.run_directory}/{name}" for key, name in files.items()}


def _operations(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.kind not in GROUP_KINDS:
            yield node
        yield from _operations(node.children)


def _iso(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
