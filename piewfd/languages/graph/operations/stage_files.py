"""Reads the files that a stage has written: its artifacts, and its agent's reports. Every function here blocks."""

import base64
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wcmatch import glob

MAX_ARTIFACTS = 100

_ARTIFACT_BYTES = 10 * 1024 * 1024
_REPORT_BYTES = 256 * 1024
_CLOCK_SLACK_MS = 20  # a file's time comes from a coarser clock
_UNSEARCHED = ["**/.git/**", "**/node_modules/**", "**/.venv/**"]


def find_artifacts(folder: str, patterns: list[str], since: int) -> list[tuple[str, Path]]:
    """List the matching files that were written since then, with their names. It stops just past the limit."""
    flags, root = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.MATCHBASE, os.path.realpath(folder)
    found = []
    for name in glob.iglob(patterns, flags=flags, root_dir=root, exclude=_UNSEARCHED):
        with suppress(OSError):
            if (path := Path(root, name).resolve()).is_relative_to(root) and _is_written_since(path, since):
                found.append((os.fsencode(path.relative_to(root)).decode(errors="replace"), path))
        if len(found) > MAX_ARTIFACTS:
            break
    return found


def read_artifact(path: Path) -> str | None:
    """Return a file's content in base64, or None if it is too large or unreadable."""
    with suppress(OSError):
        if path.stat().st_size <= _ARTIFACT_BYTES:
            return base64.b64encode(path.read_bytes()).decode()
    return None


def read_reports(folder: str, names: Iterable[str], since: int) -> list[str]:
    """Return the texts of those files that were written since then, and are small enough to be reports."""
    texts = []
    for path in (Path(folder, name) for name in names):
        with suppress(OSError):
            if _is_written_since(path, since) and path.stat().st_size <= _REPORT_BYTES:
                texts.append(path.read_text("utf-8-sig", errors="replace"))
    return texts


def _is_written_since(path: Path, since: int) -> bool:
    return path.is_file() and path.stat().st_mtime * 1000 >= since - _CLOCK_SLACK_MS
