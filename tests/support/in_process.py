"""Running the product in the test's own process, which saves starting Python and importing it."""

import asyncio
import faulthandler
import gc
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress

import anyio
import msgspec
import pytest

from piewf_protocol.framing import frame
from piewfctl import cli
from piewfd.languages.script import messages
from piewfd.languages.script.worker import Worker, start_thread
from piewfd.languages.script.workers import WorkerConnection


def run_ctl(arguments, cwd, env):
    """Run `piewfctl`, and return what `subprocess.run` would."""
    arguments = list(map(str, arguments))
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
        open(os.devnull) as stdin,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(cwd)
        patch.setattr(os, "environ", dict(env))
        patch.setattr(os, "_exit", sys.exit)
        patch.setattr(gc, "freeze", lambda: None)
        for name, value in {
            "argv": ["piewfctl", *arguments],
            "stdin": stdin,
            "stdout": stdout,
            "stderr": stderr,
        }.items():
            patch.setattr(sys, name, value)
        with pytest.raises(SystemExit) as ended:
            cli.main()
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(arguments, ended.value.code or 0, stdout.read(), stderr.read())


class ThreadWorker(WorkerConnection):
    """The real script worker, in a thread instead of a process. Nothing can kill it, or stop a built-in that spins."""

    def __init__(self, limits):
        super().__init__(limits)
        self._worker, self._thread = Worker(limits), start_thread(limits)

    async def run(self):
        with self._thread, self.lifetime:
            await anyio.sleep_forever()

    async def request(self, request):
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._respond, frame(request))))

    def notify(self, request):
        with suppress(RuntimeError):  # The thread has ended.
            self._thread.submit(self._respond, frame(request))

    def _respond(self, line):
        parts = self._worker._respond(msgspec.json.decode(line, type=messages.Request))
        return [msgspec.Raw(msgspec.json.encode(part)) for part in parts]


@contextmanager
def time_limit(seconds):
    """Fail a test that waits for an answer that never comes, and show what each thread is doing."""

    def fail(*_):
        faulthandler.dump_traceback(sys.__stderr__)
        pytest.fail("The test is stuck.")

    before = signal.signal(signal.SIGALRM, fail)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
