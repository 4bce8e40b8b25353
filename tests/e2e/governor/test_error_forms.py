"""Each provider's errors, sent over its own API to the real Pi. The bodies follow the providers' real ones."""

import json
import time

import pytest

from piewfctl.demo.model import Response
from tests.support.apis.anthropic import Anthropic
from tests.support.apis.bedrock import Bedrock
from tests.support.apis.codex import Codex
from tests.support.apis.google import Gemini
from tests.support.apis.openai import Completions, Responses
from tests.support.apis.server import RefusingHandler, server_sent
from tests.support.providers import in_turn, states, waits_on
from tests.support.world import until

pytestmark = pytest.mark.cold

HOUR = 3600
ACCOUNT, MODEL = "{}", "{}/echo"
"""The name under which `providers` shows the limit."""
NO_WAIT = (ACCOUNT, "ok", None)
SPENT = "You exceeded your current quota, please check your plan and billing details."


class CodexOverHttp(Codex):
    """Takes no WebSocket, so that Pi falls back on HTTP."""

    handler = RefusingHandler


def anthropic(status, message, retry_after=None):
    return Anthropic, Anthropic().error(status, message)._replace(headers=retry_after and {"retry-after": retry_after})


def openai(status, code, message, api=Responses, **more):
    return api, Response(status, json.dumps({"error": {"message": message, "type": code, "code": code, **more}}))


def openrouter(status, message, **metadata):
    return Completions, Response(
        status, json.dumps({"error": {"message": message, "code": status, "metadata": metadata}})
    )


def bedrock(*error):
    return Bedrock, Bedrock().error(*error)


def google(*error):
    return Gemini, Gemini().error(*error)


def google_quota(period):
    violation = {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}
    return google(429, SPENT, violation, {"retryDelay": "240s"})


def forms():
    """Each with what it holds up, the state that it leads to, and the seconds that it says to wait."""
    later = int(time.time()) // 60 * 60 + 2 * HOUR
    regain = time.strftime("You will regain access on %Y-%m-%d at %H:%M UTC.", time.gmtime(later))
    tokens = "Rate limit reached for gpt-5 on tokens per min (TPM). Please try again in 3m20.5s. See /account/billing."
    in_mid_stream = Response(200, server_sent(json.loads(Anthropic().error(529, "Overloaded").body)))
    free = "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock 1000 free model requests per day"
    reserved = "This request would exceed your available credits given your current in-flight requests."
    token = "The security token included in the request is"
    return [
        (anthropic(429, "Too many requests.", retry_after="200"), MODEL, "rate_limit", 200),
        (anthropic(429, "Your account's limit.", retry_after="7200"), MODEL, "quota", 2 * HOUR),
        (anthropic(529, "Overloaded"), MODEL, "rate_limit", None),
        ((Anthropic, in_mid_stream), MODEL, "rate_limit", None),
        (anthropic(400, "Your credit balance is too low."), ACCOUNT, "quota", None),
        (anthropic(400, "Third-party apps now draw from your extra usage, not your plan."), ACCOUNT, "quota", None),
        (anthropic(400, f"You have reached your usage limits. {regain}"), ACCOUNT, "quota", 2 * HOUR),
        (anthropic(401, "invalid x-api-key"), ACCOUNT, "login", None),
        (anthropic(400, "Invalid schema: billing_address, quota, unauthenticated, invalid_grant"), *NO_WAIT),
        (anthropic(429, "Extra usage is required for long context requests."), *NO_WAIT),
        (openai(429, "rate_limit_exceeded", tokens), MODEL, "rate_limit", 200),
        (openai(429, "rate_limit_exceeded", tokens, Completions), MODEL, "rate_limit", 200),
        (openai(429, "insufficient_quota", SPENT), ACCOUNT, "quota", None),
        (openai(429, "insufficient_quota", SPENT, Completions), ACCOUNT, "quota", None),
        (openai(503, "server_error", "The engine is currently overloaded."), MODEL, "rate_limit", None),
        (openai(401, "invalid_api_key", "Incorrect API key provided."), ACCOUNT, "login", None),
        (openai(429, "rate_limit_exceeded", "Request too large for gpt-5 on tokens per min (TPM)."), *NO_WAIT),
        (openai(429, "usage_limit_reached", "Reached.", Codex, resets_at=later), MODEL, "quota", 2 * HOUR),
        (openai(429, "usage_limit_reached", "Reached.", CodexOverHttp, resets_at=later), MODEL, "quota", 2 * HOUR),
        (openai(401, "token_expired", "Your token is expired.", Codex), ACCOUNT, "login", None),
        (openrouter(429, free, headers={"X-RateLimit-Reset": f"{later}000"}), MODEL, "quota", 2 * HOUR),
        (openrouter(402, reserved, reason="in_flight_budget_exhausted"), ACCOUNT, "rate_limit", None),
        (openrouter(402, "Insufficient credits."), ACCOUNT, "quota", None),
        (bedrock(403, f"{token} expired", "ExpiredTokenException"), ACCOUNT, "login", None),
        (bedrock(403, f"{token} invalid.", "UnrecognizedClientException"), ACCOUNT, "login", None),
        (bedrock(403, "Bearer Token has expired"), ACCOUNT, "login", None),
        (bedrock(403, "You don't have access to the model with the specified model ID."), *NO_WAIT),
        (bedrock(429, "Too many tokens, please wait before trying again."), MODEL, "rate_limit", None),
        (bedrock(429, "Too many tokens per day, please wait before trying again."), MODEL, "quota", None),
        (bedrock(503, "Bedrock is unable to process your request."), MODEL, "rate_limit", None),
        (google_quota("Minute"), MODEL, "rate_limit", 240),
        (google_quota("Day"), MODEL, "quota", 240),
        (google(429, "Resource has been exhausted (e.g. check quota)."), MODEL, "rate_limit", None),
        (google(503, "The model is overloaded."), MODEL, "rate_limit", None),
        (google(400, "API key not valid.", {"reason": "API_KEY_INVALID"}), ACCOUNT, "login", None),
    ]


