"""What a run waits on, each with the command that clears it."""

import json
import shlex
from collections.abc import Iterator

from piewf_protocol.budget import Budget, Dimension
from piewf_protocol.events import QuestionAsked
from piewf_protocol.results import Obstacle
from piewf_protocol.usage import Usage
from piewfd.views.state import State


def obstacles(run: State) -> Iterator[Obstacle]:
    resume = f"piewfctl resume {run.short_id}"
    if proposal := run.budget.proposal:
        message = (
            f"A budget of {_compact(proposal.budget)} awaits approval: "
            f"piewfctl respond {run.short_id} --proposal {proposal.proposal_id} --approve"
        )
        yield Obstacle("proposal", message, proposal_id=proposal.proposal_id, proposed=proposal.budget)
    elif run.state == "budget_exhausted":
        yield Obstacle("budget", _exhaustion(run, resume))
    if run.state == "interrupted":
        yield Obstacle("environment", f"The run was interrupted: {run.reason}. To go on: {resume}")
    if run.state == "paused":
        yield Obstacle("pause", f"The run is paused. To go on: {resume}")
    for question in run.questions.values():
        yield question_obstacle(run, question)
    held = [agent for path in run.running if (agent := run.operations[path]).attached == "held"]
    for number in sorted(agent.number for agent in held):
        yield Obstacle("hold", f"A person holds agent {number} in a terminal. It goes on when they quit that Pi.")


def used(usage: Usage, dimension: Dimension) -> int | float:
    return {
        "tokens": usage.tokens,
        "costUsd": usage.cost_usd,
        "durationMs": usage.duration_ms,
        "agentLaunches": usage.agent_launches,
    }[dimension]


def _exhaustion(run: State, resume: str) -> str:
    usage, limits = run.usage(), run.budget.limits
    spent = {name: used(usage, name) for name in run.budget.crossings.get("exhausted", [])}
    if not spent:  # a crash came between a raise and the resume that goes with it
        return f"The budget has been raised. To go on: {resume}"
    facts = ", ".join(f"{name} is at {amount:,} of {limits[name]['hard']:,}" for name, amount in spent.items())
    doubled: Budget = {name: {"hard": 2 * amount or 1} for name, amount in spent.items()}
    return f"The budget is used up ({facts}). Nothing is lost; to go on: {resume} --budget '{_compact(doubled)}'"


def question_obstacle(run: State, question: QuestionAsked) -> Obstacle:
    kind = run.operations[question.path].request.kind
    answer = "--approve (or --reject)" if kind == "checkpoint" else "--text TEXT"
    command = f"piewfctl respond {run.short_id} --name {shlex.quote(question.name)} {answer}"
    message = f"{question.name!r} waits for an answer: {command}"
    return Obstacle(kind, message, question.name, question.prompt, question.context, question.choices)


def _compact(budget: Budget) -> str:
    return json.dumps(budget, separators=(",", ":"))
