"""Agents in new panes: of the real tmux, and of a stand-in for Herdr that works through tmux."""

import json
import sys

import pytest

from piewf_protocol.methods import List
from tests.support.tmux import PiScreen, Shell
from tests.support.world import REPOSITORY, bash, until

INSPECTABLE = {"extensionSettings": {"herdr": {"enableFullyInspectableMode": True}}}
HOSTILE = "-x #(touch $HOME/run) $(touch $HOME/run) \x1b[31m;"


@pytest.fixture(params=["tmux", "herdr"])
def any_shell(request, world):
    with Shell(world) as shell:
        if request.param == "herdr":
            stand_in = f'#!/bin/sh\nexec {sys.executable} -I {REPOSITORY / "tests/support/herdr.py"} "$@"\n'
            world.write(world.root / "bin" / "herdr", stand_in).chmod(0o700)
            herdr = "HERDR_ENV=1 HERDR_PANE_ID=$TMUX_PANE HERDR_SOCKET_PATH=${TMUX%%,*}"
            shell.run(f"export {herdr} PATH={world.root}/bin:$PATH; unset TMUX TMUX_PANE")
            shell.shows("exit 0")
        yield shell


@pytest.fixture
def shell(world):
    with Shell(world) as shell:
        yield shell


def launch_inside(world, shell, script, flags=""):
    world.settings(INSPECTABLE)
    world.write("flow.js", script)
    shell.run(f"piewfctl run flow.js --background {flags}")
    return until(lambda: world.call(List()))[0].run_id


def agent(*lines, **options):
    return f"agent({json.dumps(chr(10).join(lines))}, {json.dumps(options)})"


def releases(world, run):
    return [event["reason"] for event in world.events(run, "agent.released")]


def test_steering_that_is_typed_in_an_agents_last_turn_earns_it_another(world, any_shell):
    task = agent("Look around.", "@hold typed", '@result {"result": "early"}', '@result {"result": "steered"}')
    run = launch_inside(world, any_shell, f"return await {task}")
    world.asked(1)
    any_shell.go_to_window(1)
    any_shell.shows("Watching", "Look around.")
    any_shell.enter("Mind the step.")
    any_shell.shows("Steering: Mind the step.")
    world.model.release("typed")

    assert (world.result(run), world.model.requests[1].texts("user")[-1]) == ("steered", "Mind the step.")


def test_in_fully_inspectable_mode_each_agent_works_by_itself_in_a_pane(world, gate, any_shell):
    shell = any_shell
    first = agent("Look around.", bash(gate.command), '@result {"result": "seen"}', label=HOSTILE)
    run = launch_inside(world, shell, f"return [await {first}, await agent('Next.')]")
    gate.reached()

    assert shell.windows[1:] == ["1 -x touch HOME/run touch HOME/run"]
    assert (world.status(run).agents[0].attached, world.status(run).waiting_on) == ("working", [])
    shell.go_to_window(1)
    shell.shows("Watching -x", "Look around.")
    shell.enter("Mind the step.")
    shell.shows("Steering: Mind the step.")
    gate.open()

    assert (world.result(run), releases(world, run)) == (["seen", "echo:Next."], ["answered"] * 2)
    assert world.status(run).usage.tokens == 3 * 110
    assert "Mind the step." in world.model.requests[1].texts("user")
    until(lambda: len(shell.windows) == 1)
    assert not (world.root / "home" / "run").exists()

    shell.run(f"piewfctl attach {run} next --pane")
    shell.shows("A copy of Next.")
    shell.enter("/quit")
    shell.shows("exit 0")


def test_escape_takes_a_pane_over_which_outlasts_the_daemon_and_quitting_gives_it_back(world, gate, shell):
    run = launch_inside(world, shell, "return " + agent("Go.", bash(gate.command), "@say Well.", "@say So."))
    gate.reached()
    shell.go_to_window(1)
    shell.shows("Watching Go.")
    shell.press("Escape")
    shell.shows("Holding Go.")
    until(lambda: world.status(run).agents[0].attached == "held")

    world.crash()
    until(lambda: len(world.events(run, "agent.opened")) == 2)
    shell.shows("Holding Go.")
    assert (len(shell.windows), len(world.model.requests)) == (2, 1)
    shell.enter("/quit")

    world.result(run)
    assert releases(world, run) == ["left"]
    until(lambda: len(shell.windows) == 1)


def test_timeouts_retries_and_budgets_hold_in_panes(world, shell):
    slow = agent("Slow.", "@hold never", timeoutMs=3000, retries=1)
    chatty = agent("Chatty.", *[bash("true")] * 5)
    script = f"log(await {slow}.catch(error => error.code)); await {chatty}"
    run = launch_inside(world, shell, script, """--budget '{"tokens": {"hard": 200}}'""")

    assert world.wait(run).state == "budget_exhausted"
    slow, _ = world.status(run).agents
    assert (slow.error.code, slow.attempt, world.tasks.count("Chatty.")) == ("AGENT_TIMEOUT", 2, 2)
    assert releases(world, run)[-1] == "budget"
    until(lambda: len(shell.windows) == 1)


def test_agents_work_out_of_sight_where_there_can_be_no_pane(world):
    world.settings(INSPECTABLE)
    assert world.status(world.ended("await agent('Outside.')")).warnings == []

    world.env |= {"TMUX": f"{world.root}/closed.sock,1,0", "TMUX_PANE": "%0"}
    run = world.launch("return agent('Orphan.')")
    assert world.result(run) == "echo:Orphan."
    assert "Agents run in the background instead. `tmux` opened no pane. It said: " in world.status(run).warnings[0]


def test_the_navigator_takes_an_agent_over_in_a_new_pane(world, gate):
    with PiScreen(world, columns=200, rows=40) as screen:
        run = screen.launch("mend", "return " + agent("Mend it.", bash(gate.command), label="mender"))
        gate.reached()
        screen.open("/workflow", "mend")
        screen.pick("mender")
        screen.pick("Take over in Pi")
        screen.shows("Waiting for 'mender'")
        gate.open()
        screen.shows("Holding mender")

        screen.go_to_other_pane()
        screen.shows("held by a person", without=["Take over in Pi"])
        screen.go_to_other_pane()
        screen.enter("Finish.")
        world.result(run)
        screen.shows("Open a copy in Pi")


@pytest.mark.cold
def test_the_herdr_package_is_never_loaded(world):
    package = world.agent_folder / "extensions" / "herdr"
    world.write(package / "package.json", {"name": "@piewf/herdr"})
    world.write(package / "index.ts", (REPOSITORY / "tests/e2e/extensions/stamp.ts").read_text())
    world.value("return agent('Hello.')")
    assert not (world.root / "home" / "stamp.ran").exists()
