"""Providers that refuse."""

import json
import time
from itertools import pairwise

import pytest

from piewf_protocol.methods import Pause, Stop
from tests.support.children import Child
from tests.support.providers import fan_out, in_turn, refusing, states, waits_on
from tests.support.world import bash, until

QUOTA = "You exceeded your current quota."


def test_a_fan_out_finds_what_the_provider_admits_and_loses_nothing(engine):
    engine.model.refuse = lambda request, in_flight: refusing(429, "Rate limit reached") if in_flight >= 3 else None
    run = engine.launch(fan_out(32, "@sleep 300"), concurrency=16)
    assert engine.result(run) == 32
    assert 0 < len(engine.model.requests) - 32 <= 48
    assert (engine.model.peak, engine.status(run).usage.agent_launches) == (3, 32)


def test_a_limited_agent_asks_the_same_again_and_uses_no_retry_no_timeout_and_no_duration(engine):
    engine.value('await agent("Warm up.")')
    engine.model.reset()
    times, refuse = [], in_turn(None, refusing(429, retry_after=6))
    engine.model.refuse = lambda *asked: times.append(time.time()) or refuse(*asked)
    task = json.dumps(f"Work.\n{bash('echo once >> marks')}\n{bash('echo done')}")
    run = engine.launch(f"return agent({task}, {{ timeoutMs: 5000 }})", budget={"durationMs": {"hard": 5000}})

    assert waits_on(engine, run, "rate_limit").provider == "scripted"
    assert engine.result(run) == "done\n"
    _, refused, again, _ = engine.model.requests
    assert (again.body, engine.lines("marks")) == (refused.body, ["once"])
    assert times[2] - times[1] >= 6
    assert len(engine.events(run, "agent.started")) == 1


