"""Credentials that expire or are replaced while a host lives, through the real Pi and the providers' own SDKs."""

import json

import pytest

from piewfctl.demo.model import Response
from tests.support.apis.anthropic import Anthropic
from tests.support.apis.bedrock import Bedrock
from tests.support.apis.google import Gemini
from tests.support.apis.server import Api, RefusingHandler
from tests.support.providers import states, waits_on
from tests.support.world import bash, until

pytestmark = pytest.mark.cold


class Vault:
    """A secret that Pi gets with a `!command`, and a provider that takes only the keys in `valid`."""

    def __init__(self, world, serve):
        self.file, self.server, self.valid, self.retry_after = world.root / "secret", serve(Anthropic()), set(), "3600"
        self.server.refuse = self._refuse
        self.rotate("the-first-key")
        world.write(world.agent_folder / "auth.json", {"strict": {"type": "api_key", "key": f"!cat {self.file}"}})

    def rotate(self, key):
        self.file.write_text(key)
        self.valid.add(key)

    @property
    def keys_sent(self):
        return [request.headers["x-api-key"] for request in self.server.requests]

    def _refuse(self, request, _):
        if (key := request.headers["x-api-key"]) in self.valid:
            return None
        return self.server.api.error(401, f"Bad key: {key}")._replace(headers={"retry-after": self.retry_after})


@pytest.fixture
def vault(world, serve):
    return Vault(world, serve)


@pytest.mark.parametrize("resumes", [False, True])
def test_a_waiting_agent_gets_a_rotated_key_and_its_neighbour_is_not_disturbed(world, vault, gate, resumes):
    neighbour = world.launch("return agent(args)", args=bash(f"{gate.command}; echo undisturbed"))
    gate.reached()
    vault.valid.clear()
    vault.retry_after = "3600" if resumes else "2"
    run = world.launch('return agent("Go.")')
    assert "Bad key: [its key]" in waits_on(world, run, "login").message

    vault.rotate("the-second-key")
    if resumes:
        world.resume(run)
    assert world.result(run) == "echo:Go."
    gate.open()
    assert (world.result(neighbour), len(gate.arrivals)) == ("undisturbed\n", 1)
    assert vault.keys_sent[-2:] == ["the-second-key"] * 2


def test_a_new_launch_uses_a_rotated_key_and_keeps_it_while_the_command_fails(world, vault):
    world.value('await agent("One.")')
    vault.rotate("the-second-key")
    world.value('await agent("Two.")')
    vault.file.unlink()
    world.value('await agent("Three.")')
    assert vault.keys_sent == ["the-first-key", "the-second-key", "the-second-key"]


def test_a_launch_runs_only_the_commands_of_the_providers_that_it_uses(world, vault):
    command = f"!echo ran >> {world.project / 'prompts'}; cat {vault.file}"
    world.write(world.agent_folder / "auth.json", {"strict": {"type": "api_key", "key": command}})
    for _ in range(3):
        world.value('await agent("Elsewhere.", { model: "scripted/echo:off" })')
    assert world.lines("prompts") == ["ran"]  # Pi itself runs each command once, to list its models.

    vault.rotate("the-second-key")
    world.value('await Promise.all([agent("One."), agent("Two.")])')
    assert vault.keys_sent == ["the-second-key"] * 2


def test_a_provider_whose_command_has_only_failed_can_be_used_once_it_works(world, serve):
    serve(Anthropic(), "anthropic", apiKey=None)
    key = {"type": "api_key", "key": f"!cat {world.root / 'secret'}"}
    world.write(world.agent_folder / "auth.json", {"anthropic": key})
    world.value('await agent("Elsewhere.", { model: "scripted/echo:off" })')

    world.write(world.root / "secret", "the-first-key")
    assert world.value('return agent("Go.")') == "echo:Go."


def test_a_key_that_was_replaced_during_its_request_is_still_redacted(world, vault):
    server = vault.server
    refusal = server.api.error(401, "Bad key: the-first-key")
    server.refuse = lambda request, _: (server.hold("refusal") or refusal) if request.task == "Go." else None
    run = world.launch('return agent("Go.")')
    until(lambda: server.requests)
    vault.rotate("the-second-key")
    world.value('await agent("Meanwhile.")')
    server.release("refusal")
    assert vault.keys_sent[:2] == ["the-first-key", "the-second-key"]
    assert "Bad key: [its key]" in waits_on(world, run, "login").message


