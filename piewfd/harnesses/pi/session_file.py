"""Reads and copies Pi's session files, for handles. A file is a header and then an entry a line. The I/O blocks."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec


class _Entry(msgspec.Struct):
    id: str


def last_entry(session_file: Path) -> str | None:
    """Sync a session file to disk, and return the ID of its last entry."""
    with suppress(FileNotFoundError), session_file.open("rb") as file:
        os.fsync(file.fileno())
        return next(filter(None, map(_id_of, reversed(file.readlines()))), None)
    return None


def copy_through(session_file: Path, entry: str, *, is_fork: bool) -> bytes | None:
    """Return a session file's content up to and including an entry, or None if the file or the entry is gone.

    A fork gets a session ID of its own. Pi keeps a provider's connection under that ID, and closes it with the session.
    """
    with suppress(FileNotFoundError), session_file.open("rb") as file:
        lines = [file.readline()]
        if is_fork and (session_id := _id_of(lines[0])):
            lines[0] = lines[0].replace(session_id.encode(), str(uuid.uuid4()).encode(), 1)
        for line in file:
            lines.append(line)
            if entry.encode() in line and _id_of(line) == entry:
                return b"".join(lines)
    return None


def _id_of(line: bytes) -> str | None:
    try:
        return msgspec.json.decode(line, type=_Entry).id
    except msgspec.DecodeError:  # Pi also skips a line that was cut short.
        return None
