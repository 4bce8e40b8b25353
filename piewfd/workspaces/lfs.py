"""Moves Git LFS objects between repositories. They lie outside git's own object store. Everything here blocks."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from piewfd.system.files import sync_files


def borrow_objects(source: Path, git_dir: Path) -> None:
    """Link a repository's objects into a new one, for its pushes. A checkout finds them even without links."""
    for file, shares_limit_with in _missing(source, git_dir):
        with suppress(OSError):
            shares_limit_with.parent.mkdir(parents=True, exist_ok=True)
            os.link(file, shares_limit_with)


def export_objects(git_dir: Path, destination: Path) -> None:
    """Copy the objects that `destination` lacks, and sync them. One that a power cut has damaged is left out."""
    for file, shares_limit_with in _missing(git_dir, destination):
        with file.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != file.name:
                continue
        shares_limit_with.parent.mkdir(parents=True, exist_ok=True)
        draft = shares_limit_with.with_name(f"{shares_limit_with.name}.{os.urandom(4).hex()}.tmp")
        shutil.copyfile(file, draft)
        sync_files(draft)
        draft.rename(shares_limit_with)
        sync_files(*shares_limit_with.parents[:4])


def _missing(source: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
    for file in source.glob("lfs/objects/*/*/*"):
        shares_limit_with = destination / file.relative_to(source)
        if not shares_limit_with.exists() and file.is_file():
            yield file, shares_limit_with
