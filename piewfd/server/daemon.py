"""The daemon's life. Shutting down is cancelling: runs stay as they are on disk, for the next daemon to take up."""

import signal
import socket

import anyio
import structlog
from anyio.abc import SocketListener

from piewf_protocol import __version__, locations
from piewf_protocol.locations import Environment
from piewfd.runs.archive import Archive
from piewfd.runs.services import Services
from piewfd.runs.supervisor import Supervisor
from piewfd.server import connection
from piewfd.server.handlers import Handlers
from piewfd.store.environments import Environments

log = structlog.get_logger()


async def run_daemon(listening: socket.socket, env: Environment) -> None:
    home, runtime, address = locations.store_home(env), locations.runtime_folder(env), locations.socket_path(env)
    archive = Archive(home)
    # The groups end from the inside out. Clients go first, so that none takes a shutdown for the end of its run;
    # hosts and workers go last, so that runs can leave them in good order.
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as machinery:
            async with anyio.create_task_group() as runs:
                supervisor = Supervisor(runs, archive, Environments(runtime / "env"), Services(machinery, runtime))
                await supervisor.recover()
                async with anyio.create_task_group() as clients:
                    handler = Handlers(supervisor, home, address).handle
                    clients.start_soon(_accept, await SocketListener.from_socket(listening), handler)
                    log.info("ready", version=__version__, socket=str(address))
                    received = await anext(signals)
                    log.info("shutting down", signal=received.name, runs=len(supervisor.live))
                    clients.cancel_scope.cancel()
                runs.cancel_scope.cancel()
            machinery.cancel_scope.cancel()
    archive.index.close()
    log.info("stopped")


async def _accept(listener: SocketListener, handler: connection.Handler) -> None:
    async with listener, anyio.create_task_group() as connections:
        while True:
            try:
                connections.start_soon(connection.serve, await listener.accept(), handler)
            except OSError as error:  # out of descriptors: those who wait in the backlog are served as others leave
                log.error("cannot accept a connection", cause=error.strerror)
                await anyio.sleep(1)
