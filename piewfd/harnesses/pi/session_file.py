"""Reads and copies Pi's session files, for handles. A file is a header and then an entry a line. The I/O blocks."""

import os
import uuid
from contextlib import suppress
from datetime import UTC, datetime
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


def copy_through(session_file: Path, entry: str, fork_of: str | None) -> bytes | None:
    """Return a session file's content up to and including an entry, or None if the file or the entry is gone."""
    with suppress(FileNotFoundError), session_file.open("rb") as file:
        lines = []
        for line in file:
            lines.append(line)
            if entry.encode() in line and _id_of(line) == entry:
                return b"".join(lines if fork_of is None else _as_fork(lines, entry, fork_of))
    return None


def _as_fork(lines: list[bytes], last_entry: str, parent: str) -> list[bytes]:
    """Mark where a fork begins, and give it a session ID of its own: Pi closes a provider's connections by that ID."""
    header, *entries = lines
    if session_id := _id_of(header):
        header = header.replace(session_id.encode(), str(uuid.uuid4()).encode(), 1)
    place = {"id": uuid.uuid4().hex[:8], "parentId": last_entry, "timestamp": datetime.now(UTC)}
    marker = {"type": "custom", "customType": "piewf.fork", "data": parent, **place}
    return [header, *entries, msgspec.json.encode(marker) + b"\n"]


def _id_of(line: bytes) -> str | None:
    try:
        return msgspec.json.decode(line, type=_Entry).id
    except msgspec.DecodeError:  # Pi also skips a line that was cut short.
        return None
