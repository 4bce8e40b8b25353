"""What the benchmarks share."""

import time
from contextlib import suppress

import psutil

from piewfctl.text import print_table


def seconds_of(action, *arguments, **keywords):
    began = time.perf_counter()
    action(*arguments, **keywords)
    return time.perf_counter() - began


def ours(world):
    return [world.daemon, *world.daemon.children(recursive=True)]


def megabytes(world):
    """Of the daemon and all its children. A page that several processes share is split between them."""
    total = 0
    for process in ours(world):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def cpu_seconds(world):
    """With that of the children that have ended."""
    return sum(sum(process.cpu_times()[:4]) for process in ours(world))


def at_most(figure, limit, unit="x"):
    return f"{figure:.2f} {unit}", f"at most {limit:g}", "met" if figure <= limit else "MISSED"


def at_least(figure, limit):
    return f"{figure:.2f} x", f"at least {limit:g}", "met" if figure >= limit else "MISSED"


def show(rows):
    print_table([("Work", "Ours", "Baseline", "Figure", "Target", ""), *rows])
