"""The service's side of sd_listen_fds(3) and sd_notify(3). Without a service manager, all of it does nothing."""

import os
import socket
from collections.abc import MutableMapping
from contextlib import suppress
from dataclasses import dataclass

import anyio
import structlog

from piewf_protocol.errors import Code, WorkflowError

_FIRST_DESCRIPTOR = 3
_PINGS_PER_PERIOD = 4  # one that is late or lost must not cost a restart

log = structlog.get_logger()


def take_listener(env: MutableMapping[str, str]) -> socket.socket | None:
    """The socket that this process was activated with. No child inherits it, or the variables that describe it."""
    recipient, count, _ = (env.pop(name, "") for name in ("LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"))
    if recipient != str(os.getpid()):
        return None
    with suppress(OSError):
        listener = socket.socket(fileno=_FIRST_DESCRIPTOR)
        if count == "1" and _listens_on_a_path(listener):
            listener.set_inheritable(False)
            return listener
        listener.close()
    raise WorkflowError(
        Code.CONFIG_ERROR,
        "piewfd must be activated with one listening Unix stream socket. "
        "Give piewfd.socket a single `ListenStream=` with a path, and no `Accept=yes`.",
    )


def _listens_on_a_path(listener: socket.socket) -> bool:
    return (
        (listener.family, listener.type) == (socket.AF_UNIX, socket.SOCK_STREAM)
        and bool(listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
        and isinstance(listener.getsockname(), str)  # an abstract name is bytes, and has no permissions
    )


@dataclass(frozen=True)
class Notifier:
    address: str
    watchdog_seconds: float

    @classmethod
    def take(cls, env: MutableMapping[str, str]) -> "Notifier":
        """Removes the variables, so that no child speaks for the daemon."""
        address, period = env.pop("NOTIFY_SOCKET", ""), env.pop("WATCHDOG_USEC", "")
        watched = env.pop("WATCHDOG_PID", "") in ("", str(os.getpid())) and period.isdecimal()
        return cls(f"\0{address[1:]}" if address.startswith("@") else address, int(period) / 1e6 if watched else 0)

    def ready(self) -> None:
        self._send(b"READY=1")

    def stopping(self) -> None:
        self._send(b"STOPPING=1")

    async def feed_watchdog(self) -> None:
        """A task rather than a thread, so that a stuck event loop falls silent."""
        while self.watchdog_seconds:
            self._send(b"WATCHDOG=1")
            await anyio.sleep(self.watchdog_seconds / _PINGS_PER_PERIOD)

    def _send(self, state: bytes) -> None:
        if not self.address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(state, socket.MSG_DONTWAIT, self.address)
        except OSError as error:
            log.warning("cannot notify the service manager", state=state.decode(), cause=str(error))
