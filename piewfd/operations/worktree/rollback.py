"""Removes discarded work from a worktree's branch. Nothing is destroyed: the work stays under a backup ref."""

import anyio

from piewf_protocol.events import Rollback, Worktree, WorktreeRolledBack
from piewfd.workspaces.committing import snapshot
from piewfd.workspaces.exclusions import without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.workspace import Workspace, abandon_work_in_progress, backups_of


async def roll_back(workspace: Workspace, rollback: Rollback) -> WorktreeRolledBack:
    """Back up the files and the branch, and reset both. It can be done again after a crash."""
    worktree, publisher, repository = workspace.worktree, workspace.publisher, await without_setup(workspace.repository)
    held = (await snapshot(repository, "Keep the edits that a retry rolls back", worktree.tip)).commit
    backup = await workspace.back_up(held)
    branch = (await workspace.origin.branches(worktree.branch)).get(worktree.branch)
    for commit in {worktree.tip, branch.commit if branch else held}:
        if await repository.git.has_commit(commit) and not await repository.git.is_ancestor(commit, held):
            await workspace.back_up(commit)
    await abandon_work_in_progress(repository)
    await workspace.check_out(rollback.commit)
    await repository.git("clean", "--quiet", "--force", "-d")
    if branch:
        if await publisher.has_user_commits(branch, worktree.tip, held):
            await anyio.to_thread.run_sync(repository.sidecar.added_by_hand.add, branch.commit)
        await anyio.to_thread.run_sync(repository.sidecar.replaceable.add, branch.commit)
    blocked = await publisher.publish(rollback.commit, worktree.tip)
    return WorktreeRolledBack(
        name=worktree.name,
        commit=rollback.commit,
        backup=backup,
        discarded=rollback.discarded,
        pending=bool(blocked),
    )


async def is_rolled_back(git: Git, worktree: Worktree) -> bool:
    """Tell whether some other run has taken the logged tip off the branch. A person's rebase does not count."""
    only_in_backups = (f"--glob={backups_of(worktree)}", "--not", f"refs/heads/{worktree.branch}")
    return worktree.tip in (await git.maybe("rev-list", *only_in_backups) or "")
