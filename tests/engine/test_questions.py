"""`checkpoint()` and `ask()`."""

import re

from tests.support.queries import waiting
from tests.support.scripts import SHIP
from tests.support.world import refusal, until


def test_work_in_flight_finishes_but_new_work_waits_for_the_answer(engine, gate):
    run = engine.launch(f"await Promise.all([shell(`{gate.command}`).then(() => shell('touch later')), {SHIP}])")
    gate.reached()
    gate.open()
    until(lambda: len(engine.events(run, "operation.requested")) == 3)
    assert len(engine.events(run, "shell.started")) == 1

    engine.respond(run, name="ship", approved=True)
    engine.result(run)
    assert (engine.project / "later").exists()


def test_ask_returns_the_persons_text_and_holds_them_to_its_choices(engine):
    run = engine.launch("""return [
        await ask({ name: "plan", prompt: "x".repeat(64 * 1024) }),
        await ask({ name: "colour", prompt: "Which?", choices: ["red", "blue"] })];""")
    assert len(engine.reaches(run, "awaiting_input").waiting_on[0].prompt) == 64 * 1024
    assert "answer it with text" in refusal(engine.respond, run, name="plan", approved=True).message
    engine.output("respond", run, "--name", "plan", "--text", "Do it\nwell")
    until(lambda: waiting(engine, run) == ["colour"])
    assert re.search(r"^Waiting .*--text TEXT\n +Which\?\n +red \| blue$", engine.output("status", run), re.MULTILINE)
    for wrong in ({"text": "green"}, {"approved": True}):
        assert "'red', 'blue'" in refusal(engine.respond, run, name="colour", **wrong).message
    engine.respond(run, name="colour", text="blue")

    assert engine.result(run) == ["Do it\nwell", "blue"]


def test_the_limits_are_in_bytes(engine):
    codes = engine.value("""return Promise.all([
        checkpoint({ name: "a", prompt: "é".repeat(513), context: null }),
        checkpoint({ name: "b", prompt: "p", context: "x".repeat(4096) }),
        ask({ name: "c", prompt: "x".repeat(64 * 1024 + 1) }),
        ask({ name: "d", prompt: "p", choices: [1] }),
    ].map((question) => question.catch((error) => error.code)))""")

    assert codes == ["INVALID_METADATA"] * 4


def test_auto_approve_holds_in_the_background_and_a_retry_does_not_ask_again(engine):
    script = f"const got = [await {SHIP}, await ask({{name: 'n', prompt: 'p', choices: ['x', 'y']}})]; return got"
    run = engine.output("run", engine.write("flow.js", script), "--background", "--auto-approve")

    assert engine.result(run) == engine.result(engine.retry(run)) == ["approved", "x"]
    followed = engine.ctl("run", "flow.js", "--auto-approve").stderr
    assert "n: x" in followed and "piewfctl respond" not in followed


def test_in_a_pipe_wait_says_how_to_answer_an_open_question(engine):
    run = engine.launch(f"return {SHIP}")
    engine.reaches(run, "awaiting_input")
    waiter = engine.spawn("wait", run)
    waiter.stderr.readline()

    assert waiter.stderr.readline() == f"waiting ship: Ship it? (piewfctl respond {run[:8]} --name ship --approve)\n"
