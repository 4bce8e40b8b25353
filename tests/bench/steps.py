"""Durable steps that do nothing, and their recovery, beside LangGraph and DBOS in an environment of their own."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from statistics import median

from tests.bench.measures import at_least, at_most, seconds_of, show
from tests.support.world import scratch_world

PEERS = Path(__file__).with_name("peers")
ENVIRONMENT = Path(sys.prefix, "peers")
STEPS, ROUNDS = 2000, 3

SEQUENCE = "for (let n = 0; n < args; n += 1) await agent(`Step ${n}`); return args"
WIDE = """
    for (let n = 0; n < args; n += 16) await Promise.all(Array.from({ length: 16 }, (_, k) => agent(`Step ${n + k}`)));
    return args;
"""
STOPPING = """
    for (let n = 0; n < args; n += 1) await shell(`true ${n}`);
    await checkpoint({ name: "go", prompt: "Go on?", context: null });
    return args;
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
    """From the start of a new daemon until the run has its value; and the same for a run of no steps."""

    def after(count):
        with scratch_world(runtime) as world:
            run = world.launch(STOPPING, args=count)
            for line in world.client.events(run, follow=True):
                if b'"question.asked"' in line:
                    break
            world.crash()
            return seconds_of(lambda: (world.respond(run, name="go", approved=True), world.result(run)))

    return after(steps), median(after(0) for _ in range(ROUNDS))


def report(runtime):
    install_peers()
    rows = []
    with scratch_world(runtime) as world:
        dry(world, SEQUENCE, 10)
        for name, script, work, target in ("in sequence", SEQUENCE, "sequence", 2), ("16 wide", WIDE, "wide", 5):
            rounds = [(dry(world, script, STEPS), peer("langgraph", work, STEPS)) for _ in range(ROUNDS)]
            own, theirs = (STEPS / median(each) for each in zip(*rounds, strict=True))
            baseline = f"LangGraph {theirs:,.0f}/s, DBOS {STEPS / peer('dbos', work, STEPS):,.0f}/s"
            rows.append((f"Steps {name}", f"{own:,.0f}/s", baseline, *at_least(own / theirs, target)))
    (small, idle), (large, _), theirs = (
        recovery(runtime, 5000),
        recovery(runtime, 50_000),
        peer("langgraph", "replay", 5000),
    )
    small, large = small - idle, large - idle
    rows.append(
        ("Recovering 5,000 steps", f"{small:.2f} s", f"LangGraph {theirs:.2f} s", *at_most(small / theirs, 0.1))
    )
    rows.append(("Recovering 50,000", f"{large:.2f} s", "5,000 of ours", *at_most(large / small, 12)))
    show(rows)
    print(f"Recoveries leave out the {idle:.2f} s that one of no steps takes, as LangGraph's leaves out its start-up.")
