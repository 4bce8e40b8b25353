"""A scratch copy of a private repository's index, so that the daemon never depends on the real one or its lock."""

import os
from contextlib import suppress
from pathlib import Path

import psutil


class ScratchIndex:
    """Its methods block."""

    def __init__(self, git_dir: Path) -> None:
        self.path = git_dir / "piewf-index"
        self._real, self._lock = git_dir / "index", git_dir / "index.lock"
        self._copied: tuple[int, int] | None = None

    def is_current(self) -> bool:
        """Tell whether the real index is still the one that the last copy was made from, or became."""
        return _version(self.path) == _version(self._real)

    def copy(self) -> bool:
        """Copy the real index, or return False if there is none. A link is enough, since git replaces the file."""
        self.discard()
        with suppress(FileNotFoundError):
            os.link(self._real, self.path, follow_symlinks=False)
        self._copied = _version(self.path)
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
        """Hand back what `git status` has learnt, without which it would read every touched file again next time."""
        if _version(self.path) not in (self._copied, None) and self.lock():
            self.unlock(install=_version(self._real) == self._copied)


def remove_stale_locks(root: Path, git_dir: Path, branch: str | None) -> None:
    """Remove the locks that a killed git has left, unless some git is at work in `root`. Blocks."""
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


def _version(file: Path) -> tuple[int, int] | None:
    try:
        found = file.lstat()
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_mtime_ns
