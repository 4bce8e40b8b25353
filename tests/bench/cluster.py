"""The rate of agents that mostly wait, on one worker and on four, in one run.

Temporal, git and Pi are real. The model is scripted, and everything shares this machine's cores.
"""

import os
import time

from piewfctl.text import print_table
from tests.support.cluster import scratch_cluster
from tests.support.temporal import Server
from tests.support.world import scratch_world

PLACES = 2
ROUNDS = 4
WAIT_MS = 8000
AGENTS = (
    f"return (await Promise.all(Array.from({{ length: args }}, (_, n) => agent(`${{n}}\\n@sleep {WAIT_MS}`)))).length"
)


def seconds_for(cluster, count):
    began = time.perf_counter()
    run = cluster.launch(AGENTS, args=count, concurrency=16)
    assert cluster.world.result(run) == count
    return time.perf_counter() - began


def measure(cluster):
    rows, rates = [("Workers", "Agents", "Time", "Floor", "Agents/s", "Against one")], []
    for workers in (1, 4):
        cluster.hire(*(f"worker-{n}" for n in range(len(cluster.workers), workers)), flags=("--concurrency", PLACES))
        seconds_for(cluster, workers * PLACES)  # every worker starts its Pi
        count = workers * PLACES * ROUNDS
        rates.append(count / (seconds := seconds_for(cluster, count)))
        times = f"{seconds:.1f} s", f"{ROUNDS * WAIT_MS / 1000:.1f} s"
        rows.append((str(workers), str(count), *times, f"{rates[-1]:.3f}", f"{rates[-1] / rates[0]:.2f}"))
    return rows


def report(runtime):
    print(f"{PLACES} agents at once on each worker, each of which waits {WAIT_MS} ms for its model\n")
    with scratch_world(runtime) as world:
        server = Server(world.root)
        try:
            server.start()
            with scratch_cluster(world, server) as cluster:
                print_table(measure(cluster))
        finally:
            server.stop()
    print(f"\nLoad average: {os.getloadavg()[0]:.1f}")
