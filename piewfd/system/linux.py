"""All that is particular to Linux. Another platform needs a twin of this file and nothing else."""

import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import anyio

sync_data = os.fdatasync


class Credentials(NamedTuple):
    pid: int
    uid: int
    gid: int


def peer_credentials(connection: socket.socket) -> Credentials:
    layout = struct.Struct("iII")
    return Credentials(*layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size)))


def peer_has_closed(connection: socket.socket) -> bool:
    """Tells a peer that has gone from one that has only finished sending, without sending it anything."""
    try:
        os.write(connection.fileno(), b"")
    except OSError:
        return True
    return False


@contextmanager
def exit_descriptor(child: int) -> Iterator[int]:
    """Give a file descriptor that becomes readable when the child exits. The caller still has to reap the child."""
    descriptor = os.pidfd_open(child)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


async def until_exit(child: int) -> None:
    """It is left for the caller to reap."""
    with exit_descriptor(child) as descriptor:
        await anyio.wait_readable(descriptor)


def pipe_capacity(pipe: int) -> int:
    return fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)
