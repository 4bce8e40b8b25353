"""Commits the files of a worktree.

A command may leave git in any state, so the commit is made from the files alone, in a scratch index. HEAD and the real
index are updated only when that interrupts no merge or rebase.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.workspaces import staging
from piewfd.workspaces.repository import GITLINK, MERGE_STATE, SEQUENCE_STATE, Repository
from piewfd.workspaces.staging import ScratchIndex, Status, read_status, update_index

# In `git ls-files -v --stage`: an entry that is flagged as unchanged or skipped, or that is a gitlink.
_UNUSUAL_ENTRY = re.compile(rb"\0(?:([a-zS]) \d+|. (160000)) [^\t]*\t([^\0]*)")
_LOCK_TRIES = 4
_LOCK_SECONDS = 0.05


@dataclass(frozen=True)
class Snapshot:
    """A commit of a repository's files, and the state that git is in."""

    commit: str
    head: str
    """HEAD after the commit. It differs from `commit` if HEAD was not moved."""
    status: Status
    """The result of `git status` before the commit."""
    is_busy: bool
    """Whether a merge, a rebase or a bisection is in progress."""
    nested: Sequence[str] = ()
    """The untracked repositories whose files the commit includes."""
    unreadable: Sequence[str] = ()
    """The files that were left out because they could not be read."""
    parents: Sequence[str] = ()
    """HEAD and the commits that were being merged, if there were edits to commit on top of them."""


async def snapshot(repository: Repository, message: str, tip: str) -> Snapshot:
    """Commit the files, and leave HEAD and the index alone. `tip` is their last recorded commit."""
    return await _Committer(repository, message, tip).make(advance=False)


async def commit(
    repository: Repository, message: str, tip: str, *, is_last: bool = False, even_if_empty: bool = False
) -> Snapshot:
    """Commit the files and advance HEAD. During a conflict or a rebase HEAD stays where it is, unless `is_last`."""
    return await _Committer(repository, message, tip).make(advance=True, is_last=is_last, even_if_empty=even_if_empty)


