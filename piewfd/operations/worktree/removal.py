"""Removing the worktrees, branches and backup refs that a run owns."""

import anyio

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Worktree
from piewfd.operations.confinement import Confinement
from piewfd.system.locks import Locks
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import backup_refs, branch_prefix, cluster_refs


async def only_copy(git: Git, run_id: str, worktrees: list[Worktree], confinement: Confinement) -> str | None:
    """Describes work that removing these would lose for good, if there is any."""
    try:
        return await _only_copy(git, run_id, worktrees, confinement)
    except WorkflowError as error:
        return f"its worktrees may, and git cannot tell ({error.failure.message})"


async def _only_copy(git: Git, run_id: str, worktrees: list[Worktree], confinement: Confinement) -> str | None:
    ours = _namespaces(run_id)
    tips = {ref.removeprefix("refs/heads/"): ref for ref in await _refs(git, run_id)}
    for worktree in worktrees:
        if await anyio.Path(worktree.root, ".git").exists():
            there = git.in_worktree(worktree.root).within(await confinement.of_git(worktree.root, worktree.branch))
            if await there("status", "--porcelain", "--untracked-files=normal"):
                return f"{worktree.root} has uncommitted edits"
            tips[worktree.root] = await there("rev-parse", "HEAD")
    # A snapshot is only a copy of what was in the user's own checkout.
    snapshots = {worktree.base for worktree in worktrees if worktree.snapshot}
    elsewhere = [*(f"--exclude={namespace}/*" for namespace in (*ours, cluster_refs("*"))), "--all"]
    for name, tip in tips.items():
        if unique := set((await git("rev-list", "--single-worktree", tip, "--not", *elsewhere)).split()) - snapshots:
            if name.startswith(backup_refs(run_id)):
                return f"{name} has what a retry rolled back"
            return f"{name} has {len(unique)} commit{'s' * (len(unique) > 1)} that no other branch has"
    return None


async def remove(git: Git, run_id: str, roots: list[str], locks: Locks) -> None:
    """Whatever git refuses is left: a repository that is gone, or a branch that the user has checked out."""
    if repository := await git.maybe("rev-parse", "--path-format=absolute", "--git-common-dir"):
        async with locks.on(repository):
            for root in roots:
                await git.maybe("worktree", "remove", "--force", "--force", root)
            for ref in await _refs(git, run_id, cluster_refs(run_id)):
                branch = ref.removeprefix("refs/heads/")
                await git.maybe(*(("update-ref", "-d", ref) if branch == ref else ("branch", "-D", branch)))


def _namespaces(run_id: str) -> tuple[str, str]:
    return f"refs/heads/{branch_prefix(run_id)}", backup_refs(run_id)


async def _refs(git: Git, run_id: str, *more: str) -> list[str]:
    return (await git("for-each-ref", "--format=%(refname)", *_namespaces(run_id), *more)).split()
