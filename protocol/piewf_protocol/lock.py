"""The file lock that limits a store to one daemon. The kernel releases it however the daemon ends."""

import fcntl
import os
import signal
from pathlib import Path
from typing import BinaryIO

import msgspec

from piewf_protocol.base import Message

LISTEN_AGAIN = signal.SIGURG
"""A client sends this if the socket file is gone, and the daemon makes it again. Other processes ignore it."""


class Holder(Message, frozen=True):
    """The lock file's content."""

    pid: int
    socket: str
    runtime: str | None = None
    """The daemon's runtime folder. The next daemon may have a different one, as when cron starts it."""


def open_lock_file(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)


def try_lock(file: BinaryIO, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_holder(path: Path) -> Holder | None:
    """Read which daemon last held the lock. It may have exited since."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Holder)
    except (OSError, msgspec.DecodeError):
        return None


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
