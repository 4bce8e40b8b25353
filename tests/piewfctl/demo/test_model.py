import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlsplit

import pytest

from piewfctl.demo.model import ScriptedModel

REPLIED = {"role": "assistant", "content": "..."}


@pytest.fixture(scope="module")
def server():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(server):
    server.reset()
    return server


def post(model, task, *later, tools=("workflow_result",)):
    body = {
        "model": "echo",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": task}, *later],
        "tools": [{"function": {"name": name}} for name in tools],
    }
    with closing(HTTPConnection(urlsplit(model.url).netloc, timeout=30)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body), {"X-Team": "blue"})
        response = connection.getresponse()
        return response.status, response.read().decode()


def chunks(model, task, *later, **options):
    status, body = post(model, task, *later, **options)
    assert status == 200
    return [json.loads(event.removeprefix("data: ")) for event in body.split("\n\n")[:2]]


def reply(model, task, *later, **options):
    """Its prose, or else its calls."""
    delta = chunks(model, task, *later, **options)[0]["choices"][0]["delta"]
    return delta["content"] or [tuple(call["function"].values()) for call in delta["tool_calls"]]


def test_a_plain_task_is_echoed_and_recorded(model):
    assert reply(model, "Hello\n@usage 1 1") == [("workflow_result", '{"result": "echo:Hello"}')]
    assert reply(model, "Hello", tools=()) == "echo:Hello"

    request = model.requests[0]
    assert (request.model, request.task, request.turn) == ("echo", "Hello\n@usage 1 1", 0)
    assert (request.tools, request.system, request.headers["x-team"]) == (["workflow_result"], "Be brief.", "blue")


def test_directives_take_a_turn_each_and_then_the_last_tool_result_is_submitted(model):
    task = '@say Looking.\n@tool read {"path": "a"}\n@also ls {}'
    reminder = {"role": "user", "content": [{"type": "text", "text": "Go on."}]}

    assert reply(model, task) == "Looking."
    assert reply(model, task, REPLIED, reminder) == [("read", '{"path": "a"}'), ("ls", "{}")]
    assert reply(model, task, REPLIED, reminder, REPLIED, {"role": "tool", "content": "found"}) == [
        ("workflow_result", '{"result": "found"}')
    ]


def test_failures_are_counted_by_task_whatever_notes_follow_it(model):
    note = {"role": "user", "content": "The last attempt failed."}

    statuses = [post(model, "@fail 429 2", *[note] * attempt)[0] for attempt in range(3)]

    assert statuses == [429, 429, 200]


def test_mishaps(model):
    assert chunks(model, "@cut\n@say long")[1]["choices"][0]["finish_reason"] == "length"
    assert "maximum context length" in post(model, "@overflow")[1]
    with pytest.raises(IncompleteRead):
        post(model, "@drop")
    assert chunks(model, "@drop")[1]["usage"] == {"prompt_tokens": 100, "completion_tokens": 10}


def test_held_requests_wait_together_for_their_release(model):
    with ThreadPoolExecutor() as threads:
        replies = [threads.submit(reply, model, f"@hold door\n@say {word}") for word in ("one", "two")]
        while len(model.requests) < 2 and not any(future.done() for future in replies):
            time.sleep(0.005)
        model.release("door")

        assert [future.result() for future in replies] == ["one", "two"]
    assert model.peak == 2
    assert reply(model, "@hold door\n@say still open") == "still open"


def test_a_mistyped_directive_is_refused_by_name(model):
    status, body = post(model, "@sya hello")

    assert status == 400
    assert "@sya" in body


def test_a_director_scripts_a_natural_task():
    with ScriptedModel(direct=lambda task: f"@say {task.upper()}") as model:
        assert reply(model, "review this") == "REVIEW THIS"
    assert model.requests[0].task == "review this"
