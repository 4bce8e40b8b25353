"""Formats a worktree's changes for the terminal: as counts, or as a patch that is safe to show."""

import os
import re
from collections.abc import Sequence

from piewf_protocol.formats import count
from piewf_protocol.results import FileChange
from piewfctl.text import printable

_BINARY = re.compile(r"^GIT binary patch\n(?:(?!diff --git ).*\n)*", re.MULTILINE)
_STYLES = {"diff ": 1, "--- ": 1, "+++ ": 1, "# ": 1, "@@": 36, "+": 32, "-": 31}


def file_counts(file: FileChange) -> tuple[str, str]:
    """Format a file's name, and how many of its lines have changed."""
    name = f"{file.old_path} => {file.path}" if file.old_path else file.path
    return name, "binary" if file.binary else f"+{file.added} -{file.removed}"


def total_counts(files: Sequence[FileChange]) -> str:
    added, removed = sum(each.added for each in files), sum(each.removed for each in files)
    return f"{count(len(files), 'file')} changed, +{added} -{removed}"


def for_terminal(patch: bytes) -> bytes:
    """Colour a patch, and remove its control characters and binary data."""
    text = _BINARY.sub("The file is binary.\n", patch.decode(errors="replace"))
    lines = (printable(line, keep="\t") for line in text.split("\n"))
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return "\n".join(lines if is_plain else map(_coloured, lines)).encode()


def _coloured(line: str) -> str:
    style = next((style for start, style in _STYLES.items() if line.startswith(start)), None)
    return f"\x1b[{style}m{line}\x1b[m" if style else line
