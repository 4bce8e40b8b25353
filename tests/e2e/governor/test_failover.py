"""`fallbacks`."""

import json

import pytest

from tests.support.graphs import configured, node
from tests.support.providers import add_provider, refusing, waits_on
from tests.support.world import bash, refusal

pytestmark = pytest.mark.cold

QUOTA = refusing(429, "You exceeded your current quota.")


def models(world):
    return [request.model for request in world.model.requests]


def refuse_echo(world, response, after=0):
    world.model.refuse = lambda request, _: response if request.model == "echo" and request.turn >= after else None


@pytest.mark.parametrize("response", [QUOTA, refusing(429, retry_after=30), refusing(529), refusing(500)])
def test_an_agent_goes_on_in_its_session_with_its_fallback_and_says_so(world, response):
    refuse_echo(world, response, after=1)
    task = json.dumps(f"Work.\n{bash('echo once >> marks')}")
    run = world.ended(f'await agent({task}, {{ fallbacks: ["scripted/other"] }})')
    [event], status = world.events(run, "agent.failover"), world.status(run)
    assert (status.state, models(world), world.lines("marks")) == ("completed", ["echo", "echo", "other"], ["once"])
    assert (event["previous"], event["model"]) == ("scripted/echo", "scripted/other")
    assert (status.agents[0].model, status.agents[0].attempt) == ("scripted/other:off", 1)
    assert "went on with scripted/other" in status.warnings[0]


def test_a_bad_request_or_a_refused_login_is_no_reason_for_it(world):
    script = 'await agent("Go.", { fallbacks: ["scripted/other"] })'
    refuse_echo(world, refusing(400))
    assert world.failure(script).code == "AGENT_FAILED"
    refuse_echo(world, refusing(401))
    waits_on(world, world.launch(script), "login")
    assert models(world) == ["echo", "echo"]


def test_it_never_happens_unasked_and_an_alias_can_be_given_one_while_a_run_waits(world):
    aliases = {"modelAliases": {"worker": "scripted/echo:off"}}
    world.settings(aliases)
    refuse_echo(world, refusing(429, retry_after=3600))
    run = world.launch('for (const n of [1, 2, 3]) await agent(`Go ${n}.`, { model: "worker" })')
    waits_on(world, run, "quota")
    assert models(world) == ["echo"]

    world.settings(aliases | {"fallbacks": {"worker": ["scripted/other:low"]}})
    world.resume(run)
    world.result(run)
    assert models(world) == ["echo", "echo", "other", "other", "other"]
    assert len(world.events(run, "agent.failover")) == 3


def test_a_fallback_that_pi_lacks_refuses_the_launch(world):
    assert refusal(world.launch, 'await agent("Go.", { fallbacks: ["scripted/otter"] })').code == "UNKNOWN_MODEL"


def test_a_graph_falls_back_on_the_providers_model_that_is_nearest_in_price(world):
    def priced(name, price):
        return {"id": name, "cost": {"input": 1, "output": price, "cacheRead": 0, "cacheWrite": 0}}

    add_provider(world, "rival", models=[priced("grand", 90), priced("like-1", 3), priced("like-2", 3)])
    refuse_echo(world, QUOTA)
    body = node("work", prompt="Work.") + "start -> work -> exit"
    run = world.ended(None, **configured(world, body, '[run.model]\nfallbacks = ["nobody", "rival"]'))
    assert (world.result(run)["status"], models(world)) == ("succeeded", ["echo", "like-2"])
    assert "'nobody'" in world.status(run).warnings[0]


def test_a_fault_does_not_go_back_and_forth_with_a_fallback_that_has_no_quota(world):
    world.model.refuse = lambda request, _: refusing(500) if request.model == "echo" else QUOTA
    assert world.failure('await agent("Go.", { fallbacks: ["scripted/other"] })').code == "AGENT_FAILED"
    assert models(world) == ["echo", "other", "echo"]


def test_an_outage_is_waited_out_though_the_fallback_has_never_been_asked(world):
    world.value('await agent("Once.")')
    world.stop_daemon()
    with world.model.offline():
        run = world.launch('return agent("Again.", { fallbacks: ["scripted/other"] })')
        waits_on(world, run, "unreachable")
    assert world.result(run) == "echo:Again."
