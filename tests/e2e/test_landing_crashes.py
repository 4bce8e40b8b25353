"""A landing survives `kill -9` at any step: each change lands once, and whole."""

import json
import os
import shutil

import pytest

from piewf_protocol import locations
from tests.support.disk import on_disk
from tests.support.landing import fixed, fixes, hook, our_refs, subjects
from tests.support.worktrees import with_identity
from tests.support.world import bash

pytestmark = pytest.mark.cold


def killing(world, name):
    """A command that kills the daemon, the first time that it runs."""
    daemon = f"""$(sed 's/.*"pid":\\([0-9]*\\).*/\\1/' {locations.lock_file(world.env)})"""
    return f"rm {world.root}/due/{name} 2>/dev/null && kill -9 {daemon}"


def kills_due(world, *names):
    return [world.write(world.root / "due" / name, "") for name in names]


def with_killing_git(world):
    """Gives an environment whose `git` kills the daemon before or after a command, if that is due."""
    script = f"""#!/bin/sh
        for word; do case $word in -*|*=*) ;; *) break;; esac; done
        {killing(world, "before-$word")} && exit 1
        {shutil.which("git")} "$@"; code=$?
        {killing(world, "after-$word")}
        exit $code"""
    world.write(world.root / "bin" / "git", script).chmod(0o755)
    return {**world.env, "PATH": f"{world.root}/bin:{world.env['PATH']}"}


def test_each_change_lands_once_though_the_daemon_is_killed_at_every_step(world):
    run = fixed(world, a="echo a >> README.md; touch a", b="touch b")
    world.write("notes", "mine\n")
    commands = ("merge-tree", "init", "update-ref", "commit", "merge")
    due = kills_due(world, "check", *(f"{when}-{each}" for each in commands for when in ("before", "after")))
    check = f"{killing(world, 'check')} && exec sleep 60; echo >> {world.root}/checks"

    world.output("land", run, "--check", check, env=with_killing_git(world))

    assert not [each.name for each in due if each.exists()]
    assert subjects(world) == ["test: a", "test: b"]
    assert world.lines("README.md") == ["A project.", "a"]
    assert len(world.lines(world.root / "checks")) == 2
    assert world.git("status", "--porcelain") == "?? notes"
    assert our_refs(world) == []
    assert all(each.landed and each.dropped for each in world.status(run).worktrees)


def test_a_scripts_landing_pays_once_for_its_mending_though_the_daemon_is_killed_at_every_step(world):
    with_identity(world)
    mend = bash(f"echo both > README.md; echo >> {world.root}/mends")
    options = json.dumps({"resolve": True, "check": "grep -q both README.md", "message": f"Mend\n\n{mend}"})
    script = fixes(a="echo a > README.md", b="echo b > README.md")
    script += f"return [await land('a'), await land('b', {options})].map((each) => each.landed);"
    due = kills_due(world, *(f"{when}-{each}" for each in ("reset", "merge") for when in ("before", "after")))

    assert world.output("run", world.write(world.root / "w.js", script), env=with_killing_git(world)) == "[true,true]"

    assert not [each.name for each in due if each.exists()]
    assert (subjects(world), world.lines("README.md")) == (["w: a", "Mend"], ["both"])
    assert len(world.lines(world.root / "mends")) == 1
    assert (world.git("status", "--porcelain"), our_refs(world)) == ("", [])


def test_a_checkout_that_was_killed_halfway_is_finished(world):
    world.write(".gitattributes", "m filter=slow\n")
    for name in "bdmyz":
        world.write(name, "old\n")
    world.commit("Add files")
    run = fixed(world, w="rm d; mkdir a; for name in a/new b m y; do echo new > $name; done")
    world.write("z", "mine\n")
    [due] = kills_due(world, "smudge")
    is_checkout = f'[ "$PWD" = {world.project} ]'
    hook(world, "smudge", f"{is_checkout} && {killing(world, 'smudge')} && kill -9 0; cat")
    world.git("config", "filter.slow.smudge", str(world.project / ".git/hooks/smudge"))

    world.output("land", run)

    assert not due.exists()
    assert subjects(world) == ["Add files", "test: w"]
    assert [world.lines(name) for name in ("a/new", "b", "d", "m", "y")] == [["new"], ["new"], [], ["new"], ["new"]]
    assert (world.git("status", "--porcelain"), world.lines("z")) == ("M z", ["mine"])


def test_a_checkout_that_fails_halfway_is_undone(world):
    world.write(".gitattributes", "m filter=broken\n")
    world.commit("Add a filter")
    run = fixed(world, w="mkdir a; touch a/empty; echo new | tee -a README.md a/new > m")
    world.git("config", "filter.broken.smudge", f'[ "$PWD" != {world.project} ] && cat')
    world.git("config", "filter.broken.clean", "cat")
    world.git("config", "filter.broken.required", "true")

    done = world.ctl("land", run)

    assert "Git refuses to move main" in done.stderr
    assert (subjects(world), world.git("status", "--porcelain")) == (["Add a filter"], "")
    assert not (world.project / "a").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a disk")
def test_a_power_cut_just_after_the_branch_has_moved_leaves_whole_files(world, gate):
    script = f"""#!/bin/sh
        {shutil.which("git")} "$@"; code=$?
        case "$*" in *--ff-only*) sync {world.root}/disk/project/.git/refs/heads; {gate.command};; esac
        exit $code"""
    world.write(world.root / "bin" / "git", script).chmod(0o755)
    with on_disk(world) as disk:
        run = fixed(world, w="echo fix | tee -a README.md > new")
        env = {**world.env, "PATH": f"{world.root}/bin:{world.env['PATH']}"}
        landing = world.output("land", run, "--background", env=env)
        gate.reached()
        disk.cut()

        world.output("resume", landing)

        assert subjects(world) == ["test: w"]
        assert (world.lines("README.md"), world.lines("new")) == (["A project.", "fix"], ["fix"])
        assert (world.git("status", "--porcelain"), our_refs(world)) == ("", [])
        world.git("fsck", "--strict")
