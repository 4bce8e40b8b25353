"""How long `piewfctl` takes on a warm daemon, and how that and the daemon's start change with a full store."""

import random
import sys
from statistics import median

from piewf_protocol.methods import Hello
from tests.bench.measures import at_most, seconds_of, show
from tests.support.world import scratch_world

ROUNDS = 30
STORED = 10_000


def medians(actions, rounds):
    """Shuffled in each round, so that a busy moment falls on all of them alike."""
    times = {name: [] for name in actions}
    for _ in range(rounds):
        for name in random.sample(list(actions), len(actions)):
            times[name].append(actions[name]())
    return {name: median(each) for name, each in times.items()}


def row(work, own, baseline, target):
    return work, f"{own * 1000:.0f} ms", f"{baseline * 1000:.0f} ms", *at_most(own / baseline, target)


def start(world):
    world.stop_daemon()
    return seconds_of(world.call, Hello())


def report(runtime):
    with scratch_world(runtime) as empty, scratch_world(runtime) as full:
        script, run = empty.write("one.js", "return 1"), full.ended("return 1")
        for _ in range(STORED - 1):
            full.value("return 1")
        stores = medians(
            {
                "start empty": lambda: start(empty),
                "start full": lambda: start(full),
                "list empty": lambda: seconds_of(empty.output, "list"),
                "list full": lambda: seconds_of(full.output, "list"),
            },
            ROUNDS // 3,
        )
        warm = medians(
            {
                "floor": lambda: seconds_of(
                    full.output, "-c", "import msgspec, argparse, socket", program=sys.executable
                ),
                "run": lambda: seconds_of(full.output, "run", script),
                "status": lambda: seconds_of(full.output, "status", run),
            },
            ROUNDS,
        )
    show(
        [
            row("piewfctl run of `return 1`", warm["run"], warm["floor"], 3),
            row("piewfctl status", warm["status"], warm["floor"], 2),
            row(f"Daemon start, {STORED:,} runs stored", stores["start full"], stores["start empty"], 2),
            row(f"piewfctl list, {STORED:,} runs stored", stores["list full"], stores["list empty"], 2),
        ]
    )
