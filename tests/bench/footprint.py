"""Memory and CPU: of runs that wait, of agents in flight, and over thousands of runs."""

import time

from piewfctl.text import print_table
from tests.bench.measures import at_most, cpu_seconds, megabytes, ours, show
from tests.support.world import scratch_world, until

WAITING, SETTLING_SECONDS, IDLE_SECONDS = 1000, 3, 20
IN_FLIGHT = 16
RUNS, SAMPLES = 5000, 5
LEVEL = 1.05

CHECKPOINT = "await shell('true'); return checkpoint({ name: 'go', prompt: 'Go on?', context: null })"
HELD = "return Promise.all(Array.from({ length: args }, (_, n) => agent(`Task ${n}\\n@hold all`)))"
MIXED = "await shell('true'); return args % 10 ? args : agent(`Task ${args}`)"


def waiting(runtime):
    with scratch_world(runtime) as world:
        world.value("return 1")
        before = megabytes(world)
        for run in [world.launch(CHECKPOINT) for _ in range(WAITING)]:
            world.reaches(run, "awaiting_input")
        time.sleep(SETTLING_SECONDS)
        each, cpu = (megabytes(world) - before) / WAITING, cpu_seconds(world)
        time.sleep(IDLE_SECONDS)
        busy = 100 * (cpu_seconds(world) - cpu) / IDLE_SECONDS
    return [
        (f"Each of {WAITING:,} runs at a checkpoint", f"{each:.2f} MB", "", *at_most(each, 0.5, "MB")),
        (f"Their CPU over {IDLE_SECONDS} s", f"{busy:.2f}%", "", *at_most(busy, 0.1, "%")),
    ]


def in_flight(runtime):
    with scratch_world(runtime) as world:
        run = world.launch(HELD, args=IN_FLIGHT, concurrency=IN_FLIGHT)
        until(lambda: len(world.model.requests) == IN_FLIGHT)
        total = megabytes(world)
        world.model.release("all")
        world.result(run)
    return f"{IN_FLIGHT} agents in flight", f"{total:.0f} MB", "", *at_most(total, 250, "MB")


def endurance(runtime):
    samples = {}
    with scratch_world(runtime) as world:
        for number in range(1, RUNS + 1):
            world.value(MIXED, args=number)
            if number % (RUNS // SAMPLES) == 0:
                family = ours(world)
                samples[number] = {
                    "Daemon, MB": world.daemon.memory_full_info().pss / 1e6,
                    "In all, MB": megabytes(world),
                    "Descriptors": sum(each.num_fds() for each in family),
                    "Processes": len(family),
                }
    return samples


def report(runtime):
    show([*waiting(runtime), in_flight(runtime)])
    print()
    samples = endurance(runtime)
    _, warm, *_, last = samples.values()
    rows = [
        (name, *(f"{each[name]:.0f}" for each in samples.values()), *at_most(last[name] / warm[name], LEVEL))
        for name in last
    ]
    print_table([("After runs", *(f"{number:,}" for number in samples), "Last/second", "Target", ""), *rows])
