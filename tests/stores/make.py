"""`python -m tests.stores.make NAME` writes a store with this version, and what it should be read as, to keep."""

import json
import os
import shutil
import sys
from pathlib import Path

from piewf_protocol.methods import Pause, Stop
from piewfctl.runtime.install import installed
from tests.support.world import bash, scratch_world

EVERYWHERE = Path("/usr")
"""A launch folder that every machine has, for the runs that later versions will go on with."""

ASKING = """
    const first = await agent("first");
    const long = (await shell("seq 3000")).stdout.length;
    return [first, long, await checkpoint({ name: "ship", prompt: "Ship?", context: { long } })];"""
FAILING = """
    phase("work");
    log("begun");
    return parallel("é p", {
      good: () => agent("good", { outputSchema: { type: "object", properties: { result: { maxLength: 99 } } } }),
      gate: async () => { if ((await shell('test -n "$FIXED"', { label: "gate" })).exitCode) throw Error("red"); },
    });"""
EDITING = (
    "return withWorktree('w', async () => (await shell('echo one > file'), agent('x\\n@fail 400 1', {retries: 1})))"
)


def fill(world):
    anywhere = world.context(cwd=EVERYWHERE)
    world.write(world.agent_folder / "pi-extensible-workflows" / "SYSTEM.md", "Do the task.")
    asking = world.launch(ASKING, name="asking", context=anywhere)
    world.reaches(asking, "awaiting_input")
    world.call(Pause(run_id=asking))
    task = "\n".join(["two turns", bash("true"), '@result {"result": "done"}'])
    budget = {"tokens": {"soft": 50, "hard": 100}}
    world.resume(
        world.ended("return agent(args)", name="exhausted", args=task, budget=budget, context=anywhere),
        budget={"tokens": None},
    )
    world.ended(FAILING, name="failed", context=anywhere)
    edited = world.ended(EDITING, name="edited")
    world.wait(world.retry(edited, script=EDITING.replace("one", "two")))
    stopped = world.launch("await shell('sleep 600')", name="stopped", context=anywhere)
    world.call(Stop(run_id=stopped))


def main():
    kept = Path(__file__).with_name(sys.argv[1])
    with scratch_world(installed(os.environ)) as world:
        fill(world)
        runs = json.loads(world.output("list", "--all", "--json"))
        expected = {
            run["runId"]: {key: run[key] for key in ("workflowName", "state", "usage")}
            | {"events": len(world.events(run["runId"]))}
            for run in runs
        }
        world.stop_daemon()
        shutil.copytree(world.store / "projects", kept / "projects", ignore=shutil.ignore_patterns("worktrees"))
        (kept / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
