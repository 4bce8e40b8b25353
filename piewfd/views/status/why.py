"""Why a run is where it is, and what to type next. What needs a person comes first, and there is always a reason."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from piewf_protocol.commands import option
from piewf_protocol.results import Advice, Obstacle, Summary
from piewf_protocol.scope import OperationKind
from piewf_protocol.states import ENDED, INACTIVE
from piewf_protocol.tree import Reason
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.system.clock import local_time
from piewfd.views.advice import advice, after_the_end, culprit, mending, reading
from piewfd.views.failures.messages import without_tool_output
from piewfd.views.failures.nulls import null_count, nulls
from piewfd.views.status.attention import needs_person

_MOST_NAMED = 5


@dataclass(frozen=True)
class MachineLimits:
    """What bears on a run and is not in its log. A ceiling is given only if it has been reached."""

    settings_file: str = "daemon.toml"
    max_agents: int | None = None
    max_commands: int | None = None
    session_agents: int | None = None
    ceilings: Mapping[str, int] = field(default_factory=dict)
    """By provider or model, in lower case."""
    retries: Sequence[Summary] = ()
    overtaken_by: str | None = None


def reasons(run: RunState, waiting_on: list[Obstacle], around: MachineLimits, now: int) -> list[Reason]:
    if run.state in ENDED:
        return [*map(_retried, around.retries), _ending(run, around.overtaken_by)]
    found = [_obstacle(run, each) for each in waiting_on]
    if run.state not in INACTIVE:
        found += [*_stalls(run, now), *_work(run), *_queues(run, around)]
    idle = Reason("running", "The workflow is deciding what comes next.", advice=[advice("To follow it", "watch", run)])
    return sorted(found, key=lambda reason: not reason.needs_person) or [idle]


def _ending(run: RunState, overtaken_by: str | None) -> Reason:
    if run.error:
        return Reason("failed", str(without_tool_output(run.error)), list(_blame(run)), after_the_end(run))
    if run.state == "stopped":
        return Reason("stopped", "The run was stopped.", advice=after_the_end(run))
    steps = [advice("For its value", "wait", run), *after_the_end(run, overtaken_by)]
    if not (told := nulls(run)):
        return Reason("completed", "The run has completed, and waits on nothing.", advice=steps)
    details = [f"{each.title or 'The script'}: {each.error}" for each in told.first[:_MOST_NAMED]]
    mend = Advice("To run only what failed again", told.next_step.command) if told.next_step else mending(run)
    return Reason("nulls", f"The run has completed. {null_count(run)}", details, [mend, *steps])


def _blame(run: RunState) -> Iterator[str]:
    if (operation := culprit(run)) and operation.path == run.failed_at:
        yield f"It failed at {_named(operation)}."
    elif operation:
        yield f"Its last command, `{operation.caption}`, {_exit(operation)}."


def _exit(command: Operation) -> str:
    return "was killed" if command.exit_code is None else f"exited with {command.exit_code}"


def _retried(retry: Summary) -> Reason:
    short_id = retry.run_id[:8]
    message = f"The run {short_id} went on from it, and is {retry.state.replace('_', ' ')}."
    return Reason("retried", message, advice=[Advice("To see that one", f"piewfctl why {short_id}")])


def _obstacle(run: RunState, obstacle: Obstacle) -> Reason:
    context = None if obstacle.context in (None, {}) else json.dumps(obstacle.context, ensure_ascii=False)
    details = [each for each in (obstacle.prompt, context) if each]
    steps = list(_ways_past(run, obstacle))
    return Reason(obstacle.kind, obstacle.message, details, steps, needs_person=needs_person(obstacle))


def _ways_past(run: RunState, obstacle: Obstacle) -> Iterator[Advice]:
    subject = (
        option("--proposal", obstacle.proposal_id) if obstacle.proposal_id else option("--name", obstacle.name or "")
    )
    if obstacle.next_step:
        yield Advice("To go on", obstacle.next_step.command)
    elif obstacle.kind in ("checkpoint", "proposal"):
        yield advice("To approve", "respond", run, subject, "--approve")
        yield advice("To reject", "respond", run, subject, "--reject")
    elif obstacle.kind == "ask":
        yield from (advice("To choose", "respond", run, subject, option("--text", c)) for c in obstacle.choices)
        if obstacle.freeform or not obstacle.choices:
            yield advice("To answer", "respond", run, subject, "--text", "TEXT")
    elif obstacle.provider or obstacle.kind == "daily_cost_usd":
        yield Advice("For the limits", "piewfctl providers")
    else:
        yield advice("To follow it", "watch", run)


def _stalls(run: RunState, now: int) -> Iterator[Reason]:
    for agent in _at_work(run):
        if agent.is_stalled(now):
            tools = f", in {', '.join(agent.agent.tools_running.values())}" if agent.agent.tools_running else ""
            message = f"No word from {_named(agent)} for {(now - agent.last_event_at) // 60_000} minutes{tools}."
            restart = advice("To go on from its last finished turn", "restart", run, str(agent.number))
            yield Reason("stalled", message, advice=[restart, *reading(run, agent)], needs_person=True)


def _work(run: RunState) -> Iterator[Reason]:
    working = _at_work(run)
    details = [_doing(each) for each in working[:_MOST_NAMED]]
    details += [f"and {len(working) - _MOST_NAMED:,} more"] * (len(working) > _MOST_NAMED)
    steps = [advice("To follow it", "watch", run)]
    if any(each.shown_kind == "shell" for each in working):
        steps.append(advice("For its commands' output", "logs", run))
    if run.stopping:
        yield Reason("stopping", "The run is being stopped.", details, steps[:1])
    elif run.state == "pausing":
        undo = advice("To go on instead", "resume", run)
        yield Reason("pausing", "The run pauses once the work in flight has finished.", details, [undo, *steps])
    elif working:
        yield Reason("running", f"{_so_many(len(working), 'operation')} at work.", details, steps)


def _at_work(run: RunState) -> list[Operation]:
    return [each for each in run.unsettled.values() if each.path in run.running or each.state == "retrying"]


def _doing(operation: Operation) -> str:
    if operation.wait_until:
        return f"{_named(operation)}, until {local_time(operation.wait_until)}"
    doing = "trying again" if operation.state == "retrying" else ", ".join(operation.agent.tools_running.values())
    where = f" on {operation.remote.worker}" if operation.remote and operation.remote.worker else ""
    return _named(operation) + where + (f": {doing}" if doing else "")


def _queues(run: RunState, around: MachineLimits) -> Iterator[Reason]:
    if run.state in ("pausing", "paused") or run.stopping:
        return
    queued = [each for each in run.unsettled.values() if each.state == "queued"]
    at_work = Counter(each.request.kind for each in (*_at_work(run), *(each for each in queued if each.is_remote)))
    causes = Counter(
        (each.request.kind, *_cause(run, each, at_work, around))
        for each in queued
        if each.request.kind in ("agent", "shell")
    )
    for (subject, kind, words), number in causes.items():
        is_shared = kind in ("max_agents", "max_commands", "ceiling")
        details = [f"A higher value in {around.settings_file} applies at once."] * is_shared
        limits, follow = Advice("For the limits", "piewfctl providers"), advice("To follow it", "watch", run)
        message = f"{_so_many(number, 'agent' if subject == 'agent' else 'command')} queued{words}."
        yield Reason(kind, message, details, [limits if is_shared else follow])


def _cause(run: RunState, queued: Operation, at_work: Counter[OperationKind], around: MachineLimits) -> tuple[str, str]:
    """The run's own limit comes before those that it shares, since raising one of those would not help."""
    is_agent, model = queued.request.kind == "agent", queued.model_name.lower()
    if queued.remote and queued.is_remote:
        return "queued", f" for a worker on {queued.remote.dispatch.queue}"
    if is_agent and at_work["agent"] >= (most := run.config.settings.concurrency):
        return "concurrency", f" behind the run's concurrency of {most}, which `piewfctl run --concurrency` sets"
    if not is_agent and around.max_commands is not None:
        return "max_commands", f" behind the machine's max_commands, which is {around.max_commands}"
    if is_agent and (queued.remote or run.config.choices.on):
        around = MachineLimits()  # this machine's ceilings are nothing to it
    if is_agent and around.max_agents is not None:
        return "max_agents", f" behind the machine's max_agents, which is {around.max_agents}"
    if is_agent and around.session_agents is not None:
        return "session", f" behind the {around.session_agents} that one Pi session may have at work"
    if name := next((each for each in (model, model.partition("/")[0]) if each in around.ceilings), None):
        return "ceiling", f" behind the ceiling on {name}, which is {around.ceilings[name]}"
    if any(run.operations[asked.path].request.seq < queued.request.seq for asked in run.questions.values()):
        return "queued", " until the question is answered"
    if is_agent:
        return "queued", " until the provider may be asked" if run.delays else ""
    return "queued", " behind the run's other commands" if at_work["shell"] else ""


def _named(operation: Operation) -> str:
    kind = operation.shown_kind
    if kind == "agent":
        return f"agent {operation.number} ({operation.caption})"
    return f"the {'command' if kind == 'shell' else kind} `{operation.caption}`"


def _so_many(number: int, noun: str) -> str:
    return f"1 {noun} is" if number == 1 else f"{number:,} {noun}s are"
