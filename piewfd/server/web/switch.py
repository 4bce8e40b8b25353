"""Starts and stops the web page's server. Once started, it keeps its port and token across restarts of the daemon."""

import errno
import os
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import msgspec
import structlog
from anyio.abc import ByteStream, TaskGroup

from piewf_protocol.errors import Code, WorkflowError
from piewfd.server.web.access import Grant
from piewfd.system.files import replace_file

if TYPE_CHECKING:
    from piewfd.server.web.server import WebServer

_HOST = "127.0.0.1"
_DEFAULT_PORT = 7432

log = structlog.get_logger()


@dataclass
class _RunningServer:
    grant: Grant
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    stopped: anyio.Event = field(default_factory=anyio.Event)


class PageService:
    """The owner of the page's server, of which at most one runs. `connect` opens a connection to the daemon."""

    def __init__(self, tasks: TaskGroup, runtime: Path, connect: Callable[[], Awaitable[ByteStream]]) -> None:
        self._tasks = tasks
        self._grant_file = runtime / "trajectory.json"  # It holds secrets, so it is in the runtime folder.
        self._one_write_at_a_time = anyio.CapacityLimiter(1)
        self._connect = connect
        self._running: _RunningServer | None = None
        self._lock = anyio.Lock()

    async def open(self, port: int | None, env: Mapping[str, str]) -> str:
        """Serve the page, and return a single-use URL. A running server keeps its port if `port` is None or 0."""
        async with self._lock:
            if self._running is None or port not in (None, 0, self._running.grant.port):
                listener = _listen(port)
                await self._stop()
                await self._start(Grant(listener.getsockname()[1], {}), listener)
            assert self._running
            grant = self._running.grant
            grant.env, ticket = dict(env), grant.issue_ticket()
            await self.save_grant()
            return f"http://{_HOST}:{grant.port}/#ticket={ticket}"

    async def close(self) -> bool:
        """Stop the server and delete its grant. Return whether it was running."""
        async with self._lock:
            was_open = await self._stop()
            await self._delete_grant()
            return was_open

    async def recover(self) -> None:
        """Serve the page again if the previous daemon was serving it."""
        async with self._lock:
            try:
                grant = None
                with suppress(FileNotFoundError, msgspec.DecodeError):
                    grant = msgspec.json.decode(await anyio.Path(self._grant_file).read_bytes(), type=Grant)
                if grant and not self._running:
                    await self._start(grant, _listen(grant.port))
            except (WorkflowError, OSError) as error:
                log.warning("cannot serve the page again", cause=str(error))
                if isinstance(error, WorkflowError):  # The port's new owner may have been sent the token.
                    await self._delete_grant()

    async def save_grant(self) -> None:
        """Save the running server's grant, for the next daemon."""
        if self._running:
            content = msgspec.json.encode(self._running.grant)
            await anyio.to_thread.run_sync(replace_file, self._grant_file, content, limiter=self._one_write_at_a_time)

    async def _delete_grant(self) -> None:
        await anyio.to_thread.run_sync(self._grant_file.unlink, True, limiter=self._one_write_at_a_time)

    async def _start(self, grant: Grant, listener: socket.socket) -> None:
        def build() -> "WebServer":
            from piewfd.server.web.server import WebServer

            return WebServer(grant, self.save_grant, self._connect)

        server = await anyio.to_thread.run_sync(build)
        self._running = _RunningServer(grant)
        self._tasks.start_soon(_serve, server, listener, self._running)
        log.info("serving the page", port=grant.port)

    async def _stop(self) -> bool:
        running, self._running = self._running, None
        if running:
            running.scope.cancel()
            await running.stopped.wait()
        return running is not None


async def _serve(server: "WebServer", listener: socket.socket, running: _RunningServer) -> None:
    try:
        with listener, running.scope:
            await server.serve_until_cancelled(listener)
    except Exception:  # A fault in the page must not stop the daemon's runs.
        log.exception("the page hit a fault in the daemon")
    finally:
        running.stopped.set()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        cause = os.strerror(error.errno or 0)
        advice = "Choose another with `piewfctl ui --port N`, or in the setting extensionSettings.trajectory.port."
        raise WorkflowError(Code.CONFIG_ERROR, f"Cannot listen on port {port} of {_HOST}: {cause}. {advice}") from None