def aws_profiles(world, **keys):
    profiles = (f"[{name}]\naws_access_key_id = {key}\naws_secret_access_key = x\n" for name, key in keys.items())
    world.write(world.root / "home/.aws/credentials", "".join(profiles))


def test_an_expired_aws_profile_holds_up_no_other_and_is_read_again_once_it_is_renewed(world, serve):
    server = serve(api := Bedrock(), "amazon-bedrock", apiKey=None)
    expired = api.error(403, "The security token included in the request is expired", "ExpiredTokenException")
    server.refuse = lambda request, _: expired if "Credential=OLD/" in request.headers["authorization"] else None
    aws_profiles(world, work="OLD", play="GOOD")
    world.env["AWS_PROFILE"] = "work"
    run = world.launch('return agent("Work.")')
    waits_on(world, run, "login")

    world.env["AWS_PROFILE"] = "play"
    other = world.launch('return agent("Play.")')
    assert (world.result(other), world.events(other, "run.delayed")) == ("echo:Play.", [])

    aws_profiles(world, work="NEW")
    world.env["AWS_PROFILE"] = "work"
    world.resume(run)
    assert (world.result(run), len(server.requests)) == ("echo:Work.", 3)


@pytest.mark.parametrize(("profile", "words"), [("sso", "aws sso login"), ("absent", "Could not load credentials")])
def test_an_agent_waits_when_the_aws_sdk_finds_no_credentials(world, serve, profile, words):
    server = serve(Bedrock(), "amazon-bedrock", apiKey=None)
    start = f"sso_start_url = http://127.0.0.1:{server.server_port}"
    sso = ["[profile sso]", start, "sso_region = us-east-1", "sso_account_id = 1", "sso_role_name = Developer"]
    world.write(world.root / "home/.aws/config", "\n".join(sso))
    world.env["AWS_PROFILE"] = profile
    assert words in waits_on(world, world.launch('return agent("Go.")'), "login").message


class Vertex(Gemini):
    name = "google-vertex"


class TokenService(Api):
    name, handler = Gemini.name, RefusingHandler


def test_an_agent_waits_when_google_refuses_its_grant(world, serve):
    tokens = serve(TokenService(), "tokens")
    tokens.refuse = lambda *_: Response(400, json.dumps({"error": "invalid_grant", "error_description": "Expired."}))
    serve(Vertex(), "google-vertex", apiKey=None)
    credentials = {
        "type": "external_account",
        "audience": "made-up",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"http://127.0.0.1:{tokens.server_port}",
        "credential_source": {"file": str(world.write(world.root / "token", "made-up"))},
    }
    world.env |= {
        "GOOGLE_APPLICATION_CREDENTIALS": str(world.write(world.root / "google.json", credentials)),
        "GOOGLE_CLOUD_PROJECT": "made-up",
        "GOOGLE_CLOUD_LOCATION": "global",
    }
    assert "invalid_grant" in waits_on(world, world.launch('return agent("Go.")'), "login").message


def test_a_token_service_that_is_down_is_no_refused_login_so_a_fallback_is_used(world, serve):
    failures = {  # in the words of Pi's own OAuth clients
        "down": "OpenAI Codex token refresh failed (503): Service Unavailable",
        "busy": "Anthropic token refresh request failed. details=Error: HTTP request failed. status=429; body={}",
        "revoked": 'OpenAI Codex token refresh failed (400): {"error": "invalid_grant", "request": "(503)"}',
    }
    for name in failures:
        serve(Anthropic(), name)
    world.install("oauth.ts")
    stored = {
        name: {"type": "oauth", "access": "old", "refresh": said, "expires": 0} for name, said in failures.items()
    }
    world.write(world.agent_folder / "auth.json", stored)
    script = 'return agent("Go.", { model: `${args}/echo:off`, fallbacks: ["scripted/echo"] })'

    assert [world.value(script, args=name) for name in ("down", "busy")] == ["echo:Go."] * 2
    waits_on(world, world.launch(script, args="revoked"), "login")
    assert [states(world)[name].state for name in failures] == ["rate_limit", "rate_limit", "login"]
