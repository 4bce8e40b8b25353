"""A graph's files, read as people save them."""

import os
from collections.abc import Iterator
from pathlib import Path

from piewfd.system.files import NotText, plain, read_utf8


class Unreadable(Exception):
    def __init__(self, path: Path, cause: str, fix: str = "Correct the path.", line: int | None = None) -> None:
        self.message, self.fix, self.line = f"Cannot read {path}: {cause}.", fix, line


def read_text(path: Path) -> str:
    try:
        text = read_utf8(path)
    except OSError as error:
        raise Unreadable(path, str(error.strerror)) from None
    except NotText as error:
        raise Unreadable(path, str(error), error.fix, error.line) from None
    if "\0" in text:
        raise Unreadable(path, "it holds NUL bytes", "Save it as UTF-8 text.", text.count("\n", 0, text.find("\0")) + 1)
    return plain(text)


def locate(reference: str, folder: Path, home: str | None) -> Path:
    if home and (reference == "~" or reference.startswith("~/")):
        return Path(home, reference[2:])
    return folder / reference


def same_file(path: Path) -> str:
    """What two names of one file have in common."""
    return os.path.realpath(path)


def project_folders(cwd: Path) -> Iterator[Path]:
    """Where `.fabro/` is looked for: here and up to the repository's root, above which files may be a stranger's."""
    ancestry = [cwd, *cwd.parents]
    root = next((folder for folder in ancestry if os.path.lexists(folder / ".git")), cwd)
    yield from ancestry[: ancestry.index(root) + 1]


def is_there(path: Path) -> bool:
    """Unlike `Path.exists`, this does not raise over a name that is too long or a folder that is closed to us."""
    return os.path.lexists(path)
