"""`fallbacks`."""

import json

import pytest

from tests.support.graphs import configured, node
from tests.support.providers import add_provider, refusing, waits_on
from tests.support.world import bash, refusal

QUOTA = refusing(429, "You exceeded your current quota.")
NO_CREDIT = refusing(402, "Insufficient credits.")
LONG_CONTEXT = refusing(429, "Extra usage is required for long context requests.")


def models(engine):
    return [request.model for request in engine.model.requests]


def refuse_echo(engine, response, after=0):
    engine.model.refuse = lambda request, _: response if request.model == "echo" and request.turn >= after else None


@pytest.mark.parametrize(
    "response", [QUOTA, NO_CREDIT, LONG_CONTEXT, refusing(429, retry_after=30), refusing(529), refusing(500)]
)
def test_an_agent_goes_on_in_its_session_with_its_fallback_and_says_so(engine, response):
    refuse_echo(engine, response, after=1)
    task = json.dumps(f"Work.\n{bash('echo once >> marks')}")
    run = engine.ended(f'await agent({task}, {{ fallbacks: ["scripted/other"] }})')
    [event], status = engine.events(run, "agent.failover"), engine.status(run)
    assert (status.state, models(engine), engine.lines("marks")) == ("completed", ["echo", "echo", "other"], ["once"])
    assert (event["previous"], event["model"]) == ("scripted/echo", "scripted/other")
    assert (status.agents[0].model, status.agents[0].attempt) == ("scripted/other:off", 1)
    assert "switched to scripted/other" in status.warnings[0]


def test_a_bad_request_or_a_refused_login_is_no_reason_for_it(engine):
    script = 'await agent("Go.", { fallbacks: ["scripted/other"] })'
    refuse_echo(engine, refusing(400))
    assert engine.failure(script).code == "AGENT_FAILED"
    refuse_echo(engine, refusing(401))
    waits_on(engine, engine.launch(script), "login")
    assert models(engine) == ["echo", "echo"]


def test_it_never_happens_unasked_and_an_alias_can_be_given_one_while_a_run_waits(engine):
    aliases = {"modelAliases": {"worker": "scripted/echo:off"}}
    engine.settings(aliases)
    refuse_echo(engine, refusing(429, retry_after=3600))
    run = engine.launch('for (const n of [1, 2, 3]) await agent(`Go ${n}.`, { model: "worker" })')
    waits_on(engine, run, "quota")
    assert models(engine) == ["echo"]

    engine.settings(aliases | {"fallbacks": {"worker": ["scripted/other:low"]}})
    engine.resume(run)
    engine.result(run)
    assert models(engine) == ["echo", "echo", "other", "other", "other"]
    assert len(engine.events(run, "agent.failover")) == 3


def test_a_fallback_that_pi_lacks_refuses_the_launch(engine):
    assert refusal(engine.launch, 'await agent("Go.", { fallbacks: ["scripted/otter"] })').code == "UNKNOWN_MODEL"


def test_a_graph_falls_back_on_the_providers_model_that_is_nearest_in_price(engine):
    def priced(name, price):
        return {"id": name, "cost": {"input": 1, "output": price, "cacheRead": 0, "cacheWrite": 0}}

    add_provider(engine, "rival", models=[priced("grand", 90), priced("like-1", 3), priced("like-2", 3)])
    refuse_echo(engine, QUOTA)
    body = node("work", prompt="Work.") + "start -> work -> exit"
    run = engine.ended(None, **configured(engine, body, '[run.model]\nfallbacks = ["nobody", "rival"]'))
    assert (engine.result(run)["status"], models(engine)) == ("succeeded", ["echo", "like-2"])
    assert "'nobody'" in engine.status(run).warnings[0]


def test_a_fault_does_not_go_back_and_forth_with_a_fallback_that_has_no_quota(engine):
    engine.model.refuse = lambda request, _: refusing(500) if request.model == "echo" else QUOTA
    assert engine.failure('await agent("Go.", { fallbacks: ["scripted/other"] })').code == "AGENT_FAILED"
    assert models(engine) == ["echo", "other", "echo"]


def test_an_outage_is_waited_out_though_the_fallback_has_never_been_asked(engine):
    engine.value('await agent("Once.")')
    engine.stop_daemon()
    with engine.model.offline():
        run = engine.launch('return agent("Again.", { fallbacks: ["scripted/other"] })')
        waits_on(engine, run, "unreachable")
    assert engine.result(run) == "echo:Again."
