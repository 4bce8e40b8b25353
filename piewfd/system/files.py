"""People's files, read within bounds, and our own, written whole. Everything here blocks, so it runs on a thread."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError

TEXT_LIMIT = 4 * 1024 * 1024
MOST_NAMED = 10


class NotText(ValueError):
    """Its message is the cause, as a clause."""

    def __init__(self, cause: str, fix: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.fix, self.line = fix, line


class TooLarge(NotText):
    pass


def read_bounded(path: Path) -> bytes:
    if "\0" in str(path) or (path.exists() and not path.is_file()):  # a pipe or a device could keep us for ever
        raise NotText("it is not a regular file", "Correct the path.")
    with path.open("rb") as file:
        content = file.read(TEXT_LIMIT + 1)
    if len(content) > TEXT_LIMIT:
        raise TooLarge("it is over 4 MB", "Keep data in files of its own.")
    return content


def read_utf8(path: Path) -> str:
    """With its byte order mark, if it has one."""
    content = read_bounded(path)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise NotText("it is not UTF-8", "Save it as UTF-8.", content.count(b"\n", 0, error.start) + 1) from None


def plain(text: str) -> str:
    """Without what an editor adds: a byte order mark, and its own line ends."""
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


def private(path: str | Path, flags: int) -> int:
    """An `opener` for files that only their owner can read. The umask is left alone: commands inherit it."""
    return os.open(path, flags, 0o600)


def make_folder(folder: Path) -> None:
    """Like `mkdir -p`, but each new level is private and is on disk on return."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def claim_folder(folder: Path) -> None:
    """Make a private folder in a place where someone else could have made it first."""
    make_folder(folder)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise WorkflowError(
            Code.CONFIG_ERROR, f"{folder} must be a folder that only you can use. Remove it, or `chmod 700` it."
        )


def claim_runtime(runtime: Path) -> None:
    """Create a runtime folder and its parent, and check that both are private."""
    claim_folder(runtime.parent)
    claim_folder(runtime)


def replace_file(path: Path, content: bytes, *, durable: bool = False) -> None:
    """A reader sees the old content or the new, never a part."""
    draft = path.with_name(f"{path.name}.tmp")
    with open(draft, "wb", opener=private) as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_files(*paths: Path) -> None:
    """Write files or folders to disk. Those that do not exist are passed over."""
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            sync_folder(path)


def remove_tree(folder: Path) -> None:
    """Remove a file, a link or a folder if it exists, with the read-only folders that builds leave in it."""
    if folder.is_symlink() or not folder.is_dir():
        folder.unlink(missing_ok=True)
        return
    shutil.rmtree(folder, ignore_errors=True)
    for inner in folder.rglob("*"):
        with suppress(OSError):
            if inner.is_dir() and not inner.is_symlink():
                inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def real_path(path: Path | str) -> Path:
    """Resolve a path. Unlike `Path.resolve`, this accepts a loop of links."""
    return Path(os.path.realpath(path))


def printable(text: str) -> str:
    """Replace the bytes of a file name that are not UTF-8, so that a message can be encoded."""
    return os.fsencode(text).decode(errors="replace")


def named(files: list[str]) -> str:
    """List the first few files, for a message."""
    return ", ".join(map(printable, files[:MOST_NAMED])) + " and more" * (len(files) > MOST_NAMED)
