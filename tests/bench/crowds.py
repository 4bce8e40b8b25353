"""How quickly `status` answers while a hundred runs are at work."""

import random
import time
from statistics import median, quantiles

from tests.bench.measures import at_most, seconds_of, show
from tests.support.world import scratch_world

RUNS, ASKS = 100, 1000
BUSY = "for (let n = 0; ; n += 1) { await agent(`Turn ${n}\\n@sleep 2000`); await shell('sleep 0.5'); }"


def latencies(world, runs):
    times = []
    for _ in range(ASKS):
        times.append(1000 * seconds_of(world.status, random.choice(runs)))
        time.sleep(0.02)
    return times


def report(runtime):
    with scratch_world(runtime) as world:
        world.daemon_settings(f"max_agents = {RUNS}")
        quiet = latencies(world, [world.ended("return agent('One')")])
        runs = [world.launch(BUSY) for _ in range(RUNS)]
        world.asked(RUNS)
        busy = latencies(world, runs)
        assert {world.status(run).state for run in runs} == {"running"}
    worst = quantiles(busy, n=100)[-1]
    figures = [f"median {median(each):.1f} ms, p99 {quantiles(each, n=100)[-1]:.1f} ms" for each in (busy, quiet)]
    show([(f"status, {RUNS} runs at work", *figures, *at_most(worst, 20, "ms"))])
