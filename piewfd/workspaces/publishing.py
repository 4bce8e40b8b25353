"""Publishes a worktree's commits and branches to the user's repository, and copies the user's refs to the worktree.

The run's branch follows the worktree's files. But the user can check it out and commit to it, so it moves only when
that harms neither their checkout nor their commits. Until then the commits wait on a pending branch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.files import printable
from piewfd.workspaces.committing import Snapshot
from piewfd.workspaces.names import slug
from piewfd.workspaces.origin import SHARED_REFS, Branch, Origin
from piewfd.workspaces.repository import Repository

Warn = Callable[[str], None]

_HEADS = "refs/heads/"


class Blocked(NamedTuple):
    """Why the run's branch could not be moved."""

    pending_branch: str
    """The branch that has the commit instead."""
    by_hand: str | None
    """The user's commit on the branch, which the worktree lacks. If it is None, the branch is checked out."""
    is_first: bool
    """Whether this is the first commit to be blocked, so that the branch has all the earlier ones."""


@dataclass(frozen=True)
class Publisher:
    """A sender of one worktree's commits to `branch` in the user's repository."""

    repository: Repository
    origin: Origin
    branch: str
    warn: Warn

    async def send(self, commit: str, known: str) -> None:
        """Copy the objects of a commit, and of its submodules' commits. The user should have `known` already."""
        for work in await self.repository.submodule_work(commit, known):
            await self._send_submodule(*work)
        await self.origin.receive(self.repository.git, self.repository.git_dir, commit, known, self.branch)

    async def publish(self, commit: str, tip: str, *, has_persons_work: bool = False) -> Blocked | None:
        """Send `commit` and move the branch to it, or return why not. `tip` is the branch's last logged commit.

        A crash can leave a commit on the branch that the log lacks. It is replaced later, unless it `has_persons_work`.
        """
        name = f"{self.branch}.pending"
        found = await self.origin.branches(self.branch, name)
        current, pending = found.get(self.branch), found.get(name)
        if not current or current.commit != commit:
            await self.send(commit, tip)
            by_hand = current.commit if current and await self.has_user_commits(current, tip, commit) else None
            if by_hand or (current and current.is_checked_out):
                return Blocked(
                    await self.origin.save_on_branch(name, commit, replacing=tip), by_hand, is_first=pending is None
                )
            await self._keep_dropped_commits(commit)
            if not has_persons_work:
                await anyio.to_thread.run_sync(self.repository.sidecar.replaceable.add, commit)
            ref = f"refs/heads/{self.branch}"
            await self.origin.set_refs({ref: commit}, expected={ref: current.commit if current else None})
        if pending and not pending.is_checked_out and not await self.has_user_commits(pending, tip, commit):
            await self.origin.set_refs({f"refs/heads/{name}": None})
        return None

    async def has_user_commits(self, branch: Branch, tip: str, commit: str) -> bool:
        """Tell whether moving a branch to `commit` would drop a commit that the daemon did not put there."""
        if branch.commit == tip or await self.origin.git.is_ancestor(branch.commit, commit):
            return False
        return branch.commit not in await anyio.to_thread.run_sync(self.repository.sidecar.replaceable.read)

    async def keep_branch(self, name: str, commit: str, replacing: str | None = None) -> None:
        """Publish a branch that a command made in the worktree. Its objects must have been sent."""
        kept = await self.origin.save_on_branch(f"{self.branch}+{name.replace('/', '+')}", commit, replacing)
        self.warn(printable(f"The branch {name} of the worktree is kept as {kept}."))

    async def _keep_dropped_commits(self, commit: str) -> None:
        """Create a branch for each commit of the user's that the history of `commit` no longer has."""
        file = self.repository.sidecar.added_by_hand
        added = await anyio.to_thread.run_sync(file.read)
        dropped = [each for each in added if not await self.origin.git.is_ancestor(each, commit)]
        for each in dropped:
            if await self.origin.git.has_commit(each):
                kept = await self.origin.save_on_branch(f"{self.branch}.{each[:7]}", each)
                self.warn(f"{self.branch} is rewritten. A commit that was added by hand is kept as it was on {kept}.")
        if dropped:
            await anyio.to_thread.run_sync(file.write, [each for each in added if each not in dropped])

    async def keep_submodule_commit(self, path: str, commit: str) -> None:
        """Put on a branch a submodule's commit that was made elsewhere, and whose objects the user's repository has."""
        submodule = await self.repository.submodule(path)
        if submodule and await submodule.fetch(self.origin.common, commit):
            await self._send_submodule(submodule, commit, None)
        else:
            await self._keep_in_submodule_branch(path, commit, *self._submodule_destination(path, None))

    async def _send_submodule(self, submodule: Repository, commit: str, known: str | None) -> None:
        """Send and keep a submodule's commit. A failure only warns, since the worktree still has it."""
        path = str(submodule.root.relative_to(self.repository.root))
        origin, branch = self._submodule_destination(path, submodule.origin)
        try:
            await origin.receive(submodule.git, submodule.git_dir, commit, known, branch)
            await self._keep_in_submodule_branch(path, commit, origin, branch)
        except WorkflowError as error:
            if error.code != Code.WORKTREE_FAILED:
                raise
            self.warn(f"The commits of {printable(str(submodule.root))} exist only there. {error}")

    async def _keep_in_submodule_branch(self, path: str, commit: str, origin: Origin, branch: str) -> None:
        kept = await origin.save_on_branch(branch, commit)
        self.warn(
            f"The commits in the submodule {printable(path)} are kept on the branch {kept} in "
            f"{printable(str(origin.root))}. Push them before a commit that refers to them."
        )

    def _submodule_destination(self, path: str, users_copy: Origin | None) -> tuple[Origin, str]:
        """Choose where a submodule's commits go: the user's copy of it or, if they have none, the superproject."""
        return (users_copy, self.branch) if users_copy else (self.origin, f"{self.branch}.submodule-{slug(path)}")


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
            await git.with_input("".join(lines), "update-ref", "--no-deref", "--stdin")
    await anyio.to_thread.run_sync(file.write, copied | {ref: theirs.get(ref, "") for ref in (*deleted, *updated)})


