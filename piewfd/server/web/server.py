"""Uvicorn as one task of the daemon."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import uvicorn

from piewfd.server.web.access import Grant, GrantFile
from piewfd.server.web.bridge import Dial, application
from piewfd.server.web.document import document


class WebServer(uvicorn.Server):
    def __init__(self, grant: Grant, grant_file: GrantFile, dial: Dial) -> None:
        """Blocks."""
        self._closing = anyio.Event()
        config = uvicorn.Config(
            application(document(), grant, grant_file, dial, self._closing),
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        config.load()
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the daemon's."""
        yield

    async def serve_until_cancelled(self, listener: socket.socket) -> None:
        async def serve() -> None:
            with anyio.CancelScope(shield=True):  # uvicorn closes its connections only if it is asked to exit
                await self.serve([listener])

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve)
            try:
                await anyio.sleep_forever()
            finally:
                self._closing.set()
                self.should_exit = True
