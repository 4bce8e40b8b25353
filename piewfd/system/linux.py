"""The system calls that are specific to Linux. A port to another platform replaces only this file."""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

sync_data = os.fdatasync

# A Python has only the calls that the C library had where it was built, and conda's is built on a very old one.
_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1


def sync_file_systems(*folders: Path | str) -> None:
    """Flush the whole file systems that hold `folders` to disk. This blocks."""
    for descriptor in _one_for_each_device(folders):
        _checked(_libc.syncfs(descriptor))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _one_for_each_device(folders: Iterable[Path | str]) -> Iterator[int]:
    devices = set[int]()
    for folder in folders:
        with suppress(OSError):  # A missing folder must not keep the log from being written.
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                if (device := os.fstat(descriptor).st_dev) not in devices:
                    devices.add(device)
                    yield descriptor
            finally:
                os.close(descriptor)


def boot_id() -> bytes:
    return Path("/proc/sys/kernel/random/boot_id").read_bytes()


@contextmanager
def memory_file(content: bytes) -> Iterator[int]:
    """Open a file that holds `content` and touches no disk, for a child's input."""
    with open(_checked(_libc.memfd_create(b"input", _MFD_CLOEXEC)), "w+b") as file:
        file.write(content)
        file.seek(0)
        yield file.fileno()


class Credentials(NamedTuple):
    """The process, user and group at the other end of a Unix socket."""

    pid: int
    uid: int
    gid: int


def peer_credentials(connection: socket.socket) -> Credentials:
    layout = struct.Struct("iII")
    return Credentials(*layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size)))


def peer_has_closed(connection: socket.socket) -> bool:
    """Tell whether the peer has closed the socket, rather than only finished sending. Nothing is sent."""
    try:
        os.write(connection.fileno(), b"")
    except OSError:
        return True
    return False


def seconds_without_processor(pid: int) -> float:
    """Return how long a process's main thread has waited for a processor in all, or 0 if that is unknown."""
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        return 0


def pipe_capacity(pipe: int) -> int:
    return fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)
