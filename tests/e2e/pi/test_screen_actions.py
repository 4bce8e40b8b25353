"""Attempt actions in the navigator, in the real Pi under tmux."""

import json

from tests.support.pi import tool
from tests.support.tmux import PiScreen
from tests.support.world import bash


def test_the_example_hurries_an_agent_and_rates_it_and_a_subagent(world, gate):
    world.install_example("attempt-action.ts")
    world.install("actions.ts")
    world.output("pi", "install")
    with PiScreen(world, columns=120, rows=44) as screen:
        task = f"Dig.\n{bash(gate.command)}"
        run = screen.launch("digging", 'return agent(args, { label: "mole" })', args=task)
        gate.reached()
        screen.open("/workflow", "digging")
        screen.pick("mole  bash")
        screen.shows("Wrap up…", "Explode", without=["Rate its work…", "Hidden"])
        screen.pick("Explode")
        screen.shows("SCRIPT_ERROR: The action explode", "fuse.")
        assert b"\x1b[31mfuse" not in screen.written

        screen.pick("Wrap up…")
        screen.shows("Have mole wrap up?", "It will answer with what it has.")
        screen.pick("Yes")
        screen.shows("mole has been told to wrap up.")
        gate.open()
        world.wait(run)
        [answering] = [each for each in world.model.requests if each.task == task and each.turn == 1]
        assert answering.texts("user")[-1] == "Stop here, and submit what you have."

        screen.shows("Rate its work…", without=["Wrap up…"])
        screen.pick("Rate its work…")
        screen.shows("How did mole do?")
        screen.pick("Badly")
        screen.shows("Why?")
        screen.enter("Too slow.")
        screen.shows("The rating is saved.", "Rate its work…", without=["working…"])
        screen.back("←→ fold")
        screen.leave()

        screen.say("@anew", tool("subagents_run", prompt="Look around.", label="scout"), "@say Sent off.")
        screen.shows("✓ scout")
        screen.open("/subagents")
        screen.shows("enter open")
        screen.pick("completed")
        screen.shows("Rate its work…", without=["Explode"])
        screen.pick("Rate its work…")
        screen.shows("How did scout do?")
        screen.pick("Well")
        screen.shows("Why?")
        screen.enter("Quick.")
        screen.shows("Rate its work…", without=["working…"])

    assert [json.loads(line) for line in world.lines(world.agent_folder / "ratings.jsonl")] == [
        {"agent": "mole", "model": "echo", "verdict": "Badly", "reason": "Too slow."},
        {"agent": "scout", "model": "echo", "verdict": "Well", "reason": "Quick."},
    ]
