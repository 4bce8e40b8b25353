"""`checkpoint()` and `ask()`."""

import json

import pytest

from piewf_protocol import locations
from tests.support.queries import waiting
from tests.support.scripts import SHIP
from tests.support.world import Terminal, until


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
    assert "Ship it?" in terminal.shown and "commit: abc" in terminal.shown


def test_the_prompt_shows_the_patch_and_a_long_context_on_request(world):
    script = r"""return withWorktree("fix", async () => {
        await shell("printf 'mended\\033[2J\\n' > fix.txt");
        const verdict = await checkpoint({ name: "ship", prompt: "Ship?", context: "step\n".repeat(900) + "the last" });
        return [verdict, await ask({ name: "why", prompt: "Why?" })];
    })"""
    terminal = Terminal(world, "run", world.write("flow.js", script))
    terminal.expect("In the worktree fix: 1 file changed, +1 -0")
    for typed, shown in ("/context", "the last"), ("/diff", "+mended"), ("y", "Why?"):
        terminal.expect("[y/n]")
        assert shown not in terminal.shown
        terminal.type(typed)
        terminal.expect(shown)
    for typed in "/diff", "Green":
        terminal.expect("> ")
        terminal.type(typed)
    terminal.expect("Completed")

    assert json.loads(world.finish(terminal.process).stdout) == ["approved", "Green"]
    assert terminal.shown.count("+mended\ufffd[2J") == 2


def test_a_paste_of_several_lines_is_one_answer(world):
    terminal = Terminal(world, "run", world.write("flow.js", "return ask({name: 'n', prompt: 'Well?'})"))
    terminal.expect("> ")
    terminal.type("line one\nline two")
    terminal.expect("Completed")

    assert json.loads(world.finish(terminal.process).stdout) == "line one\nline two"


@pytest.mark.cold
@pytest.mark.parametrize("programs", [1, 2], ids=["as the run's own", "under workflow()"])
def test_a_script_that_is_evicted_at_a_question_wakes_with_all_that_it_knew(world, programs):
    script = """
        const seen = [(await shell("echo once | tee -a log")).stdout];
        log("asking");
        return [...seen, await ask({ name: "word", prompt: "Which?" })];
    """
    world.write("inner.js", script)
    run = world.launch(script if programs == 1 else "return workflow({ scriptPath: 'inner.js' })")
    until(lambda: locations.daemon_log(world.env).read_text().count("program evicted") == programs)

    world.respond(run, name="word", text="twice")

    assert (world.result(run), world.lines("log")) == (["once\n", "twice"], ["once"])
    assert len(world.events(run, "program.logged", "question.asked")) == 2
