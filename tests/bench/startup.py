"""What the shim adds to Pi's start-up. Alone: `python -m tests.bench.startup [ROUNDS]`.

Each round starts one Pi of each kind, in a shuffled order, so that a busy moment falls on all of them alike.
"""

import json
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

import psutil

from piewfctl.pi.runtime import installed
from piewfctl.text import print_table
from tests.support.world import scratch_world

ROUNDS = 40
SETTLING_SECONDS = 0.6  # the shim loads the rest of itself and connects within this
BARE, EMPTY, SHIM = "no extension", "an empty extension", "the shim"


def start_pi(world):
    """Seconds of wall time until Pi answers a request, and of its CPU time until a little later."""
    began = time.perf_counter()
    pi = world.spawn("--mode", "rpc", program="pi", stdin=subprocess.PIPE)
    print(json.dumps({"type": "get_state"}), file=pi.stdin, flush=True)
    answer = next(message for message in map(json.loads, pi.stdout) if message["type"] == "response")
    wall = time.perf_counter() - began
    time.sleep(SETTLING_SECONDS)
    cpu = psutil.Process(pi.pid).cpu_times()
    assert answer["success"] and world.finish(pi).returncode == 0
    return wall, cpu.user + cpu.system


def measure(runtime, rounds):
    with ExitStack() as stack:
        worlds = {kind: stack.enter_context(scratch_world(runtime)) for kind in (BARE, EMPTY, SHIM)}
        worlds[EMPTY].output("install", Path(__file__).with_name("empty.ts"), program="pi")
        worlds[SHIM].output("pi", "install")
        worlds[SHIM].output("daemon", "start")
        times = {kind: [] for kind in worlds}
        for _ in range(1 + rounds):
            for kind in random.sample(list(worlds), len(worlds)):
                times[kind].append(start_pi(worlds[kind]))
        return {kind: samples[1:] for kind, samples in times.items()}  # the first round fills Pi's caches


def compared(samples, baseline):
    """The median, and how much more it is than the same round's baseline: the median of that, and its quartiles."""
    low, middle, high = quantiles(sample / base - 1 for sample, base in zip(samples, baseline, strict=True))
    more = "" if samples == baseline else f"{middle:+.1%} ({low:+.0%} to {high:+.0%})"
    return f"{median(samples) * 1000:.0f} ms", more


def report(runtime, rounds=ROUNDS):
    times = {kind: list(zip(*samples, strict=True)) for kind, samples in measure(runtime, rounds).items()}
    rows = [(f"Pi's start-up, {rounds} rounds", "Until ready", "More", "CPU, settled", "More")]
    bare_wall, bare_cpu = times[BARE]
    rows += [(kind, *compared(wall, bare_wall), *compared(cpu, bare_cpu)) for kind, (wall, cpu) in times.items()]
    print_table(rows)


if __name__ == "__main__":
    report(installed(os.environ), *map(int, sys.argv[1:]))
