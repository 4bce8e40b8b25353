"""Agents work over each provider's API, with Pi's default settings."""

import json

import pytest

from tests.support.apis.anthropic import Anthropic
from tests.support.apis.bedrock import Bedrock
from tests.support.apis.codex import Codex
from tests.support.apis.google import Gemini
from tests.support.apis.openai import Completions, Responses
from tests.support.world import bash


@pytest.mark.parametrize("api", [Anthropic, Bedrock, Codex, Completions, Gemini, Responses])
def test_an_agent_talks_runs_a_tool_and_gives_its_result(world, serve, api):
    server = serve(api())
    task = f"Look.\n@say Looking.\n{bash('cat README.md')}"
    assert world.value(f"return await agent({json.dumps(task)})") == "A project.\n"
    assert [request.turn for request in server.requests] == [0, 1, 2]
