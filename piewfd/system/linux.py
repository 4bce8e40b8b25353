"""All that is particular to Linux. Another platform needs a twin of this file and nothing else."""

import os
import socket
import struct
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


async def until_exit(child: int) -> None:
    """It is left for the caller to reap."""
    descriptor = os.pidfd_open(child)
    try:
        await anyio.wait_readable(descriptor)
    finally:
        os.close(descriptor)