def _without_name_conflicts(wanted: list[str], present: set[str]) -> list[str]:
    """Leave out the refs that cannot exist beside those that are present, as `a/b` cannot beside `a`."""
    folders = {ref.rpartition("/")[0] for ref in present}
    folders |= {str(parent) for folder in folders for parent in PurePosixPath(folder).parents}
    return [ref for ref in wanted if ref not in folders and present.isdisjoint(map(str, PurePosixPath(ref).parents))]


async def publish_branches(publisher: Publisher, snapshot: Snapshot, tip: str) -> str | None:
    """Publish the branches that commands have made or moved. `tip` is the published commit of `snapshot`'s files.

    If HEAD has left the run's branch with work on it, that work is published too, and its branch's name is returned.
    """
    sidecar, heads = publisher.repository.sidecar, await publisher.repository.git.refs("refs/heads")
    copied, before = await anyio.to_thread.run_sync(lambda: (sidecar.copied_refs.read(), sidecar.kept_refs.read()))
    own, kept = _HEADS + publisher.branch, dict(before)
    left_at = await _follow_head(publisher, heads.pop(own, None), snapshot)
    for ref, commit in heads.items():
        if commit in (copied.get(ref), kept.get(ref)):
            continue
        if (await publisher.origin.git.refs(ref)).get(ref) != commit:  # else a crash kept its copy from being noted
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
        return await origin.save_on_branch(name, commit, replacing=earlier)
    if not commit and earlier and (await origin.branches(name)).get(name) == Branch(earlier, is_checked_out=False):
        await origin.set_refs({_HEADS + name: None})
    return name if commit else None
