"""Attempt actions, through the daemon's socket. `pi/test_screen_actions.py` has the navigator."""

import json

import msgspec
import pytest

from piewf_protocol.methods import ListActions, RunAction, RunSubagent
from tests.support.world import refusal, until


@pytest.fixture
def actions(world):
    return world.install("actions.ts")


class Line:
    """A connection that is shown an action's dialogs."""

    def __init__(self, world):
        self._world, self._socket = world, world.connect()
        self._lines = self._socket.makefile()

    def send(self, method, **params):
        self._socket.sendall(msgspec.json.encode({"jsonrpc": "2.0", "id": method, "method": method, "params": params}))
        self._socket.sendall(b"\n")

    def receive(self):
        return json.loads(self._lines.readline())

    def run(self, run, action):
        """Gives its first dialog."""
        self.send("action.run", runId=run, agent="1", action=action, key="k", context=self._world.context())
        return self.receive()["params"]["dialog"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self._socket.close()


def offered(world, run, **context):
    found = world.call(ListActions(run_id=run, agent="1", context=world.context(**context)))
    return [action.name for action in found.actions], found.problems


def described(world, run):
    with Line(world) as line:
        return json.loads(line.run(run, "describe")["title"])


def test_an_action_sees_the_latest_attempt_of_a_live_an_ended_and_a_retried_run(world, actions):
    script = """
        await agent("Go.\\n@fail 400 1\\n@hold go", { label: "scout", retries: 1, tools: ["!*", "read"] });
        throw new Error("Later.");
    """
    run = world.launch(script)
    world.asked(2)
    assert offered(world, run) == (["describe", "explode", "linger"], [])
    live = described(world, run)
    assert (live["live"], live["prepared"], live["run"]["state"]) == (["read", "workflow_result"], ["read"], "running")
    assert [each.get("error", {}).get("code") for each in live["agent"]["attemptDetails"]] == ["AGENT_FAILED", None]
    assert (live["attempt"]["attempt"], live["attempt"]["transport"]) == (2, "local")

    world.model.release("go")
    world.wait(run)
    world.stop_daemon()
    ended = described(world, run)
    assert "live" not in ended and ended["session"] == live["session"] == ended["run"]["agentSessions"][-1]
    assert ended["session"]["locator"] == {"sessionFile": world.status(run).agents[0].transcript}
    agent = ended["agent"]
    assert (agent["id"], agent["name"], agent["state"], agent["prompt"][:3]) == (
        f"{run}:1",
        "scout",
        "completed",
        "Go.",
    )
    assert agent["systemPrompt"] == world.model.requests[-1].system and ended["attempt"]["accounting"]["input"] == 100

    retry, paid_for = world.retried(run)
    assert not paid_for and described(world, retry)["session"] == ended["session"]


def test_a_subagent_has_only_the_standalone_variants_and_no_run(world, actions):
    run = world.call(RunSubagent(prompt="Go.", options={"label": "scout"}, wait=True, context=world.context())).run_id
    assert offered(world, run) == (["describe"], [])
    records = described(world, run)
    assert records["agent"] == {
        "id": run,
        "name": "scout",
        "label": "scout",
        "state": "completed",
        "structuralPath": [],
    }
    assert "run" not in records and records["attempt"]["setup"]["cwd"] == str(world.project)


def test_faults_are_named_and_only_a_visible_action_runs(world, actions):
    run = world.ended('return agent("Go.", { label: "cursed" })')
    assert offered(world, run)[1] == [f"The action moody, of {actions}, threw: Not this one."]

    def refused(action, **context):
        context = msgspec.structs.replace(world.context(), **context)
        return refusal(world.call, RunAction(run_id=run, agent="1", action=action, key="k", context=context))

    assert str(refused("explode")).startswith(f"SCRIPT_ERROR: The action explode, of {actions}, threw: Out of")
    assert (refused("hidden").code, refused("absent").code) == ("INVALID_STATE", "INVALID_REQUEST")
    assert refused("describe", session_id="another").code == "RUN_NOT_FOUND"


def test_a_dialog_is_answered_cancelled_or_left(world, actions):
    run, file = world.ended('return agent("Go.")'), world.project / "lingered"
    with Line(world) as line:
        line.send("action.answer", key="k", dialog=line.run(run, "linger")["number"], value="Tea.")
        assert [line.receive()["id"], line.receive()["id"]] == ["action.answer", "action.run"]
        assert file.read_text() == "Tea. false"

        line.run(run, "linger")
        line.send("action.cancel", key="k")
        assert line.receive()["result"] == {"taken": True}
        assert line.receive()["error"]["data"]["code"] == "CANCELLED" and file.read_text() == "undefined true"

        file.unlink()
        line.run(run, "linger")
    until(lambda: world.lines("lingered") == ["undefined true"])


def test_an_untrusted_projects_actions_are_never_loaded_for_its_run(world):
    world.install_example("function.ts")
    world.install("actions.ts", world.project / ".pi")
    untrusted, trusted = (
        world.ended('return agent("Go.")', context=world.context(trusted=each)) for each in (False, True)
    )

    assert offered(world, untrusted, trusted=True) == offered(world, trusted, trusted=False) == ([], [])
    assert "describe" in offered(world, trusted)[0]
