"""Providers that refuse, through the real Pi."""

import json
import socket
import time

import pytest

from piewf_protocol.methods import Pause, Stop
from tests.support.children import Child
from tests.support.providers import add_provider, fan_out, in_turn, refusing, states, waits_on
from tests.support.world import bash, until

pytestmark = pytest.mark.cold

QUOTA = "You exceeded your current quota."


def test_a_fan_out_finds_what_the_provider_admits_and_loses_nothing(world):
    world.model.refuse = lambda request, in_flight: refusing(429, "Rate limit reached") if in_flight >= 3 else None
    run = world.launch(fan_out(32, "@sleep 300"), concurrency=16)
    assert world.result(run) == 32
    assert 0 < len(world.model.requests) - 32 <= 48
    assert (world.model.peak, world.status(run).usage.agent_launches) == (3, 32)


def test_a_limited_agent_asks_the_same_again_and_uses_no_retry_no_timeout_and_no_duration(world):
    world.value('await agent("Warm up.")')
    world.model.reset()
    times, refuse = [], in_turn(None, refusing(429, retry_after=6))
    world.model.refuse = lambda *asked: times.append(time.time()) or refuse(*asked)
    task = json.dumps(f"Work.\n{bash('echo once >> marks')}\n{bash('echo done')}")
    run = world.launch(f"return agent({task}, {{ timeoutMs: 5000 }})", budget={"durationMs": {"hard": 5000}})

    assert waits_on(world, run, "rate_limit").provider == "scripted"
    assert world.result(run) == "done\n"
    _, refused, again, _ = world.model.requests
    assert (again.body, world.lines("marks")) == (refused.body, ["once"])
    assert times[2] - times[1] >= 6
    assert len(world.events(run, "agent.started")) == 1


def test_pis_own_retries_are_not_stacked_on_ours_and_still_serve_for_other_faults(world):
    path = world.agent_folder / "settings.json"
    retry = {"maxRetries": 1, "baseDelayMs": 1, "provider": {"maxRetries": 5}}
    world.write(path, json.loads(path.read_text()) | {"retry": retry})
    run = world.ended('return agent("Limited.\\n@fail 429 3")')
    assert world.result(run) == "echo:Limited."
    assert len(world.events(run, "agent.refused")) == world.tasks.count("Limited.") - 1 == 3

    assert world.failure('await agent("Broken.\\n@fail 500 9")').code == "AGENT_FAILED"
    assert world.tasks.count("Broken.") == 2


