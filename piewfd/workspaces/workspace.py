"""Joins a worktree's record in the log to its repository on disk, and checks out and merges commits there.

A worktree is only a cache of commits that are safe in the user's repository, so it can always be created again.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from piewf_protocol.events import Worktree
from piewfd.system.files import make_folder, printable, remove_tree, replace_file
from piewfd.workspaces.changes import merge_commits
from piewfd.workspaces.creation import UserConfig, create_git_dir, format_config, is_private, write_hook_stubs
from piewfd.workspaces.git import Git
from piewfd.workspaces.names import backup_refs
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.publishing import Publisher, Warn
from piewfd.workspaces.repository import SEQUENCE_STATE, Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import exclude_pathspec

Health = Literal["sound", "missing", "suspect", "not_private"]
"""A worktree is `suspect` if the power failed while it was in use. One that is `not_private` has its files, but its
`.git` was removed by a command or belongs to a linked worktree."""


def health_of(root: str) -> Health:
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
    root, signed = Path(worktree.root), git.with_author(worktree.author_name, worktree.author_email)
    pathspec = exclude_pathspec(worktree.excluded)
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


async def check_out(repository: Repository, commit: str) -> list[str]:
    """Reset HEAD and the tracked files to `commit`. Return the submodules that could not be updated."""
    await repository.git("reset", "--quiet", "--hard", commit)
    return await update_submodules(repository, commit)


async def switch_to(repository: Repository, commit: str) -> None:
    """Move HEAD and the files to `commit`. The set-up command's edits stay, except in the files that this changes."""
    changed = await repository.git.fields("diff-tree", "-r", "--name-only", "--diff-filter=a", "-z", "HEAD", commit)
    if blocking := [f":(literal){path}" for path in changed if path in repository.unrecorded]:
        await repository.git("checkout", "--quiet", "HEAD", "--", *blocking)
    await repository.git("reset", "--quiet", "--keep", commit)
    await update_submodules(repository, commit)


async def merge(repository: Repository, commit: str, subject: str) -> list[str]:
    """Merge `commit` into HEAD, and return the files that conflict. If there are any, nothing is changed."""
    git = repository.git
    if not await git.is_ancestor("HEAD", commit):
        tree, conflicts = await merge_commits(git, "HEAD", commit)
        if conflicts:
            return conflicts
        commit = await git.commit_tree(tree, ["HEAD", commit], subject)
    await switch_to(repository, commit)
    return []


async def abandon_work_in_progress(repository: Repository) -> None:
    """Discard the state of a rebase or a bisection, and put HEAD back on the run's branch."""
    for name in SEQUENCE_STATE:
        await anyio.to_thread.run_sync(remove_tree, repository.git_dir / name)
    await repository.git("symbolic-ref", "HEAD", f"refs/heads/{repository.branch}")


async def update_submodules(repository: Repository, commit: str) -> list[str]:
    """Check out submodules from the user's copies, with no network. Return those whose commit is missing."""
    missing = []
    for path, gitlink in (await repository.gitlinks(commit)).items():
        submodule = await repository.submodule(path)
        if not submodule and (planned := await planned_submodule(repository, path)):
            assert planned.origin
            if not await planned.origin.git.has_commit(gitlink):
                missing.append(path)
                continue
            await create_git_dir(submodule := planned, gitlink)
        if submodule and await submodule.git.has_commit(gitlink):
            missing += [f"{path}/{each}" for each in await check_out(submodule, gitlink)]
        elif submodule:
            missing.append(path)
    return missing


async def planned_submodule(parent: Repository, path: str) -> Repository | None:
    """Describe a submodule's repository without creating it. Return None unless the user has it checked out."""
    root, origin = parent.root / path, await parent.origin.submodule(path) if parent.origin else None
    if origin is None or await anyio.Path(root).resolve() != root:
        return None
    return Repository(parent.runner, root, root / ".git", parent.sidecar.of_submodule(path), origin)


async def unchecked_submodules_with_files(repository: Repository, commit: str) -> list[str]:
    """List the submodules that have files but are not checked out, so that git does not look into them."""
    folders = {path: repository.root / path for path in await repository.gitlinks(commit)}

    def find() -> list[str]:
        return [path for path, folder in folders.items() if any(folder.glob("*")) and not (folder / ".git").exists()]

    return await anyio.to_thread.run_sync(find) if folders else []
