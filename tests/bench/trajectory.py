"""How long Trajectory takes to open a run of 2,000 agents, beside one of 20, and how it scrolls.

Both runs are real, on the scripted model. Each opening is the first that a new daemon is asked for, in a new profile.
"""

import os
import statistics
import time
from pathlib import Path

from piewfctl.text import print_table
from tests.support.browser import address, chromium, visitor
from tests.support.world import scratch_world

SIZES = 20, 2000
ROUNDS = 7
AGENTS = "await Promise.all(Array.from({ length: args }, (_, n) => agent(`Task ${n}`)))"
STOPWATCH = Path(__file__).with_name("stopwatch.js")


def opening(world, browser, run):
    """Gives the milliseconds to the first frame with rows, with the log yet to be read, and then again."""
    world.stop_daemon()
    url = address(world, run)
    with visitor(browser) as page:
        page.add_init_script(path=STOPWATCH)
        page.goto("data:text/html,")  # so that starting a renderer is no part of the figure
        page.goto(url)
        cold = page.evaluate("stopwatch.opened")
        page.reload()
        return cold, page.evaluate("stopwatch.opened")


def scrolling(world, browser, run):
    """Gives the milliseconds between frames, at five rows a frame."""
    with visitor(browser) as page:
        page.add_init_script(path=STOPWATCH)
        page.goto(address(world, run))
        page.evaluate("stopwatch.opened")
        return page.evaluate("stopwatch.scroll(400, 140)")


def exporting(world, run):
    began, file = time.perf_counter(), world.root / "report.html"
    world.output("report", run, "--output", file)
    return f"{time.perf_counter() - began:.1f} s", f"{file.stat().st_size / 1e6:.1f} MB"


def report(runtime):
    with scratch_world(runtime) as world, chromium() as browser:
        runs = [world.ended(AGENTS, args=size, name=f"{size} agents") for size in SIZES]
        rounds = [[opening(world, browser, run) for run in runs] for _ in range(ROUNDS)]
        medians = [list(map(statistics.median, zip(*each, strict=True))) for each in zip(*rounds, strict=True)]
        rows = [("Agents", "First opening", "Reload", "Median frame", "95th percentile", "Report", "Its size")]
        for size, run, opened in zip(SIZES, runs, medians, strict=True):
            frames = scrolling(world, browser, run)
            times = [f"{each:.0f} ms" for each in opened]
            times += [f"{each:.1f} ms" for each in (statistics.median(frames), statistics.quantiles(frames, n=20)[-1])]
            rows.append((f"{size:,}", *times, *exporting(world, run)))
        rows.append(("Ratio", *(f"x {more / less:.1f}" for less, more in zip(*medians, strict=True)), *[""] * 4))
        print(f"Chromium {browser.version}, load average {os.getloadavg()[0]:.1f}\n")
        print_table(rows)
