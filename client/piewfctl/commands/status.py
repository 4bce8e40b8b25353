"""The `status`, `why` and `list` commands, which print the state of runs."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import starmap
from pathlib import Path

import msgspec

from piewf_protocol.formats import count, dollars, duration
from piewf_protocol.methods import GetStatus, GetTree, List
from piewf_protocol.results import AgentStatus, Status
from piewf_protocol.tree import ATTACHMENT_LABELS, Reason, Tree
from piewfctl.client import Client
from piewfctl.text import (
    advised,
    budget_lines,
    first_line,
    local_time,
    print_json,
    print_table,
    printable,
    simulated,
    spending,
    tell,
    totals,
)

_RECENT_RUNS = 50


def list_runs(options: Namespace) -> None:
    folder, limit = (None, None) if options.all else (str(Path.cwd()), _RECENT_RUNS)
    with Client() as client:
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
            note = "read-only" if run.legacy else count(run.nulls, "null") if run.nulls else None
            state = f"{run.state} ({note})" if note else run.state
            rows.append((run.run_id[:8], run.workflow_name, state, started, took, cost, run.cwd))
        print_table([row if options.all else row[:-1] for row in rows], spare=["TOOK", "STARTED", "FOLDER"])
    if not options.all and len(runs) >= _RECENT_RUNS:
        tell("Older runs are left out. --all lists every run.")


_MAX_AGENTS = 30


def status(options: Namespace) -> None:
    with Client() as client:
        run = client.call(GetStatus(run_id=options.run))
    if options.json:
        return print_json(run)
    print_table(
        [("" if at else name, line) for name, text in _status_facts(run) for at, line in enumerate(text.splitlines())]
    )
    if run.agents:
        print()
        shown = _nested(run.agents)[:_MAX_AGENTS]
        head = ("AGENT", "STATE", "LABEL", "SPENT", "PATH")
        print_table([head, *starmap(_agent_row, shown)], spare=["PATH", "SPENT"])
        if hidden := len(run.agents) - len(shown):
            print(f"and {hidden:,} more; --json shows them all")
    return None


def _status_facts(run: Status) -> list[tuple[str, str]]:
    facts = [("Run", f"{run.workflow_name} ({run.run_id})"), ("State", run.state)]
    for blocker in run.waiting_on:
        context = None if blocker.context is None else msgspec.json.encode(blocker.context).decode()
        details = [blocker.message, blocker.prompt, context, " | ".join(blocker.choices)]
        facts.append(("Waiting", "\n".join(filter(None, details))))
    optional = [("Error", run.error), ("Failed at", run.failed_at), ("Phase", run.phase), ("Parent", run.parent_run_id)]
    facts += [(name, str(value)) for name, value in optional if value]
    if run.nulls:
        each = [f"{null.title or 'The script'}: {first_line(str(null.error))}" for null in run.nulls.first]
        facts.append(("Nulls", "\n".join([run.nulls.message, *each])))
    facts += [("Dry run", simulated(run.dry_run)) if run.dry_run else ("Used", totals(run.usage))]
    facts += [("Budget", "\n".join(budget_lines(run, run.usage)))]
    facts += [("Folder", run.cwd), ("Files", run.run_directory)]
    facts += [("Retro", run.retro_path)] if run.retro_path else []
    facts += [("Branch", each.branch + ("" if each.changed else " (no changes)")) for each in run.worktrees]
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
        agent.attached and ATTACHMENT_LABELS[agent.attached],
        agent.activity,
    )
    detail = ", ".join(each for each in details if isinstance(each, str))
    state = f"{agent.state} ({detail})" if detail else agent.state
    spent = spending(agent.accounting.tokens, agent.accounting.cost)
    title = f"{'  ' * (depth - 1)}└ {agent.title}" if depth else agent.title
    return agent.id.rpartition(":")[2], state, title, spent, agent.path


def why(options: Namespace) -> None:
    with Client() as client:
        tree = client.call(GetTree(run_id=options.run, limit=0, why=True))
    if options.json:
        return print_json(_why_as_json(tree))
    run = tree.run
    print(printable(f"{run.workflow_name} ({run.run_id[:8]}): {run.state.replace('_', ' ')} after {totals(run.usage)}"))
    for warning in tree.warnings:
        print(printable(f"Warning: {warning}", keep="\n"))
    for reason in tree.why:
        print("", *(printable(line, keep="\n") for line in _reason_lines(reason)), sep="\n")
    return None


def _reason_lines(reason: Reason) -> Iterator[str]:
    """Yield a reason's lines. None is wrapped or cut, so that a command can be copied whole."""
    yield reason.message
    yield from (f"  │ {line}".rstrip() for detail in reason.details for line in detail.rstrip().splitlines())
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
