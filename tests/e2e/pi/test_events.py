"""What other extensions hear on `pi.events`."""

import json

from tests.support.world import until

COMMON = {"runId", "sessionId", "workflowName", "cwd", "runDirectory", "timestamp"}


def test_an_extension_hears_a_runs_life_in_order_and_none_of_its_text(world, open_pi):
    def heard(*names):
        events = map(json.loads, world.lines("../heard.jsonl"))
        return [payload for name, payload in events if name in names] if names else list(events)

    pi = open_pi(extensions=["listener.ts"])
    script = """
        phase("work");
        const said = await withWorktree("side", () => agent("A private prompt", { label: "worker" }));
        await checkpoint({ name: "ship", prompt: "A private question", context: {} });
        return said;
    """
    run = pi.launch(script, name="story")
    dialog = pi.dialog()
    assert heard("blocked") == [{"active": True, "label": "story: ship"}]
    pi.reply(dialog, value="Approve")
    [completed] = until(lambda: heard("run-completed"))

    assert json.loads(world.lines(completed["resultPath"])[0]) == "echo:A private prompt"
    assert until(lambda: heard("blocked")[1:]) == [{"active": False}]
    milestones = [name for name, _ in heard() if "state-changed" not in name and name != "blocked"]
    assert milestones == ["run-started", "phase-changed", "worktree-created", "run-completed"]
    assert [each["state"] for each in heard("checkpoint-state-changed")] == ["awaiting", "approved"]
    assert [each["state"] for each in heard("agent-state-changed")][-2:] == ["running", "completed"]
    for name, payload in heard():
        assert name == "blocked" or (
            set(payload) >= COMMON and (payload["runId"], payload["sessionId"]) == (run, pi.id)
        )

    pi.launch("throw new Error('A private failure')")
    [failed] = until(lambda: heard("run-failed"))
    assert failed["error"]["code"] == "SCRIPT_ERROR"
    assert "private" not in json.dumps(heard())


def test_the_example_imports_the_events_names_and_notes_each_ending(world, open_pi):
    world.install_example("events.ts")
    world.output("pi", "install")
    pi = open_pi()

    good = pi.launch("return 1", name="good")
    until(lambda: world.lines(".pi/runs.log"))
    bad = pi.launch("throw new Error('no')", name="bad")

    assert until(lambda: world.lines(".pi/runs.log")[1:]) == [f"bad {bad} SCRIPT_ERROR"]
    assert world.lines(".pi/runs.log")[0] == f"good {good} {world.directory(good)}/result.json"
