"""Replay equals live: for generated scripts, any order of completion, and a crash after every prefix of the log."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from piewf_protocol import events
from piewf_protocol.budget import Usage
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Payload
from piewfd.engine.replay import recording
from tests.support.events import created
from tests.support.paper import Paper, by_chance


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


def retry_of(revision=0):
    return [created(run_id="retry", ancestry=events.Ancestry(["run"], revision, Usage(), 1))]


@settings(max_examples=40)
@given(SCRIPTS, st.integers())
async def test_a_recovery_from_any_prefix_ends_as_the_live_run_did_and_repeats_nothing(source, seed):
    live = await Paper([created()], by_chance(seed, failure_rate=0.15)).play(source)

    for prefix in prefixes(live.log):
        recovered = await Paper(prefix, as_in(live, prefix)).play(source)

        assert recovered.result == live.result
        assert said(recovered.log) == said(live.log)
        assert not settled(prefix) & set(recovered.performed)


@settings(max_examples=25)
@given(SCRIPTS, st.integers(), st.integers(0, 1))
async def test_a_retry_from_any_prefix_pairs_results_as_before_and_repeats_nothing(source, seed, revision):
    """An edition with no real edit in it stands for a change to a comment."""
    live = await Paper([created()], by_chance(seed, failure_rate=0)).play(source)

    for prefix in prefixes(live.log):
        retried = await Paper(retry_of(revision), as_in(live, prefix), earlier=prefix).play(source)

        assert retried.result == live.result
        assert not settled(prefix) & set(retried.performed)


@settings(max_examples=60)
@given(SCRIPTS, st.integers(), st.integers(0, 1))
async def test_a_retry_after_failures_repeats_nothing_that_completed_unless_the_script_takes_a_new_turn(
    source, seed, revision
):
    live = await Paper([created()], by_chance(seed, failure_rate=0.3)).play(source)
    completed = {path for path, operation in live.state.operations.items() if operation.value}

    retried = await Paper(retry_of(revision), by_chance(seed, failure_rate=0), earlier=live.log).play(source)

    is_new_turn = revision and retried.state.operations.keys() != live.state.operations.keys()
    assert is_new_turn or not completed & set(retried.performed)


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


async def test_a_loop_of_operations_ends_at_the_limit_though_it_catches_everything(monkeypatch):
    monkeypatch.setattr(recording, "_MAX_OPERATIONS", 50)
    run = Paper([created()], by_chance(1, 0.5))

    with pytest.raises(WorkflowError, match=r"RPC_LIMIT_EXCEEDED: .* 50 operations"):
        await run.play("for (;;) try { await shell('again') } catch {}")
    assert len(run.performed) == 50
