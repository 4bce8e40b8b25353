"""Makes this process the only daemon of a store, by taking its lock, its private folders and its socket.

A daemon that finds the lock held gives up, unless systemd activated it. In that case clients are already queued on a
socket that no other daemon can serve, so it ends the holder of the lock.
"""

import errno
import os
import shutil
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec
import psutil
import structlog

from piewf_protocol import locations, lock
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewfd.system.files import (
    file_version,
    make_folder,
    make_private_folder,
    make_runtime_folder,
    open_private,
    replace_file,
    sync_folder,
)
from piewfd.system.linux import boot_id, sync_file_systems

_PROBE_SECONDS = 0.2  # A client holds the lock for an instant when it looks for a daemon.
_SHUTDOWN_SECONDS = 30
_ENVIRONMENTS = "env"

log = structlog.get_logger()


@dataclass(frozen=True)
class Instance:
    """What the running daemon owns: its store (`home`), its runtime folder and its listening socket."""

    home: Path
    runtime: Path
    address: Path
    listener: socket.socket

    @property
    def environments(self) -> Path:
        return self.runtime / _ENVIRONMENTS


@contextmanager
def sole_instance(env: Environment, inherited: socket.socket | None) -> Iterator[Instance]:
    """Hold the store's lock and socket during the block. An `inherited` socket stays open for the next daemon."""
    home, runtime, lock_path = locations.store_home(env), locations.runtime_folder(env), locations.lock_file(env)
    address = Path(inherited.getsockname()) if inherited else locations.socket_path(env)
    make_folder(home)
    _hide_from_git(home)
    with lock.open_lock_file(lock_path) as lock_file:
        if inherited:
            _take_over(lock_file, lock_path)
        elif not _acquire(lock_file, _PROBE_SECONDS):
            holder = lock.read_holder(lock_path)
            raise WorkflowError(
                Code.DAEMON_UNAVAILABLE,
                f"A daemon{f' (pid {holder.pid})' if holder else ''} already serves {home}. "
                "`piewfctl daemon stop` ends it.",
            )
        make_runtime_folder(runtime)
        if (previous := lock.read_holder(lock_path)) and previous.runtime:
            _adopt_environments(Path(previous.runtime), runtime)
        # Overwriting the old content needs no new block, so it works on a full disk.
        lock_file.truncate(lock_file.write(msgspec.json.encode(lock.Holder(os.getpid(), str(address), str(runtime)))))
        with nullcontext(inherited) if inherited else listening(address) as listener:
            yield Instance(home, runtime, address, listener)


def _hide_from_git(store: Path) -> None:
    """Write a `.gitignore`, so that `git add` cannot stage the transcripts of a store inside a repository."""
    if not (store / ".git").exists():
        with suppress(OSError), open(store / ".gitignore", "x", opener=open_private) as file:
            file.write("*\n")


def _acquire(lock_file: BinaryIO, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (acquired := lock.try_lock(lock_file)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return acquired


def _take_over(lock_file: BinaryIO, path: Path) -> None:
    while not _acquire(lock_file, _PROBE_SECONDS):
        with suppress(psutil.Error):
            if holder := _holder_of(path):
                log.info("taking over from another daemon", pid=holder.pid)
                holder.terminate()
                if not _acquire(lock_file, _SHUTDOWN_SECONDS):
                    holder.kill()  # This is safe, because runs recover from a crash.


def _holder_of(path: Path) -> psutil.Process | None:
    """Find the process that holds the lock. The pid in the file is checked, since it may be stale and reused."""
    if (recorded := lock.read_holder(path)) is None or recorded.pid == os.getpid():
        return None
    process = psutil.Process(recorded.pid)
    return process if any(file.path == str(path) for file in process.open_files()) else None


def _adopt_environments(previous: Path, runtime: Path) -> None:
    """Move runs' saved environments here from the previous daemon's runtime folder, if that was another."""
    if previous == runtime:
        return
    try:
        if files := list((previous / _ENVIRONMENTS).glob("*")):
            make_private_folder(previous.parent)
            make_folder(runtime / _ENVIRONMENTS)
        for file in files:
            shutil.move(file, runtime / _ENVIRONMENTS / file.name)
    except (OSError, WorkflowError) as error:  # Those runs wait to be resumed, and the others go on.
        log.warning("cannot adopt an earlier daemon's environments", cause=str(error))


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    """Listen on a Unix socket that only this user can reach, and remove its file afterwards."""
    make_folder(path.parent)
    if path.is_socket():
        _remove_dead_socket(path)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except OSError as error:
            raise WorkflowError(
                Code.CONFIG_ERROR,
                f"Cannot listen on {path}: {error.strerror or error}. Set PIEWF_SOCKET to a short, free path.",
            ) from None
        bound = file_version(path)
        try:
            path.chmod(0o600)  # Nobody can connect before `listen`.
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            with suppress(FileNotFoundError):
                if file_version(path) == bound:  # systemd may have replaced it with its own socket.
                    path.unlink()


def _remove_dead_socket(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise WorkflowError(
                Code.CONFIG_ERROR,
                f"Something else listens on {path}. If it is systemd, `systemctl --user stop piewfd.socket` frees it; "
                "otherwise set PIEWF_SOCKET to a free path.",
            )
    path.unlink()


class BootMarker:
    """A record that a daemon is running in this boot, from which the next one detects a power cut. Its methods block.

    A link in the store points to a file in the runtime folder, which holds the kernel's boot ID. The link survives a
    power cut, and the file does not. Both survive if only the daemon is killed.
    """

    def __init__(self, store: Path, runtime: Path) -> None:
        self._link, self._boot = store / "running", runtime / "boot"

    def shows_power_cut(self) -> bool:
        return self._link.is_symlink() and not (self._link.exists() and self._link.read_bytes() == boot_id())

    def set(self) -> None:
        with suppress(OSError):  # A daemon has to start on a full disk, so that runs can be deleted.
            replace_file(self._boot, boot_id())
            if self._link.resolve() != self._boot.resolve():
                temporary = self._link.with_suffix(".tmp")
                temporary.unlink(missing_ok=True)
                temporary.symlink_to(self._boot)
                temporary.replace(self._link)
                sync_folder(self._link.parent)

    def clear(self, folders_in_use: Iterable[Path | str]) -> None:
        """Record a clean shutdown, after syncing the file systems of `folders_in_use`."""
        with suppress(OSError):
            sync_file_systems(*folders_in_use)
            self._link.unlink()