class _Committer:
    """The steps that make one commit of a repository's files."""

    def __init__(self, repository: Repository, message: str, tip: str) -> None:
        self._repository, self._message, self._tip = repository, message, tip
        self._index = ScratchIndex(repository.git_dir)
        self._git = repository.git.with_variables(GIT_INDEX_FILE=self._index.path, GIT_OPTIONAL_LOCKS="1")

    async def make(self, *, advance: bool, is_last: bool = False, even_if_empty: bool = False) -> Snapshot:
        is_in_sequence, merging = await anyio.to_thread.run_sync(self._read_state)
        status = await self._status()
        is_busy, head = is_in_sequence or bool(status.conflicts), status.head or self._tip
        needs_commit = bool(merging) or (even_if_empty and head == self._tip)
        if status.head and status.is_clean and not needs_commit:
            return Snapshot(head, head, status, is_busy)
        advance = advance and (is_last or not is_busy)
        nested, unreadable = await self._stage(status, advance=advance)
        new_commit = await self._write(parents := [head, *merging], needs_commit=needs_commit)
        if advance and await self._advance(status, new_commit):
            head, merging = new_commit, []
        return Snapshot(new_commit, head, status, is_busy or bool(merging), nested, unreadable, parents)

    def _read_state(self) -> tuple[bool, list[str]]:
        """Tell whether a rebase or the like is in progress, and list the commits that are being merged. This blocks."""
        git_dir = self._repository.git_dir
        staging.remove_stale_locks(self._repository.root, git_dir, self._repository.branch)
        merge_head = git_dir / "MERGE_HEAD"
        is_merging = merge_head.is_file() and not merge_head.is_symlink()
        merging = merge_head.read_text(errors="replace").split() if is_merging else []
        return any((git_dir / name).exists() for name in SEQUENCE_STATE), merging

    async def _status(self) -> Status:
        """Read the status in a copy of the index, or in a new one if a command has removed or damaged that."""
        git, index, pathspec = self._git, self._index, self._repository.pathspec
        is_unchanged, exists = await anyio.to_thread.run_sync(lambda: (index.is_current(), index.copy()))
        try:
            status = await read_status(git, pathspec) if exists else None
        except WorkflowError as error:
            if "index" not in error.failure.message.partition("\n")[2]:
                raise
            status = None
        if status is None:
            await anyio.to_thread.run_sync(index.discard)
            head = await git.maybe("rev-parse", "--verify", "--quiet", "HEAD")
            await git("reset", "--quiet", head or self._tip, "--", ".")
        if status is None or (not is_unchanged and await self._unhide_files()):
            status = await read_status(git, pathspec)
        await anyio.to_thread.run_sync(index.install_if_refreshed)
        return status

    async def _unhide_files(self) -> bool:
        """Undo index entries that hide files, so that no tested code goes uncommitted. Return whether any did.

        An assume-unchanged or skip-worktree flag hides a file's edits, and `git add` of a nested repository stages only
        the ID of its commit.
        """
        git, repository = self._git, self._repository
        entries = _UNUSUAL_ENTRY.findall(b"\0" + await git.bytes("ls-files", "-v", "--stage", "-z"))
        unusual = {os.fsdecode(path): flag or mode for flag, mode, path in entries}
        is_sparse = b"S" in unusual.values() and await git.maybe("config", "--bool", "core.sparseCheckout") == "true"
        gitlinks = {path for path, kind in unusual.items() if kind == GITLINK.encode()}
        flagged = [path for path, kind in unusual.items() if not (is_sparse and kind == b"S")]
        flagged = [path for path in flagged if path not in gitlinks and path not in repository.unrecorded]
        undeclared = gitlinks - {*await git.submodule_paths()} if gitlinks else set()
        nested = [path for path in undeclared if await anyio.Path(repository.root, path, ".git").exists()]
        await update_index(git, flagged, "--no-assume-unchanged")
        await update_index(git, flagged, "--no-skip-worktree")
        await update_index(git, nested, "--force-remove")
        return bool(flagged or nested)

    async def _stage(self, status: Status, *, advance: bool) -> tuple[list[str], list[str]]:
        """Stage all changes. Return the nested repositories among them, and the files that cannot be read."""
        repository = self._repository
        untracked, nested = await staging.list_untracked(self._git, status, repository.pathspec)
        gitlinks = await self._commit_submodules(status, advance=advance)

        def choose() -> tuple[list[str], list[str]]:
            paths = [each for each in status.unstaged if each not in gitlinks]
            paths += [each for each in untracked if not repository.is_unrecorded(each)]
            denied = [each for each in paths if _is_unreadable(f"{repository.root}/{each}")]
            return list(dict.fromkeys(paths).keys() - denied if denied else paths), denied

        paths, unreadable = await anyio.to_thread.run_sync(choose)
        await staging.stage(self._git, paths)
        await staging.set_entries(self._git, [(GITLINK, gitlink, path) for path, gitlink in gitlinks.items()])
        return nested, unreadable

    async def _commit_submodules(self, status: Status, *, advance: bool) -> dict[str, str]:
        """Commit the files of each changed submodule, and return the commit that its entry should name."""
        gitlinks, before = {}, await self._repository.gitlinks(self._tip) if status.submodules else {}
        for path, staged, has_edits in status.submodules:
            if submodule := await self._repository.submodule(path):
                head, gitlinks[path] = await submodule.git("rev-parse", "HEAD"), staged
                if has_edits or head != before.get(path):
                    gitlinks[path] = (await _Committer(submodule, self._message, head).make(advance=advance)).commit
                elif advance:  # A merge has moved the entry, and git does not move the submodule with it.
                    await submodule.git.maybe("checkout", "--quiet", "--detach", staged)
        return gitlinks

    async def _write(self, parents: list[str], *, needs_commit: bool) -> str:
        """Commit the scratch index, or return HEAD or the tip if one of them already has that content."""
        tree, head, tip = await staging.write_tree(self._git), parents[0], self._tip
        known = await self._git("rev-parse", f"{head}^{{tree}}", f"{tip}^{{tree}}", f"{tip}^@")
        head_tree, tip_tree, *tip_parents = known.split()
        if tree == head_tree and not needs_commit:
            return head
        if (tree, parents) == (tip_tree, tip_parents):  # An earlier commit had these files, but could not move HEAD.
            return tip
        return await self._git.commit_tree(tree, parents, self._message)

    async def _advance(self, status: Status, to: str) -> bool:
        """Move HEAD and the index to a commit. Return False if another git has the lock: a later commit catches up."""
        for _ in range(_LOCK_TRIES):
            if await anyio.to_thread.run_sync(self._index.lock):
                break
            await anyio.sleep(_LOCK_SECONDS)
        else:
            return False
        has_moved = False
        try:
            has_moved = await self._git.maybe("update-ref", "-m", "piewf", "HEAD", to, status.head or "") is not None
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(partial(self._unlock, has_moved=has_moved))
        return has_moved

    def _unlock(self, *, has_moved: bool) -> None:
        for name in MERGE_STATE if has_moved else ():
            (self._repository.git_dir / name).unlink(missing_ok=True)
        self._index.unlock(install=has_moved)


def _is_unreadable(path: str) -> bool:
    return not os.access(path, os.R_OK, follow_symlinks=False) and os.path.lexists(path)
