"""Worktrees of a repository of 50,000 files, beside git itself. Our times are read from the runs' own logs."""

import os
from statistics import median

from piewf_protocol.methods import Delete
from tests.bench.commands import row
from tests.bench.measures import at_most, seconds_of, show
from tests.support.world import scratch_world

FOLDERS, FILES = 500, 100
ROUNDS = 5
IDLE = "for (let step = 0; step < 20; step += 1) await shell('true', { label: LABEL });"
SCRIPT = f"""await withWorktree("w", async () => {{
    {IDLE.replace("LABEL", "'idle'")}
    await shell("git ls-files -z | xargs -0 touch");
    {IDLE.replace("LABEL", "'touched'")}
}})"""
SIXTEEN = "await Promise.all([...'abcdefghijklmnop'].map((name) => withWorktree(name, () => 0)))"


def durations(world, run):
    """Of each operation from its request to its outcome, by title."""
    requests, found = {}, {}
    for event in world.events(run, "operation.requested", "operation.completed"):
        if request := requests.get(event["path"]):
            name = request.get("label") or request["kind"]
            found.setdefault(name, []).append((event["at"] - request["at"]) / 1000)
        requests[event["path"]] = event
    return found


def one_round(world, number):
    os.sync()
    linked = world.root / f"linked-{number}"
    times = {"add": seconds_of(world.git, "worktree", "add", "--quiet", "--detach", linked)}
    os.sync()
    run = world.ended(SCRIPT)
    ours = durations(world, run)
    times |= {"open": ours["worktree"][0], "idle": median(ours["idle"]), "touched": median(ours["touched"])}
    times["status"] = median(seconds_of(world.git, "status", "--porcelain", cwd=linked) for _ in range(9))
    os.sync()
    times["run"] = seconds_of(world.value, "return withWorktree('w', ({ path }) => path)")
    os.sync()
    times["dropped"] = seconds_of(world.value, "await withWorktree('w', () => 0)")
    return times


def sixteen(runtime):
    """How often an untracked file of the launch folder is read."""
    with scratch_world(runtime) as world:
        world.write(".git/info/attributes", "data filter=count\n")
        world.git("config", "filter.count.clean", f'[ "$PWD" != {world.project} ] || echo >> {world.root}/reads; cat')
        world.write("data", os.urandom(1_000_000))
        world.value(SIXTEEN)
        return len(world.lines("../reads"))


def report(runtime):
    with scratch_world(runtime) as world:
        for folder in range(FOLDERS):
            for file in range(FILES):
                world.write(f"folder{folder}/file{file}.txt", f"{folder} {file}\n" * 40)
        world.git("config", "gc.auto", "0")
        world.commit("Many files")
        world.git("gc", "--quiet")
        world.call(Delete(run_id=world.ended("return 1")))
        rounds = [one_round(world, number) for number in range(ROUNDS)]
    it = {name: median(each[name] for each in rounds) for name in rounds[0]}
    show(
        [
            row("Opening a worktree", it["open"], it["add"], 1.5),
            (*row("A whole run that only opens one, synced to disk", it["run"], it["add"], 0)[:4], "", ""),
            (*row("The same, which then drops it", it["dropped"], it["add"], 0)[:4], "", ""),
            row("A command that changes nothing", it["idle"], it["status"], 1.3),
            row("The same, after every file was touched", it["touched"], it["status"], 1.3),
            ("Reads of an untracked file, for 16 worktrees", "", "", *at_most(sixteen(runtime), 1, "times")),
        ]
    )
