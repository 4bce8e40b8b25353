"""`delete`, `doctor cleanup` and the `retention` setting."""

import shutil

from tests.support.queries import listed
from tests.support.scripts import EDIT
from tests.support.worktrees import delete
from tests.support.world import refusal


def test_a_run_goes_with_its_worktrees_and_branches_once_its_commits_are_merged(world):
    run = world.launch(EDIT)
    tree, directory = world.result(run), world.directory(run)
    failure = refusal(delete, world, run)
    assert f"{tree['branch']} has 1 commit that no other branch has" in failure.message and "--force" in failure.message
    world.git("merge", tree["branch"])
    uncommitted = world.write(f"{tree['path']}/notes", "")
    assert "uncommitted edits" in refusal(delete, world, run).message
    uncommitted.unlink()

    world.output("delete", run)

    assert (listed(world), list(directory.parent.iterdir())) == ([], [])
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert len(world.git("worktree", "list").splitlines()) == 1


def test_a_snapshot_of_the_users_own_files_is_no_reason_to_keep_a_run(world):
    world.write("untracked", "")

    assert delete(world, world.ended("await withWorktree('w', () => 1)")).deleted


def test_uncommitted_work_is_protected_though_the_launch_folder_or_the_repository_is_gone(world):
    folder = world.write("sub/x", "").parent
    run = world.launch("return withWorktree('w', (tree) => tree.path)", context=world.context(cwd=folder))
    world.write(f"{world.result(run)}/precious", "")

    folder.rename(folder.with_name("moved"))
    assert "uncommitted edits" in refusal(delete, world, run).message
    shutil.rmtree(world.project / ".git")
    assert "git cannot tell" in refusal(delete, world, run).message
    assert delete(world, run, force=True).deleted
