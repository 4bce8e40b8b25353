"""Explains a run's present state, and what to type next."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from piewf_protocol.commands import option, word
from piewf_protocol.formats import context_text
from piewf_protocol.results import Advice, Blocker, Summary
from piewf_protocol.scope import OperationKind
from piewf_protocol.states import ENDED, INACTIVE
from piewf_protocol.tree import Reason
from piewfd.model.operation import Holdup, Operation
from piewfd.model.repeats import MOST_FAILURES
from piewfd.model.state import RunState
from piewfd.system.clock import local_time
from piewfd.views.advice import advice, advice_after_end, failed_operation, inspection_advice, retry_edited_advice
from piewfd.views.failures.messages import without_tool_output
from piewfd.views.failures.reports import nulls, nulls_sentence
from piewfd.views.status.blockers import needs_person

_MOST_NAMED = 5
_NOUNS = {"agent": "agent", "shell": "command"}
_HELD_UP = "The other work in that Pi is not timed meanwhile, and goes on by itself."
_MORE_DESCRIPTORS = "To run more at once, raise `ulimit -Hn`, or LimitNOFILE under systemd, and restart the daemon."


@dataclass(frozen=True)
class OutsideFacts:
    """What affects a run but is not in its log: its retries, and the ceilings that have been reached."""

    settings_file: str = "daemon.toml"
    max_agents: int | None = None
    max_commands: int | None = None
    session_agents: int | None = None
    ceilings: Mapping[str, int] = field(default_factory=dict)
    """By provider or model, in lower case."""
    holdups: Sequence[Holdup] = ()
    descriptor_limit: int = 0
    lacks_descriptors: bool = False
    """Whether that limit keeps the run's queued commands from starting."""
    awaiting_descriptors: Collection[str] = ()
    """The paths of the commands that were admitted, and then found no descriptor free."""
    retries: Sequence[Summary] = ()
    overtaken_by: str | None = None


def reasons(run: RunState, waiting_on: list[Blocker], outside: OutsideFacts, now: int) -> list[Reason]:
    """List the reasons for a run's state, those that need a person first. There is always at least one."""
    if run.state in ENDED:
        return [*map(_retry_reason, outside.retries), _end_reason(run, outside.overtaken_by)]
    found = [_blocker_reason(run, each) for each in waiting_on]
    if run.state not in INACTIVE:
        found += _holdup_reasons(run, outside.holdups)
        found += [*_stall_reasons(run, now), *_loop_reasons(run)]
        found += [*_work_reasons(run, outside), *_queue_reasons(run, outside)]
    idle = Reason("running", "The workflow is deciding what comes next.", advice=[advice("To follow it", "watch", run)])
    return sorted(found, key=lambda reason: not reason.needs_person) or [idle]


def _end_reason(run: RunState, overtaken_by: str | None) -> Reason:
    steps = advice_after_end(run, overtaken_by)
    if run.error:
        error, details = without_tool_output(run.error), list(_failure_details(run))
        command = error.next_step.command if error.next_step else None
        before = error.before_command and str(replace(error, message=error.before_command))
        return Reason("failed", str(error), details, steps, command=command, before_command=before)
    if run.state == "stopped":
        return Reason("stopped", "The run was stopped.", advice=steps)
    steps = [advice("For its value", "wait", run), *steps]
    if not (nulled := nulls(run)):
        return Reason("completed", "The run has completed, and waits on nothing.", advice=steps)
    details = [f"{each.title or 'The script'}: {each.error}" for each in nulled.first[:_MOST_NAMED]]
    step = nulled.next_step
    retry = Advice("To run only what failed again", step.command) if step else retry_edited_advice(run)
    return Reason("nulls", f"The run has completed. {nulls_sentence(run)}", details, [retry, *steps])


def _failure_details(run: RunState) -> Iterator[str]:
    if (operation := failed_operation(run)) and operation.path == run.failed_at:
        yield f"It failed at {_describe(operation)}."
    elif operation:
        ending = "was killed" if operation.exit_code is None else f"exited with {operation.exit_code}"
        yield f"Its last command, `{operation.caption}`, {ending}."


def _retry_reason(retry: Summary) -> Reason:
    short_id = retry.run_id[:8]
    message = (
        f"The run {short_id} ({retry.workflow_name}) goes on from this one, and is {retry.state.replace('_', ' ')}."
    )
    return Reason("retried", message, advice=[Advice("To see that one", f"piewfctl why {short_id}")])


