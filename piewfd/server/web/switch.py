"""Turning the page on and off. It stays on, at one address and with one token, through the daemon's restarts."""

import errno
import os
import socket
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio
import structlog
from anyio.abc import ByteStream, TaskGroup

from piewf_protocol.errors import Code, WorkflowError
from piewfd.server.web.access import Grant, GrantFile

if TYPE_CHECKING:
    from piewfd.server.web.server import WebServer

_HOST = "127.0.0.1"
_USUAL_PORT = 7432

log = structlog.get_logger()


@dataclass
class _Service:
    grant: Grant
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    over: anyio.Event = field(default_factory=anyio.Event)


class PageSwitch:
    def __init__(self, tasks: TaskGroup, grant_file: GrantFile, dial: Callable[[], Awaitable[ByteStream]]) -> None:
        """`dial` gives a new connection to the daemon's methods."""
        self._tasks = tasks
        self._grant_file = grant_file
        self._dial = dial
        self._service: _Service | None = None
        self._changing = anyio.Lock()

    async def open(self, port: int | None, env: Mapping[str, str]) -> str:
        """Gives an address that lets one browser in. With no `port` it stays where it is, and with 0 too."""
        async with self._changing:
            if self._service is None or port not in (None, 0, self._service.grant.port):
                listener = _listen(port)
                await self._stop()
                await self._start(Grant(listener.getsockname()[1], {}), listener)
            assert self._service
            grant = self._service.grant
            grant.env, activity_input = dict(env), grant.issue_ticket()
            await self._grant_file.keep(grant)
            return f"http://{_HOST}:{grant.port}/#ticket={activity_input}"

    async def close(self) -> bool:
        """Whether it was open."""
        async with self._changing:
            was_open = await self._stop()
            await self._grant_file.forget()
            return was_open

    async def recover(self) -> None:
        """Serve what an earlier daemon did."""
        async with self._changing:
            try:
                if not self._service and (grant := await self._grant_file.recall()):
                    await self._start(grant, _listen(grant.port))
            except (WorkflowError, OSError) as error:
                log.warning("cannot serve the page again", cause=str(error))
                if isinstance(error, WorkflowError):  # whoever has the port now may have been sent the token
                    await self._grant_file.forget()

    async def keep_grant(self) -> None:
        """Write it again, after its folder was removed."""
        if self._service:
            await self._grant_file.keep(self._service.grant)

    async def _start(self, grant: Grant, listener: socket.socket) -> None:
        def load() -> "WebServer":
            from piewfd.server.web.server import WebServer

            return WebServer(grant, self._grant_file, self._dial)

        server = await anyio.to_thread.run_sync(load)
        self._service = _Service(grant)
        self._tasks.start_soon(_serve, server, listener, self._service)
        log.info("serving the page", port=grant.port)

    async def _stop(self) -> bool:
        service, self._service = self._service, None
        if service:
            service.scope.cancel()
            await service.over.wait()
        return service is not None


async def _serve(server: "WebServer", listener: socket.socket, service: _Service) -> None:
    try:
        with listener, service.scope:
            await server.serve_until_cancelled(listener)
    except Exception:  # the page is no reason to take runs down
        log.exception("the page hit a fault in the daemon")
    finally:
        service.over.set()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        cause = os.strerror(error.errno or 0)
        advice = "Choose another with `piewfctl ui --port N`, or in the setting extensionSettings.trajectory.port."
        raise WorkflowError(Code.CONFIG_ERROR, f"Cannot listen on port {port} of {_HOST}: {cause}. {advice}") from None