def test_a_quota_stops_every_run_until_its_reset_and_a_crash_does_not_shorten_that(engine):
    times, refuse = [], in_turn(refusing(429, "Quota exceeded. It resets in 20 s."))
    engine.model.refuse = lambda *asked: times.append(time.time()) or refuse(*asked)
    first = engine.launch('return agent("First.")')
    blocker = waits_on(engine, first, "quota")
    assert time.strftime("until %Y-%m-%d %H:%M:%S", time.localtime(blocker.until // 1000)) in blocker.message
    assert "quota" in engine.output("providers")

    engine.crash()
    second = engine.launch('return agent("Second.")')
    assert waits_on(engine, second, "quota").until == blocker.until
    assert (engine.result(first), engine.result(second)) == ("echo:First.", "echo:Second.")
    assert len(times) == 3 and times[1] >= times[0] + 20
    assert states(engine)["scripted"].state == "ok"


@pytest.mark.parametrize("limit", [refusing(429, retry_after=7200), refusing(529, retry_after=200)])
def test_one_models_limit_holds_up_no_other_model(engine, limit):
    engine.model.refuse = lambda request, _: limit if request.model == "echo" else None
    limited = engine.launch('return agent("Limited.")')
    [blocker] = until(lambda: engine.status(limited).waiting_on)
    began = time.time()

    assert engine.value(fan_out(4, "@sleep 1000", '{ model: "scripted/other:off" }')) == 4
    assert (time.time() - began < 100, engine.model.peak, engine.tasks.count("Limited.")) == (True, 4, 1)
    assert (blocker.provider, blocker.model) == ("scripted", "scripted/echo")
    assert {name: each.state for name, each in states(engine).items()} == {
        "scripted": "ok",
        "scripted/echo": blocker.kind,
    }


@pytest.mark.parametrize(("status", "kind"), [(401, "login"), (402, "quota")])
def test_a_refused_login_and_a_lack_of_credit_hold_up_every_model(engine, status, kind):
    engine.model.refuse = lambda *_: refusing(status, retry_after=3600)
    waits_on(engine, engine.launch('return agent("First.")'), kind)
    second = engine.launch('return agent("Second.", { model: "scripted/other:off" })')
    assert (waits_on(engine, second, kind).model, engine.tasks) == (None, ["First."])


def test_a_lack_of_credit_is_shown_with_what_would_end_it(engine):
    engine.model.refuse = lambda *_: refusing(429, "insufficient_quota")
    blocker = waits_on(engine, engine.launch('return agent("Go.")'), "quota")
    assert "Add credit, or wait for the quota to reset. To try now" in blocker.message


def test_a_probe_that_meets_a_models_limit_shows_that_the_login_works_again(engine):
    engine.model.refuse = in_turn(refusing(401), refusing(429, retry_after=7200))
    assert engine.value('return agent("Go.", { fallbacks: ["scripted/other"] })') == "echo:Go."
    assert [request.model for request in engine.model.requests] == ["echo", "echo", "other"]


def test_a_block_that_an_earlier_release_saved_for_a_whole_account_still_holds(engine):
    engine.value('await agent("Warm up.")')
    account, later = states(engine)["scripted"].account, int(time.time() + 7200) * 1000
    engine.stop_daemon()
    key = {"provider": "scripted", "address": account.address, "credential": account.credential}
    block = {"heard_at": 1, "trouble": "quota", "since": later, "closed_at": 1, "until": later, "epoch": 1}
    engine.write(engine.store / "governor.json", {"circuits": [[key, block], [key | {"model": "scripted/b"}, block]]})

    run = engine.launch('return agent("Go.")')
    assert waits_on(engine, run, "quota").until == states(engine)["scripted/b"].until == later
    engine.resume(run)
    assert (engine.result(run), states(engine)["scripted"].state) == ("echo:Go.", "ok")


def test_a_quota_with_no_reset_is_probed_by_one_agent_which_is_told_to_continue_once(engine):
    engine.model.refuse = lambda *_: refusing(429, QUOTA)
    run = engine.launch(fan_out(6), concurrency=3)
    for probes in range(3):
        until(
            lambda probes=probes: len(engine.model.requests) >= 3 + probes and states(engine)["scripted"].waiting == 6
        )
        assert len(engine.model.requests) == 3 + probes
        engine.model.refuse = in_turn() if probes == 2 else engine.model.refuse
        engine.resume(run)
    assert engine.result(run) == 6
    assert max(len(request.texts("user")) for request in engine.model.requests) == 2


def test_a_waiting_run_can_be_paused_and_stopped(engine):
    engine.model.refuse = lambda *_: refusing(429, QUOTA)
    run = engine.launch(fan_out(3), concurrency=1)
    waits_on(engine, run, "quota")
    engine.call(Pause(run_id=run))
    engine.reaches(run, "paused")
    engine.call(Stop(run_id=run))
    assert (engine.status(run).waiting_on, states(engine)["scripted"].waiting) == ([], 0)


def test_a_wait_past_the_limit_fails_at_once_and_a_retry_goes_on_in_the_session(engine):
    engine.daemon_settings("max_wait_seconds = 1")
    engine.model.refuse = in_turn(None, refusing(429, retry_after=4))
    task = json.dumps(f"Work.\n{bash('echo once >> marks')}")
    run = engine.ended(f"await agent({task}, {{ retries: 3 }})")
    error = engine.wait(run).error
    assert (error.code, "max_wait_seconds" in error.message) == ("PROVIDER_UNAVAILABLE", True)

    engine.daemon_settings("")
    engine.result(engine.retry(run))
    assert (engine.lines("marks"), len(engine.model.requests)) == (["once"], 3)


def test_a_childs_wait_takes_none_of_its_parents_time(engine):
    engine.value('await agent("Warm up.")')
    refuse = in_turn(refusing(429, retry_after=7))
    engine.model.refuse = lambda request, _: refuse(request, 0) if request.task == "Child." else None
    child = Child("Child.")
    task = "\n".join(["Parent.", child.start, child.get])
    run = engine.launch(f'return agent({json.dumps(task)}, {{ tools: ["agent"], timeoutMs: 6000 }})', concurrency=1)
    assert "echo:Child." in engine.result(run)


def test_one_lost_connection_does_not_make_all_wait_for_a_slow_reply(engine):
    slow = engine.launch('await agent("Slow.\\n@hold slow")')
    until(lambda: "Slow." in engine.tasks)
    assert engine.value('return agent("Dropped.\\n@drop")') == "echo:Dropped."
    engine.model.release("slow")
    engine.result(slow)


def test_a_retry_asks_once_before_it_believes_a_far_off_reset(engine):
    engine.model.refuse = in_turn(*[refusing(429, retry_after=200_000)] * 2)
    run = engine.ended('return agent("Go.")')
    assert engine.wait(engine.retry(run)).error.code == "PROVIDER_UNAVAILABLE"
    assert (engine.result(engine.retry(run)), len(engine.tasks)) == ("echo:Go.", 3)


def test_a_refused_login_is_tried_again_unasked_after_a_pause_that_doubles(engine):
    times, refuse = [], in_turn(*[refusing(401)] * 3)
    engine.model.refuse = lambda *asked: times.append(time.time()) or refuse(*asked)

    assert engine.value('return agent("Go.")') == "echo:Go."
    assert [round((later - earlier) / 30) for earlier, later in pairwise(times)] == [1, 2, 4]
