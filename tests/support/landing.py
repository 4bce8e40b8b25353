"""Runs whose worktrees are ready to land, and what landing leaves in the user's repository."""

import json

from piewf_protocol.methods import Land
from tests.support.worktrees import steps, with_identity


def fixes(**commands):
    """A script with a worktree for each name, in which a command or a list of them runs."""
    lists = {name: [each] if isinstance(each, str) else each for name, each in commands.items()}
    return "let out;" + "".join(
        f"await withWorktree({json.dumps(name)}, async () => {{ {steps(*each)} }});" for name, each in lists.items()
    )


def fixed(world, **commands):
    with_identity(world)
    run = world.launch(fixes(**commands))
    world.result(run)
    return run


def start_landing(world, run, *names, **options):
    return world.call(Land(run_id=run, worktrees=list(names), context=world.context(), **options)).run_id


def land(world, run, *names, **options):
    return world.wait(start_landing(world, run, *names, **options))


def subjects(world, branch="main"):
    """Oldest first, without the project's first commit."""
    return world.git("log", "--reverse", "--format=%s", branch).splitlines()[1:]


def our_refs(world):
    return [each for each in world.git("for-each-ref", "--format=%(refname)").splitlines() if "piewf" in each]


def hook(world, name, body):
    world.write(f".git/hooks/{name}", f"#!/bin/sh\n{body}\n").chmod(0o755)
