"""Manages a worker's own folders. A store may have a daemon and any number of workers, which share only daemon.toml."""

import hashlib
import itertools
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from piewf_protocol import locations, lock
from piewfd.sandbox.confinement import DaemonPaths
from piewfd.system.concurrency import Locks
from piewfd.system.files import make_folder, make_runtime_folder, remove_tree
from piewfd.system.processes import sweep

_WORKSPACES = "desks"  # the folder of workspaces


@dataclass
class WorkerFolders:
    """One worker's home and runtime folders, with its git mirrors and its attempts' workspaces."""

    home: Path
    runtime: Path
    env: Mapping[str, str] = field(repr=False)
    locks: Locks = field(default_factory=Locks)
    _workspaces: set[int] = field(default_factory=set)

    @property
    def worker_name(self) -> str:
        return f"{socket.gethostname()}/{self.home.name}/{self.runtime.name[:6]}"

    @property
    def daemon_paths(self) -> DaemonPaths:
        """What a sandbox must hide from commands: the worker's own folders, and the socket of any daemon here."""
        return DaemonPaths(self.home, self.runtime, locations.socket_path(self.env))

    def process_tag(self, attempt_id: str) -> str:
        """Return the tag of an attempt's processes. It differs from a daemon's, so neither ends the other's."""
        return f"worker-{self.runtime.name}/{attempt_id}"

    def mirror_path(self, url: str) -> Path:
        return self.home / "mirrors" / hashlib.sha256(url.encode()).hexdigest()[:16]

    async def sweep(self) -> None:
        """End the processes, and remove the files, that a killed worker left in these folders."""
        await sweep(lambda tag: tag.startswith(self.process_tag("")))
        await anyio.to_thread.run_sync(remove_tree, self.home / _WORKSPACES)
        async for left in anyio.Path(self.home).glob("mirrors/*/refs/*.lock"):
            await left.unlink()

    @asynccontextmanager
    async def workspace(self) -> AsyncIterator[Path]:
        """Provide an empty folder during the block. Paths are reused, since Pi keeps state for each."""
        number = next(each for each in itertools.count(1) if each not in self._workspaces)
        folder = self.home / _WORKSPACES / str(number)
        self._workspaces.add(number)
        try:
            await anyio.to_thread.run_sync(make_folder, folder)
            yield folder
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(remove_tree, folder)
                if not await anyio.Path(folder).exists():
                    self._workspaces.remove(number)


@contextmanager
def claim_folders(env: Mapping[str, str], queue: str) -> Iterator[WorkerFolders]:
    """Lock the first of the queue's homes that no running worker has, so that a killed worker's is reused."""
    for number in itertools.count(1):
        home = locations.store_home(env) / "workers" / f"{queue}-{number}"
        make_folder(home)
        with lock.open_lock(home / "worker.lock") as file:
            if lock.try_lock(file):
                runtime = locations.runtime_folder({**env, "PIEWF_HOME": str(home)})
                make_runtime_folder(runtime)
                yield WorkerFolders(home, runtime, env)
                return
