"""Scripts that work in one worktree, and what they leave in the user's repository."""

import json
from pathlib import Path

from piewf_protocol.methods import Delete

PAUSE = "await checkpoint({ name: 'go', prompt: 'Go on?', context: null });"


def steps(*commands):
    """A script's statements, which fail the run if a command fails and keep the last one's output in `out`."""
    check = "if (out.exitCode !== 0) throw new Error(out.stdout + out.stderr);"
    return "".join(each if each == PAUSE else f"out = await shell({json.dumps(each)}); {check}" for each in commands)


def in_worktree(*commands, name="w", **options):
    """Gives the last command's output."""
    body = f"let out; {steps(*commands)} return out.stdout;"
    return f"return withWorktree('{name}', async () => {{ {body} }}, {json.dumps(options)});"


def with_identity(world):
    world.write(world.root / "home" / ".gitconfig", "[user]\nname = Test\nemail = test@localhost\n")


def branch_of(run, name="w"):
    return f"piewf/{run[:8]}/{name}"


def root_of(world, run):
    return Path(world.status(run).worktrees[0].path)


def files_on(world, ref):
    return world.git("ls-tree", "-r", "--name-only", ref).splitlines()


def delete(world, run, **parameters):
    return world.call(Delete(run_id=run, context=world.context(), **parameters))


def paused(world, script, **parameters):
    run = world.launch(script, **parameters)
    world.reaches(run, "awaiting_input")
    return run


def go_on(world, run):
    world.respond(run, name="go", approved=True)
    return world.result(run)
