"""Describes the work that exists only in a run's refs and worktrees, and so would be lost with the run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.events import Worktree
from piewfd.system.files import named, printable
from piewfd.workspaces.exclusions import without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.ignored import is_remade, only_copies
from piewfd.workspaces.names import backup_refs, cluster_refs, namespaces
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import SIDECARS
from piewfd.workspaces.staging import read_status

_STASH = "refs/stash"


class _Tag(NamedTuple):
    is_annotated: bool
    date: int
    """In seconds since the epoch. A tag that is not annotated has its commit's."""


async def unmerged_work(origin: Origin, run_id: str, worktrees: list[Worktree]) -> list[str]:
    """Describe each of the run's refs that has commits which no other has, in the repository or in a submodule."""
    snapshots = {each.base for each in worktrees if each.snapshot}  # only copies of the user's own files
    ours = namespaces(run_id)
    elsewhere = [*(f"--exclude={namespace}/*" for namespace in (*ours, cluster_refs("*"))), "--all"]
    found = []
    for each in await origin.with_submodules():
        for ref in await each.git.refs(*ours):
            listed = await each.git("rev-list", "--single-worktree", ref, "--not", *elsewhere)
            if count := len(set(listed.split()) - snapshots):
                name = ref.removeprefix("refs/heads/") + ("" if each is origin else f" in {each.root}")
                if ref.startswith(backup_refs(run_id)):
                    found.append(f"{name} has what a retry rolled back, or a power cut left")
                else:
                    found.append(f"{name} has {count} commit{'s' * (count > 1)} that no other branch has")
    return found


async def unrecorded_work(repository: Repository, launched_at: int) -> list[str]:
    """Describe what only the worktree has, by paths from the run's folder. `launched_at` is in epoch milliseconds."""
    root, origin, git = repository.root, repository.origin, repository.runner
    assert origin
    if not await anyio.Path(root).exists():
        return []
    await without_setup(repository)  # which makes git see an edit to a file that set-up had edited
    found = [] if (await read_status(git.in_worktree(root))).is_clean else [(root, "uncommitted edits")]
    for folder in await anyio.to_thread.run_sync(_repositories_in, root):
        users_copy = await origin.submodule(str(folder.relative_to(root))) or origin
        refs = await _unkept_refs(git.in_worktree(folder), [users_copy.git, origin.git], launched_at // 1000)
        if _STASH in refs:
            found.append((folder, "a stash"))
        if others := [ref.removeprefix("refs/") for ref in refs if ref != _STASH]:
            found.append((folder, f"commits or tags that your repository lacks ({named(others)})"))
    if ignored := await only_copies(git, root, origin.root):
        found.append((root, f"files that git ignores ({named(ignored)})"))
    return [printable(f"{folder.relative_to(root.parents[1])} has {work}") for folder, work in found]


async def files_beside(worktrees: list[Worktree]) -> list[str]:
    """Describe what commands have left in the worktrees' own folder, as `git worktree add ../fix` does."""
    folder, ours = Path(worktrees[0].root).parent, {SIDECARS, *(Path(each.root).name for each in worktrees)}
    others = sorted({each.name async for each in anyio.Path(folder).glob("*")} - ours)
    return [f"{folder.name}/ has files that are in no worktree ({named(others)})"] if others else []


def _repositories_in(root: Path) -> list[Path]:
    """List the worktree itself, its submodules, and the clones in it that are no part of a dependency. Blocks."""
    found = []
    for folder, folders, files in os.walk(root):
        if ".git" in (*folders, *files):
            found.append(Path(folder))
        folders[:] = sorted(name for name in folders if name != ".git" and not is_remade(Path(folder, name)))
    return found


async def _unkept_refs(git: Git, users: Sequence[Git], since: int) -> list[str]:
    """List the refs, and HEAD, whose objects neither the user's repositories nor a remote has.

    Git does not record where a tag came from, so one from before the time `since` is taken to be a remote's.
    """
    if await git.maybe("rev-parse", "--git-dir") is None:  # it only looks like a repository, as some fixtures do
        return []
    refs, head = await git.refs(), await git.maybe("rev-parse", "--verify", "--quiet", "HEAD")
    refs |= {"HEAD": head} if head and head not in refs.values() else {}
    unique = {*refs.values()} - await _missing_from(git, {*refs.values()})  # the user may have pruned a borrowed one
    for user in users:
        unique = await _missing_from(user, unique)
    tags = await _describe_tags(git, [ref for ref in refs if ref.startswith("refs/tags/") and refs[ref] in unique])
    fetched = {refs[ref] for ref in refs if ref.startswith("refs/remotes/") or (ref in tags and tags[ref].date < since)}
    revisions = "".join(f"{each}\n" for each in (*unique, *(f"^{each}" for each in fetched)))
    own = set((await git.fed(revisions, "rev-list", "--ignore-missing", "--stdin")).split())
    own |= {refs[ref] for ref, tag in tags.items() if tag.is_annotated} - fetched
    return [ref for ref, value in refs.items() if value in own and value in unique]


async def _describe_tags(git: Git, refs: list[str]) -> dict[str, _Tag]:
    form = "--format=%(refname) %(objecttype) %(creatordate:unix)"
    lines = await git.fields("for-each-ref", form, *refs, separator="\n") if refs else []
    return {ref: _Tag(kind == "tag", int(date or 0)) for ref, kind, date in (line.split(" ") for line in lines)}


async def _missing_from(git: Git, objects: set[str]) -> set[str]:
    answers = await git.fed("".join(f"{each}\n" for each in objects), "cat-file", "--batch-check")
    return {line.split()[0] for line in answers.splitlines() if line.endswith(" missing")}
