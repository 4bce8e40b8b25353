"""Describes the work that deleting a run would lose, and removes the run's refs from the user's repository."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Worktree
from piewfd.system.files import name_list, printable
from piewfd.workspaces.exclusions import has_edits_over_setup, irreplaceable_files, is_regenerated
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import backup_refs, branch_prefix, cluster_refs, namespaces
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.set_aside import SetAsideFiles
from piewfd.workspaces.sidecar import SIDECARS
from piewfd.workspaces.staging import read_status

_STASH = "refs/stash"


async def unmerged_work(origin: Origin, run_id: str, worktrees: list[Worktree], landed: Collection[str]) -> list[str]:
    """Describe each of the run's refs, in submodules too, with commits that are on no other and have not `landed`."""
    snapshots = {each.base for each in worktrees if each.snapshot}  # These only copy the user's own files.
    ours = namespaces(run_id)
    elsewhere = [*landed, *(f"--exclude={namespace}/*" for namespace in (*ours, cluster_refs("*"))), "--all"]
    found = []
    for each in await origin.with_submodules():
        for ref in await each.git.refs(*ours):
            listed = await each.git("rev-list", "--single-worktree", ref, "--ignore-missing", "--not", *elsewhere)
            if count := len(set(listed.split()) - snapshots):
                name = ref.removeprefix("refs/heads/") + ("" if each is origin else f" in {each.root}")
                if ref.startswith(backup_refs(run_id)):
                    found.append(f"{name} holds files that were backed up at a rollback or a power cut")
                else:
                    found.append(f"{name} has {count} commit{'s' if count > 1 else ''} that no other branch has")
    return found


async def unrecorded_work(
    repository: Repository, tip: str, launched_at: int, *, counts_builds: bool = True
) -> list[str]:
    """Describe the edits, refs and ignored files that only the worktree has.

    `tip` is its last logged commit, and `launched_at` is in epoch ms.
    """
    root, origin, git = repository.root, repository.origin, repository.runner
    assert origin
    if not await anyio.Path(root).exists():
        return []
    status = await read_status(git.in_worktree(root))
    is_clean = status.is_clean and not await has_edits_over_setup(repository)
    found = [] if is_clean else [(root, "uncommitted edits")]
    for folder in await anyio.to_thread.run_sync(_repositories_in, root):
        if folder == root and status.branch == repository.branch and await _has_only_copied_refs(repository, tip):
            continue  # the usual case, in one command
        users_copy = None if folder == root else await origin.submodule(str(folder.relative_to(root)))
        users = [users_copy.git, origin.git] if users_copy else [origin.git]
        refs = await _unique_refs(git.in_worktree(folder), users, launched_at // 1000)
        if _STASH in refs:
            found.append((folder, "a stash"))
        if others := [ref.removeprefix("refs/") for ref in refs if ref != _STASH]:
            found.append((folder, f"commits or tags that your repository lacks ({name_list(others)})"))
    if ignored := await irreplaceable_files(git, root, origin.root, counts_builds=counts_builds):
        found.append((root, f"files that git ignores ({name_list(ignored)})"))
    if aside := await anyio.to_thread.run_sync(SetAsideFiles(repository).irreplaceable):
        found.append((root, f"files that a rollback set aside in {repository.sidecar.set_aside} ({name_list(aside)})"))
    return [printable(f"{folder.relative_to(root.parents[1])} has {work}") for folder, work in found]


async def stray_files(worktrees: list[Worktree]) -> list[str]:
    """Describe the files that commands have left next to the worktrees, as `git worktree add ../fix` does."""
    folder, ours = Path(worktrees[0].root).parent, {SIDECARS, *(Path(each.root).name for each in worktrees)}
    others = sorted({each.name async for each in anyio.Path(folder).glob("*")} - ours)
    return [f"{folder.name}/ has files that are in no worktree ({name_list(others)})"] if others else []


async def _has_only_copied_refs(repository: Repository, tip: str) -> bool:
    copied = await anyio.to_thread.run_sync(repository.sidecar.copied_refs.read)
    return (await repository.git.refs()).items() <= (copied | {f"refs/heads/{repository.branch}": tip}).items()


def _repositories_in(root: Path) -> list[Path]:
    """List the worktree itself, its submodules, and the clones in it that are no part of a dependency. This blocks."""
    found = []
    for folder, folders, files in os.walk(root):
        if ".git" in (*folders, *files):
            found.append(Path(folder))
        folders[:] = sorted(name for name in folders if name != ".git" and not is_regenerated(Path(folder, name)))
    return found


async def _unique_refs(git: Git, users: Sequence[Git], since: int) -> list[str]:
    """List the refs, and HEAD, whose commits neither the user's repositories nor a remote has.

    Git does not record whether a tag or a detached HEAD was fetched, so one older than `since` counts as fetched.
    """
    if await git.maybe("rev-parse", "--git-dir") is None:  # Some test fixtures only look like a repository.
        return []
    refs = await git.refs()
    pruned = await _missing_from(git, {*refs.values()})  # The user has pruned these borrowed objects.
    refs = {ref: value for ref, value in refs.items() if value not in pruned}
    tags = {ref: refs.pop(ref) for ref in [*refs] if ref.startswith("refs/tags/")}
    head = await git.maybe("rev-list", "-1", f"--max-age={since}", "HEAD", "--")
    refs |= {"HEAD": head} if head and head not in refs.values() else {}
    unique = {*refs.values()}
    for user in users:
        unique = await _missing_from(user, unique)
    revisions = [*unique, *(f"^{value}" for ref, value in refs.items() if ref.startswith("refs/remotes/"))]
    unique &= {*(await git.with_input("".join(f"{each}\n" for each in revisions), "rev-list", "--stdin")).split()}
    own_tags = [ref for ref, _ in tags.items() - (await users[0].refs("refs/tags")).items()]
    return [*(ref for ref, value in refs.items() if value in unique), *await _tags_since(git, own_tags, since)]


async def _tags_since(git: Git, tags: list[str], since: int) -> list[str]:
    """Select tags by their date, which is the commit's if a tag is not annotated."""
    form = "--format=%(refname) %(creatordate:unix)"
    lines = await git.fields("for-each-ref", form, *tags, separator="\n") if tags else []
    return [ref for ref, date in (line.split(" ") for line in lines) if int(date or 0) >= since]


async def _missing_from(git: Git, objects: set[str]) -> set[str]:
    answers = await git.with_input("".join(f"{each}\n" for each in objects), "cat-file", "--batch-check")
    return {line.split()[0] for line in answers.splitlines() if line.endswith(" missing")}


async def remove_refs(origin: Origin, run_id: str, roots: list[str]) -> None:
    """Delete the run's refs, except for a branch that the user has checked out."""
    for root in roots:
        await anyio.to_thread.run_sync(origin.unlink_worktree, Path(root))
    for each in await origin.with_submodules():
        with suppress(WorkflowError):
            refs = await each.git.refs(*namespaces(run_id), cluster_refs(run_id))
            branches = await each.branches(branch_prefix(run_id))
            in_use = {f"refs/heads/{name}" for name, branch in branches.items() if branch.is_checked_out}
            if unused := refs.keys() - in_use:
                await each.set_refs(dict.fromkeys(unused))
                await anyio.to_thread.run_sync(each.remove_empty_folders)
