"""Socket activation and status messages for systemd: sd_listen_fds(3) and sd_notify(3). Both are no-ops without it."""

import os
import socket
from collections.abc import MutableMapping
from contextlib import suppress
from dataclasses import dataclass

import anyio
import structlog

from piewf_protocol.errors import Code, WorkflowError

_FIRST_DESCRIPTOR = 3
_PINGS_PER_PERIOD = 4  # One late or lost ping must not cause a restart.

log = structlog.get_logger()


def take_listener(env: MutableMapping[str, str]) -> socket.socket | None:
    """Return the socket that systemd passed in, if any. Children inherit neither it nor its variables."""
    recipient, count, _ = (env.pop(name, "") for name in ("LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"))
    if recipient != str(os.getpid()):
        return None
    with suppress(OSError):
        listener = socket.socket(fileno=_FIRST_DESCRIPTOR)
        if count == "1" and _is_unix_listener(listener):
            listener.set_inheritable(False)
            return listener
        listener.close()
    raise WorkflowError(
        Code.CONFIG_ERROR,
        "piewfd must be activated with one listening Unix stream socket. "
        "Give piewfd.socket a single `ListenStream=` with a path, and no `Accept=yes`.",
    )


def _is_unix_listener(listener: socket.socket) -> bool:
    return (
        (listener.family, listener.type) == (socket.AF_UNIX, socket.SOCK_STREAM)
        and bool(listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
        and isinstance(listener.getsockname(), str)  # An abstract address is bytes, and has no permissions.
    )


@dataclass(frozen=True)
class SystemdNotifier:
    """A sender of readiness, shutdown and watchdog messages to systemd."""

    address: str
    watchdog_seconds: float

    @classmethod
    def take(cls, env: MutableMapping[str, str]) -> "SystemdNotifier":
        """Read systemd's variables and remove them from `env`, so that no child can send messages as the daemon."""
        address, period = env.pop("NOTIFY_SOCKET", ""), env.pop("WATCHDOG_USEC", "")
        watched = env.pop("WATCHDOG_PID", "") in ("", str(os.getpid())) and period.isdecimal()
        return cls(f"\0{address[1:]}" if address.startswith("@") else address, int(period) / 1e6 if watched else 0)

    def ready(self) -> None:
        self._send(b"READY=1")

    def stopping(self) -> None:
        self._send(b"STOPPING=1")

    async def feed_watchdog(self) -> None:
        """Ping the watchdog until cancelled. This is a task, not a thread, so a stuck event loop stops the pings."""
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
