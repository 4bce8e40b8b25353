"""`watch`, narrow tables and completion, on a real terminal."""

import re

import pytest

from piewf_protocol import locations, lock
from tests.support.providers import refusing, waits_on
from tests.support.tmux import Shell

REVIEW = """
    phase('Plan');
    await agent('plan', {label: 'planner \\x1b]0;owned\\x07 [bold]'});
    phase('Review');
    const files = Array.from({length: 60}, (_, i) => agent(`@hold files\\n${i}`, {label: `file ${i}`}));
    await Promise.all([...files, shell(`printf '\\\\033[5mcompiling\\\\n'; ${args}`, {label: 'build'})]);
    await checkpoint({name: 'ship', prompt: 'Ship it?', context: null})"""
COLOUR = re.compile(rb"\x1b\[(\d+;)*(3\d|9\d)[;m]")


@pytest.mark.cold
def test_a_run_taller_than_the_screen_stays_legible_through_a_resize_and_a_restart(world, gate):
    run = world.launch(REVIEW, name="review", args=gate.command, concurrency=2)
    with Shell(world, columns=100, rows=20) as screen:
        screen.run(f"piewfctl watch {run[:4]}")
        busy = "review  running  1/62", "file 0", "file 1", "$ build  › compiling", " more\n"
        screen.shows(*busy, "planner  [bold]", "58 agents are queued", "$0.0001")

        screen.resize(44, 10)
        screen.until(lambda text: text.partition("\n")[0].endswith("$0.0001"))
        screen.shows(*busy, "58 agents are queued", without=["planner", "file 2"])

        world.stop_daemon()
        screen.shows("No daemon is running", "review")
        assert not lock.is_held(locations.lock_file(world.env))
        gate.open()
        world.model.release("files")
        world.output("daemon", "start")
        screen.shows("waits for you", "Ship it?", f"piewfctl respond {run[:8]} --name ship", without=["No daemon"])

        world.respond(run, name="ship", approved=True)
        screen.shows("review  completed  63/63", "exit 0")
        assert (
            COLOUR.search(screen.written) and b"\x1b]0;owned" not in screen.written and b"\x1b[5m" not in screen.written
        )


@pytest.mark.cold
def test_all_runs_are_shown_with_those_that_need_a_person_first(world, gate):
    asking = world.launch("await checkpoint({name: 'ship', prompt: 'Ship it?', context: null})", name="asking")
    busy = world.launch("await shell(args, {label: 'build'})", name="busy", args=gate.command)
    world.ended("throw new Error('no luck')", name="a workflow with a name that goes on and on")
    world.reaches(asking, "awaiting_input")
    gate.reached()

    piped = world.output("watch")
    assert piped.startswith("1 needs you · 1 going · $0.00 today") and "\x1b" not in piped
    assert re.findall(r"^\S \w{8}  (\w+)", piped, re.MULTILINE) == ["asking", "busy", "a"]
    assert world.status(asking).waiting_on[0].message in piped and "$ build" in piped and "no luck" in piped

    with Shell(world, columns=48, rows=20, NO_COLOR="1") as screen:
        screen.run("piewfctl watch")
        screen.shows("1 needs you", "Ship it?")
        world.respond(asking, name="ship", approved=True)
        screen.shows("1 going", without=["needs you"])
        screen.press("q")
        screen.shows("exit 0")
        assert not COLOUR.search(screen.written)

        screen.run("piewfctl list")
        assert re.fullmatch(r"\w{8}  a workflow .*…  failed +\$0.00", screen.shows("RUN", "exit 0").splitlines()[1])

    following = world.spawn("watch", busy)
    assert following.stdout.readline() == "start   $ build\n"
    gate.open()
    assert "busy  completed  1/1" in following.stdout.read() and following.wait() == 0


def test_a_small_screen_shows_whole_commands_and_keeps_its_heading_when_left(world):
    lossy = world.ended(
        'export const meta = {name: "lossy", description: "Loses one"}; await parallel([() => agent("@fail 400 1")])'
    )
    assert world.output("watch", lossy, "--once").endswith(f"piewfctl retry {lossy[:8]}")

    script = "phase('Paint'); await ask({name: 'colour', prompt: 'Which?\\n\\nAny.\\n', choices: ['red', 'green']})"
    runs = [world.launch(script, name="asking") for _ in range(3)]
    for run in runs:
        world.reaches(run, "awaiting_input")
    tree = world.output("watch", run, "--once")
    assert "└ ? Paint" in tree and re.findall(r"--text (\w+)", tree) == ["red", "green"]
    assert "  │ Which?\n  │\n  │ Any.\n  To choose" in world.output("why", run)

    world.model.refuse = lambda *_: refusing(429, retry_after=200)
    waits_on(world, world.launch("await agent('Go')", name="limited"), "rate_limit")
    assert re.search(r"^○ \w{8}  limited +waiting .*\n  scripted/echo is limiting", world.output("watch"), re.MULTILINE)

    with Shell(world, columns=42, rows=19) as screen:
        screen.run("piewfctl watch")
        live = screen.shows("3 need you", "completed")
        assert live.count("Which?") == live.count("--text green") == 1
        screen.press("q")
        assert screen.shows("exit 0").startswith("3 need you")


@pytest.mark.cold
def test_tab_completes_commands_flags_files_and_run_ids_with_no_daemon(world):
    run = world.ended("return 1")
    world.stop_daemon()
    with Shell(world) as screen:
        screen.run('eval "$(piewfctl completion bash)"')
        screen.shows("exit 0")
        for typed, line in [
            ("piewfctl wh\t", "piewfctl why"),
            ("\t", f"piewfctl why {run[:8]}"),
            ("--j\t", f"piewfctl why {run[:8]} --json"),
            ("\x15piewfctl check REA\t", "piewfctl check README.md"),
        ]:
            screen.type(typed)
            screen.shows(line)
    assert not lock.is_held(locations.lock_file(world.env))
