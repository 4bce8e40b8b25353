"""Copies Git LFS objects between repositories. They lie outside git's own object store. Everything here blocks."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from piewfd.system.files import sync_files


def link_objects(source: Path, git_dir: Path) -> None:
    """Hard-link a repository's objects into a new one, which needs them to push. Checking out needs no links."""
    for file, target in _missing(source, git_dir):
        with suppress(OSError):
            target.parent.mkdir(parents=True, exist_ok=True)
            os.link(file, target)


def export_objects(git_dir: Path, destination: Path) -> None:
    """Copy the objects that `destination` lacks, and sync them. One that a power cut has damaged is left out."""
    for file, target in _missing(git_dir, destination):
        with file.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != file.name:
                continue
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f"{target.name}.{os.urandom(4).hex()}.tmp")
        shutil.copyfile(file, temporary)
        sync_files(temporary)
        temporary.rename(target)
        sync_files(*target.parents[:4])


def _missing(source: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
    for file in source.glob("lfs/objects/*/*/*"):
        target = destination / file.relative_to(source)
        if not target.exists() and file.is_file():
            yield file, target
