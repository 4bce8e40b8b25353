"""One worktree on disk: a private repository, and the daemon's files beside it.

A worktree is a cache of commits that are safe in the user's repository, so it can always be made again.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio
import psutil

from piewf_protocol.events import Worktree
from piewfd.system.files import make_folder, printable, remove_tree, replace_file, sync_files
from piewfd.system.linux import sync_file_systems
from piewfd.workspaces.config import UserConfig, format_config
from piewfd.workspaces.creation import create_git_dir, is_private, write_included_config
from piewfd.workspaces.exclusions import exclude, without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import Sidecar, backup_refs, branch_prefix
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.publishing import Publisher, Warn
from piewfd.workspaces.refs import note_copied_refs
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.staging import all_but

Condition = Literal["sound", "missing", "suspect", "not_private"]
"""A worktree is `suspect` if the power failed while it was in use. One that is `not_private` has its files, but a
command has removed its `.git`, or that is a linked worktree's."""


def condition_of(root: str) -> Condition:
    """Blocks."""
    if not Path(root).is_dir():
        return "missing"
    if Sidecar(root).suspect.exists():
        return "suspect"
    return "sound" if is_private(Path(root)) else "not_private"


def mark_suspect(root: str) -> None:
    """Have the worktree rebuilt before its next use, by whichever run. Blocks."""
    sidecar = Sidecar(root)
    make_folder(sidecar.folder)
    sidecar.suspect.touch()
    sync_files(sidecar.folder)


def remove_locks_after_boot(worktrees: Path, roots: Iterable[str], run_ids: Iterable[str]) -> None:
    """Remove the locks that a power cut has left in the user's repository, where they would stop `git gc`. Blocks.

    `worktrees` is a run's folder of them, which may hold one that was not logged yet.
    """
    sidecars = [*map(Sidecar, roots), *map(Sidecar, worktrees.glob("[!.]*"))]
    for common in {each.origin.resolve() for each in sidecars if each.origin.exists()}:
        for run_id in set(run_ids):
            for pattern in (f"refs/**/{run_id[:8]}*/**/*.lock", f"modules/**/{branch_prefix(run_id)}/*.lock"):
                for lock in common.glob(pattern):
                    lock.unlink(missing_ok=True)
        for lock in (common / "packed-refs.lock", common / "reftable" / "tables.list.lock"):
            with suppress(FileNotFoundError):
                if lock.stat().st_mtime < psutil.boot_time():  # these are shared, so a newer one may be in use
                    lock.unlink()


@dataclass(frozen=True)
class Workspace:
    """Whoever uses one holds the worktree's lock."""

    worktree: Worktree
    origin: Origin
    repository: Repository
    warn: Warn

    @classmethod
    def at(cls, worktree: Worktree, origin: Origin, git: Git, warn: Warn) -> "Workspace":
        root, signed = Path(worktree.root), git.signed(worktree.author_name, worktree.author_email)
        sidecar, pathspec = Sidecar(root).folder, all_but(worktree.excluded)
        repository = Repository(signed, root, root / ".git", sidecar, origin, worktree.branch, pathspec)
        return cls(worktree, origin, repository, warn)

    @property
    def publisher(self) -> Publisher:
        return Publisher(self.repository, self.origin, self.worktree.branch, self.warn)

    def clear(self) -> None:
        """Remove the files and all that is known of them, and leave an empty folder. Blocks."""
        sidecar = Sidecar(self.worktree.root)
        self.origin.unlink_worktree(self.repository.root)
        remove_tree(self.repository.root)
        for entry in sidecar.folder.glob("*"):
            if entry.is_dir() and not entry.is_symlink():
                remove_tree(entry)
            elif entry.name not in ("claimed", "protected"):  # those are about the branch
                entry.unlink()
        make_folder(self.repository.root.parent)
        self.repository.root.mkdir()

    def mark_sound(self) -> None:
        """End the suspicion, once the rebuilt files are on disk. Blocks."""
        sidecar = Sidecar(self.worktree.root)
        sync_file_systems(sidecar.folder)
        sidecar.suspect.unlink()

    async def renew_git_dir(self, head: str) -> None:
        """Make `.git` anew, around whatever files there are."""
        sidecar, repository = Sidecar(self.worktree.root), self.repository
        refs = await create_git_dir(self.origin, repository.root, sidecar.folder, self.worktree.branch, head)
        config = await UserConfig.read(self.origin)

        def write() -> None:
            note_copied_refs(sidecar.folder, refs)
            replace_file(sidecar.global_config, format_config(config.global_))
            sidecar.origin.unlink(missing_ok=True)
            sidecar.origin.symlink_to(self.origin.common)

        await anyio.to_thread.run_sync(write)

    async def take_up(self) -> None:
        """Prepare for a run's first use: the user may have mended their configuration, and a git may have died."""
        config = await UserConfig.read(self.origin)
        await anyio.to_thread.run_sync(write_included_config, self.repository.sidecar, config)
        await anyio.to_thread.run_sync(self.origin.remove_locks, self.worktree.branch)

    async def check_out(self, commit: str) -> None:
        for path in await self.repository.check_out(commit):
            self.warn(
                f"The submodule {printable(path)} is not checked out in the worktree {self.worktree.name!r}, since "
                "your copy lacks its commit. `git submodule update` in your checkout fetches that."
            )
        await anyio.Path(self.worktree.cwd).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder

    async def adopt_files(self) -> None:
        """Finish a new `.git` that was made around existing files."""
        if not await anyio.Path(self.repository.git_dir, "index").exists():
            await self.repository.git("reset", "--quiet")
        await self.repository.renew_submodules("HEAD")
        await exclude(self.repository, [])

    async def restore(self, head: str, files: str) -> str | None:
        """Put HEAD at `head`, and the files of the commit `files` in place of those that are there.

        What differed is backed up, and the ref is returned. Files that are never committed stay.
        """
        repository = await without_setup(self.repository)
        git, found = repository.git, (await repository.snapshot("Keep the files found after a power cut", head)).commit
        if len(set((await git("rev-parse", f"{found}^{{tree}}", f"{files}^{{tree}}")).split())) == 1:
            return None
        backup = await self.back_up(found)
        await git("reset", "--quiet", found)
        await git("read-tree", "-m", "-u", found, files)
        await repository.update_submodules(files)
        await git("reset", "--quiet", head)
        return backup

    async def back_up(self, commit: str) -> str:
        """Keep a commit in the user's repository. The ref is named by it, so doing this twice overwrites nothing."""
        await self.publisher.send(commit, self.worktree.tip)
        ref = f"{backups_of(self.worktree)}/{commit[:12]}"
        await self.origin.set_refs({ref: commit})
        return ref


def backups_of(worktree: Worktree) -> str:
    return f"{backup_refs(worktree.owner)}/{Path(worktree.root).name}"
