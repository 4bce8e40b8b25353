"""`python -m tests.stores.make NAME` writes a store with this version, and what it should be read as, to keep.

A name that ends in `-policies` gets the runs whose calls have a `CallPolicy`, and a record of how they were retried.
One that ends in `-nested` gets a retry that is in flight inside `workflow()`, after reusing a race.
One that ends in `-turns` gets a run that waits for a person after agents with `maxTurns`.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from piewf_protocol.methods import Pause, Stop
from piewfctl.pi.runtime import installed
from tests.support.graphs import command, configured, hook, node
from tests.support.world import bash, scratch_world, until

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
TIMERS = """export const meta = { name: "timers", description: "Waits" };
    await new Promise((resolve) => setTimeout(resolve, 10));
    setTimeout(() => 0, 3_600_000);
    return [await agent("before"), await agent("after", { label: "after" })];"""
RACING = """
    const order = [];
    await Promise.all(["@hold slow", "quick"].map(async (task) => {
      await agent(task);
      order.push(await agent(`after ${order.length} ${task.slice(-4)}`));
    }));
    if ((await checkpoint({ name: "ship", prompt: "Ship?", context: {} })) === "rejected") throw Error("rejected");
    return order;"""
LIMITED = """
    const handle = agent.create({ name: "h", maxTurns: 3 });
    const results = [await agent("one", { maxTurns: 3 }), await handle.send("two")];
    return [...results, await checkpoint({ name: "ship", prompt: "Ship?", context: {} })];"""
RETRO = {"smoothness": "smooth", "intent": "Work.", "outcome": "Done."}
RETRO |= {"learnings": [], "friction_points": [], "open_items": []}
RERUNS = {"superseded": "check", "timers": "after"}
"""The runs of a `-policies` store that are retried, each with the operation that is run again."""


def fill(world):
    anywhere = world.context(cwd=EVERYWHERE)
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
    until(lambda: world.events(stopped, "shell.started"))
    world.call(Stop(run_id=stopped))


def fill_with_policies(world):
    anywhere = world.context(cwd=EVERYWHERE)
    settings = '[run.sandbox.local]\nworktree_mode = "never"\n'
    settings += "".join(hook(event, f"echo {event} >> $HOME/hooks") for event in ("sandbox_ready", "run_start"))

    gated = node("plan", prompt="Plan.") + node("ask", shape="hexagon") + "start -> plan -> ask -> exit"
    run = world.launch(None, name="gated", context=anywhere, **configured(world, gated, settings, "gated"))
    world.reaches(run, "awaiting_input")

    flaky = "[ -e $HOME/built ] || { touch $HOME/built; sleep 600; }"
    graph = command("build", flaky, timeout="2s", retry_policy="linear") + node("write", prompt="Write.")
    graph += command("check", 'test -n "$FIXED"', goal_gate=True) + "start -> build -> write -> check -> exit"
    world.ended(None, name="superseded", context=anywhere, **configured(world, graph, settings, "superseded"))

    answer = f"@result {json.dumps(RETRO)}"  # the description is in the retro's prompt, where the model finds this
    world.ended("return agent('work')", name="reviewed", retro=True, description=answer, context=anywhere)
    world.ended(TIMERS, name="timers", dialect="claude", context=anywhere)


def fill_with_nested_retry(world):
    script = f"return workflow({{ scriptPath: {json.dumps(str(world.write('racing.js', RACING)))} }})"
    anywhere = world.context(cwd=EVERYWHERE)
    run = world.launch(script, name="racing", context=anywhere)
    until(lambda: len(world.events(run, "operation.completed")) == 2)
    world.model.release("slow")
    world.reaches(run, "awaiting_input")
    world.respond(run, name="ship", approved=False)
    world.wait(run)
    world.reaches(world.retry(run, rerun=["ship"]), "awaiting_input")


def fill_with_turn_limits(world):
    world.reaches(world.launch(LIMITED, name="limited", context=world.context(cwd=EVERYWHERE)), "awaiting_input")


def retry_of(world, run, name):
    """Retry one of `RERUNS`. Return its result, the cause of each request, and the operations that it reused."""
    world.env["FIXED"] = "yes"
    result = world.result(retry := world.retry(run, rerun=[RERUNS[name]]))
    return {
        "result": result,
        "causes": {event["path"]: event.get("cause") for event in world.events(retry, "operation.requested")},
        "reused": [event["path"] for event in world.events(retry) if "footprint" in event],
    }


def main():
    kept = Path(__file__).with_name(sys.argv[1])
    with scratch_world(installed(os.environ)) as world:
        world.write(world.agent_folder / "pi-extensible-workflows" / "SYSTEM.md", "Do the task.")
        fillers = {"policies": fill_with_policies, "nested": fill_with_nested_retry, "turns": fill_with_turn_limits}
        fillers.get(kept.name.split("-")[-1], fill)(world)
        runs = json.loads(world.output("list", "--all", "--json"))
        expected = {
            run["runId"]: {key: run[key] for key in ("workflowName", "state", "usage")}
            | {"events": len(world.events(run["runId"]))}
            for run in runs
        }
        world.stop_daemon()
        shutil.copytree(world.store / "projects", kept / "projects", ignore=shutil.ignore_patterns("worktrees"))
        for run, facts in expected.items():
            if facts["workflowName"] in RERUNS:
                facts["retry"] = retry_of(world, run, facts["workflowName"])
        (kept / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
