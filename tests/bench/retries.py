"""Retries of a run that has an agent and a check for each file of one worktree, beside a fresh run of it."""

from piewfctl.text import print_table
from tests.bench.measures import seconds_of
from tests.support.world import scratch_world

SCRIPT = """await withWorktree("w", () => Promise.all(Array.from({ length: args }, async (_, n) => {
    const path = `file${n}`;
    await agent(`Write v1\\n@tool write ${JSON.stringify({ path, content: "v1" })}`, { label: path });
    await shell(`test -s ${path}`);
})));"""


def measure(world, files):
    runs = []

    def cost(start):
        before = len(world.model.requests)
        seconds = seconds_of(lambda: world.result(runs.append(start()) or runs[-1]))
        return f"{seconds:.2f} s, {len({each.task for each in world.model.requests[before:]})} agents"

    def retry(**edit):
        return cost(lambda: world.retry(runs[0], **edit))

    return {
        "A fresh run": cost(lambda: world.launch(SCRIPT, args=files)),
        "A retry with nothing to do": retry(),
        "With the check edited": retry(script=SCRIPT.replace("test -s", "test -f")),
        "With --rerun of one agent": retry(rerun=["file7"]),
        "With every agent edited": retry(script=SCRIPT.replace("v1", "v2")),
        "With that edit undone": retry(),
    }


def report(runtime):
    with scratch_world(runtime) as world:
        world.value(SCRIPT, args=2)
        small, large = measure(world, 40), measure(world, 400)
    print_table([("Work", "40 files", "400 files"), *((name, small[name], large[name]) for name in small)])
