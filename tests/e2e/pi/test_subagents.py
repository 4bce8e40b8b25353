"""Standalone subagents: runs of one agent, behind five tools."""

import json

from tests.support.world import bash, until


def test_a_subagent_is_steered_outlives_pi_and_is_read_afterwards(world, gate, open_pi):
    pi = open_pi()
    task = "\n".join(["Count", bash(f"{gate.command}; touch made"), '@result {"result": "forty-two"}'])
    started = pi.call("subagents_run", prompt=task, label="counter", worktree="tally", model="scripted/other:off")
    id = started["id"]
    assert started == {"id": id, "state": "running"}
    gate.reached()

    status = until(lambda: (found := pi.call("subagents_inspect", id=id))["progress"]["toolCalls"] and found)
    assert (status["state"], [call["name"] for call in status["progress"]["toolCalls"]]) == ("running", ["bash"])
    assert pi.call("subagents_steer", id=id, message="Mind the gap.") == {"id": id, "accepted": True}
    pi.kill()
    gate.open()
    world.wait(id)
    last = world.model.requests[-1]
    assert (last.model, last.texts("user")[-1]) == ("other", "Mind the gap.")

    pi = open_pi("--session", pi.file)
    message = pi.follow_up(id)
    assert f'subagents_inspect({{ id: "{id}" }})' in message
    assert "forty-two" not in message
    status = pi.call("subagents_inspect", id=id)
    assert (status["state"], status["value"]) == ("completed", "forty-two")
    assert status["startedAt"] < status["finishedAt"]
    assert "made" in world.git("ls-tree", "--name-only", status["worktree"]["branch"])
    assert pi.call("subagents_stop", id=id) == status

    pi.switch("new_session")
    assert pi.call("subagents_inspect") == []
    assert [each["id"] for each in pi.call("subagents_inspect", scope="all")] == [id]


def test_a_subagent_has_no_more_than_its_max_turns(world, open_pi):
    task = "\n".join(["Work", *[bash("echo turn >> log")] * 3])

    ended = open_pi().call("subagents_run", prompt=task, maxTurns=2, mode="foreground")

    assert (ended["error"]["code"], world.lines("log")) == ("AGENT_TURN_LIMIT", ["turn"] * 2)


def test_subagents_answer_in_the_foreground_fail_are_limited_stopped_and_retried(world, open_pi):
    world.settings({"concurrency": 1})
    pi = open_pi()
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    typed = pi.call(
        "subagents_run", prompt='Typed\n@result {"n": 7}', outputSchema=schema, role="scout", mode="foreground"
    )
    assert typed == {"id": typed["id"], "state": "completed", "value": {"n": 7}}
    assert pi.result("subagents_retry", id=typed["id"])["isError"]

    failed = pi.call("subagents_run", prompt="Flaky\n@fail 400 1", mode="foreground")
    assert (failed["state"], failed["error"]["code"]) == ("failed", "AGENT_FAILED")
    mended = pi.call("subagents_retry", id=failed["id"])
    assert (mended["state"], mended["value"]) == ("completed", "echo:Flaky")

    held = pi.call("subagents_run", prompt="Held\n@hold slow")["id"]
    assert pi.refusal("subagents_run", prompt="One too many").startswith("AGENT_FAILED: ")
    assert pi.call("subagents_stop", id=held)["state"] == "stopped"
    world.model.release("slow")
    again = pi.call("subagents_retry", id=held)
    assert again["state"] == "running"
    pi.follow_up(again["id"])

    big = pi.result("subagents_run", prompt=f"Big\n@result {json.dumps({'result': 'x' * 60_000})}", mode="foreground")
    assert json.loads(big["content"][0]["text"])["inlined"] is False
    assert len(big["structuredContent"]["value"]) == 60_000

    workflow = pi.launch("return 1", foreground=True)
    for unknown in (workflow, "nobody"):
        assert pi.refusal("subagents_inspect", id=unknown).startswith("RUN_NOT_FOUND: ")
    listed = [each["state"] for each in pi.call("subagents_inspect")]
    assert listed == ["completed", "failed", "completed", "stopped", "completed", "completed"]
