"""Dropping worktrees, and using one again that was dropped."""

from pathlib import Path

from piewf_protocol.methods import Drop
from tests.support.worktrees import branch_of

TWO = """
for (const name of ["a", "b"]) await withWorktree(name, () => shell(`echo ${name} > ${name}.txt`));
"""


def drop(world, run, *names, **parameters):
    """Gives the reason for each worktree that is kept."""
    outcomes = world.call(Drop(run_id=run, worktrees=list(names), context=world.context(), **parameters))
    return {each.name: each.reason for each in outcomes if not each.dropped}


def dropped(world, run):
    return [each.name for each in world.status(run).worktrees if each.dropped]


def ours(world):
    return world.git("for-each-ref", "--format=%(refname)", "refs/heads/piewf", "refs/piewf").split()


def prune(world):
    world.git("reflog", "expire", "--expire=now", "--all")
    world.git("gc", "--quiet", "--prune=now")


def test_a_bad_branch_is_dropped_alone_and_its_diff_outlives_it(engine):
    run = engine.ended(TWO)
    before, patch = engine.status(run), engine.output("diff", run, "@a")
    assert engine.output("drop", run, "@a").strip() == "Dropped @a."
    assert (dropped(engine, run), ours(engine)) == (["a"], [f"refs/heads/{branch_of(run, 'b')}"])
    assert [Path(each.path).exists() for each in before.worktrees] == [False, True]

    assert engine.output("drop", run, "--force", "b", "a").splitlines() == ["Dropped @b.", "Dropped @a."]
    assert ours(engine) == list(engine.project.glob(".git/**/piewf")) == []
    assert len(engine.events(run, "worktree.dropped")) == 2
    prune(engine)
    assert engine.output("diff", run, "@a").partition("\n---")[2] == patch.partition("\n---")[2] != ""
