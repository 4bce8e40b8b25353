"""Durable steps that do nothing, and their recovery, beside LangGraph and DBOS in an environment of their own."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from statistics import median

from tests.bench.measures import at_least, at_most, seconds_of, show
from tests.support.world import scratch_world, until

PEERS = Path(__file__).with_name("peers")
ENVIRONMENT = Path(sys.prefix, "peers")
STEPS, ROUNDS, RECOVERIES = 2000, 3, 5

SEQUENCE = "for (let n = 0; n < args; n += 1) await agent(`Step ${n}`); return args"
WIDE = """
    for (let n = 0; n < args; n += 16) await Promise.all(Array.from({ length: 16 }, (_, k) => agent(`Step ${n + k}`)));
    return args;
"""
STOPPING = """
    for (let n = 0; n < args; n += 1) await shell(`true ${n}`);
    for (let n = 0; ; n += 1) await checkpoint({ name: `go ${n}`, prompt: "Go on?", context: null });
"""


def install_peers():
    if not ENVIRONMENT.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    subprocess.run([ENVIRONMENT / "bin/pip", "install", "--quiet", "-r", PEERS / "requirements.txt"], check=True)


def peer(name, work, steps):
    with tempfile.TemporaryDirectory() as folder:
        command = [ENVIRONMENT / "bin/python", PEERS / f"on_{name}.py", work, str(steps), f"{folder}/steps.db"]
        return float(subprocess.check_output(command, cwd=folder, env={"HOME": folder}).split()[-1])


def dry(world, script, steps):
    return seconds_of(world.value, script, args=steps, dry_run=True, concurrency=16)


def recovery(runtime, steps):
    """From the start of a new daemon until a run of so many finished steps has asked its next question."""
    with scratch_world(runtime) as world:
        run = world.launch(STOPPING, args=steps)
        for line in world.client.events(run, follow=True):
            if b'"question.asked"' in line:
                break
        times = []
        for number in range(RECOVERIES):
            world.crash()
            times.append(seconds_of(go_on, world, run, number))
        return median(times)


def go_on(world, run, number):
    world.respond(run, name=f"go {number}", approved=True)
    until(lambda: [each for each in world.status(run).waiting_on if each.name == f"go {number + 1}"])


def rates(runtime):
    with scratch_world(runtime) as world:
        dry(world, SEQUENCE, 10)
        for name, script, work, target in ("in sequence", SEQUENCE, "sequence", 2), ("16 wide", WIDE, "wide", 5):
            rounds = [(dry(world, script, STEPS), peer("langgraph", work, STEPS)) for _ in range(ROUNDS)]
            own, theirs = (STEPS / median(each) for each in zip(*rounds, strict=True))
            baseline = f"LangGraph {theirs:,.0f}/s, DBOS {STEPS / peer('dbos', work, STEPS):,.0f}/s"
            yield f"Steps {name}", f"{own:,.0f}/s", baseline, *at_least(own / theirs, target)


def report(runtime):
    install_peers()
    rows = list(rates(runtime))
    empty, *whole = (recovery(runtime, steps) for steps in (0, 5000, 50_000))
    small, large = (each - empty for each in whole)
    assert small > 0, "The machine is too busy to measure on."
    theirs = median(peer("langgraph", "replay", 5000) for _ in range(ROUNDS))
    rows += [
        ("Recovering 5,000 steps", f"{small:.2f} s", f"LangGraph {theirs:.2f} s", *at_most(small / theirs, 0.1)),
        ("Recovering 50,000", f"{large:.2f} s", "5,000 of ours", *at_most(large / small, 12)),
    ]
    show(rows)
    print(f"Recoveries leave out the {empty:.2f} s that one of no steps takes, as LangGraph's leaves out its start-up.")
    print(f"With it they take {whole[0]:.2f} s and {whole[1]:.2f} s.")
