"""File helpers: size-limited reads of users' files, and atomic writes of ours. Call those that do I/O in a thread."""

import os
import re
import shutil
from contextlib import suppress
from itertools import chain
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError

TEXT_LIMIT = 4 * 1024 * 1024
MAX_NAMED = 10


class NotText(ValueError):
    """A file that cannot be read as text. The message is the cause, as a clause, and `fix` is the advice."""

    def __init__(self, cause: str, fix: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.fix, self.line = fix, line


class TooLarge(NotText):
    """A file that is larger than `TEXT_LIMIT`."""


def read_bounded(path: Path) -> bytes:
    """Read a regular file of at most `TEXT_LIMIT` bytes, or raise `NotText`."""
    if "\0" in str(path) or (path.exists() and not path.is_file()):  # A pipe or a device could block for ever.
        raise NotText("it is not a regular file", "Correct the path.")
    with path.open("rb") as file:
        content = file.read(TEXT_LIMIT + 1)
    if len(content) > TEXT_LIMIT:
        raise TooLarge("it is over 4 MB", "Keep data in files of its own.")
    return content


def read_utf8(path: Path) -> str:
    """Read a UTF-8 file as `read_bounded` does. A byte order mark is kept."""
    content = read_bounded(path)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise NotText("it is not UTF-8", "Save it as UTF-8.", content.count(b"\n", 0, error.start) + 1) from None


def normalize_text(text: str) -> str:
    """Remove a byte order mark, and convert all line endings to LF."""
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


def open_private(path: str | Path, flags: int) -> int:
    """Open a file that only its owner can read, as an `opener`. The umask stays, since commands inherit it."""
    return os.open(path, flags, 0o600)


def make_folder(folder: Path) -> None:
    """Create a folder like `mkdir -p`. Each new level is private, and is on disk on return."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def make_private_folder(folder: Path) -> None:
    """Create a folder in a shared place, and fail unless it belongs to this user alone."""
    make_folder(folder)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise WorkflowError(
            Code.CONFIG_ERROR, f"{folder} must be a folder that only you can use. Remove it, or `chmod 700` it."
        )


def make_runtime_folder(runtime: Path) -> None:
    """Create a runtime folder and its parent, and check that both are private."""
    make_private_folder(runtime.parent)
    make_private_folder(runtime)


def replace_file(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Write a file atomically, through a rename. With `durable`, sync its content to disk first."""
    temporary = path.with_name(f"{path.name}.tmp")
    with open(temporary, "wb", opener=open_private) as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    temporary.replace(path)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_files(*paths: Path) -> None:
    """Sync files or folders to disk, skipping those that do not exist."""
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            sync_folder(path)


def remove_tree(path: Path, *, ignore_errors: bool = True) -> None:
    """Remove a file, a link or a folder if it exists, including the read-only folders that builds leave."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for inner in chain([path], path.rglob("*")):
            with suppress(OSError):
                if inner.is_dir() and not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(path, ignore_errors=ignore_errors)


def file_version(path: Path) -> tuple[int, int] | None:
    """Return a value that changes when a file is replaced, or None if it does not exist."""
    with suppress(FileNotFoundError):
        found = path.lstat()
        return found.st_ino, found.st_mtime_ns  # An inode's number alone is soon reused.
    return None


def real_path(path: Path | str) -> Path:
    """Resolve a path. Unlike `Path.resolve`, this accepts a loop of links."""
    return Path(os.path.realpath(path))


def printable(text: str) -> str:
    """Replace the bytes of a file name that are not UTF-8, so that a message can be encoded."""
    return os.fsencode(text).decode(errors="replace")


def name_list(files: list[str]) -> str:
    """List the first few files, for a message."""
    names = (printable(each).replace("\n", "\\n") for each in files[:MAX_NAMED])
    return ", ".join(names) + (" and more" if len(files) > MAX_NAMED else "")


def project_folders(cwd: Path) -> list[Path]:
    """List `cwd` and its parents up to the repository's root. Files above the root may be someone else's."""
    ancestry = [cwd, *cwd.parents]
    root = next((folder for folder in ancestry if os.path.lexists(folder / ".git")), cwd)
    return ancestry[: ancestry.index(root) + 1]
