"""Each maker's errors, sent over its own API to the real Pi. The bodies follow the makers' published formats."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.providers import add_provider, states
from tests.support.world import until

pytestmark = pytest.mark.cold

HOUR = 3600
TOKEN = "a.{}.c".format(base64.b64encode(b'{"https://api.openai.com/auth":{"chatgpt_account_id":"x"}}').decode())


def anthropic(status, kind, message, **headers):
    return "anthropic-messages", status, {"type": "error", "error": {"type": kind, "message": message}}, headers


def openai(status, code, message, api="openai-responses", **more):
    return api, status, {"error": {"message": message, "type": code, "code": code, **more}}, {}


def google(status, name, message, *details):
    error = {"code": status, "message": message, "status": name, "details": details}
    return "google-generative-ai", status, {"error": error}, {}


def google_quota(period):
    violation = {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}
    words = "You exceeded your current quota, please check your plan and billing details."
    return google(429, "RESOURCE_EXHAUSTED", words, violation, {"retryDelay": "240s"})


def forms():
    """Each with the state that it leads to, and the seconds that it says to wait."""
    later = int(time.time()) // 60 * 60 + 2 * HOUR
    regain = time.strftime("You will regain access on %Y-%m-%d at %H:%M UTC.", time.gmtime(later))
    spent = "You exceeded your current quota, please check your plan and billing details."
    tokens = "Rate limit reached for gpt-5 on tokens per min (TPM). Please try again in 3m20.5s. See /account/billing."
    return [
        (anthropic(429, "rate_limit_error", "Too many requests.", **{"retry-after": "200"}), "rate_limit", 200),
        (anthropic(429, "rate_limit_error", "Your account's limit.", **{"retry-after": "7200"}), "quota", 2 * HOUR),
        (anthropic(529, "overloaded_error", "Overloaded"), "rate_limit", None),
        (anthropic(200, "overloaded_error", "Overloaded"), "rate_limit", None),
        (anthropic(400, "invalid_request_error", "Your credit balance is too low."), "quota", None),
        (anthropic(400, "invalid_request_error", f"You have reached your usage limits. {regain}"), "quota", 2 * HOUR),
        (anthropic(401, "authentication_error", "invalid x-api-key"), "login", None),
        (
            anthropic(400, "invalid_request_error", "Invalid schema: billing_address, quota, unauthenticated"),
            "ok",
            None,
        ),
        (openai(429, "rate_limit_exceeded", tokens), "rate_limit", 200),
        (openai(429, "rate_limit_exceeded", tokens, "openai-completions"), "rate_limit", 200),
        (openai(429, "insufficient_quota", spent), "quota", None),
        (openai(429, "insufficient_quota", spent, "openai-completions"), "quota", None),
        (openai(429, "usage_limit_reached", "Reached.", "openai-codex-responses", resets_at=later), "quota", 2 * HOUR),
        (openai(503, "server_error", "The engine is currently overloaded."), "rate_limit", None),
        (openai(401, "invalid_api_key", "Incorrect API key provided."), "login", None),
        (openai(429, "rate_limit_exceeded", "Request too large for gpt-5 on tokens per min (TPM)."), "ok", None),
        (google_quota("Minute"), "rate_limit", 240),
        (google_quota("Day"), "quota", 240),
        (google(429, "RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota)."), "rate_limit", None),
        (google(503, "UNAVAILABLE", "The model is overloaded."), "rate_limit", None),
        (google(400, "INVALID_ARGUMENT", "API key not valid.", {"reason": "API_KEY_INVALID"}), "login", None),
    ]


class Maker(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        (_, status, body, headers), *_ = self.server.forms[int(self.path.split("/")[1])]
        text = f"event: error\ndata: {json.dumps(body)}\n\n" if status == 200 else json.dumps(body)
        self.send_response(status)
        for name, value in {
            "Content-Type": "text/event-stream" if status == 200 else "application/json",
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def maker():
    with ThreadingHTTPServer(("127.0.0.1", 0), Maker) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_each_error_leads_to_its_own_kind_of_wait(world, maker):
    maker.forms, began = forms(), time.time()
    settings = world.agent_folder / "settings.json"
    world.write(settings, json.loads(settings.read_text()) | {"transport": "sse"})
    for number, ((api, *_), *_) in enumerate(maker.forms):
        add_provider(
            world, f"p{number}", api=api, apiKey=TOKEN, baseUrl=f"http://127.0.0.1:{maker.server_port}/{number}"
        )
    calls = ", ".join(f'agent("Go {n}.", {{ model: "p{n}/echo:off" }})' for n in range(len(maker.forms)))
    run = world.launch(f"await Promise.allSettled([{calls}])")
    until(lambda: len({event["path"] for event in world.events(run, "agent.refused")}) == len(maker.forms))

    found = states(world)
    for number, (form, state, seconds) in enumerate(maker.forms):
        seen = found.get(f"p{number}/echo") or found[f"p{number}"]
        assert (seen.state, seen.resets) == (state, seconds is not None), (form, seen)
        if seconds:
            assert began + seconds - 90 < seen.until / 1000 < time.time() + seconds + 90, (form, seen)
    until(lambda: sum(agent.state == "failed" for agent in world.status(run).agents) == 2)
