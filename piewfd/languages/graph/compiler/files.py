"""Find and read the files that a graph refers to."""

import os
from collections.abc import Iterator
from pathlib import Path

from piewfd.system.files import NotText, plain, read_utf8


class UnreadableFile(Exception):
    """A file is missing, inaccessible or not UTF-8 text."""

    def __init__(self, path: Path, cause: str, fix: str = "Correct the path.", line: int | None = None) -> None:
        self.message, self.fix, self.line = f"Cannot read {path}: {cause}.", fix, line


def read_text(path: Path) -> str:
    """Read a UTF-8 file, without a byte order mark and with Unix line endings."""
    try:
        text = read_utf8(path)
    except OSError as error:
        raise UnreadableFile(path, str(error.strerror)) from None
    except NotText as error:
        raise UnreadableFile(path, str(error), error.fix, error.line) from None
    if "\0" in text:
        raise UnreadableFile(
            path, "it holds NUL bytes", "Save it as UTF-8 text.", text.count("\n", 0, text.find("\0")) + 1
        )
    return plain(text)


def resolve_path(reference: str, folder: Path, home: str | None) -> Path:
    """Resolve a path relative to `folder`, expanding a leading `~`."""
    if home and (reference == "~" or reference.startswith("~/")):
        return Path(home, reference[2:])
    return folder / reference


def real_path(path: Path) -> str:
    """Return the path with links resolved, which is equal for two names of one file."""
    return os.path.realpath(path)


def project_folders(cwd: Path) -> Iterator[Path]:
    """Yield `cwd` and its parents up to the repository's root. Files above the root may be someone else's."""
    ancestry = [cwd, *cwd.parents]
    root = next((folder for folder in ancestry if os.path.lexists(folder / ".git")), cwd)
    yield from ancestry[: ancestry.index(root) + 1]


def path_exists(path: Path) -> bool:
    """Return whether the path exists. Unlike `Path.exists`, do not raise for a long name or a forbidden folder."""
    return os.path.lexists(path)
