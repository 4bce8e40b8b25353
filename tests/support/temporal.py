"""A real Temporal server on loopback. `python -m tests.support.temporal PREFIX` installs conda-forge's there."""

import os
import socket
import subprocess
import sys

from tests.support.cache import cached
from tests.support.world import REPOSITORY, until

_PACKAGE = "temporalio-cli >=1.7"


def installed():
    """Return the `temporal` command, which is fetched on first use."""

    def fetch(prefix):
        subprocess.run([sys.executable, "-m", __name__, prefix], cwd=REPOSITORY, check=True)

    return cached("temporal", fetch) / "bin" / "temporal"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """It keeps its address and its database through a restart."""

    def __init__(self, folder):
        self._folder, self._port, self._process = folder, _free_port(), None
        self.address = f"127.0.0.1:{self._port}"

    def start(self):
        options = [
            "--headless",
            "--namespace",
            "team",
            "--ip",
            "127.0.0.1",
            "--port",
            self._port,
            "--db-filename",
            self._folder / "db",
        ]
        options += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]  # which would call its makers
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [installed(), "server", "start-dev", *map(str, options)],
                env={"HOME": str(self._folder), "GOMAXPROCS": "1", "GOGC": "400"},  # These spare the processor.
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        until(self._answers)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def ask(self, *words):
        command = [installed(), *words, "--address", self.address]
        return subprocess.run(command, env={"HOME": str(self._folder)}, capture_output=True, text=True)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with socket.socket() as probe:  # Asking starts a large program, so wait for the port first.
            if probe.connect_ex(("127.0.0.1", self._port)):
                return False
        return self.ask("operator", "namespace", "describe", "--namespace", "default").returncode == 0


async def _fetch(prefix):
    import rattler

    packages = await rattler.solve(["conda-forge"], [_PACKAGE], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    import anyio

    anyio.run(_fetch, sys.argv[1])
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
