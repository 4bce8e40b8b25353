"""How long like agents wait for the first to write their prefix. The fake model's reply begins when it ends."""

import json
import time

import pytest

from piewf_protocol.methods import Steer, Stop
from piewfd.engine.governor.prompt_cache import LIFETIME_SECONDS, LONGEST_WAIT_SECONDS
from tests.support.graphs import dot, node
from tests.support.providers import fan_out, waits_on
from tests.support.queries import comes_to
from tests.support.world import until


@pytest.fixture
def arrivals(engine):
    """The time of each request, in a project with long rules."""
    engine.write("AGENTS.md", "Be careful.\n" * 2000)
    times = []
    engine.model.refuse = lambda *_: times.append(time.time())
    return times


def test_the_wait_uses_none_of_an_agent_s_timeout(engine, arrivals):
    assert engine.value(fan_out(3, "@sleep 20000", "{ timeoutMs: 25_000 }")) == 3
    assert [round(each - arrivals[0], -1) for each in arrivals] == [0, 20, 20]


def test_agents_give_up_on_a_writer_that_thinks_for_long(engine, arrivals):
    assert engine.value(fan_out(3, "@sleep 600000")) == 3
    assert [round(each - arrivals[0], -1) for each in arrivals] == [0, LONGEST_WAIT_SECONDS, LONGEST_WAIT_SECONDS]


def test_runs_share_a_writer_and_one_that_is_stopped_hands_over_at_once(engine, arrivals):
    first = engine.launch(fan_out(1, "@hold never"))
    engine.asked(1)
    second = engine.launch(fan_out(2, "@sleep 10000"))
    until(lambda: len(engine.events(second, "agent.deferred")) == 2)
    assert len(arrivals) == 1
    engine.call(Stop(run_id=first, context=engine.context()))

    assert engine.result(second) == 2
    assert [round(each - arrivals[0], -1) for each in arrivals] == [0, 0, 10]


@pytest.mark.parametrize(("pause", "wait"), [(LIFETIME_SECONDS - 20, 0), (LIFETIME_SECONDS + 20, 10)])
def test_a_prefix_is_written_anew_once_it_has_expired(engine, arrivals, pause, wait):
    earlier = (
        f'await agent("First."); await agent("Unlike.\\n@sleep {pause * 1000}", {{ model: "scripted/other:off" }});'
    )
    assert engine.value(earlier + fan_out(2, "@sleep 10000")) == 2
    assert round(arrivals[-1] - arrivals[-2], -1) == wait


def hold_two(engine, writers_directives="", **parameters):
    """Launch three like agents. The first is the writer, whose reply comes on `release("writer")`."""
    writer = json.dumps(f"Write.\n{writers_directives}\n@hold writer")
    others = 'shell(args).then(() => Promise.all([agent("Two.", { label: "two" }), agent("Three.")]))'
    gate = engine.gate()
    run = engine.launch(f"await Promise.all([agent({writer}), {others}])", args=gate.command, **parameters)
    engine.asked(1)
    gate.open()
    until(lambda: "2 agents are queued until another" in comes_to(engine, run, "prompt_cache")["message"])
    return run


def test_an_agent_that_is_steered_while_it_waits_reads_that_in_its_first_request(engine, arrivals):
    run = hold_two(engine)
    engine.call(Steer(run_id=run, agent="two", text="Run nothing.", context=engine.context()))
    engine.model.release("writer")

    engine.result(run)
    assert [each.texts("user") for each in engine.model.requests if each.task == "Two."] == [["Two.", "Run nothing."]]


def test_a_budget_that_runs_out_during_the_wait_stops_those_that_waited(engine, arrivals):
    run = hold_two(engine, "@usage 1000000 0", budget={"costUsd": {"hard": 0.5}})
    engine.model.release("writer")

    engine.reaches(run, "budget_exhausted")
    assert engine.tasks == ["Write."]


def test_so_does_the_daily_cap(engine, arrivals):
    engine.daemon_settings("daily_cost_usd = 0.5")
    run = hold_two(engine, "@usage 1000000 0")
    engine.model.release("writer")

    waits_on(engine, run, "daily_cost_usd")
    assert engine.tasks == ["Write."]


def test_a_graph_that_waits_for_another_run_s_writer_has_not_stalled(engine, arrivals):
    engine.launch(fan_out(1, "@sleep 20000"))
    engine.asked(1)

    engine.value(dot('stall_timeout="4s"\n' + node("think", prompt="Think.") + "start -> think -> exit"))
    assert round(arrivals[1] - arrivals[0], -1) == 20
