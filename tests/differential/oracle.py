"""Judges a family of runs by the manual's rules. It shares no code with the engine, and reads only logs and files."""

from dataclasses import dataclass, field
from typing import NamedTuple

from piewf_protocol import events
from tests.differential.workflows import blocks_in, calls_in, script_of


class Observed(NamedTuple):
    log: list
    value: dict | None
    """None if the run failed."""
    files: dict[str, list[str]]


@dataclass
class Step:
    """What became of one call in one run."""

    call: object
    awaited: list[str]
    request: events.OperationRequested | None = None
    cause: str | None = None
    outcome: object = None
    payment: tuple | None = None
    """The run and the path that paid for its outcome."""
    decided: int = 0
    """The `seq` of the event that gave its cause."""
    paid_at: int = 0
    """The `seq` of its outcome in the run that paid."""
    identity: tuple | None = None
    """The same, except that a failure which fails again and a command which is only repeated keep their first."""

    @property
    def is_reused(self):
        return isinstance(self.outcome, events.OperationReused)

    @property
    def has_failed(self):
        return isinstance(self.outcome, events.OperationFailed)

    @property
    def has_value(self):
        return self.outcome is not None and not self.has_failed


@dataclass
class Run:
    workflow: object
    observed: Observed
    edition: int
    """Is equal for runs with no edit or `--rerun` between them."""
    barred: set
    """The payments that `--rerun` has ruled out."""
    steps: dict[str, Step] = field(default_factory=dict)

    @property
    def id(self):
        return self.observed.log[0].run_id

    def inputs(self, step, of):
        return {of(self.steps[name]) for name in step.awaited}

    def pool_mates(self, name):
        pools = ({call.name for call in calls_in(each)} for each in blocks_in(self.workflow) if each.kind == "pool")
        return next((each for each in pools if name in each), set())

    def firm_inputs(self, step):
        """List the calls that it has awaited, except those that a failure can change: fallbacks, and a pool's order."""
        tries = (each for each in blocks_in(self.workflow) if each.kind == "try")
        loose = self.pool_mates(step.call.name) | {call.name for each in tries for call in each.steps[1:]}
        return sorted(self.steps[name].call.token for name in step.awaited if name not in loose)

    def result(self):
        """Return its value and its files, without what only timing decides."""
        value = dict(self.observed.value)
        for name, step in self.steps.items():
            if step.call.kind != "agent":
                sure = set(step.awaited) - self.pool_mates(name)
                value[name] = sorted(line for line in _printed(step) if _author(line) in sure)
        return value, {name: sorted(lines) for name, lines in self.observed.files.items()}


class Family:
    """A run and its retries, which are checked as they are added."""

    def __init__(self):
        self.runs, self._steps = [], {}

    def add(self, workflow, observed, parent=None, rerun=None):
        is_edited = not parent or rerun or script_of(workflow) != script_of(parent.workflow)
        barred = {step.payment for run in self.runs for name, step in run.steps.items() if name == rerun}
        edition = len(self.runs) if is_edited else parent.edition
        run = Run(workflow, observed, edition, barred | (parent.barred if parent else set()))
        self._read_log(run)
        for step in run.steps.values():
            if step.is_reused:
                self._check_reuse(run, step, rerun)
            elif step.call.kind == "agent":
                self._check_payment(run, step)
            elif step.outcome:
                _check_view(run, step)
        self.runs.append(run)
        return run

    def _read_log(self, run):
        calls, by_path = {each.name: each for each in calls_in(run.workflow)}, {}
        for event in run.observed.log:
            match event:
                case events.Logged():
                    name, *awaited = event.message.split()
                    run.steps[name] = Step(calls[name], awaited)
                case events.OperationRequested() if event.label in calls:
                    step = by_path[event.path] = self._steps[run.id, event.path] = run.steps[event.label]
                    step.request, step.cause, step.decided = event, event.cause, event.seq
                case events.ReuseRefused():
                    by_path[event.path].cause, by_path[event.path].decided = event.cause, event.seq
                case events.OperationCompleted() | events.OperationReused() | events.OperationFailed():
                    if step := by_path.get(event.path):
                        step.outcome, source = event, self._steps.get(_fields(step.request.source))
                        step.payment = source.payment if step.is_reused else (run.id, event.path)
                        step.paid_at = source.paid_at if step.is_reused else event.seq
                        is_repeat = step.cause == "outdated" or (step.cause == "failed" and step.has_failed)
                        step.identity = source.identity if step.is_reused or is_repeat else step.payment

    def _uses(self, is_wanted):
        return [(run, step) for run in self.runs for step in run.steps.values() if step.has_value and is_wanted(step)]

    def _check_reuse(self, run, step, rerun):
        """Nothing stale is reused."""
        name, uses = step.call.name, self._uses(lambda each: each.payment == step.payment)
        assert step.payment not in run.barred or step.call.kind == "check", f"{name} is reused in spite of --rerun"
        if step.call.kind != "agent":
            inputs = run.inputs(step, lambda each: each.payment)
            holds = any(old.inputs(use, lambda each: each.payment) == inputs for old, use in uses)
        else:
            # An edit that changes no call counts as none, and then a failure that is made good changes the course.
            may_be_neutral = not rerun and any(each.has_failed for each in self._steps.values())
            holds = any(
                old.edition == run.edition
                or _have_same_inputs(run, step, old, use)
                or (may_be_neutral and old.firm_inputs(use) == run.firm_inputs(step))
                for old, use in uses
            )
        assert holds, f"{name} is reused, though what it depends on has changed"

    def _check_payment(self, run, step):
        """No agent runs again unless something that it depends on has changed."""
        if step.request is None or step.cause is None:  # the run ended first
            return
        if step.cause == "rolled_back" and self._rests_on_other_lines(run, step):
            return
        for old, use in self._uses(lambda each: each.call.token == step.call.token and each.payment not in run.barred):
            is_unchanged = old.edition == run.edition or _have_same_inputs(run, step, old, use)
            assert not is_unchanged, f"{step.call.name} is paid twice"

    def _rests_on_other_lines(self, run, step):
        """Tell whether the shared file lacked lines that an agent had added to, or had others, when its turn came."""
        use = self._steps[_fields(step.request.source)]
        if not use.has_value:
            return False
        payer = next(each for each in self.runs if each.id == use.payment[0])
        return step.call.appends and _appended_before(run, step.decided) != _appended_before(payer, use.paid_at)


def _fields(source):
    return (source.run_id, source.path) if source else ()


def _appended_before(run, seq):
    """The lines of a reused call may be there from the moment that it is made."""
    appenders = (step for step in run.steps.values() if step.call.appends and step.has_value)
    return {step.payment for step in appenders if (step.request if step.is_reused else step.outcome).seq < seq}


def _have_same_inputs(run, step, old, use):
    return run.inputs(step, lambda each: each.identity) == old.inputs(use, lambda each: each.identity)


def _printed(command):
    return command.outcome.value.value["stdout"].split()


def _author(line):
    return line.partition("@")[0]


def _check_view(run, command):
    """A command sees the files of all that it has awaited, and none that a fresh run could not have by then."""
    name, lines = command.call.name, _printed(command)
    for step in (run.steps[each] for each in command.awaited):
        written = (step.call.kind != "check") + (step.call.appends and step.has_value)
        assert lines.count(step.call.token) == written, f"{name} does not see the files of {step.call.name} once"
    begun = (each for each in run.steps.values() if each.request and each.request.seq < command.outcome.seq)
    foreign = set(lines) - {each.call.token for each in begun}
    assert not foreign, f"{name} sees {sorted(foreign)}, which the run has not asked for"
