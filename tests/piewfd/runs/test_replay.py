"""Replay equals live: for generated scripts, any order of completion, and a crash after every prefix of the log."""

import itertools
import random
from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piewf_protocol import events
from piewf_protocol.errors import Failure, WorkflowError
from piewf_protocol.events import Payload
from piewf_protocol.usage import Usage
from piewfd.programs.program import Step, Value
from piewfd.programs.script.limits import Limits
from piewfd.programs.script.rewrite import rewrite
from piewfd.programs.script.sandbox import Sandbox
from piewfd.programs.script.source import read
from piewfd.runs.replay import Replay
from piewfd.runs.retry.lineage import Lineage
from piewfd.store import records
from piewfd.views.state import State
from tests.support.events import created


def combined(parts):
    return st.one_of(
        st.tuples(parts, parts).map(lambda pair: "(async () => [await {}, await {}])()".format(*pair)),
        st.tuples(parts, parts).map(lambda pair: "parallel('p', {{a: () => {}, b: () => {}}})".format(*pair)),
        st.tuples(parts, parts).map(lambda pair: "Promise.race([{}, {}])".format(*pair)),
        st.tuples(parts, parts).map(lambda pair: "Promise.all([{}, {}])".format(*pair)),
        parts.map(lambda part: f"pipeline('q', {{x: 1, y: 2}}, {{s: (n) => agent(`item ${{n}}`), t: () => {part}}})"),
        parts.map(lambda part: f"{part}.then((value) => (log('seen'), seen.push(value), value))"),
        parts.map(lambda part: f"{part}.catch((error) => error.failedAt)"),
    )


CALLS = st.sampled_from(["agent('same')", "shell('same')", "agent(`after ${seen.length}`)", "agent(`${seen.at(-1)}!`)"])
SCRIPTS = combined(st.recursive(CALLS, combined, max_leaves=4)).map(
    lambda body: f"const seen = []; return [await {body}.catch((error) => error.code), seen];"
)


class Script:
    """The real sandbox, in this process."""

    def __init__(self, source):
        self._sandbox = Sandbox(rewrite(read(source, Limits())), Limits())

    async def start(self):
        return self._step(self._sandbox.start("null"))

    async def hand(self, call, outcome):
        return self._step(self._sandbox.hand(call, outcome.json.decode() if isinstance(outcome, Value) else outcome))

    def _step(self, batches):
        return [each for batch in batches for each in msgspec.json.decode(msgspec.json.encode(batch), type=Step)]


class Paper:
    """A run whose log is a list. `choose` gives the outcomes that come next, from the operations in flight."""

    def __init__(self, log, choose, earlier=()):
        self.log, self.performed, self._choose = list(log), [], choose
        self.state, self._lineage = State.of(log[0]), Lineage() if earlier else None
        for event in log[1:]:
            self.state.apply(event)
        for event in [*earlier, *log] if earlier else []:
            self._lineage.apply(event)

    async def play(self, source):
        self.last_word = await Replay(self.state, self, self._lineage).play(Script(source), self)
        return self

    def append(self, event):
        line = records.encode(msgspec.structs.replace(event, seq=len(self.log) + 1))
        self.log.append(msgspec.json.decode(line, type=events.Event))
        self.state.apply(self.log[-1])
        if self._lineage:
            self._lineage.apply(self.log[-1])

    def pack(self, value):
        return Payload(value)

    async def unpack(self, payload):
        return msgspec.json.encode(payload.value)

    async def value_from(self, run_id, payload):
        return await self.unpack(payload)

    async def leave_to_go_on(self):
        pass

    async def carry_out(self, work, has_outcome):
        self.performed += [operation.path for _, operation in work]
        for outcome in self._choose(list(self.state.unsettled)):
            self.append(outcome)
        return True


def by_chance(seed, failure_rate):
    """Each result is unique, so that one that is paired with the wrong call shows."""
    dice, numbers = random.Random(seed), itertools.count()

    def choose(in_flight):
        for path in dice.sample(in_flight, dice.randint(1, len(in_flight))):
            if dice.random() < failure_rate:
                yield events.OperationFailed(path=path, error=Failure("AGENT_FAILED", "by chance"))
            else:
                yield events.OperationCompleted(path=path, value=Payload(next(numbers)))

    return choose


def as_in(live, prefix):
    """The outcomes that the crash cut off, in the order in which they came."""
    to_come = iter(operation.outcome for operation in live.state.settled if operation.outcome.seq > len(prefix))
    return lambda in_flight: [next(to_come)]


def prefixes(log):
    return (log[:length] for length in range(1, len(log) + 1))


def said(log):
    return Counter((type(event), getattr(event, "path", None), getattr(event, "scope", None)) for event in log)


def settled(prefix):
    return {event.path for event in prefix if isinstance(event, events.OperationCompleted | events.OperationFailed)}


def retry_of(edition=0):
    return [created(run_id="retry", ancestry=events.Ancestry(["run"], edition, [], Usage(), 1))]


@settings(max_examples=40)
@given(SCRIPTS, st.integers())
async def test_a_recovery_from_any_prefix_ends_as_the_live_run_did_and_repeats_nothing(source, seed):
    live = await Paper([created()], by_chance(seed, failure_rate=0.15)).play(source)

    for prefix in prefixes(live.log):
        recovered = await Paper(prefix, as_in(live, prefix)).play(source)

        assert recovered.last_word == live.last_word
        assert said(recovered.log) == said(live.log)
        assert not settled(prefix) & set(recovered.performed)


@settings(max_examples=25)
@given(SCRIPTS, st.integers(), st.integers(0, 1))
async def test_a_retry_from_any_prefix_pairs_results_as_before_and_repeats_nothing(source, seed, edition):
    """An edition with no real edit in it stands for a change to a comment."""
    live = await Paper([created()], by_chance(seed, failure_rate=0)).play(source)

    for prefix in prefixes(live.log):
        retried = await Paper(retry_of(edition), as_in(live, prefix), earlier=prefix).play(source)

        assert retried.last_word == live.last_word
        assert not settled(prefix) & set(retried.performed)


@pytest.mark.parametrize(
    ("edited", "complaint"),
    [
        ("await agent('one'); await agent('2')", "asks for agent:.* where it asked for agent:"),
        ("await agent('one')", "no longer asks for agent:"),
    ],
)
async def test_a_script_that_leaves_its_log_is_stopped_and_the_operation_is_named(edited, complaint):
    def in_order(in_flight):
        return [events.OperationCompleted(path=in_flight[0], value=Payload())]

    live = await Paper([created()], in_order).play("await agent('one'); await agent('two')")

    with pytest.raises(WorkflowError, match=f"RESUME_INCOMPATIBLE: .*{complaint}"):
        await Paper(live.log, in_order).play(edited)
