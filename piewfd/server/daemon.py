"""Runs the daemon. To shut it down is to cancel its tasks: runs stay as they are on disk, for the next to recover."""

import signal
import socket
from collections.abc import AsyncIterator, Callable
from functools import partial

import anyio
import structlog
from anyio.abc import SocketListener, TaskGroup, UNIXSocketStream

from piewf_protocol import __version__
from piewf_protocol.errors import WorkflowError
from piewf_protocol.lock import LISTEN_AGAIN
from piewfd.engine.archive.archive import Archive
from piewfd.engine.deletion import apply_retention
from piewfd.engine.launch.language import Languages
from piewfd.engine.services import Services
from piewfd.engine.supervisor import Supervisor
from piewfd.languages.table import LANGUAGES
from piewfd.sandbox.confinement import DaemonPaths
from piewfd.server import connection
from piewfd.server.handlers.table import dispatcher
from piewfd.server.instance import BootMarker, Instance, listening
from piewfd.server.web.switch import PageService
from piewfd.store.environments import Environments
from piewfd.system.files import make_runtime_folder
from piewfd.system.systemd import SystemdNotifier

log = structlog.get_logger()


async def run_daemon(instance: Instance, notifier: SystemdNotifier) -> None:
    """Serve the store until this process is told to end."""
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, LISTEN_AGAIN) as signals:
        await serve(instance, notifier, signals, Services)


async def serve(
    instance: Instance,
    notifier: SystemdNotifier,
    signals: AsyncIterator[signal.Signals],
    make_services: Callable[[TaskGroup, DaemonPaths], Services],
) -> None:
    """Recover the store's runs and answer clients until a signal to end arrives. Tests call this in process."""
    home, runtime, address = instance.home, instance.runtime, instance.address
    archive, boot_marker = Archive(home), BootMarker(home, runtime)
    power_cut = await anyio.to_thread.run_sync(boot_marker.shows_power_cut)
    # The groups end from the inside out. Clients go first, so that none takes a shutdown for the end of its run;
    # hosts and workers go last, so that runs can leave them in good order.
    async with anyio.create_task_group() as background:
        background.start_soon(notifier.feed_watchdog)
        async with anyio.create_task_group() as runs:
            services = make_services(background, DaemonPaths(home, runtime, address))
            background.start_soon(services.trash.keep_emptying)
            languages = Languages(LANGUAGES, background, services)
            supervisor = Supervisor(runs, archive, Environments(instance.environments), services, languages)
            await services.governor_io.load()
            if not power_cut:  # After a power cut, the marker stays until every run has been rewound.
                await anyio.to_thread.run_sync(boot_marker.set)
            await supervisor.recover(power_cut=power_cut)
            if power_cut and not supervisor.to_rewind:
                await anyio.to_thread.run_sync(boot_marker.set)
            await services.governor_io.start(background)
            supervisor.on_finish.append(partial(apply_retention, supervisor))
            async with anyio.create_task_group() as clients:
                page = PageService(clients, runtime, lambda: _connect_in_process(clients, handler))
                handler: connection.Handler = dispatcher(supervisor, instance, page)
                clients.start_soon(page.recover)
                clients.start_soon(connection.accept, await SocketListener.from_socket(instance.listener), handler)
                notifier.ready()
                log.info("ready", version=__version__, socket=str(address))
                while (received := await anext(signals)) == LISTEN_AGAIN:
                    clients.start_soon(_listen_again, instance, supervisor, page, handler)
                notifier.stopping()
                log.info("shutting down", signal=received.name, runs=len(supervisor.live))
                clients.cancel_scope.cancel()
            in_use = {each for run in supervisor.live.values() for each in (str(home), run.record.state.created.cwd)}
            runs.cancel_scope.cancel()
        background.cancel_scope.cancel()
    archive.index.database.close()
    if not supervisor.to_rewind:
        await anyio.to_thread.run_sync(boot_marker.clear, in_use)
    log.info("stopped")


async def _listen_again(
    instance: Instance, supervisor: Supervisor, page: PageService, handler: connection.Handler
) -> None:
    """Make the socket again, after a logout or a cleaner of temporary files has removed the runtime folder."""
    if await anyio.Path(instance.address).exists():
        return
    try:
        make_runtime_folder(instance.runtime)
        await anyio.to_thread.run_sync(BootMarker(instance.home, instance.runtime).set)
        await supervisor.keep_environments()
        await page.save_grant()
        with listening(instance.address) as listener:
            log.warning("the socket file was deleted, so it was created again")
            await connection.accept(await SocketListener.from_socket(listener), handler)
    except (OSError, WorkflowError) as error:
        log.error("cannot listen again", cause=str(error))


async def _connect_in_process(clients: TaskGroup, handler: connection.Handler) -> UNIXSocketStream:
    """Open a connection for the page. It is served like any other, and needs no socket file."""
    near, far = [await UNIXSocketStream.from_socket(end) for end in socket.socketpair()]
    clients.start_soon(connection.serve, far, handler)
    return near
