"""Graphs, launched from the real Pi."""

import re

from piewf_protocol.methods import List
from tests.support.graphs import command, dot, node
from tests.support.pi import tool
from tests.support.tmux import PiScreen

GATE = """
    review [shape=hexagon, label="Good to go?"]
    review -> redo [freeform=true]
    redo -> review
""" + node("redo", prompt="Redo it.")

RELEASE = dot(
    node("plan", label="Plan the work", prompt="Plan.")
    + command("lint", "echo clean", label="Lint")
    + node("docs", prompt="Read the docs.")
    + GATE
    + """
    fan [shape=component]
    join [shape=tripleoctagon]
    cool [shape=insulator, duration="600s"]
    start -> plan -> fan
    fan -> lint -> join
    fan -> docs -> join
    join -> review
    review -> cool [label="[A] Approve"]
    review -> plan [label="[R] Revise"]
    cool -> exit
    """
)


def test_a_graph_is_drawn_and_its_gate_takes_free_text_and_hotkeys_at_80_and_160_columns(world):
    world.write("release.fabro", RELEASE)
    with PiScreen(world, rows=36) as screen:
        screen.say(tool("workflow", name="release", scriptPath="release.fabro", goal="Ship 2.0"), "@say Launched.")
        screen.shows("question review", "Good to go?", "[A] Approve", "Write another answer…", "decide later")
        screen.type("a message that ends in a\r")
        screen.press("Down")
        screen.pick("Write another answer…")
        screen.shows("ctrl+j new line")
        screen.back("→ Write another answer…")
        screen.press("Enter")
        screen.shows("ctrl+j new line")
        screen.enter("Mind the changelog.")

        screen.shows("Good to go?", "decide later")
        assert "Mind the changelog." in world.model.requests[-1].task and "Ship 2.0" in world.model.requests[-1].task
        screen.press("r")
        screen.shows("→ [R] Revise")
        screen.back("plan › Plan the work", "✓ lint › Lint $ echo clean", "? review  1/2", ": Good to go?  /workflow")

        screen.open("/workflow", "waits for you")
        screen.press("Enter")
        screen.pick("Answer review")
        screen.shows("→ [A] Approve")
        screen.press("r", "a", "Enter")
        screen.shows("Answered.")
        screen.back("←→ fold", "› Mind the changelog.", "› [A] Approve")
        screen.until(lambda text: re.search(r"cool  waits 9m \d\ds more", text))

        screen.resize(160, 36)
        screen.point_at("cool")
        screen.shows("cool  wait  running", "Waits     9m")
        screen.leave()
        screen.shows("release  running", "cool  waits")
        assert [run.state for run in world.call(List())] == ["running"]


def test_a_gate_takes_free_text_over_rpc_and_a_launch_forwards_a_graphs_options(world, pi):
    graph = dot(f'{GATE} start -> review; review -> exit [label="Done"]')
    run = pi.launch(f"```dot\n{graph}\n```", goal="Ship 2.0", retro=True)
    dialog = pi.dialog()
    assert dialog["options"] == ["Decide later", "Done", "Write another answer…"]
    pi.reply(dialog, value="Write another answer…")
    pi.reply(pi.dialog(), value="Once more.")
    pi.reply(pi.dialog(), cancelled=True)
    assert 'Choices: ["Done"], or any other text' in pi.follow_up(run)
    assert any("Once more." in request.task for request in world.model.requests)

    dry = pi.launch(dot("start -> exit"), dryRun=True)
    [wet, dry] = [world.events(each, "run.created")[0] for each in (run, dry)]
    assert (wet["goal"], wet["retro"], dry["dryRun"]) == ("Ship 2.0", True, True)
