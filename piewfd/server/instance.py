"""Becoming the one daemon of a store: its lock, its private folders and its socket."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from piewf_protocol import locations, lock
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewfd.system.files import claim_folder, make_folder

_LOCK_TRIES = 20  # a client holds the lock for an instant when it looks for a daemon


@contextmanager
def sole_instance(env: Environment) -> Iterator[socket.socket]:
    """Gives the listening socket."""
    make_folder(locations.store_home(env))
    with lock.open_lock(locations.lock_file(env)) as lock_file:
        for _ in range(_LOCK_TRIES):
            if lock.try_lock(lock_file):
                break
            time.sleep(0.01)
        else:
            holder = lock.named_in(locations.lock_file(env))
            raise WorkflowError(
                Code.DAEMON_UNAVAILABLE,
                f"A daemon{f' (pid {holder.pid})' if holder else ''} already serves {locations.store_home(env)}. "
                "`piewfctl daemon stop` ends it.",
            )
        runtime, path = locations.runtime_folder(env), locations.socket_path(env)
        claim_folder(runtime.parent)
        claim_folder(runtime)
        # Written over the old content, which needs no new block on a full disk.
        lock_file.truncate(lock_file.write(msgspec.json.encode(lock.Holder(os.getpid(), str(path)))))
        with _listening(path) as listener:
            yield listener


@contextmanager
def _listening(path: Path) -> Iterator[socket.socket]:
    make_folder(path.parent)
    with socket.socket(socket.AF_UNIX) as probe:
        if path.is_socket() and probe.connect_ex(str(path)) != 0:
            path.unlink()  # left by a daemon that was killed
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except OSError as error:
            raise WorkflowError(
                Code.CONFIG_ERROR,
                f"Cannot listen on {path}: {error.strerror or error}. Set PIEWF_SOCKET to a short, free path.",
            ) from None
        try:
            path.chmod(0o600)  # nobody can connect before `listen`
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            path.unlink(missing_ok=True)
