"""`piewfctl status`: prints a run's state, agents and cost."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import starmap

import msgspec

from piewf_protocol.methods import GetStatus
from piewf_protocol.results import AgentStatus, Status
from piewf_protocol.tree import ATTACHMENT_LABELS
from piewfctl.client import Client
from piewfctl.text import advised, budget_lines, first_line, print_json, print_table, simulated, spending, totals

_MOST_AGENTS = 30


def status(options: Namespace) -> None:
    with Client() as client:
        run = client.call(GetStatus(run_id=options.run))
    if options.json:
        return print_json(run)
    print_table([("" if at else name, line) for name, text in _facts(run) for at, line in enumerate(text.splitlines())])
    if run.agents:
        print()
        shown = _nested(run.agents)[:_MOST_AGENTS]
        print_table(
            [("AGENT", "STATE", "LABEL", "SPENT", "PATH"), *starmap(_agent_row, shown)], spare=["PATH", "SPENT"]
        )
        if hidden := len(run.agents) - len(shown):
            print(f"and {hidden:,} more; --json shows them all")
    return None


def _facts(run: Status) -> list[tuple[str, str]]:
    facts = [("Run", f"{run.workflow_name} ({run.run_id})"), ("State", run.state)]
    for obstacle in run.waiting_on:
        context = None if obstacle.context is None else msgspec.json.encode(obstacle.context).decode()
        details = [obstacle.message, obstacle.prompt, context, " | ".join(obstacle.choices)]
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
