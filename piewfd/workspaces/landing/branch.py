"""Fast-forwards a branch of the user's, and the checkout that has it, without harming their uncommitted work."""

import os
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Protocol

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.concurrency import with_retries
from piewfd.system.files import name_list, printable
from piewfd.system.linux import sync_file_systems
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.repository import GITLINK
from piewfd.workspaces.rewriting import ABSENT, Entry, differences
from piewfd.workspaces.staging import remove_stale_locks, set_entries

_FAST_FORWARD = ("--ff-only", "--quiet", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
_LOCK_SECONDS = 0.3  # An editor's `git status` holds the index for a moment.

Change = tuple[Entry, Entry]
"""A file's version before and after."""


class Taken(NamedTuple):
    """A target's receipt for a commit."""

    pull_request: str | None = None


class Target(Protocol):
    """Where checked commits go."""

    async def tip(self) -> str:
        """Return the commit to build on."""

    async def require_clear(self, tip: str, commit: str, conflicts: Sequence[str] = ()) -> None:
        """Raise if `take` is sure to refuse the commit, so that no check is run in vain."""

    async def take(self, parent: str, commit: str, *, is_repeat: bool) -> Taken | None:
        """Take a commit that was built on `parent`, once. Return None if the target has moved on from there.

        With `is_repeat`, a crash has cut an earlier call short, at any point.
        """


@dataclass(frozen=True)
class LocalBranch:
    """A `Target` that is a branch of the user's repository."""

    origin: Origin
    name: str

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.name}"

    async def tip(self) -> str:
        if not self.name.isprintable() or not (tip := (await self.origin.git.refs(self._ref)).get(self._ref)):
            raise WorkflowError(
                Code.LAND_FAILED,
                f"{self.origin.root} has no branch {self.name[:200]!r}. Make it, or land onto another.",
            )
        return tip

    async def require_clear(self, tip: str, commit: str, conflicts: Sequence[str] = ()) -> None:
        if await anyio.to_thread.run_sync(self._is_being_rebased):
            raise WorkflowError(Code.LAND_BLOCKED, f"{self.name} is being rebased. Finish or abort that.")
        if (git := await self._checkout()) and (files := await _in_the_way(git, tip, commit, conflicts)):
            raise WorkflowError(
                Code.LAND_BLOCKED,
                f"Your uncommitted work in {printable(git.cwd)} is in the way: {name_list(files)}. "
                "Commit it, stash it or move it.",
            )

    async def take(self, parent: str, commit: str, *, is_repeat: bool) -> Taken | None:
        if is_repeat:
            await self._repair(parent, commit)
        try:
            await with_retries(lambda: self._fast_forward(parent, commit), _LOCK_SECONDS)
        except WorkflowError as error:
            if error.code != Code.WORKTREE_FAILED:
                raise
            cause = error.failure.message.partition("\n")[2]
            raise WorkflowError(Code.LAND_BLOCKED, f"Git refuses to move {self.name}. Fix this.\n{cause}") from None
        return Taken() if await self.origin.git.is_ancestor(commit, await self.tip()) else None

    async def _fast_forward(self, parent: str, commit: str) -> None:
        """Move the branch to `commit` if it is at `parent`."""
        if await self.tip() != parent:
            return
        await self.require_clear(parent, commit)
        if (git := await self._checkout()) is None:
            await self.origin.set_refs({self._ref: commit}, expected={self._ref: parent})
            return
        # One process moves the files and the ref, and finishes by itself if the daemon is killed.
        with anyio.CancelScope(shield=True):
            try:
                merge = git.as_user(hooks=False).with_variables(GIT_REFLOG_ACTION="piewf land")
                await merge("merge", *_FAST_FORWARD, "--no-verify-signatures", commit)
            except WorkflowError:
                await _undo_half_a_move(git, parent, commit)
                raise
            await anyio.to_thread.run_sync(sync_file_systems, Path(git.cwd), self.origin.common)

    async def _repair(self, parent: str, commit: str) -> None:
        """Clear up after a fast-forward that was killed, or whose files a power cut has emptied."""
        git = await self._checkout()
        own = await Origin.locate(git, self.origin.locks) if git else self.origin
        for git_dir in {own.git_dir, own.common}:
            await anyio.to_thread.run_sync(remove_stale_locks, own.root, git_dir, self.name)
        if git:
            await _undo_half_a_move(git, parent, commit)

    async def _checkout(self) -> Git | None:
        """Return a runner for the checkout that has the branch, if one does."""
        line = await self.origin.git.fields("for-each-ref", "--format=%(worktreepath)%00", self._ref)
        exists = line and line[0] and await anyio.Path(line[0], ".git").exists()
        return replace(self.origin.git, cwd=line[0]) if exists else None

    def _is_being_rebased(self) -> bool:
        common = self.origin.common
        names = (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name"))
        return any(os.fsdecode(each.read_bytes()).strip() == self._ref for each in names)


async def _changes(git: Git, before: str, after: str) -> list[Change]:
    return list((await differences(git, [(before, after)]))[before, after].values())


async def _edited(git: Git) -> set[str]:
    """List the tracked files that differ from HEAD, in the index or on disk."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=all")
    return {each[3:] for each in await git.fields("status", *options)}


async def _in_the_way(git: Git, tip: str, commit: str, conflicts: Sequence[str]) -> list[str]:
    """List the edited, untracked and ignored files that a move to `commit` would overwrite."""
    changes, edited = await _changes(git, tip, commit), await _edited(git)
    added = [new.path for old, new in changes if old.mode == ABSENT and new.mode != GITLINK]
    removed = {old.path for old, new in changes if new.mode == ABSENT}
    occupied = await anyio.to_thread.run_sync(_occupied, Path(git.cwd), added, removed)
    return sorted(edited.intersection([*conflicts, *(new.path for _, new in changes)]).union(occupied))


def _occupied(root: Path, added: list[str], removed: Collection[str]) -> list[str]:
    """List what stands at the place of a new file or of one of its folders, and is not removed first. This blocks."""
    emptied = {str(folder) for each in removed for folder in PurePosixPath(each).parents}
    folders = {str(folder) for each in added for folder in PurePosixPath(each).parents}
    found = [each for each in folders if (root / each).is_symlink() or (root / each).is_file()]
    found += (each for each in added if each not in emptied and os.path.lexists(root / each))
    return [each for each in found if not any(str(it) in removed for it in (each, *PurePosixPath(each).parents))]


async def _undo_half_a_move(git: Git, parent: str, commit: str) -> None:
    """Give the files that differ between two commits the version that HEAD has, if HEAD is at one of the two.

    Only a file that is missing, empty or as in either commit is touched, since any other holds a person's edit.
    """
    if (head := await git("rev-parse", "HEAD")) not in (parent, commit):
        return
    root, edited = Path(git.cwd), await _edited(git)
    changes = await _changes(git, head, commit if head == parent else parent)
    changes = [(own, other) for own, other in changes if own.path in edited or own.mode == ABSENT]
    changes = [each for each in changes if GITLINK not in (each[0].mode, each[1].mode)]
    whole = await _unchanged(git, [own for own, _ in changes]) | await _unchanged(git, [it for _, it in changes])
    ours = await anyio.to_thread.run_sync(
        lambda: [own for own, _ in changes if own.path in whole or _holds_nothing(root / own.path)]
    )
    await anyio.to_thread.run_sync(_remove, root, [each.path for each in ours if each.mode == ABSENT])
    await set_entries(git, sorted((it for it in ours if it.path in edited), key=lambda each: each.mode != ABSENT))
    if kept := "".join(f"{each.path}\0" for each in ours if each.mode != ABSENT):
        await git.with_input(kept, "checkout-index", "--force", "--index", "-z", "--stdin")


async def _unchanged(git: Git, versions: list[Entry]) -> set[str]:
    """List the files that are on disk in those versions."""
    if not (versions := [each for each in versions if each.mode != ABSENT]):
        return set()
    async with anyio.TemporaryDirectory() as folder:
        git = git.with_variables(GIT_INDEX_FILE=f"{folder}/index")
        await set_entries(git, versions)
        await git("update-index", "-q", "--refresh")
        return {each.path for each in versions} - set(await git.fields("diff-files", "--name-only", "-z"))


def _holds_nothing(path: Path) -> bool:
    """Tell whether a file is missing or empty, as git leaves one that it is writing. This blocks."""
    try:
        found = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return True
    return stat.S_ISREG(found.st_mode) and not found.st_size


def _remove(root: Path, files: list[str]) -> None:
    """Remove those files that exist, and the folders that this leaves empty. This blocks."""
    for file in filter(os.path.lexists, (root / each for each in files)):
        file.unlink()
        for folder in file.parents:
            if any(folder.iterdir()):
                break
            folder.rmdir()
