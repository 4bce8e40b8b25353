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
    for file, twin in _missing(source, git_dir):
        with suppress(OSError):
            twin.parent.mkdir(parents=True, exist_ok=True)
            os.link(file, twin)


def export_objects(git_dir: Path, destination: Path) -> None:
    """Copy the objects that `destination` lacks, and sync them. One that a power cut has damaged is left out."""
    for file, twin in _missing(git_dir, destination):
        with file.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != file.name:
                continue
        twin.parent.mkdir(parents=True, exist_ok=True)
        draft = twin.with_name(f"{twin.name}.{os.urandom(4).hex()}.tmp")
        shutil.copyfile(file, draft)
        sync_files(draft)
        draft.rename(twin)
        sync_files(*twin.parents[:4])


def _missing(source: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
    for file in source.glob("lfs/objects/*/*/*"):
        twin = destination / file.relative_to(source)
        if not twin.exists() and file.is_file():
            yield file, twin
