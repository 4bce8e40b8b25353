"""Removes a run's refs from the user's repository, and says beforehand what work would be lost with the run."""

from contextlib import suppress
from pathlib import Path

import anyio

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Worktree
from piewfd.system.files import named
from piewfd.workspaces.git import Git
from piewfd.workspaces.ignored import only_copies
from piewfd.workspaces.names import backup_refs, branch_prefix, cluster_refs
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import read_status


async def unrecorded_work(origin: Origin, git: Git, worktree: Worktree) -> str | None:
    """Describe work that exists only in the worktree's folder, if there is any."""
    if not await anyio.Path(worktree.root).exists():
        return None
    git = git.in_worktree(worktree.root)
    if not (status := await read_status(git)).is_clean:
        return f"{worktree.root} has uncommitted edits"
    if await anyio.Path(worktree.root, ".git").is_dir() and await git.refs("refs/stash"):
        return f"{worktree.root} has a stash"
    copied = await anyio.to_thread.run_sync(Sidecar.of(worktree.root).copied_refs.read)
    made = {commit for ref, commit in (await git.refs("refs/heads")).items() if copied.get(ref) != commit}
    for commit in {*made, status.head or worktree.tip} - {worktree.tip}:
        if not await origin.git.has_commit(commit):
            return f"{worktree.root} has commits that were made by hand"
    if ignored := await only_copies(git, Path(worktree.root), Path(origin.root)):
        return f"{worktree.root} has files that git ignores ({named(ignored)})"
    return None


async def unmerged_work(origin: Origin, run_id: str, worktrees: list[Worktree]) -> str | None:
    """Describe commits that only the run's refs hold, in the repository or in a submodule, if there are any."""
    snapshots = {each.base for each in worktrees if each.snapshot}  # only copies of the user's own files
    ours = _namespaces(run_id)
    elsewhere = [*(f"--exclude={namespace}/*" for namespace in (*ours, cluster_refs("*"))), "--all"]
    for each in await _with_submodules(origin):
        for ref in await each.git.refs(*ours):
            listed = await each.git("rev-list", "--single-worktree", ref, "--not", *elsewhere)
            if count := len(set(listed.split()) - snapshots):
                name = ref.removeprefix("refs/heads/") + f" in {each.root}" * (each is not origin)
                if ref.startswith(backup_refs(run_id)):
                    return f"{name} has what a retry rolled back, or a power cut left"
                return f"{name} has {count} commit{'s' * (count > 1)} that no other branch has"
    return None


async def remove_refs(origin: Origin, run_id: str, roots: list[str]) -> None:
    """Delete the run's refs, except for a branch that the user has checked out."""
    for root in roots:
        await anyio.to_thread.run_sync(origin.unlink_worktree, Path(root))
    for each in await _with_submodules(origin):
        with suppress(WorkflowError):
            refs = await each.git.refs(*_namespaces(run_id), cluster_refs(run_id))
            branches = await each.branches(branch_prefix(run_id))
            in_use = {f"refs/heads/{name}" for name, branch in branches.items() if branch.is_checked_out}
            if doomed := refs.keys() - in_use:
                await each.set_refs(dict.fromkeys(doomed))


async def _with_submodules(origin: Origin) -> list[Origin]:
    found = [origin]
    if await anyio.Path(origin.root, ".gitmodules").exists():
        for path in await origin.git.submodule_paths():
            submodule = await origin.submodule(path)
            if submodule and submodule.root != origin.root:
                found += await _with_submodules(submodule)
    return found


def _namespaces(run_id: str) -> tuple[str, str]:
    return f"refs/heads/{branch_prefix(run_id)}", backup_refs(run_id)
