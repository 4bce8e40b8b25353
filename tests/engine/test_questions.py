"""`checkpoint()` and `ask()`."""

import re
import shlex

from tests.support.queries import waiting
from tests.support.scripts import SHIP
from tests.support.worktrees import PAUSE, in_worktree, paused, root_of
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
        ask({ name: "b", prompt: "p", choices: ["x".repeat(4096)] }),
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


def test_a_context_is_optional_is_shown_as_text_and_may_be_megabytes_long(engine):
    run = engine.launch(r"""return Promise.all([
        checkpoint({ name: "none", prompt: "None?" }),
        checkpoint({ name: "short", prompt: "Short?", context: { diff: '-old\n+"new"', files: 1 } }),
        checkpoint({ name: "long", prompt: "Long?", context: { diff: "+line\n".repeat(200_000) + "+the last" } })])""")
    until(lambda: len(waiting(engine, run)) == 3)

    status = engine.output("status", run)
    assert re.search(r'Short\?\n +diff:\n +-old\n +\+"new"\n +files: 1\n', status)
    assert f"For the whole context: piewfctl why {run[:8]}" in status and "the last" not in status
    assert "  │   +line\n  │   +the last\n" in engine.output("why", run)
    for command in ("status", "--json"), ("why", "--json"), ("events",):
        assert len(engine.output(command[0], run, *command[1:])) < 20_000
    for name in "none", "short", "long":
        engine.respond(run, name=name, approved=True)
    assert engine.result(run) == ["approved"] * 3


def test_a_checkpoint_in_a_worktree_comes_with_its_changes_in_every_view(engine):
    run = paused(
        engine, in_worktree("seq 50000 > numbers; for n in $(seq 11); do touch z$n; done", PAUSE, name="a fix")
    )
    totals, command = "In the worktree a fix: 12 files changed, +50000 -0", f"piewfctl diff {run[:8]} '@a fix'"

    for view in ("status", run), ("why", run), ("watch", run, "--once"):
        shown = engine.output(*view)
        assert totals in shown and f"For the changes so far: {command}" in shown
        assert view[0] == "watch" or ("numbers  +50000 -0" in shown and "and 2 more files" in shown)
    waiter = engine.spawn("wait", run)
    assert [waiter.stderr.readline() for _ in range(3)][-1] == f"note    {totals}\n"
    assert "+50000\n" in engine.output(*shlex.split(command)[1:])

    assert "later edits" not in engine.output("status", run)
    (root_of(engine, run) / "z1").write_text("by hand")
    assert "'a fix' has later edits, which are committed when the run goes on" in engine.output("status", run)
    assert engine.git("-C", root_of(engine, run), "diff", "--name-only") == "z1"