def _blocker_reason(run: RunState, blocker: Blocker) -> Reason:
    details = [each for each in (blocker.prompt, context_text(blocker.context)) if each]
    steps = list(_clearing_advice(run, blocker))
    if blocker.worktree:
        steps.append(advice("For the changes so far", "diff", run, word(f"@{blocker.worktree}")))
    reason = Reason(blocker.kind, blocker.message, details, steps, needs_person(blocker))
    return replace(reason, command=blocker.command, before_command=blocker.before_command, question=blocker.name)


def _clearing_advice(run: RunState, blocker: Blocker) -> Iterator[Advice]:
    subject = option("--proposal", blocker.proposal_id) if blocker.proposal_id else option("--name", blocker.name or "")
    if blocker.next_step:
        yield Advice("To go on", blocker.next_step.command)
    elif blocker.kind in ("checkpoint", "proposal"):
        yield advice("To approve", "respond", run, subject, "--approve")
        yield advice("To reject", "respond", run, subject, "--reject")
    elif blocker.kind == "ask":
        yield from (advice("To choose", "respond", run, subject, option("--text", c)) for c in blocker.choices)
        if blocker.freeform or not blocker.choices:
            yield advice("To answer", "respond", run, subject, "--text", "TEXT")
    elif blocker.kind == "no_worker" and blocker.command:
        yield Advice("To start a worker", blocker.command)
    elif blocker.provider or blocker.kind == "daily_cost_usd":
        yield Advice("For the limits", "piewfctl providers")
    else:
        yield advice("To follow it", "watch", run)


def _holdup_reasons(run: RunState, holdups: Sequence[Holdup]) -> Iterator[Reason]:
    for cause, each in {each.cause: each for each in holdups if each.cause}.items():
        message = f"The Pi that hosts agents has been blocked for {each.seconds:.0f} s by {cause}."
        is_held_up = any(other.cause == cause and not other.is_culprit for other in holdups)
        steps = [advice("To follow it", "watch", run)]
        if each.culprit_run:
            steps.append(Advice("To stop the run that blocks it", f"piewfctl stop {each.culprit_run[:8]}"))
        yield Reason("blocked_host", message, [_HELD_UP] if is_held_up else [], steps)


def _stall_reasons(run: RunState, now: int) -> Iterator[Reason]:
    for agent in _at_work(run):
        if agent.is_stalled(now):
            tools = f", in {', '.join(agent.agent.tools_running.values())}" if agent.agent.tools_running else ""
            minutes = (now - agent.last_event_at) // 60_000
            message = f"There has been no activity from {_describe(agent)} for {minutes} minutes{tools}."
            restart = advice("To go on from its last finished turn", "restart", run, str(agent.number))
            yield Reason("stalled", message, advice=[restart, *inspection_advice(run, agent)], needs_person=True)


def _loop_reasons(run: RunState) -> Iterator[Reason]:
    for agent in _at_work(run):
        if loop := agent.loop:
            message = f"The same `{loop.tool}` call of {_describe(agent)} has failed {loop.failures} times."
            details = [f"It is looping, and has been told so. It fails if that reaches {MOST_FAILURES}."]
            steer = [] if agent.remote else [advice("To help it", "steer", run, str(agent.number), "TEXT")]
            yield Reason("looping", message, details, [*inspection_advice(run, agent), *steer])


def _work_reasons(run: RunState, outside: OutsideFacts) -> Iterator[Reason]:
    working = [each for each in _at_work(run) if each.path not in outside.awaiting_descriptors]
    details = [_describe_activity(each) for each in working[:_MOST_NAMED]]
    if len(working) > _MOST_NAMED:
        details.append(f"and {len(working) - _MOST_NAMED:,} more")
    steps = [advice("To follow it", "watch", run)]
    if any(each.shown_kind == "shell" for each in working):
        steps.append(advice("For its commands' output", "logs", run))
    if run.stopping:
        yield Reason("stopping", "The run is being stopped.", details, steps[:1])
    elif run.state == "pausing":
        undo = advice("To go on instead", "resume", run)
        yield Reason("pausing", "The run pauses once the work in flight has finished.", details, [undo, *steps])
    elif working and run.state != "paused":  # only timers run in a paused run
        yield Reason("running", f"{_count_with_verb(len(working), 'operation')} at work.", details, steps)


