"""A worktree's own changes, whatever git was made to do to its history."""

import os
import subprocess

import pytest
from msgspec.structs import replace

from piewf_protocol.events import Worktree
from piewfd.workspaces.changes import REBASED, apply_changes, fetched_commits, start_of_changes, upstream_commits
from piewfd.workspaces.git import Git

pytestmark = pytest.mark.anyio

HELPERS = """set -e
    edit() { sed -i "s/^$1\\$/$2/" lines; }
    save() { git add --all; git commit -qm "$1"; }
"""
FIRST = "seq 40 > lines; save first"
SNAPSHOT = "git switch -qc work; edit 10 dirty; echo secret > untracked; save snapshot; git tag base"
WORK = "edit 20 own; save one; echo new > made; save two"
MOVE_MAIN = "git switch -q main; edit 30 upstream; echo theirs > theirs; save moved; git switch -q work"
OWN = ["-20", "+own", "+new"]


class Project:
    def __init__(self, folder):
        identity = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        self.env = {"HOME": str(folder), "PATH": os.environ["PATH"], "GIT_EDITOR": "true", **identity}
        self.git = Git(str(folder), self.env)
        self.run("git init -q --initial-branch=main; git config merge.conflictStyle diff3")

    def run(self, *commands):
        script = HELPERS + "\n".join(commands)
        done = subprocess.run(["bash", "-c", script], cwd=self.git.cwd, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    async def start(self, *, landed=(), **facts):
        base, tip, *earlier = self.run(f"git rev-parse base HEAD {' '.join(landed)}").split()
        worktree = replace(Worktree("w", "run", "", "", "work", base, tip, snapshot=True), **facts)
        return await start_of_changes(self.git, worktree, tip, await upstream_commits(self.git, ["main"]), earlier)

    async def own(self, **facts):
        return self.lines_between(await self.start(**facts), "HEAD")

    def lines_between(self, one, other):
        lines = self.run(f"git diff {one} {other}").splitlines()
        return [line for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize(
    "deed",
    [
        "true",
        "git merge -q main",
        "git rebase -q main",
        "git commit -q --amend -m reworded",
        "git reset -q --soft base^; save squashed",
        "git rebase -q main; git reset -q --soft main; save squashed",
        "git merge -q main; git switch -q main; echo > later; save later; git switch -q work; git rebase -q main",
        "git rebase -q --onto main base",
        f"git reset -q --hard main; {WORK}",
        f"git rebase -q --onto main base; git commit -q --amend -m two -m '{REBASED}: main'",
        "git switch -q main; git cherry-pick base; git switch -q work; git rebase -q main",
    ],
)
async def test_neither_the_snapshot_nor_upstream_is_the_worktrees_own(project, deed):
    project.run(FIRST, SNAPSHOT, WORK, MOVE_MAIN, deed)

    assert await project.own() == OWN
    tree, conflicts = await apply_changes(project.git, await project.start(), "HEAD", onto="main")
    assert (project.lines_between("main", tree), conflicts) == (OWN, [])


@pytest.mark.parametrize("deed", ["git merge -q -X theirs main", "git rebase -q -X ours main"])
async def test_one_conflict_with_upstream_lets_out_nothing_else_of_the_snapshot(project, deed):
    project.run(FIRST, "edit 30 clashes", SNAPSHOT, WORK, MOVE_MAIN, deed)

    assert await project.own() == OWN


async def test_an_edit_to_what_the_snapshot_has_is_only_that_edit(project):
    work = "edit dirty tidied; echo more >> untracked; save work"
    project.run(FIRST, SNAPSHOT, work, MOVE_MAIN, "git rebase -q main")

    assert await project.own() == ["-dirty", "+tidied", "+more"]


@pytest.mark.parametrize("deed", ["true", "git merge -q main", "git rebase -q main"])
async def test_a_worktree_on_top_of_another_has_none_of_that_ones_work(project, deed):
    project.run(FIRST, SNAPSHOT, "edit 2 beneath; save beneath; git tag -f base", WORK, MOVE_MAIN, deed)

    assert await project.own(snapshot=False, started_from="other") == OWN


async def test_what_has_landed_is_left_out(project):
    project.run(FIRST, SNAPSHOT, "edit 2 earlier; save earlier; git tag landed", WORK, MOVE_MAIN)
    assert await project.own(landed=["landed"]) == OWN

    project.run("git rebase -q main")
    assert await project.own(landed=["landed"]) == OWN


async def test_a_reset_to_an_older_commit_does_not_undo_the_newer_ones(project):
    project.run(FIRST, "edit 2 newer; save newer; git tag base; git switch -qc work main^", WORK)

    assert await project.own(snapshot=False) == OWN


async def test_a_repository_may_have_had_no_commit(project):
    project.run("git switch -qc work; seq 40 > lines; echo secret > untracked; save snapshot; git tag base", WORK)
    assert await project.own() == OWN

    project.run("git reset -q --soft base; git commit -q --amend -m all")
    assert await project.own() == OWN

    project.run("git switch -q --orphan main; echo > first; save first; git switch -q work; git rebase -q main")
    assert await project.own() == OWN


async def test_a_shallow_clone_needs_no_more_history(project):
    project.run(FIRST, "echo > second; save second; git rev-parse HEAD > .git/shallow", SNAPSHOT, WORK, MOVE_MAIN)
    project.run("git rebase -q main")
    assert await project.own() == OWN

    project.run("git rev-parse main >> .git/shallow")  # as `git fetch --depth=1` cuts it off from the base
    assert await project.own() == OWN


async def test_upstream_is_the_branch_and_its_counterparts_but_not_what_was_pushed(project):
    project.run(FIRST, "git clone -q --bare . .git/remote; git remote add far .git/remote; git fetch -q far")
    project.run("git switch -qc work", WORK, "git push -q far HEAD:main HEAD:other/main; git branch topic/inner")
    first, pushed = project.run("git rev-parse main work").split()

    assert await upstream_commits(project.git, ["main", None, "topic"]) == [first, pushed]
    assert await fetched_commits(project.git, ["main"]) == [first]
