"""Replies that a provider discards as malformed, with Pi's default settings. Only the model is scripted."""

import json

import pytest

from piewfctl.demo.model import Response
from tests.support.apis.bedrock import Bedrock, event
from tests.support.apis.google import Gemini
from tests.support.apis.openai import Completions
from tests.support.apis.server import server_sent
from tests.support.world import bash

GEMINI_REASONS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "MALFORMED_RESPONSE")


def from_gemini(reason):
    usage = {"promptTokenCount": 5000, "candidatesTokenCount": 0}
    return Response(200, server_sent({"candidates": [{"finishReason": reason}], "usageMetadata": usage}))


def from_open_router(reason):
    choice = {"index": 0, "delta": {}, "finish_reason": "error", "native_finish_reason": reason}
    return Response(200, server_sent({"id": "1", "choices": [choice]}))


def from_bedrock(reason):
    return Response(200, event("messageStart", role="assistant") + event("messageStop", stopReason=reason))


def from_groq(code):
    return Response(400, json.dumps({"error": {"message": "Failed to call a function.", "code": code}}))


@pytest.mark.parametrize(
    ("api", "provider", "faults"),
    [
        (Gemini, "strict", [from_gemini(each) for each in GEMINI_REASONS]),
        (Bedrock, "strict", [*map(from_bedrock, ["malformed_tool_use", "malformed_model_output"])]),
        (Completions, "openrouter", [from_open_router("MALFORMED_FUNCTION_CALL")]),
        (Completions, "strict", [from_groq("tool_use_failed")]),
    ],
)
def test_the_model_is_told_and_goes_on_in_its_session(world, serve, api, provider, faults):
    server, left = serve(api(), provider), list(faults)
    server.refuse = lambda request, _: left.pop() if request.turn == 1 and left else None

    run = world.ended("return agent(args)", args=bash("echo once >> log; cat log"))

    assert (world.result(run), world.events(run, "agent.refused")) == ("once\n", [])
    told = ["".join(request.texts("user")).count("Your last reply was malformed") for request in server.requests]
    assert told == [0, *range(len(faults) + 1)]


def test_malformed_replies_are_paid_for_and_count_towards_the_five_tries(world, serve):
    server = serve(Gemini())
    server.refuse = lambda request, _: from_gemini("MALFORMED_FUNCTION_CALL") if request.turn == 2 else None

    ended = world.wait(world.launch("return agent(args)", args='@result {"wrong": 1}\n' * 2))

    assert (ended.error.code, len(server.requests)) == ("RESULT_INVALID", 5)
    assert "MALFORMED_FUNCTION_CALL" in ended.error.message and ended.usage.tokens > 3 * 5000


def test_a_reply_that_is_blocked_still_fails_the_agent(world, serve):
    server = serve(Gemini())
    server.refuse = lambda request, _: from_gemini("SAFETY")

    assert (world.failure("return agent('Go.')").code, len(server.requests)) == ("AGENT_FAILED", 1)