def _at_work(run: RunState) -> list[Operation]:
    return [each for each in run.unsettled.values() if each.path in run.running or each.state == "retrying"]


def _describe_activity(operation: Operation) -> str:
    if operation.wait_until:
        return f"{_describe(operation)}, until {local_time(operation.wait_until)}"
    doing = "trying again" if operation.state == "retrying" else ", ".join(operation.agent.tools_running.values())
    where = f" on {operation.remote.worker}" if operation.remote and operation.remote.worker else ""
    return _describe(operation) + where + (f": {doing}" if doing else "")


def _queue_reasons(run: RunState, outside: OutsideFacts) -> Iterator[Reason]:
    if run.state in ("pausing", "paused") or run.stopping:
        return
    queued = [each for each in run.unsettled.values() if each.state == "queued"]
    at_work = Counter(each.request.kind for each in (*_at_work(run), *(each for each in queued if each.is_remote)))
    causes = Counter(
        (_NOUNS.get(each.request.kind, "operation"), *_queue_cause(run, each, at_work, outside))
        for each in queued
        if not (each.is_internal or each.question_name)
    )
    causes += Counter(("command", *_descriptor_cause(outside)) for _ in outside.awaiting_descriptors)
    for (noun, kind, words), number in causes.items():
        is_shared = kind in ("max_agents", "max_commands", "ceiling")
        details = [f"A higher value in {outside.settings_file} applies at once."] if is_shared else []
        details += [_MORE_DESCRIPTORS] if kind == "descriptors" else []
        providers, follow = Advice("For the limits", "piewfctl providers"), advice("To follow it", "watch", run)
        message = f"{_count_with_verb(number, noun)} queued{words}."
        yield Reason(kind, message, details, [providers if is_shared else follow])


def _queue_cause(
    run: RunState, queued: Operation, at_work: Counter[OperationKind], outside: OutsideFacts
) -> tuple[str, str]:
    """Return the kind and the wording of what an operation is queued behind.

    The run's own limit comes before those that it shares, since raising a shared one would not help.
    """
    is_agent, model = queued.request.kind == "agent", queued.model_name.lower()
    if queued.agent.waits_for_cache:
        return "prompt_cache", " until another agent has written the prompt that they share to the provider's cache"
    if queued.remote and queued.is_remote:
        return "queued", f" for a worker on {queued.remote.dispatch.queue}"
    if is_agent and at_work["agent"] >= (most := run.config.settings.concurrency):
        return "concurrency", f" behind the run's concurrency of {most}, which `piewfctl run --concurrency` sets"
    if queued.request.kind == "shell" and outside.lacks_descriptors:
        return _descriptor_cause(outside)
    if queued.request.kind == "shell" and outside.max_commands is not None:
        return "max_commands", f" behind the machine's max_commands, which is {outside.max_commands}"
    if is_agent and (queued.remote or run.config.choices.on):
        outside = OutsideFacts()  # this machine's ceilings do not apply to remote work
    if is_agent and outside.max_agents is not None:
        return "max_agents", f" behind the machine's max_agents, which is {outside.max_agents}"
    if is_agent and outside.session_agents is not None:
        return "session", f" behind the {outside.session_agents} that one Pi session may have at work"
    if name := next((each for each in (model, model.partition("/")[0]) if each in outside.ceilings), None):
        return "ceiling", f" behind the ceiling on {name}, which is {outside.ceilings[name]}"
    if any(run.operations[asked.path].request.seq < queued.request.seq for asked in run.questions.values()):
        return "queued", " until the question is answered"
    if is_agent:
        return "queued", " until the provider accepts requests again" if run.delays else ""
    return "queued", " behind the run's other commands" if queued.request.kind == "shell" and at_work["shell"] else ""


def _descriptor_cause(outside: OutsideFacts) -> tuple[str, str]:
    return "descriptors", f" for file descriptors, of which the daemon may open {outside.descriptor_limit:,}"


def _describe(operation: Operation) -> str:
    kind = operation.shown_kind
    if kind == "agent":
        return f"agent {operation.number} ({operation.caption})"
    if kind == "land":
        return f"the landing of @{operation.title}"
    return f"the {'command' if kind == 'shell' else kind} `{operation.caption}`"


def _count_with_verb(number: int, noun: str) -> str:
    return f"1 {noun} is" if number == 1 else f"{number:,} {noun}s are"
