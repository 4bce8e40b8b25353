"""How long like agents wait for the first to write their prefix. The fake model's reply begins when it ends."""

import time

import pytest

from piewf_protocol.methods import Stop
from piewfd.engine.governor.prompt_cache import LIFETIME_SECONDS, LONGEST_WAIT_SECONDS
from tests.support.providers import fan_out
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
    until(lambda: len(engine.events(second, "agent.prompted")) == 2)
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
