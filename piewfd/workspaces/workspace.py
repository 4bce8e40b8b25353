"""Joins a worktree's record in the log to its repository on disk.

A worktree is only a cache of commits that are safe in the user's repository, so it can always be created again.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from piewf_protocol.events import Worktree
from piewfd.system.files import make_folder, printable, remove_tree, replace_file
from piewfd.workspaces.checkouts import check_out
from piewfd.workspaces.config import UserConfig, format_config
from piewfd.workspaces.creation import is_private, write_hook_stubs
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import backup_refs
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.publishing import Publisher, Warn
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import all_but

Health = Literal["sound", "missing", "suspect", "not_private"]
"""A worktree is `suspect` if the power failed while it was in use. One that is `not_private` has its files, but its
`.git` was removed by a command or belongs to a linked worktree."""


def condition_of(root: str) -> Health:
    """Tell whether a worktree is usable, or what is wrong with it. This blocks."""
    sidecar = Sidecar.of(root)
    if not Path(root).is_dir():
        return "missing"
    if sidecar.suspect.exists():
        return "suspect"
    return "sound" if is_private(Path(root)) and not sidecar.earlier_git.exists() else "not_private"


def backups_of(worktree: Worktree) -> str:
    """Return the prefix of the refs that back up a worktree's files."""
    return f"{backup_refs(worktree.owner)}/{Path(worktree.root).name}"


def repository_of(worktree: Worktree, origin: Origin, git: Git) -> Repository:
    root, signed = Path(worktree.root), git.signed(worktree.author_name, worktree.author_email)
    pathspec = all_but(worktree.excluded)
    return Repository(signed, root, root / ".git", Sidecar.of(root), origin, worktree.branch, pathspec)


@dataclass(frozen=True)
class Workspace:
    """A worktree with its own repository and the user's. The caller must hold the worktree's lock."""

    worktree: Worktree
    origin: Origin
    repository: Repository
    warn: Warn

    @property
    def publisher(self) -> Publisher:
        return Publisher(self.repository, self.origin, self.worktree.branch, self.warn)

    def clear(self) -> None:
        """Remove the worktree's files and their records in the sidecar, and leave an empty folder. This blocks."""
        root = self.repository.root
        self.origin.unlink_worktree(root)
        remove_tree(root)
        self.repository.sidecar.clear()
        make_folder(root.parent)
        root.mkdir()

    async def refresh_config(self) -> None:
        """Copy the user's git configuration again, since they may have fixed it for a retry."""
        sidecar = self.repository.sidecar
        config = await UserConfig.read(self.origin, sidecar)
        await anyio.to_thread.run_sync(replace_file, sidecar.user_config, format_config(config.included))
        await anyio.to_thread.run_sync(write_hook_stubs, config)

    async def check_out(self, commit: str) -> None:
        """Check out a commit, and warn of each submodule that could not be updated."""
        for path in await check_out(self.repository, commit):
            self.warn(
                f"The submodule {printable(path)} is not checked out in the worktree {self.worktree.name!r}, since "
                "your copy lacks its commit. `git submodule update` in your checkout fetches that."
            )
        await anyio.Path(self.worktree.cwd).mkdir(parents=True, exist_ok=True)  # Git does not track empty folders.

    async def back_up(self, commit: str) -> str:
        """Save a commit in the user's repository, under a ref named after the commit, and return the ref."""
        await self.publisher.send(commit, self.worktree.tip)
        ref = f"{backups_of(self.worktree)}/{commit[:12]}"
        await self.origin.set_refs({ref: commit})
        return ref