def test_each_error_leads_to_its_own_kind_of_wait(world, serve):
    every, began = forms(), time.time()
    for number, ((api, response), *_) in enumerate(every):
        serve(api(), f"p{number}").refuse = lambda *_, response=response: response
    calls = ", ".join(f'agent("Go {n}.", {{ model: "p{n}/echo:off" }})' for n in range(len(every)))
    run = world.launch(f"await Promise.allSettled([{calls}])", concurrency=16)
    until(lambda: len({event["path"] for event in world.events(run, "agent.refused")}) == len(every))

    found, wrong = states(world), []
    for number, ((_, response), scope, state, seconds) in enumerate(every):
        name = MODEL if MODEL.format(f"p{number}") in found else ACCOUNT
        seen = found[name.format(f"p{number}")]
        is_on_time = not seconds or began + seconds - 90 < (seen.until or 0) / 1000 < time.time() + seconds + 90
        if (name, seen.state, seen.resets, is_on_time) != (scope, state, seconds is not None, True):
            wrong.append((response.body, seen))
    assert not wrong
    until(lambda: sum(agent.state == "failed" for agent in world.status(run).agents) >= 2)


def test_a_limited_model_is_named_and_the_others_on_its_key_go_on(world, serve):
    server = serve(Anthropic())
    server.refuse = in_turn(anthropic(429, "Your limit for this model.", retry_after="7200")[1])
    run = world.launch('return agent("Limited.")')
    waits_on(world, run, "quota")

    assert world.value('return agent("Free.", { model: "strict/other:off" })') == "echo:Free."
    for command in ("status", "why"):
        assert "strict/echo has no quota left" in world.output(command, run)
    assert "strict/echo said: " in world.output("providers")


def test_a_weekly_limit_of_codex_fails_at_once_with_its_date(world, serve):
    later = int(time.time()) + 100 * HOUR
    _, limit = openai(429, "usage_limit_reached", "The usage limit has been reached", resets_at=later)
    serve(Codex()).refuse = in_turn(limit)
    failure = world.failure('await agent("Go.")')
    assert failure.code == "PROVIDER_UNAVAILABLE"
    assert time.strftime("strict/echo is unavailable until %Y-%m-%d %H:%M", time.localtime(later)) in failure.message


def test_overloads_use_none_of_the_retries_for_a_500_and_do_not_lengthen_its_pause(world, serve):
    server = serve(api := Anthropic())
    server.refuse = in_turn(*[api.error(529, "Overloaded")] * 3, api.error(500, "Internal server error"))
    assert world.value('return agent("Go.")') == "echo:Go."
    *_, failed, last = server.requests
    assert len(server.requests) == 5
    assert 2 <= last.arrived - failed.arrived < 16  # Pi's first pause, and its fourth


def test_bedrocks_sdk_makes_no_retries_of_its_own_and_an_agents_commands_keep_theirs(world, serve):
    server = serve(api := Bedrock())
    server.refuse = in_turn(*[api.error(429, "Too many requests, please wait before trying again.")] * 2)
    task = '@tool bash {"command": "echo ${AWS_MAX_ATTEMPTS-unset}"}'
    run = world.launch("return agent(args)", args=task)
    assert world.result(run) == "unset\n"
    assert (len(world.events(run, "agent.refused")), len(server.requests)) == (2, 4)
