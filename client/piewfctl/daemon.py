"""Finds, starts and stops the daemon of a store.

Under systemd the socket outlives the daemon and connecting starts one, so only the lock shows whether one is running.
"""

import fcntl
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from piewf_protocol import locations, lock
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import frame
from piewf_protocol.jsonrpc import Incoming
from piewf_protocol.locations import Environment
from piewf_protocol.methods import Hello
from piewfctl.systemd import units

JOURNAL = "journalctl --user -u piewfd"

_HELLO = frame({"jsonrpc": "2.0", "id": 0, "method": Hello.method})
_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.01
_LOG_LIMIT = 10 * 1024 * 1024
# The daemon outlives the client that starts it and serves all others, so it inherits none of that client's secrets.
_INHERITED_VARIABLES = (
    "HOME",
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "XDG_RUNTIME_DIR",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
)


def connect_if_running(env: Environment) -> socket.socket | None:
    return _connect(env) if lock.is_held(locations.lock_file(env)) else None


def connect_or_start(env: Environment) -> socket.socket:
    connection = _connect(env) or _start_exclusively(env)
    if units.installed_for(env):
        try:
            _await_service(connection, locations.lock_file(env))
        except BaseException:
            connection.close()
            raise
    return connection


def is_managed(env: Environment) -> bool:
    """Return whether systemd is responsible for starting this store's daemon."""
    from piewfctl.systemd import manager

    return units.installed_for(env) and manager.is_reachable(env)


def _connect(env: Environment) -> socket.socket | None:
    """Connect to the socket that the lock file names, which another environment may have chosen, or else to ours."""
    holder = lock.read_holder(locations.lock_file(env))
    for path in [*([holder.socket] if holder else []), str(locations.socket_path(env))]:
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            if Path(path).stat().st_uid == os.getuid():  # Never send our environment to another user's socket.
                connection.connect(path)
                return connection
        connection.close()
    return None


def _await_service(connection: socket.socket, lock_file: Path) -> None:
    """Wait for the daemon's first response. Fail if it keeps losing its lock, as systemd would keep us waiting."""
    connection.sendall(_HELLO)
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    earlier = None
    while not poller.poll(_TIMEOUT_SECONDS / 2 * 1000):
        holder = lock.read_holder(lock_file)
        if not lock.is_held(lock_file) or earlier not in (None, holder):
            raise WorkflowError(Code.DAEMON_UNAVAILABLE, f"systemd cannot start the daemon. See `{JOURNAL}`.")
        earlier = holder
    with connection.makefile("rb") as lines:
        lines.readline()


def _start_exclusively(env: Environment) -> socket.socket:
    home = locations.store_home(env)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock.open_lock_file(home / "start.lock") as start_lock:
            fcntl.flock(start_lock, fcntl.LOCK_EX)  # If clients race, one starts the daemon and the others find it.
            return _start(env)
    except OSError as error:
        message = f"Cannot start the daemon: {error.filename or home}: {error.strerror}. Check PIEWF_HOME."
        raise WorkflowError(Code.DAEMON_UNAVAILABLE, message) from None


def _start(env: Environment) -> socket.socket:
    if is_managed(env):
        return _start_service(env)
    deadline, log = time.monotonic() + _TIMEOUT_SECONDS, locations.daemon_log(env)
    has_exited = None
    while (connection := _connect(env)) is None:
        if time.monotonic() > deadline:
            message = (
                f"A daemon holds the lock but does not answer. See {log}, or run `piewfctl daemon stop`. "
                "The next command starts a new daemon, and runs carry on."
            )
            raise WorkflowError(Code.DAEMON_UNAVAILABLE, message)
        if holder := _holder(env):  # It is starting or stopping, or its socket was deleted.
            with suppress(OSError):
                os.kill(holder.pid, lock.LISTEN_AGAIN)
        elif has_exited is None:
            has_exited = _spawn(env, log)
        elif has_exited():
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise WorkflowError(Code.DAEMON_UNAVAILABLE, f"The daemon could not start (see {log}). {last}")
        time.sleep(_POLL_SECONDS)
    return connection


def _holder(env: Environment) -> lock.Holder | None:
    return lock.read_holder(locations.lock_file(env)) if lock.is_held(locations.lock_file(env)) else None


def _start_service(env: Environment) -> socket.socket:
    """Start the stopped systemd units. A daemon spawned directly would not be restarted after a crash."""
    from piewfctl.systemd import manager

    manager.systemctl(env, "start", units.SERVICE)
    if connection := _connect(env):
        return connection
    message = f"systemd runs the daemon, but its socket is gone. Run `systemctl --user restart {units.SOCKET}`."
    raise WorkflowError(Code.DAEMON_UNAVAILABLE, message)


def _spawn(env: Environment, log: Path) -> Callable[[], bool]:
    """Start the daemon as a detached process. Return a function that tells whether it has exited."""
    import subprocess
    import threading

    if log.exists() and log.stat().st_size > _LOG_LIMIT:
        log.replace(log.with_suffix(".log.old"))
    own_env = {name: env[name] for name in _INHERITED_VARIABLES if name in env}
    own_env |= {"PIEWF_HOME": str(locations.store_home(env)), "PIEWF_SOCKET": str(locations.socket_path(env))}
    with open(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "piewfd"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=own_env,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # Reap it, so that a long-lived client leaves no zombie.
    return lambda: process.returncode is not None


def _holder_of_a_deleted_lock(env: Environment) -> lock.Holder | None:
    """Identify the daemon through its socket, for when the store was deleted while it ran."""
    if locations.lock_file(env).exists() or units.installed_for(env) or (connection := _connect(env)) is None:
        return None
    with connection, connection.makefile("rb") as lines:
        connection.sendall(_HELLO)
        return msgspec.json.decode(msgspec.json.decode(lines.readline(), type=Incoming).result, type=lock.Holder)


def stop(env: Environment) -> bool:
    """Stop the daemon, whatever its version and even if it hangs, and wait for it. Return False if none was running.

    systemd treats the exit as clean, and starts another daemon only when a client connects.
    """
    import psutil

    if (holder := _holder(env) or _holder_of_a_deleted_lock(env)) is None:
        return False
    with suppress(psutil.NoSuchProcess):
        daemon = psutil.Process(holder.pid)
        daemon.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while daemon.is_running() and daemon.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                daemon.kill()  # Runs survive this.
            time.sleep(_POLL_SECONDS)
        with suppress(psutil.TimeoutExpired):
            daemon.wait(timeout=0.2)  # Give its parent time to reap it.
    return True
