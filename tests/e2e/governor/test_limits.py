"""Providers that refuse, through the real Pi."""

import json
import socket

import pytest

from piewf_protocol.methods import Resume
from tests.support.providers import add_provider, fan_out, in_turn, refusing, states, waits_on
from tests.support.world import bash, until

pytestmark = pytest.mark.cold

QUOTA = refusing(429, "You exceeded your current quota.")


def test_pi_asks_the_same_again_after_a_limit_and_goes_on_in_its_session_with_a_fallback(world):
    world.model.refuse = in_turn(None, refusing(429, retry_after_ms=100), None, None, QUOTA)
    task = json.dumps(f"Work.\n{bash('echo once >> marks')}")
    run = world.ended(f'await agent({task}); await agent({task}, {{ fallbacks: ["scripted/other"] }})')

    _, refused, again, *_ = requests = world.model.requests
    assert (world.status(run).state, again.body, world.lines("marks")) == ("completed", refused.body, ["once"] * 2)
    assert [(request.model, request.turn) for request in requests[3:]] == [("echo", 0), ("echo", 1), ("other", 1)]
    assert len(world.events(run, "agent.failover")) == 1


def test_pis_own_retries_are_not_stacked_on_ours_and_still_serve_for_other_faults(world):
    path = world.agent_folder / "settings.json"
    retry = {"maxRetries": 1, "baseDelayMs": 1, "provider": {"maxRetries": 5}}
    world.write(path, json.loads(path.read_text()) | {"retry": retry})
    run = world.ended('return agent("Limited.\\n@fail 429 3")')
    assert world.result(run) == "echo:Limited."
    assert len(world.events(run, "agent.refused")) == world.tasks.count("Limited.") - 1 == 3

    assert world.failure('await agent("Broken.\\n@fail 500 9")').code == "AGENT_FAILED"
    assert world.tasks.count("Broken.") == 2

    world.model.refuse = in_turn(refusing(500), refusing(429), refusing(500))
    assert world.failure('await agent("Mixed.")').code == "AGENT_FAILED"
    world.model.refuse = in_turn(refusing(429), refusing(500), None, refusing(500))
    assert world.value("return agent(args)", args=bash("echo each turn has its own")) == "each turn has its own\n"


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


def test_an_agent_that_is_restarted_after_a_resume_uses_the_new_key(world, gate):
    add_provider(world, "keyed", apiKey="$KEYED_API_KEY")
    world.env["KEYED_API_KEY"] = "first-key"
    task = f"{bash(gate.command)}\n@result " + '{"result": "done"}'
    run = world.launch('return agent(args, { model: "keyed/echo:off" })', args=task)
    gate.reached()

    world.env["KEYED_API_KEY"] = "second-key"
    world.output("pause", run)
    world.call(Resume(run_id=run, context=world.context()))
    world.output("restart", run, "1")

    assert world.result(run) == "done"
    assert world.model.requests[-1].headers["authorization"] == "Bearer second-key"


def test_a_new_login_in_pi_is_used_by_the_next_probe(world):
    add_provider(world, "stored")
    auth = world.write(world.agent_folder / "auth.json", {"stored": {"type": "api_key", "key": "the-old-key"}})
    refusal = refusing(401, "Bad key: the-old-key", retry_after=3)
    world.model.refuse = lambda request, _: (
        refusal if request.headers["authorization"] == "Bearer the-old-key" else None
    )
    run = world.launch('return agent("Go.", { model: "stored/echo:off" })')
    assert "Bad key: [its key]" in waits_on(world, run, "login").message
    world.write(auth, {"stored": {"type": "api_key", "key": "fresh"}})
    assert world.result(run) == "echo:Go."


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
