"""`delete`, `doctor cleanup` and the `retention` setting."""

import json
import shutil

from piewf_protocol.methods import List
from tests.support.worktrees import delete
from tests.support.world import refusal, until

EDIT = "return withWorktree('w', async (tree) => (await shell('echo x > x'), tree))"


def listed(world):
    return [run.run_id for run in world.call(List())]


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


def test_force_drops_unmerged_commits_and_backups_but_never_a_run_that_is_active_or_needed(world, gate):
    run, going = world.ended(EDIT), world.launch(f"await shell(`{gate.command}`)")
    child = world.retry(run, script=EDIT.replace("> x", "> y"))
    world.result(child)
    borrower = world.ended("return 1", parent_run_id=child)

    assert "piewfctl stop" in refusal(delete, world, going, force=True).message
    assert borrower[:8] in refusal(delete, world, child, force=True).message
    for each in (borrower, child):
        assert each[:8] in refusal(delete, world, run, force=True).message
        delete(world, each)
    assert len(world.git("for-each-ref").splitlines()) == 3
    delete(world, run, force=True)
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_cleanup_is_a_dry_run_first_and_spares_what_it_must(world):
    plain, unmerged, parent = world.ended("return 1"), world.ended(EDIT), world.ended("throw 1")
    world.wait(child := world.retry(parent))
    resumable = world.ended("await agent('x')", budget={"tokens": {"hard": 0}})
    elsewhere = world.ended("return 1", context=world.context(cwd=world.write("sub/x", "").parent))
    assert world.output("doctor", "cleanup") == "No run of this folder ended over 90 days ago."

    dry = json.loads(world.output("doctor", "cleanup", "--older-than-days", "0", "--json"))
    assert {run["runId"]: run["deleted"] for run in dry} == {plain: True, unmerged: False, parent: True, child: True}
    assert len(listed(world)) == 6

    assert world.output("doctor", "cleanup", "--older-than-days", "0", "--yes").endswith("Deleted 3 runs.")
    assert listed(world) == [elsewhere, resumable, unmerged]


def test_retention_keeps_the_newest_runs_and_those_with_unmerged_work(world):
    world.settings({"retention": {"maxTerminalRuns": 2}})
    unmerged = world.ended(EDIT)
    runs = [world.ended("return 1") for _ in range(4)]

    assert until(lambda: listed(world) == [runs[3], runs[2], unmerged])


def test_retention_spares_runs_that_end_together(world, gate):
    world.settings({"retention": {"maxTerminalRuns": 1}})
    script = world.write("flow.js", f"await shell(`{gate.command}`); return 1")
    clients = [world.spawn("run", script) for _ in range(4)]
    gate.reached(4)
    gate.open()

    assert [world.finish(client).stdout for client in clients] == ["1\n"] * 4


def test_uncommitted_work_is_protected_though_the_launch_folder_or_the_repository_is_gone(world):
    folder = world.write("sub/x", "").parent
    run = world.launch("return withWorktree('w', (tree) => tree.path)", context=world.context(cwd=folder))
    world.write(f"{world.result(run)}/precious", "")

    folder.rename(folder.with_name("moved"))
    assert "uncommitted edits" in refusal(delete, world, run).message
    shutil.rmtree(world.project / ".git")
    assert "git cannot tell" in refusal(delete, world, run).message
    assert delete(world, run, force=True).deleted
