"""Turns a private repository's files into a commit.

A command may leave git in any state, so the commit is made from the files alone, in a scratch index. Git's own state
follows only when that disturbs nothing.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import anyio

from piewf_protocol.errors import WorkflowError
from piewfd.workspaces.index import ScratchIndex, remove_stale_locks
from piewfd.workspaces.repository import GITLINK, MERGE_STATE, SEQUENCE_STATE, Repository
from piewfd.workspaces.staging import Status, list_untracked, read_status, set_entries, stage, update_index, write_tree

# In `git ls-files -v --stage`: an entry that is flagged as unchanged or skipped, or that is a gitlink.
_UNUSUAL_ENTRY = re.compile(rb"\0(?:([a-zS]) \d+|. (160000)) [^\t]*\t([^\0]*)")
_LOCK_TRIES = 4
_LOCK_SECONDS = 0.05


@dataclass(frozen=True)
class Snapshot:
    """A commit of a repository's files, and the state that git is in."""

    commit: str
    head: str
    status: Status
    """As it was before the commit."""
    is_busy: bool
    """Whether a merge, a rebase or a bisection is in progress."""
    nested: Sequence[str] = ()
    """The untracked repositories whose files it includes."""
    unreadable: Sequence[str] = ()
    """The files that it had to leave out."""


async def snapshot(repository: Repository, message: str, tip: str) -> Snapshot:
    """Commit the files, and leave HEAD and the index alone. `tip` is their last recorded commit."""
    return await _Commit(repository, message, tip).make(advance=False)


async def commit(
    repository: Repository, message: str, tip: str, *, is_last: bool = False, even_if_empty: bool = False
) -> Snapshot:
    """Commit the files, and move HEAD on. A conflict or a rebase is left for the next command, unless `is_last`."""
    return await _Commit(repository, message, tip).make(advance=True, is_last=is_last, even_if_empty=even_if_empty)


class _Commit:
    def __init__(self, repository: Repository, message: str, tip: str) -> None:
        self._repository, self._message, self._tip = repository, message, tip
        self._index = ScratchIndex(repository.git_dir)
        self._git = repository.git.using(GIT_INDEX_FILE=self._index.path, GIT_OPTIONAL_LOCKS="1")

    async def make(self, *, advance: bool, is_last: bool = False, even_if_empty: bool = False) -> Snapshot:
        is_in_sequence, merging = await anyio.to_thread.run_sync(self._read_state)
        status = await self._status()
        is_busy, head = is_in_sequence or bool(status.conflicts), status.head or self._tip
        needs_commit = bool(merging) or (even_if_empty and head == self._tip)
        if status.head and status.is_clean and not needs_commit:
            return Snapshot(head, head, status, is_busy)
        advance = advance and (is_last or not is_busy)
        nested, unreadable = await self._stage(status, advance=advance)
        made = await self._write([head, *merging], needs_commit=needs_commit)
        if advance and await self._advance(status, made):
            head, merging = made, []
        return Snapshot(made, head, status, is_busy or bool(merging), nested, unreadable)

    def _read_state(self) -> tuple[bool, list[str]]:
        """Tell whether a rebase or the like is in progress, and list the commits that are being merged. Blocks."""
        git_dir = self._repository.git_dir
        remove_stale_locks(self._repository.root, git_dir, self._repository.branch)
        merge_head = git_dir / "MERGE_HEAD"
        is_merging = merge_head.is_file() and not merge_head.is_symlink()
        merging = merge_head.read_text(errors="replace").split() if is_merging else []
        return any((git_dir / name).exists() for name in SEQUENCE_STATE), merging

    async def _status(self) -> Status:
        """Read the status in a copy of the index, or in a new one if a command has removed or damaged that."""
        git, index, pathspec = self._git, self._index, self._repository.pathspec
        is_as_we_left_it, exists = await anyio.to_thread.run_sync(lambda: (index.is_current(), index.copy()))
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
        if status is None or (not is_as_we_left_it and await self._reveal_files()):
            status = await read_status(git, pathspec)
        await anyio.to_thread.run_sync(index.install_if_refreshed)
        return status

    async def _reveal_files(self) -> bool:
        """Undo what hides files from git, or a test could pass on code that no commit has. Return whether any did.

        A flag can hide a file's edits, and `git add` of a nested repository stages only the name of its commit.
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
        untracked, nested = await list_untracked(self._git, status, repository.pathspec)
        gitlinks = await self._commit_submodules(status, advance=advance)

        def choose() -> tuple[list[str], list[str]]:
            paths = [each for each in status.unstaged if each not in gitlinks]
            paths += [each for each in untracked if not repository.is_unrecorded(each)]
            denied = [each for each in paths if _is_unreadable(f"{repository.root}/{each}")]
            return list(dict.fromkeys(paths).keys() - denied if denied else paths), denied

        paths, unreadable = await anyio.to_thread.run_sync(choose)
        await stage(self._git, paths)
        await set_entries(self._git, [(GITLINK, gitlink, path) for path, gitlink in gitlinks.items()])
        return nested, unreadable

    async def _commit_submodules(self, status: Status, *, advance: bool) -> dict[str, str]:
        """Commit the files of each changed submodule, and return the commit that its entry should name."""
        gitlinks, before = {}, await self._repository.gitlinks(self._tip) if status.submodules else {}
        for path, staged, has_edits in status.submodules:
            if submodule := await self._repository.submodule(path):
                head, gitlinks[path] = await submodule.git("rev-parse", "HEAD"), staged
                if has_edits or head != before.get(path):
                    gitlinks[path] = (await _Commit(submodule, self._message, head).make(advance=advance)).commit
                elif advance:  # a merge has moved the entry, and git does not move the submodule with it
                    await submodule.git.maybe("checkout", "--quiet", "--detach", staged)
        return gitlinks

    async def _write(self, parents: list[str], *, needs_commit: bool) -> str:
        """Return a commit of the scratch index, which is a new one only if neither HEAD nor the tip will do."""
        tree, head, tip = await write_tree(self._git), parents[0], self._tip
        known = await self._git("rev-parse", f"{head}^{{tree}}", f"{tip}^{{tree}}", f"{tip}^@")
        head_tree, tip_tree, *tip_parents = known.split()
        if tree == head_tree and not needs_commit:
            return head
        if (tree, parents) == (tip_tree, tip_parents):  # it was recorded while HEAD had to stay
            return tip
        return await self._git.commit_tree(tree, parents, self._message)

    async def _advance(self, status: Status, to: str) -> bool:
        """Move HEAD and the index to a commit. If another git is in the way, the next commit makes up for it."""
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
