"""Commits the user's checkout as it is now, without touching its files, its index or its branch."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from piewf_protocol.events import BaseCommit
from piewfd.system.files import make_folder, replace_file
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.staging import Status, list_untracked, read_status, set_entries, stage, write_tree

SNAPSHOT_SUBJECT = "Snapshot the uncommitted work of the launch folder"
_VENV_FILE = "/pyvenv.cfg"


class Snapshots:
    """Snapshots of the user's checkout. Their objects stay in `folder` until a worktree is made from one."""

    def __init__(self, origin: Origin, folder: Path, store: Path) -> None:
        self.origin, self._folder = origin, folder
        is_inside = origin.root in store.parents
        self._pathspec = [f":(top,exclude,literal){store.relative_to(origin.root)}"] if is_inside else []
        self._last: tuple[object, BaseCommit] | None = None

    def prepare(self) -> None:
        """Create the folder for the snapshots' objects. This blocks."""
        if not (alternates := self._folder / "objects" / "info" / "alternates").exists():
            make_folder(alternates.parent)
            replace_file(alternates, bytes(self.origin.common / "objects") + b"\n", durable=True)

    async def take(self, git: Git) -> BaseCommit:
        """Return HEAD if the checkout is clean, or else a commit on top of it with the untracked files too.

        Ignored files, `node_modules` and virtual environments are left out. Nothing is hashed again if nothing changed.
        """
        status = await read_status(git, self._pathspec, ignoring="dirty")
        if status.head and status.is_clean:
            return BaseCommit(status.head, status.head, status.branch)
        git = self._scratch(git)
        await anyio.to_thread.run_sync(_copy_index, self.origin.git_dir, self._folder)
        untracked = await self._untracked(git, status)
        paths = [*status.unstaged, *untracked]
        version = status, await anyio.to_thread.run_sync(_versions, self.origin, paths, status.has_staged)
        if self._last is None or self._last[0] != version:
            for group in (status.unstaged, untracked):
                await stage(git, group)
                await anyio.to_thread.run_sync(_postdate_index, self._folder / "index")
            self._last = version, await self._commit(git, status.head, status.branch)
        return self._last[1]

    async def apply_changes(self, git: Git, onto: BaseCommit, since: BaseCommit | None, now: BaseCommit) -> BaseCommit:
        """Apply to `onto` the changes to the checkout between the snapshots `since` and `now`.

        If the user switched branches in between, only uncommitted files count, since the rest came with that branch.
        """
        git = self._scratch(git)
        changed = await _changes(git, (since or onto).commit, now.commit)
        if since is None or since.branch != now.branch:
            uncommitted = await _changes(git, now.head or now.commit, now.commit)
            changed = {path: entry for path, entry in changed.items() if path in uncommitted}
        if not changed:
            return onto
        await anyio.Path(self._folder, "index.lock").unlink(missing_ok=True)
        await git("read-tree", onto.commit)
        await set_entries(git, [(mode, name, path) for path, (mode, name) in changed.items()])
        return await self._commit(git, onto.head, onto.branch)

    async def publish(self, git: Git, base: BaseCommit) -> None:
        """Copy a snapshot's objects to the user's repository."""
        await self.origin.receive(self._scratch(git), self._folder, base.commit, base.head, None)

    def _scratch(self, git: Git) -> Git:
        # Objects are synced because git would trust an empty one after a power cut. One flush serves them all.
        settings = ("core.fsync=loose-object,pack", "core.fsyncMethod=batch", "core.splitIndex=false")
        places = {"GIT_INDEX_FILE": self._folder / "index", "GIT_OBJECT_DIRECTORY": self._folder / "objects"}
        return replace(git, settings=settings).with_variables(**places)

    async def _untracked(self, git: Git, status: Status) -> list[str]:
        if not status.untracked:
            return []
        files, _ = await list_untracked(git, status, self._pathspec, ignored=["node_modules"])
        venvs = tuple(each.removesuffix(_VENV_FILE) + "/" for each in files if each.endswith(_VENV_FILE))
        return [each for each in files if not each.startswith(venvs)]

    async def _commit(self, git: Git, head: str | None, branch: str | None) -> BaseCommit:
        tree = await write_tree(git)
        if head and tree == await git("rev-parse", f"{head}^{{tree}}"):
            return BaseCommit(head, head, branch)
        return BaseCommit(await git.commit_tree(tree, [head] if head else [], SNAPSHOT_SUBJECT), head, branch)


def _copy_index(git_dir: Path, folder: Path) -> None:
    """Copy the user's index, if there is one, which spares git from hashing the unchanged files."""
    for name in ("index", "index.lock"):
        (folder / name).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.copy2(git_dir / "index", folder / "index")


def _postdate_index(index: Path) -> None:
    """Date the index an hour ahead. When git writes an index, it rereads every file that is not older than it."""
    with suppress(FileNotFoundError):
        os.utime(index, (0, time.time() + 3600))


def _versions(origin: Origin, paths: Sequence[str], with_index: bool) -> dict[str, object]:
    versions = dict[str, object]()
    for path in [*paths, str(origin.git_dir / "index")] if with_index else paths:
        with suppress(OSError):
            found = os.lstat(origin.root / path)
            versions[path] = found.st_ino, found.st_size, found.st_ctime_ns
    return versions


async def _changes(git: Git, before: str, after: str) -> dict[str, tuple[str, str]]:
    """List the paths that differ, each with its new mode and object."""
    fields = await git.fields("diff-tree", "-r", "-z", "--no-renames", before, after)
    return {path: (it.split()[1], it.split()[3]) for it, path in zip(fields[::2], fields[1::2], strict=True)}
