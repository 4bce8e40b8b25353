"""Lists what a run waits on, with the command that clears each, and decides whether the run needs a person."""

import json
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from piewf_protocol.budget import Budget, Dimension, used
from piewf_protocol.commands import option
from piewf_protocol.errors import NextStep
from piewf_protocol.events import QuestionAsked
from piewf_protocol.governor import Delay
from piewf_protocol.results import Blocker, RunDisplayState
from piewf_protocol.states import NEEDS_PERSON, RunStatus
from piewfd.model.state import RunState
from piewfd.system.clock import local_time
from piewfd.views.advice import step

_REMEDIES = {
    "login": "Log in with /login in Pi, or export a new key; then",
    "quota": "Add credit, or wait for the quota to reset. To try now",
}
_NEEDS_ACTION = {"checkpoint", "ask", "proposal", "login", "quota", "daily_cost_usd", "storage"}
_NEEDS_RESUME = {"pause", "budget", "environment"}


def blockers(run: RunState) -> Iterator[Blocker]:
    """Yield everything that the run's log says it waits on."""
    if proposal := run.budget.proposal:
        command = f"piewfctl respond {run.short_id} --proposal {proposal.proposal_id} --approve"
        blocker = _with_command("proposal", f"A budget of {_as_json(proposal.budget)} awaits approval", command)
        yield replace(blocker, proposal_id=proposal.proposal_id, proposed=proposal.budget)
    elif run.state == "budget_exhausted":
        yield _resume_blocker("budget", _exhaustion_message(run), run)
    if run.state == "interrupted":
        yield _resume_blocker("environment", f"The run was interrupted: {run.reason}. To go on", run)
    if run.state == "paused":
        yield _resume_blocker("pause", "The run is paused. To go on", run)
    for question in run.questions.values():
        yield question_blocker(run, question)
    for delay in run.delays:
        yield _delay_blocker(run, delay)
    for each in {(each.cause, each.message): each for each in run.remote_blocks.values()}.values():
        yield Blocker(str(each.cause), each.message, command=each.command, before_command=each.before_command)
    held = [agent for path in run.running if (agent := run.operations[path]).attached == "held"]
    for number in sorted(agent.number for agent in held):
        yield Blocker("hold", f"A person holds agent {number} in a terminal. It goes on when they quit that Pi.")


def resume_step(run: RunState) -> NextStep:
    """Build the `resume` step. It raises each exhausted limit to twice what has been spent."""
    doubled: Budget = {name: {"hard": 2 * amount or 1} for name, amount in _exhausted_usage(run).items()}
    return step("resume", run, f"--budget '{_as_json(doubled)}'", budget=doubled) if doubled else step("resume", run)


def _with_command(kind: str, words: str, command: str) -> Blocker:
    return Blocker(kind, f"{words}: {command}", command=command, before_command=f"{words}: ")


def _resume_blocker(kind: str, words: str, run: RunState) -> Blocker:
    resume = resume_step(run)
    return replace(_with_command(kind, words, resume.command), next_step=resume)


def _exhausted_usage(run: RunState) -> dict[Dimension, int | float]:
    exhausted = run.budget.crossings.get("exhausted", []) if run.state == "budget_exhausted" else []
    return {name: used(run.usage(), name) for name in exhausted}


def _exhaustion_message(run: RunState) -> str:
    if not (spent := _exhausted_usage(run)):  # a crash came between a budget increase and the resume
        return "The budget has been raised. To go on"
    limits = run.budget.limits
    facts = ", ".join(f"{name} is at {amount:,} of {limits[name]['hard']:,}" for name, amount in spent.items())
    return f"The budget is used up ({facts}). Nothing is lost; to go on"


def _delay_blocker(run: RunState, delay: Delay) -> Blocker:
    words = delay.message
    if delay.until:
        words += f" The run waits until {local_time(delay.until)}" + ("." if delay.resets else ", and tries again.")
    if delay.kind == "daily_cost_usd":
        words += " To go on now, raise it in daemon.toml."
    remedy = _REMEDIES.get(delay.kind)
    blocker = _resume_blocker(delay.kind, f"{words} {remedy}", run) if remedy else Blocker(delay.kind, words)
    return replace(blocker, provider=delay.provider, model=delay.model, until=delay.until)


def question_blocker(run: RunState, question: QuestionAsked) -> Blocker:
    """Describe an open checkpoint or question, with the command that answers it."""
    asking = run.operations[question.path]
    kind = asking.request.kind
    answer = "--approve (or --reject)" if kind == "checkpoint" else "--text TEXT"
    command = f"piewfctl respond {run.short_id} {option('--name', question.name)} {answer}"
    blocker = _with_command(kind, f"{question.name!r} waits for an answer", command)
    blocker = replace(blocker, name=question.name, prompt=question.prompt, context=question.context)
    blocker = replace(blocker, context_cut=question.context_cut, path=asking.path, worktree=asking.worktree)
    return replace(blocker, choices=question.choices, shorthands=question.shorthands, freeform=question.freeform)


def _as_json(budget: Budget) -> str:
    return json.dumps(budget, separators=(",", ":"))


def storage_blocker(cause: str | None) -> Blocker:
    """Describe a log that cannot be written, which the log itself cannot record."""
    return Blocker("storage", f"The run's log cannot be written: {cause}. The run continues once that is fixed.")


def needs_person(blocker: Blocker) -> bool:
    """Tell whether a blocker needs a person: it would never clear by itself, or not for hours."""
    return blocker.kind in _NEEDS_ACTION or blocker.kind in _NEEDS_RESUME


def need_of(state: RunStatus, blocker_kinds: Iterable[str], stalled: int) -> str | None:
    """Name the most specific thing that a run needs a person for, or return None."""
    if kind := next((each for each in blocker_kinds if each in _NEEDS_ACTION), None):
        return kind
    return state if state in NEEDS_PERSON else "stalled" if stalled else None


def run_display_state(run: RunState, waiting_on: list[Blocker], now: int) -> RunDisplayState:
    """Decide the state that every client shows a run in."""
    if run.state != "running":
        return run.state
    if any(map(needs_person, waiting_on)):
        return "needs_person"
    if any(run.operations[path].is_stalled(now) for path in run.running):
        return "stalled"
    states = {each.state for each in run.unsettled.values()}
    is_working = run.running or run.stopping or "retrying" in states
    return "waiting" if not is_working and (waiting_on or "queued" in states) else "running"
