"""Becoming the one daemon of a store: its lock, its private folders and its socket.

A daemon that was activated outranks one that was not. Clients already queue on its socket, and nobody else can answer
them, so it ends the holder of the lock where any other daemon would give up.
"""

import errno
import os
import shutil
import socket
import time
from collections.abc import Iterator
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
from piewfd.system.files import claim_folder, claim_runtime, make_folder, private

_GLANCE_SECONDS = 0.2  # a client holds the lock for an instant when it looks for a daemon
_SHUTDOWN_SECONDS = 30
_ENVIRONMENTS = "env"

log = structlog.get_logger()


@dataclass(frozen=True)
class Instance:
    home: Path
    runtime: Path
    address: Path
    listener: socket.socket

    @property
    def environments(self) -> Path:
        return self.runtime / _ENVIRONMENTS


@contextmanager
def sole_instance(env: Environment, inherited: socket.socket | None) -> Iterator[Instance]:
    """An inherited socket outlives the daemon: clients wait in its backlog for the next one."""
    home, runtime, lock_path = locations.store_home(env), locations.runtime_folder(env), locations.lock_file(env)
    address = Path(inherited.getsockname()) if inherited else locations.socket_path(env)
    make_folder(home)
    _hide_from_git(home)
    with lock.open_lock(lock_path) as lock_file:
        if inherited:
            _take_over(lock_file, lock_path)
        elif not _acquire(lock_file, _GLANCE_SECONDS):
            holder = lock.named_in(lock_path)
            raise WorkflowError(
                Code.DAEMON_UNAVAILABLE,
                f"A daemon{f' (pid {holder.pid})' if holder else ''} already serves {home}. "
                "`piewfctl daemon stop` ends it.",
            )
        claim_runtime(runtime)
        if (earlier := lock.named_in(lock_path)) and earlier.runtime:
            _adopt_environments(Path(earlier.runtime), runtime)
        # Written over the old content, which needs no new block on a full disk.
        lock_file.truncate(lock_file.write(msgspec.json.encode(lock.Holder(os.getpid(), str(address), str(runtime)))))
        with nullcontext(inherited) if inherited else listening(address) as listener:
            yield Instance(home, runtime, address, listener)


def _hide_from_git(store: Path) -> None:
    """A store may lie inside a repository, and nobody's `git add` should take its transcripts."""
    if not (store / ".git").exists():
        with suppress(OSError), open(store / ".gitignore", "x", opener=private) as file:
            file.write("*\n")


def _acquire(lock_file: BinaryIO, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (acquired := lock.try_lock(lock_file)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return acquired


def _take_over(lock_file: BinaryIO, path: Path) -> None:
    while not _acquire(lock_file, _GLANCE_SECONDS):
        with suppress(psutil.Error):
            if rival := _holder_of(path):
                log.info("taking over from another daemon", pid=rival.pid)
                rival.terminate()
                if not _acquire(lock_file, _SHUTDOWN_SECONDS):
                    rival.kill()  # safe: runs survive it


def _holder_of(path: Path) -> psutil.Process | None:
    """Until a new holder has written its name, the file has an old pid, which may be anyone's by now."""
    if (named := lock.named_in(path)) is None or named.pid == os.getpid():
        return None
    process = psutil.Process(named.pid)
    return process if any(file.path == str(path) for file in process.open_files()) else None


def _adopt_environments(earlier: Path, runtime: Path) -> None:
    if earlier == runtime:
        return
    try:
        if left := list((earlier / _ENVIRONMENTS).glob("*")):
            claim_folder(earlier.parent)
            make_folder(runtime / _ENVIRONMENTS)
        for file in left:
            shutil.move(file, runtime / _ENVIRONMENTS / file.name)
    except (OSError, WorkflowError) as error:  # those runs wait to be resumed, and the others go on
        log.warning("cannot adopt an earlier daemon's environments", cause=str(error))


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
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
        ours = _identity(path)
        try:
            path.chmod(0o600)  # nobody can connect before `listen`
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            with suppress(FileNotFoundError):
                if _identity(path) == ours:  # systemd binds its own over whatever it finds
                    path.unlink()


def _identity(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_ino, found.st_mtime_ns  # an inode's number is soon reused


def _remove_dead_socket(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise WorkflowError(
                Code.CONFIG_ERROR,
                f"Something else listens on {path}. If it is systemd, `systemctl --user stop piewfd.socket` frees it; "
                "otherwise set PIEWF_SOCKET to a free path.",
            )
    path.unlink()
