"""Reads a checkout's status, and stages its changes in a scratch index."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from piewfd.system.files import file_version, printable
from piewfd.workspaces.git import Git

_PLACEHOLDER = ".piewf-placeholder"


class ChangedSubmodule(NamedTuple):
    path: str
    staged_commit: str
    """The commit that the index names."""
    has_edits: bool


@dataclass
class Status:
    """What `git status` reports. Paths start at the checkout's root."""

    head: str | None = None
    """None before the first commit."""
    branch: str | None = None
    """None on a detached HEAD."""
    has_staged: bool = False
    unstaged: list[str] = field(default_factory=list)
    """The tracked paths that differ from the index. They include `conflicts` and `submodules`."""
    conflicts: list[str] = field(default_factory=list)
    submodules: list[ChangedSubmodule] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)
    """A folder stands for its files, and ends in a slash."""

    @property
    def is_clean(self) -> bool:
        return not (self.has_staged or self.unstaged or self.untracked)


def exclude_pathspec(globs: Iterable[str]) -> list[str]:
    """Build the pathspec that excludes `globs`. With none it is empty, which lets git use its untracked cache."""
    return [f":(top,exclude,glob){each}" for each in globs]


def is_covered(path: str, paths: Collection[str]) -> bool:
    """Tell whether `paths` has this path or a folder above it."""
    while path and path not in paths:
        path = path.rpartition("/")[0]
    return bool(path)


async def read_status(git: Git, pathspec: Sequence[str] = (), *, ignoring: Literal["none", "dirty"] = "none") -> Status:
    """Run `git status` at the checkout's root. `ignoring` is as for `--ignore-submodules`."""
    options = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=normal")
    status = Status()
    for line in await git.fields("status", *options, f"--ignore-submodules={ignoring}", "--", *pathspec):
        match line.split(" ", {"1": 8, "u": 10, "?": 1}.get(line[0], 2)):
            case ["#", "branch.oid", commit] if commit != "(initial)":
                status.head = commit
            case ["#", "branch.head", branch] if branch != "(detached)":
                status.branch = printable(branch)
            case ["1", changes, submodule, _, _, mode, _, staged, path]:
                status.has_staged |= changes[0] != "."
                if changes[1] != ".":
                    status.unstaged.append(path)
                    if submodule[0] == "S" and mode == "160000":
                        status.submodules.append(ChangedSubmodule(path, staged, submodule[2:] != ".."))
            case ["u", *_, path]:
                status.unstaged.append(path)
                status.conflicts.append(path)
            case ["?", path]:
                status.untracked.append(path)
    return status


async def list_untracked(
    git: Git, status: Status, pathspec: Sequence[str] = (), *, ignored: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """List the untracked files one by one, and the untracked repositories that some lie in. This edits the index.

    Git looks into a nested repository only if the index has an entry there. So pass a scratch index, which
    gains a placeholder for each. The placeholders are among the files, and staging them removes them again.
    """
    if not ignored and not any(each.endswith("/") for each in status.untracked):
        return status.untracked, []
    options = ("--others", "--exclude-standard", "-z", *(f"--exclude={pattern}" for pattern in ignored))
    repositories = list[str]()
    while True:
        listed = await git.fields("ls-files", *options, "--", *pathspec)
        if not (found := [each for each in listed if each.endswith("/") and each not in repositories]):
            files = [each for each in listed if not each.endswith("/")]
            return [*files, *(each + _PLACEHOLDER for each in repositories)], repositories
        empty = await git("hash-object", "-t", "blob", os.devnull)
        await set_entries(git, [("100644", empty, each + _PLACEHOLDER) for each in found])
        repositories += found


async def stage(git: Git, paths: Sequence[str]) -> None:
    """Stage those paths. Unlike `git add`, this takes any number of paths, and ones outside a sparse checkout."""
    await update_index(git, paths, "--add", "--remove", "--replace")


async def update_index(git: Git, paths: Sequence[str], *options: str) -> None:
    """Run `git update-index` on any number of paths."""
    if paths:
        await git.with_input("".join(f"{path}\0" for path in paths), "update-index", *options, "-z", "--stdin")


async def set_entries(git: Git, entries: Sequence[tuple[str, str, str]]) -> None:
    """Put entries in the index, each as its mode, object and path. The mode 0 removes one."""
    if entries:
        lines = "".join(f"{mode} {name}\t{path}\0" for mode, name, path in entries)
        await git.with_input(lines, "update-index", "--add", "--replace", "-z", "--index-info")


async def write_tree(git: Git) -> str:
    return await git("write-tree", "--missing-ok")  # Otherwise a partial clone would fetch every blob.


class ScratchIndex:
    """A scratch copy of a worktree's git index, so that the daemon need not rely on the real one. Methods block."""

    def __init__(self, git_dir: Path) -> None:
        self.path = git_dir / "piewf-index"
        self._real, self._lock = git_dir / "index", git_dir / "index.lock"
        self._copied: tuple[int, int] | None = None

    def is_current(self) -> bool:
        """Tell whether the real index is still the same file as the copy, so that no command has changed it."""
        return file_version(self.path) == file_version(self._real)

    def copy(self) -> bool:
        """Copy the real index, or return False if there is none. A hard link will do, since git replaces the file."""
        self.discard()
        with suppress(FileNotFoundError):
            os.link(self._real, self.path, follow_symlinks=False)
        self._copied = file_version(self.path)
        return self._copied is not None

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.path.with_suffix(".lock").unlink(missing_ok=True)

    def lock(self) -> bool:
        """Take git's lock on the real index, or return False if another git has it."""
        try:
            os.link(self.path, self._lock)
        except FileExistsError:
            return False
        return True

    def unlock(self, *, install: bool) -> None:
        """Release the lock. With `install`, the copy becomes the real index."""
        if install:
            self._lock.replace(self._real)
        self._lock.unlink(missing_ok=True)

    def install(self) -> None:
        """Make the copy the real index, even if that is locked."""
        self.path.replace(self._real)

    def install_if_refreshed(self) -> None:
        """Install the file times that `git status` has refreshed, so that it need not read those files again."""
        if file_version(self.path) not in (self._copied, None) and self.lock():
            self.unlock(install=file_version(self._real) == self._copied)


def remove_stale_locks(root: Path, git_dir: Path, branch: str | None) -> None:
    """Remove the locks that a killed git has left, unless a git process is running in `root`. This blocks."""
    names = ("index", "HEAD", "packed-refs", "config", f"refs/heads/{branch}")
    locks = [lock for name in names if (lock := git_dir / f"{name}.lock").exists()]
    if locks and not any(_is_git_in(root, process) for process in psutil.process_iter()):
        for lock in locks:
            if lock.resolve().is_relative_to(git_dir):
                lock.unlink(missing_ok=True)


def _is_git_in(root: Path, process: psutil.Process) -> bool:
    try:
        return process.name() == "git" and Path(process.cwd()).is_relative_to(root)
    except psutil.Error:
        return False
