"""Part of `make soak`: freeze every process of ours for a minute, with work in flight whose limits are shorter."""

import os
import sys
import time
from contextlib import suppress

import psutil

from piewfctl.pi.runtime import installed
from tests.support.world import bash, scratch_world

FROZEN_SECONDS = 60
LIMIT_MS = 40_000
GRAPH = """digraph Frozen { graph [stall_timeout=%(ms)dms]; start [shape=Mdiamond]; exit [shape=Msquare]
    work [shape=parallelogram, timeout=%(ms)dms, script="%(command)s"]; start -> work -> exit }"""


def freeze(processes):
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        time.sleep(FROZEN_SECONDS)
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def main():
    with scratch_world(installed(os.environ)) as world:
        gate, timeout, budget = world.gate(), f"{{timeoutMs: {LIMIT_MS}}}", {"durationMs": {"hard": LIMIT_MS}}
        runs = {
            "a command's timeout": world.launch(f"await shell(args, {timeout})", args=gate.command),
            "an agent's timeout": world.launch(f"await agent(args, {timeout})", args=bash(gate.command)),
            "a budget": world.launch("await agent(args); await agent('more')", args=bash(gate.command), budget=budget),
            "a graph's timeouts": world.launch(GRAPH % {"ms": LIMIT_MS, "command": gate.command}),
        }
        client = world.spawn("run", world.write("waited.js", f"await shell(`{gate.command}`); return 'heard'"))
        gate.reached(held := len(runs) + 1)
        runs["agents in full flow"] = world.launch(f"for (let n = 0; n < 60; n++) await agent(`${{n}}`, {timeout})")
        runs["a busy script"] = world.launch("for (let n = 0; n < 1e7; n++);")
        runs["a host that starts"] = world.launch("await agent('hi')", context=world.context(cwd=world.root))

        freeze({*world.processes(), *world.workers()})
        gate.open()

        harm = {name: result.error for name, run in runs.items() if (result := world.wait(run)).state != "completed"}
        if (heard := world.finish(client)).stdout != '"heard"\n':
            harm["a waiting client"] = heard.stderr
        if len(gate.arrivals) > held:
            harm["commands"] = f"{len(gate.arrivals) - held} ran again"
    print(f"Frozen for {FROZEN_SECONDS} s with {len(runs) + 1} runs in flight: {len(harm)} harmed.")
    sys.exit("\n".join(f"{name}: {how}" for name, how in harm.items()) or None)


if __name__ == "__main__":
    main()
