"""Agents and commands at two sizes, each beside its floor."""

import os
import time
from pathlib import Path

from piewfctl.text import print_table
from tests.bench.measures import at_most, show
from tests.support.world import scratch_world

WIDTH = 8
AGENTS = "return (await Promise.all(Array.from({ length: args }, (_, n) => agent(`Task ${n}`)))).length"
SHELLS = "for (let n = 0; n < args; n += 1) await shell('true'); return args"


def bare_sessions(world, count):
    """Pi SDK sessions in a warm Pi, with nothing recorded."""
    flags = ["--mode", "rpc", "--no-session", "--no-extensions", "-e", Path(__file__).with_name("bare_sessions.ts")]
    report = world.root / "floor"
    env = {**world.env, "FLOOR_COUNT": str(count), "FLOOR_WIDTH": str(WIDTH), "FLOOR_REPORT": str(report)}
    world.output(*flags, program="pi", env=env)
    return float(report.read_text())


def bare_spawns(world, count):
    began = time.perf_counter()
    for _ in range(count):
        os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", "true"], world.env), 0)
    return time.perf_counter() - began


def bytes_written(world):
    """Through write(2), by the daemon, its hosts and its workers: pipes and rewritten files count too."""
    return sum(process.io_counters().write_chars for process in [world.daemon, *world.hosts(), *world.workers()])


def measure(runtime, script, count, floor):
    with scratch_world(runtime) as world:
        world.value(script, args=WIDTH)  # start the daemon, a worker and a host
        written, began = bytes_written(world), time.perf_counter()
        run = world.launch(script, args=count, concurrency=WIDTH)
        assert world.result(run) == count
        seconds, written = time.perf_counter() - began, bytes_written(world) - written
        stored = sum(path.stat().st_size for path in world.directory(run).rglob("*") if path.is_file())
        world.stop_daemon()
        return seconds, floor(world, count), stored, written


def report(runtime):
    rows, sizes = [], [("Work", "Stored", "Written")]
    for name, script, floor, counts, target in [
        (f"one-turn agents, {WIDTH} wide", AGENTS, bare_sessions, (200, 2000), 2),
        ("shell calls in sequence", SHELLS, bare_spawns, (1000, 10_000), 3),
    ]:
        for count in counts:
            seconds, least, stored, written = measure(runtime, script, count, floor)
            rows.append((f"{count:,} {name}", f"{seconds:.2f} s", f"{least:.2f} s", *at_most(seconds / least, target)))
            sizes.append((f"{count:,} {name}", f"{stored / 1e6:.1f} MB", f"{written / 1e6:.1f} MB"))
    show(rows)
    print()
    print_table(sizes)
