"""What a run waits on, each with the command that clears it."""

import json
from collections.abc import Iterator

from msgspec.structs import replace

from piewf_protocol.budget import Budget, Dimension
from piewf_protocol.commands import option
from piewf_protocol.errors import NextStep
from piewf_protocol.events import QuestionAsked
from piewf_protocol.governor import Delay
from piewf_protocol.results import Obstacle
from piewf_protocol.usage import used
from piewfd.model.state import RunState
from piewfd.system.clock import local_time
from piewfd.views.next_step import step


def obstacles(run: RunState) -> Iterator[Obstacle]:
    if proposal := run.budget.proposal:
        message = (
            f"A budget of {_compact(proposal.budget)} awaits approval: "
            f"piewfctl respond {run.short_id} --proposal {proposal.proposal_id} --approve"
        )
        yield Obstacle("proposal", message, proposal_id=proposal.proposal_id, proposed=proposal.budget)
    elif run.state == "budget_exhausted":
        yield _until_resumed("budget", _exhaustion(run), run)
    if run.state == "interrupted":
        yield _until_resumed("environment", f"The run was interrupted: {run.reason}. To go on", run)
    if run.state == "paused":
        yield _until_resumed("pause", "The run is paused. To go on", run)
    for question in run.questions.values():
        yield question_obstacle(run, question)
    for delay in run.delays:
        yield _delay_obstacle(run, delay)
    for cause, message in dict.fromkeys((each.cause, each.message) for each in run.remote_blocks.values()):
        yield Obstacle(str(cause), message)
    held = [agent for path in run.running if (agent := run.operations[path]).attached == "held"]
    for number in sorted(agent.number for agent in held):
        yield Obstacle("hold", f"A person holds agent {number} in a terminal. It goes on when they quit that Pi.")


def resuming(run: RunState) -> NextStep:
    """With twice what is spent, of each limit that is used up."""
    doubled: Budget = {name: {"hard": 2 * amount or 1} for name, amount in _spent(run).items()}
    return step("resume", run, f"--budget '{_compact(doubled)}'", budget=doubled) if doubled else step("resume", run)


def _until_resumed(kind: str, words: str, run: RunState) -> Obstacle:
    resume = resuming(run)
    return Obstacle(kind, f"{words}: {resume.command}", next_step=resume)


def _spent(run: RunState) -> dict[Dimension, int | float]:
    exhausted = run.budget.crossings.get("exhausted", []) if run.state == "budget_exhausted" else []
    return {name: used(run.usage(), name) for name in exhausted}


def _exhaustion(run: RunState) -> str:
    if not (spent := _spent(run)):  # a crash came between a raise and the resume that goes with it
        return "The budget has been raised. To go on"
    limits = run.budget.limits
    facts = ", ".join(f"{name} is at {amount:,} of {limits[name]['hard']:,}" for name, amount in spent.items())
    return f"The budget is used up ({facts}). Nothing is lost; to go on"


def _delay_obstacle(run: RunState, delay: Delay) -> Obstacle:
    words, resume = delay.message, step("resume", run) if delay.kind in ("login", "quota") else None
    if delay.until:
        words += f" The run waits until {local_time(delay.until)}" + ("." if delay.resets else ", and tries again.")
    if delay.kind == "daily_cost_usd":
        words += " To go on now, raise it in daemon.toml."
    if resume:
        mend = "Log in with /login in Pi, or export a new key; then" if delay.kind == "login" else "To try now"
        words += f" {mend}: {resume.command}"
    return Obstacle(delay.kind, words, next_step=resume, provider=delay.provider, until=delay.until)


def question_obstacle(run: RunState, question: QuestionAsked) -> Obstacle:
    kind = run.operations[question.path].request.kind
    answer = "--approve (or --reject)" if kind == "checkpoint" else "--text TEXT"
    command = f"piewfctl respond {run.short_id} {option('--name', question.name)} {answer}"
    message = f"{question.name!r} waits for an answer: {command}"
    asked = Obstacle(kind, message, question.name, question.prompt, question.context, question.choices)
    return replace(asked, shorthands=question.shorthands, freeform=question.freeform)


def _compact(budget: Budget) -> str:
    return json.dumps(budget, separators=(",", ":"))


def storage_obstacle(trouble: str | None) -> Obstacle:
    """The one obstacle that no log can tell of."""
    return Obstacle("storage", f"The run's log cannot be written: {trouble}. It goes on by itself once it can be.")
