"""A `World` whose daemon runs in a thread of the test's process, with a fake harness and a virtual clock.

All else is real: the socket and its handlers, the supervisor, the governor, the store, the script sandbox, commands
and git. `piewfctl` and the script workers run in the test's process too. Like a real daemon, it starts when a client
needs it.
"""

import asyncio
import shutil
import signal
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from structlog.processors import format_exc_info
from structlog.testing import capture_logs

from piewfctl.client import Client
from piewfd.engine.services import Services
from piewfd.harnesses.table import DEFAULT_HARNESS
from piewfd.server.daemon import serve
from piewfd.server.instance import sole_instance
from piewfd.system.systemd import SystemdNotifier
from tests.support.fake_harness import FakeHarness
from tests.support.fake_model import FakeModel
from tests.support.in_process import ThreadWorker, run_ctl, time_limit
from tests.support.virtual_clock import VirtualClock
from tests.support.world import PATIENCE_SECONDS, World, folder_in_memory


class _Daemon(threading.Thread):
    """One life of the daemon, from taking the store's lock until it is cancelled."""

    def __init__(self, env, clock, harness):
        super().__init__(name="daemon", daemon=True)
        self._env, self._clock, self._harness = env, clock, harness
        self._listening, self._ended = Future(), Future()
        self._signals, self._edits = asyncio.Queue(), asyncio.Queue()
        self.start()
        self._loop = self._listening.result(PATIENCE_SECONDS)

    def run(self):
        try:
            with sole_instance(self._env, None) as instance:
                anyio.run(self._serve, instance, backend_options={"loop_factory": self._clock.new_loop})
            self._ended.set_result(None)
        except BaseException as error:
            (self._ended if self._listening.done() else self._listening).set_exception(error)

    def cancel(self):
        if not self._ended.done():
            self._loop.call_soon_threadsafe(self._signals.put_nowait, signal.SIGTERM)
        self._ended.result(PATIENCE_SECONDS)

    def notice_edit(self):
        self._loop.call_soon_threadsafe(self._edits.put_nowait, set())

    def watch_edits(self):
        """Stand in for `watchfiles.awatch`, which waits on the real clock."""
        return _items_of(self._edits)

    async def _serve(self, instance):
        self._listening.set_result(asyncio.get_running_loop())
        await serve(instance, SystemdNotifier("", 0), _items_of(self._signals), self._services)

    def _services(self, tasks, paths):
        return Services(tasks, paths, harnesses={DEFAULT_HARNESS: lambda *_: self._harness})


async def _items_of(queue):
    while True:
        yield await queue.get()


class Engine(World):
    """The clock skips while a test waits in `call`, `wait`, `result` or a command, and never in `until`."""

    def __init__(self, root):
        super().__init__(root, root / "bin", FakeModel())
        self.client = Client(self.env, autostart=False)
        self.clock, self.harness = VirtualClock(), FakeHarness(self.model)
        self._daemon = None

    def call(self, request):
        self.start()
        with self.clock.skipping():
            return super().call(request)

    def events(self, run, *types):
        self.start()
        return super().events(run, *types)

    def spawn(self, *arguments, **options):
        self._prepare_for(arguments)
        return super().spawn(*arguments, **options)

    def ctl(self, *arguments, **options):
        """Run `piewfctl` in this process, unless the options need a process of its own."""
        if options.keys() - {"cwd", "env"}:
            return super().ctl(*arguments, **options)
        self._prepare_for(arguments)
        with self.clock.skipping():
            return run_ctl(arguments, **{"cwd": self.project, "env": self.env, **options})

    def _prepare_for(self, arguments):
        assert arguments[:2] != ("daemon", "stop"), "That would end the test's own process."
        self.start()

    def finish(self, process):
        with self.clock.skipping(process.pid):
            return super().finish(process)

    def daemon_settings(self, text):
        file = super().daemon_settings(text)
        if self._daemon:
            self._daemon.notice_edit()
        return file

    @property
    def daemon(self):
        raise AssertionError("The engine has no process of its own. This test belongs in tests/e2e.")

    def start(self):
        """Start the daemon, unless it runs."""
        if not self._daemon:
            self._daemon = _Daemon(dict(self.env), self.clock, self.harness)

    def stop_daemon(self):
        """Cancel the daemon's tasks. The next request starts it again on the same store."""
        self.client.close()
        if daemon := self._daemon:
            try:
                daemon.cancel()
            finally:
                self._daemon = None

    crash = stop_daemon


@contextmanager
def scratch_engine():
    """Provide an `Engine` in a new folder, and fail if its daemon logs an exception."""
    root = Path(tempfile.mkdtemp(prefix="piewf-", dir=folder_in_memory())).resolve()
    try:
        engine = Engine(root)
        with (
            pytest.MonkeyPatch.context() as patch,
            capture_logs([format_exc_info]) as log,
            ThreadPoolExecutor(16) as writers,
        ):
            patch.setattr(time, "time", engine.clock.time)
            patch.setattr(time, "time_ns", engine.clock.time_ns)
            patch.setattr("watchfiles.awatch", lambda *_, **__: threading.current_thread().watch_edits())
            patch.setattr("piewfd.store.journal._WRITERS", writers)  # The clock watches only new threads.
            patch.setattr("piewfd.server.instance.sync_file_systems", lambda *_: None)  # It syncs the whole disk.
            patch.setattr("piewfd.languages.script.workers.WorkerConnection", ThreadWorker)
            patch.setattr("piewfd.languages.script.worker._set_cpu_timer", lambda _: None)  # It would kill the test.
            try:
                with time_limit(2 * PATIENCE_SECONDS):
                    yield engine
            finally:
                engine.close()
        tracebacks = [entry["exception"] for entry in log if "exception" in entry]
        assert not tracebacks, "\n".join(tracebacks)
    finally:
        shutil.rmtree(root, ignore_errors=True)
