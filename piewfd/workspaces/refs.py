"""Syncs refs both ways: the user's into a worktree, and the branches that commands make there back to the user."""

from pathlib import PurePosixPath

import anyio

from piewfd.workspaces.committing import Snapshot
from piewfd.workspaces.origin import SHARED_REFS, Branch
from piewfd.workspaces.publishing import Publisher

_HEADS = "refs/heads/"


async def refresh_refs(publisher: Publisher) -> None:
    """Copy the user's changed refs into the worktree, except those that a command has moved or checked out."""
    git, file = publisher.repository.git, publisher.repository.sidecar.copied_refs
    copied, theirs = await anyio.to_thread.run_sync(file.read), await publisher.origin.git.refs(*SHARED_REFS)
    moved = {ref for ref in {*copied, *theirs} if copied.get(ref) != theirs.get(ref)} - {_HEADS + publisher.branch}
    if not moved:
        return
    ours, head = await git.refs(*SHARED_REFS), await git.maybe("symbolic-ref", "HEAD")
    untouched = [ref for ref in moved - {head or ""} if ours.get(ref) in (copied.get(ref), theirs.get(ref))]
    deleted = {ref for ref in untouched if ref not in theirs}
    updated = _without_name_conflicts([ref for ref in untouched if ref in theirs], ours.keys() - deleted)
    # Deletions go first and alone, since `a` cannot be deleted in the transaction that creates `a/b`.
    for lines in ([f"delete {ref}\n" for ref in deleted], [f"update {ref} {theirs[ref]}\n" for ref in updated]):
        if lines:
            await git.fed("".join(lines), "update-ref", "--no-deref", "--stdin")
    await anyio.to_thread.run_sync(file.write, copied | {ref: theirs.get(ref, "") for ref in (*deleted, *updated)})


def _without_name_conflicts(wanted: list[str], present: set[str]) -> list[str]:
    """Leave out the refs that cannot exist beside those that are present, as `a/b` cannot beside `a`."""
    folders = {ref.rpartition("/")[0] for ref in present}
    folders |= {str(parent) for folder in folders for parent in PurePosixPath(folder).parents}
    return [ref for ref in wanted if ref not in folders and present.isdisjoint(map(str, PurePosixPath(ref).parents))]


async def keep_branches(publisher: Publisher, snapshot: Snapshot, tip: str) -> str | None:
    """Publish the branches that commands have made or moved. `tip` is the published commit of `snapshot`'s files.

    If HEAD has left the run's branch with work on it, that work is published too, and its branch's name is returned.
    """
    sidecar, heads = publisher.repository.sidecar, await publisher.repository.git.refs("refs/heads")
    copied, before = await anyio.to_thread.run_sync(lambda: (sidecar.copied_refs.read(), sidecar.kept_refs.read()))
    own, kept = _HEADS + publisher.branch, dict(before)
    left_at = await _follow_head(publisher, heads.pop(own, None), snapshot)
    for ref, commit in heads.items():
        if commit not in (copied.get(ref), kept.get(ref)):
            await publisher.send(commit, tip)
            await publisher.keep_branch(ref.removeprefix(_HEADS), commit, replacing=kept.get(ref))
            kept[ref] = commit
    name = await _keep_left_behind(publisher, left_at, kept.pop(own, None), tip)
    kept |= {own: left_at} if left_at else {}
    if kept != before:
        await anyio.to_thread.run_sync(sidecar.kept_refs.write, kept)
    return name


async def _follow_head(publisher: Publisher, local: str | None, snapshot: Snapshot) -> str | None:
    """Move the worktree's own copy of the run's branch along with HEAD, or return the commit that it stays at."""
    git = publisher.repository.git
    if snapshot.status.branch == publisher.branch or local == snapshot.commit:
        return None
    if local and not await git.is_ancestor(local, snapshot.commit):
        return local
    if not snapshot.is_busy:  # a rebase expects to find it where it was
        await git.maybe("update-ref", _HEADS + publisher.branch, snapshot.commit)
    return None


async def _keep_left_behind(publisher: Publisher, commit: str | None, earlier: str | None, tip: str) -> str | None:
    """Publish the commit that HEAD has left as `BRANCH.previous`, and delete that branch once HEAD is back."""
    origin, name = publisher.origin, f"{publisher.branch}.previous"
    if commit and commit != earlier:
        await publisher.send(commit, tip)
        return await origin.keep(name, commit, replacing=earlier)
    if not commit and earlier and (await origin.branches(name)).get(name) == Branch(earlier, is_checked_out=False):
        await origin.set_refs({_HEADS + name: None})
    return name if commit else None
