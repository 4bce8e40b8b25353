"""Steps that record when they run, to show what a fork repeats."""

import json
from pathlib import Path

from tests.support.graphs import command, dot


def step(world, name, then="true"):
    """A command that leaves a line in the worktree's `notes`, and one in a tally outside it."""
    return f"echo {name} >> notes; echo {name} >> {world.root}/tally; {then}"


def ran(world):
    """The steps that have run since it was last asked."""
    tally = world.root / "tally"
    tally.touch()
    names = tally.read_text().split()
    tally.unlink()
    return names


def chain(world, *names, **endings):
    nodes = "".join(command(name, step(world, name, endings.get(name, "true"))) for name in names)
    return dot(nodes + " -> ".join(["start", *names, "exit"]))


def shell(world, name, then="true"):
    return f"shell({json.dumps(step(world, name, then))}, {{ label: '{name}' }})"


def notes(world, run, worktree=0):
    world.result(run)
    return Path(world.status(run).worktrees[worktree].path, "notes").read_text().split()


def effects(world, run):
    trees = [
        (world.git("rev-parse", each.branch), world.git("status", "--porcelain", cwd=each.path))
        for each in world.status(run).worktrees
    ]
    return trees, world.events(run)
