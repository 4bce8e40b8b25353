"""`checkpoint()` and `ask()`."""

import json
import re

import pytest

from piewf_protocol import locations
from tests.support.world import Terminal, refusal, until

SHIP = "checkpoint({name: 'ship', prompt: 'Ship it?', context: {commit: 'abc'}})"


def waiting(world, run):
    return [obstacle.name for obstacle in world.status(run).waiting_on]


def test_several_checkpoints_survive_a_crash_and_each_is_settled_only_by_its_own_answer(world):
    run = world.launch(f"""
        const branch = (key) => async () => [await {SHIP}, (await shell(`touch ${{key}}`)).exitCode][0];
        return parallel("p", {{ a: branch("a"), b: branch("b"), c: branch("c") }});""")
    until(lambda: waiting(world, run) == ["ship", "ship#2", "ship#3"])
    world.crash()

    status = world.status(run)
    assert (status.state, status.waiting_on[0].context) == ("awaiting_input", {"commit": "abc"})
    assert world.output("respond", run, "--name", "ship#2", "--reject") == "Rejected."
    until((world.project / "b").exists)
    assert waiting(world, run) == ["ship", "ship#3"]
    again = world.ctl("respond", run, "--name", "ship#2", "--approve")
    assert again.returncode == 1 and "--name 'ship#3'" in again.stderr
    world.respond(run, name="ship#3", approved=True)
    world.respond(run, name="ship", approved=True)

    assert world.result(run) == {"a": "approved", "b": "rejected", "c": "approved"}


def test_work_in_flight_finishes_but_new_work_waits_for_the_answer(world, gate):
    run = world.launch(f"await Promise.all([shell(`{gate.command}`).then(() => shell('touch later')), {SHIP}])")
    gate.reached()
    gate.open()
    until(lambda: len(world.events(run, "operation.requested")) == 3)
    assert len(world.events(run, "shell.started")) == 1

    world.respond(run, name="ship", approved=True)
    world.result(run)
    assert (world.project / "later").exists()


def test_ask_returns_the_persons_text_and_holds_them_to_its_choices(world):
    run = world.launch("""return [
        await ask({ name: "plan", prompt: "x".repeat(64 * 1024) }),
        await ask({ name: "colour", prompt: "Which?", choices: ["red", "blue"] })];""")
    assert len(world.reaches(run, "awaiting_input").waiting_on[0].prompt) == 64 * 1024
    assert "answer it with text" in refusal(world.respond, run, name="plan", approved=True).message
    world.output("respond", run, "--name", "plan", "--text", "Do it\nwell")
    until(lambda: waiting(world, run) == ["colour"])
    assert re.search(r"^Waiting .*--text TEXT\n +Which\?\n +red \| blue$", world.output("status", run), re.MULTILINE)
    for wrong in ({"text": "green"}, {"approved": True}):
        assert "'red', 'blue'" in refusal(world.respond, run, name="colour", **wrong).message
    world.respond(run, name="colour", text="blue")

    assert world.result(run) == ["Do it\nwell", "blue"]


def test_the_limits_are_in_bytes(world):
    codes = world.value("""return Promise.all([
        checkpoint({ name: "a", prompt: "é".repeat(513), context: null }),
        checkpoint({ name: "b", prompt: "p", context: "x".repeat(4096) }),
        ask({ name: "c", prompt: "x".repeat(64 * 1024 + 1) }),
        ask({ name: "d", prompt: "p", choices: [1] }),
    ].map((question) => question.catch((error) => error.code)))""")

    assert codes == ["INVALID_METADATA"] * 4


def test_auto_approve_holds_in_the_background_and_a_retry_does_not_ask_again(world):
    script = f"const got = [await {SHIP}, await ask({{name: 'n', prompt: 'p', choices: ['x', 'y']}})]; return got"
    run = world.output("run", world.write("flow.js", script), "--background", "--auto-approve")

    assert world.result(run) == world.result(world.retry(run)) == ["approved", "x"]
    followed = world.ctl("run", "flow.js", "--auto-approve").stderr
    assert "n: x" in followed and "piewfctl respond" not in followed


def test_a_foreground_run_asks_on_the_terminal_and_gives_way_to_an_answer_from_elsewhere(world):
    script = f"return [await {SHIP}, await ask({{name: 'n', prompt: 'Which?', choices: ['x', 'y']}}), await {SHIP}]"
    terminal = Terminal(world, "run", world.write("flow.js", script))
    for prompt, typed in [("[y/n]", "maybe"), ("[y/n]", "n"), ("> ", "2")]:
        terminal.expect(prompt)
        terminal.type(typed)
    terminal.expect("[y/n]")
    [run] = json.loads(world.output("list", "--json"))
    world.respond(run["runId"], name="ship#2", approved=True)
    terminal.expect("answered elsewhere")
    terminal.expect("Completed")

    assert json.loads(world.finish(terminal.process).stdout) == ["rejected", "y", "approved"]
    assert "Ship it?" in terminal.shown and '"commit": "abc"' in terminal.shown


def test_a_paste_of_several_lines_is_one_answer(world):
    terminal = Terminal(world, "run", world.write("flow.js", "return ask({name: 'n', prompt: 'Well?'})"))
    terminal.expect("> ")
    terminal.type("line one\nline two")
    terminal.expect("Completed")

    assert json.loads(world.finish(terminal.process).stdout) == "line one\nline two"


def test_in_a_pipe_wait_says_how_to_answer_an_open_question(world):
    run = world.launch(f"return {SHIP}")
    world.reaches(run, "awaiting_input")
    waiter = world.spawn("wait", run)
    waiter.stderr.readline()

    assert waiter.stderr.readline() == f"waiting ship: Ship it? (piewfctl respond {run[:8]} --name ship --approve)\n"


@pytest.mark.cold
def test_a_run_that_dozes_at_a_question_wakes_with_all_that_it_knew(world):
    run = world.launch("""
        const seen = [(await shell("echo once | tee -a log")).stdout];
        log("asking");
        return [...seen, await ask({ name: "word", prompt: "Which?" })];
    """)
    until(lambda: "run dozes" in locations.daemon_log(world.env).read_text())

    world.respond(run, name="word", text="twice")

    assert (world.result(run), world.lines("log")) == (["once\n", "twice"], ["once"])
    assert len(world.events(run, "program.logged", "question.asked")) == 2
