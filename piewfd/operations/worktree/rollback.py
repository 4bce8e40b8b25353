"""Taking discarded work off a worktree's branch. Nothing is destroyed: it stays under a backup ref."""

from pathlib import Path

from piewf_protocol.events import Rollback, Worktree, WorktreeRolledBack
from piewfd.operations.worktree.snapshot import snapshot
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import backup_refs


async def roll_back(git: Git, worktree: Worktree, rollback: Rollback) -> WorktreeRolledBack:
    """A backup is named by its commit, so doing this again after a crash overwrites none."""
    held = await snapshot(git, "Keep the edits that a retry rolls back")
    tip = await git("rev-parse", f"refs/heads/{worktree.branch}")
    has_strayed = await git.maybe("merge-base", "--is-ancestor", tip, held) is None
    for commit in (held, tip) if has_strayed else (held,):
        await git("update-ref", f"{_backups(worktree)}/{commit[:12]}", commit)
    await git("checkout", "--quiet", "--force", "-B", worktree.branch, rollback.commit)
    await git("clean", "--quiet", "--force", "-d")
    backup = f"{_backups(worktree)}/{held[:12]}"
    return WorktreeRolledBack(name=worktree.name, commit=rollback.commit, backup=backup, discarded=rollback.discarded)


async def is_rolled_back(git: Git, worktree: Worktree) -> bool:
    """Whether some other run has taken the logged tip off the branch. A person's rebase does not count."""
    only_in_backups = (f"--glob={_backups(worktree)}", "--not", f"refs/heads/{worktree.branch}")
    return worktree.tip in await git.in_worktree(worktree.root)("rev-list", *only_in_backups)


def _backups(worktree: Worktree) -> str:
    return f"{backup_refs(worktree.owner)}/{Path(worktree.root).name}"