def test_a_quota_stops_every_run_until_its_reset_and_a_crash_does_not_shorten_that(world):
    times, refuse = [], in_turn(refusing(429, "Quota exceeded. It resets in 20 s."))
    world.model.refuse = lambda *asked: times.append(time.time()) or refuse(*asked)
    first = world.launch('return agent("First.")')
    obstacle = waits_on(world, first, "quota")
    assert time.strftime("until %Y-%m-%d %H:%M:%S", time.localtime(obstacle.until // 1000)) in obstacle.message
    assert "quota" in world.output("providers")

    world.crash()
    second = world.launch('return agent("Second.")')
    assert waits_on(world, second, "quota").until == obstacle.until
    assert (world.result(first), world.result(second)) == ("echo:First.", "echo:Second.")
    assert len(times) == 3 and times[1] >= times[0] + 20
    assert states(world)["scripted"].state == "ok"


def test_a_refused_login_is_named_and_starts_nothing_until_a_resume_brings_another_key(world):
    add_provider(world, "keyed", apiKey="$KEYED_API_KEY")
    world.env["KEYED_API_KEY"] = "expired-key"
    first = in_turn(refusing(429))

    def refuse(request, in_flight):
        is_expired = request.headers["authorization"] == "Bearer expired-key"
        return first(request, in_flight) or (refusing(401, "Bad key: expired-key") if is_expired else None)

    world.model.refuse = refuse
    run = world.launch(fan_out(5, options='{ model: "keyed/echo:off" }'), concurrency=1)
    waits_on(world, run, "login")
    until(lambda: states(world)["keyed"].waiting == 5)
    assert "keyed refuses the login" in world.output("status", run)
    assert (world.tasks, world.status(run).usage.agent_launches) == (["0", "0"], 1)
    assert world.value('return agent("Elsewhere.")') == "echo:Elsewhere."

    world.env["KEYED_API_KEY"] = "renewed-key"
    assert world.output("resume", run) == "5"
    kept = [path for path in world.store.rglob("*") if path.is_file() and "transcripts" not in path.parts]
    assert not [path for path in kept if b"expired-key" in path.read_bytes()]


def test_a_new_login_in_pi_is_used_by_the_next_probe(world):
    add_provider(world, "stored")
    auth = world.write(world.agent_folder / "auth.json", {"stored": {"type": "api_key", "key": "the-old-key"}})
    world.model.refuse = lambda request, _: (
        refusing(401, "Bad key: the-old-key") if request.headers["authorization"] == "Bearer the-old-key" else None
    )
    run = world.launch('return agent("Go.", { model: "stored/echo:off" })')
    assert "Bad key: [its key]" in waits_on(world, run, "login").message
    world.write(auth, {"stored": {"type": "api_key", "key": "fresh"}})
    assert world.result(run) == "echo:Go."


def test_a_quota_with_no_reset_is_probed_by_one_agent_which_is_told_to_continue_once(world):
    world.model.refuse = lambda *_: refusing(429, QUOTA)
    run = world.launch(fan_out(6), concurrency=3)
    for probes in range(3):
        until(lambda probes=probes: len(world.model.requests) >= 3 + probes and states(world)["scripted"].waiting == 6)
        assert len(world.model.requests) == 3 + probes
        world.model.refuse = in_turn() if probes == 2 else world.model.refuse
        world.resume(run)
    assert world.result(run) == 6
    assert max(len(request.texts("user")) for request in world.model.requests) == 2


def test_a_waiting_run_can_be_paused_and_stopped(world):
    world.model.refuse = lambda *_: refusing(429, QUOTA)
    run = world.launch(fan_out(3), concurrency=1)
    waits_on(world, run, "quota")
    world.call(Pause(run_id=run))
    world.reaches(run, "paused")
    world.call(Stop(run_id=run))
    assert (world.status(run).waiting_on, states(world)["scripted"].waiting) == ([], 0)


def test_a_wait_past_the_limit_fails_at_once_and_a_retry_goes_on_in_the_session(world):
    world.daemon_settings("max_wait_seconds = 1")
    world.model.refuse = in_turn(None, refusing(429, retry_after=4))
    task = json.dumps(f"Work.\n{bash('echo once >> marks')}")
    run = world.ended(f"await agent({task}, {{ retries: 3 }})")
    error = world.wait(run).error
    assert (error.code, "max_wait_seconds" in error.message) == ("PROVIDER_UNAVAILABLE", True)

    world.daemon_settings("")
    world.result(world.retry(run))
    assert (world.lines("marks"), len(world.model.requests)) == (["once"], 3)


def test_a_provider_that_never_answered_fails_at_once_and_one_that_has_is_waited_for(world):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}"
        add_provider(world, "absent", baseUrl=f"{address}/v1")
        failure = world.failure('await agent("Go.", { model: "absent/echo:off" })')
    assert (failure.code, f"Nothing has answered at {address}" in failure.message) == ("AGENT_FAILED", True)

    world.value('await agent("Once.")')
    world.stop_daemon()
    with world.model.offline():
        run = world.launch('return agent("Again.")')
        assert world.model.url.removesuffix("/v1") in waits_on(world, run, "unreachable").message
    assert world.result(run) == "echo:Again."


def test_a_childs_wait_takes_none_of_its_parents_time(world):
    world.value('await agent("Warm up.")')
    refuse = in_turn(refusing(429, retry_after=7))
    world.model.refuse = lambda request, _: refuse(request, 0) if request.task == "Child." else None
    child = Child("Child.")
    task = "\n".join(["Parent.", child.start, child.get])
    run = world.launch(f'return agent({json.dumps(task)}, {{ tools: ["agent"], timeoutMs: 6000 }})', concurrency=1)
    assert "echo:Child." in world.result(run)


def test_one_lost_connection_does_not_make_all_wait_for_a_slow_reply(world):
    slow = world.launch('await agent("Slow.\\n@hold slow")')
    until(lambda: "Slow." in world.tasks)
    assert world.value('return agent("Dropped.\\n@drop")') == "echo:Dropped."
    world.model.release("slow")
    world.result(slow)


def test_a_retry_asks_once_before_it_believes_a_far_off_reset(world):
    world.model.refuse = in_turn(*[refusing(429, retry_after=200_000)] * 2)
    run = world.ended('return agent("Go.")')
    assert world.wait(world.retry(run)).error.code == "PROVIDER_UNAVAILABLE"
    assert (world.result(world.retry(run)), len(world.tasks)) == ("echo:Go.", 3)
