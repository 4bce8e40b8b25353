"""Finding, starting and stopping the daemon of a store.

Under systemd the socket outlives the daemon, and connecting to it starts one. Only the lock says whether one runs.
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
_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.01
_LOG_LIMIT = 10 * 1024 * 1024
# The daemon outlives whoever starts it and serves everyone else, so it gets none of the starter's secrets.
_INHERITED = ("HOME", "PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "XDG_RUNTIME_DIR", "PYTHONPATH", "LD_LIBRARY_PATH")


def dial(env: Environment) -> socket.socket | None:
    """Connect to the daemon only if it is running."""
    return _connect(env) if lock.is_held(locations.lock_file(env)) else None


def dial_or_start(env: Environment) -> socket.socket:
    connection = _connect(env) or _start_in_turn(env)
    if units.installed_for(env):
        try:
            _await_service(connection, locations.lock_file(env))
        except BaseException:
            connection.close()
            raise
    return connection


def is_managed(env: Environment) -> bool:
    """Whether it falls to systemd to start this store's daemon."""
    from piewfctl.systemd import manager

    return units.installed_for(env) and manager.is_reachable(env)


def _connect(env: Environment) -> socket.socket | None:
    """The lock file names the socket of a daemon that was started with another environment."""
    holder = lock.named_in(locations.lock_file(env))
    for path in [*([holder.socket] if holder else []), str(locations.socket_path(env))]:
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            if Path(path).stat().st_uid == os.getuid():  # our environment must not reach someone else's socket
                connection.connect(path)
                return connection
        connection.close()
    return None


def _await_service(connection: socket.socket, lock_file: Path) -> None:
    """systemd keeps a client waiting for ever on a daemon that cannot start. One that is only slow keeps its lock."""
    connection.sendall(_HELLO)
    answer = select.poll()
    answer.register(connection, select.POLLIN)
    earlier = None
    while not answer.poll(_PATIENCE_SECONDS / 2 * 1000):
        holder = lock.named_in(lock_file)
        if not lock.is_held(lock_file) or earlier not in (None, holder):
            raise WorkflowError(Code.DAEMON_UNAVAILABLE, f"systemd cannot start the daemon. See `{JOURNAL}`.")
        earlier = holder
    with connection.makefile("rb") as lines:
        lines.readline()


def _start_in_turn(env: Environment) -> socket.socket:
    home = locations.store_home(env)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock.open_lock(home / "start.lock") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)  # of clients that race, one starts the daemon and the rest find it
            return _start(env)
    except OSError as error:
        message = f"Cannot start the daemon: {error.filename or home}: {error.strerror}. Check PIEWF_HOME."
        raise WorkflowError(Code.DAEMON_UNAVAILABLE, message) from None


def _start(env: Environment) -> socket.socket:
    if is_managed(env):
        return _start_service(env)
    deadline, log = time.monotonic() + _PATIENCE_SECONDS, locations.daemon_log(env)
    exited = None
    while (connection := _connect(env)) is None:
        if time.monotonic() > deadline:
            message = (
                f"A daemon holds the lock but does not answer. See {log}, or run `piewfctl daemon stop`. "
                "The next command starts a new daemon, and runs carry on."
            )
            raise WorkflowError(Code.DAEMON_UNAVAILABLE, message)
        if holder := _holder(env):  # it is on its way up or down, or has lost its socket
            with suppress(OSError):
                os.kill(holder.pid, lock.LISTEN_AGAIN)
        elif exited is None:
            exited = _spawn(env, log)
        elif exited():
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise WorkflowError(Code.DAEMON_UNAVAILABLE, f"The daemon could not start (see {log}). {last}")
        time.sleep(_POLL_SECONDS)
    return connection


def _holder(env: Environment) -> lock.Holder | None:
    return lock.named_in(locations.lock_file(env)) if lock.is_held(locations.lock_file(env)) else None


def _start_service(env: Environment) -> socket.socket:
    """The units have been stopped. A daemon of our own would have nobody to restart it."""
    from piewfctl.systemd import manager

    manager.systemctl(env, "start", units.SERVICE)
    if connection := _connect(env):
        return connection
    message = f"systemd runs the daemon, but its socket is gone. Run `systemctl --user restart {units.SOCKET}`."
    raise WorkflowError(Code.DAEMON_UNAVAILABLE, message)


def _spawn(env: Environment, log: Path) -> Callable[[], bool]:
    """Gives a test of whether the daemon has exited."""
    import subprocess
    import threading

    if log.exists() and log.stat().st_size > _LOG_LIMIT:
        log.replace(log.with_suffix(".log.old"))
    own_env = {name: env[name] for name in _INHERITED if name in env}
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
    threading.Thread(target=process.wait, daemon=True).start()  # a client that lives long must leave no zombie
    return lambda: process.returncode is not None


def _holder_of_a_deleted_lock(env: Environment) -> lock.Holder | None:
    """A daemon outlives `rm -r $PIEWF_HOME`, and then only its socket knows of it."""
    if locations.lock_file(env).exists() or units.installed_for(env) or (connection := _connect(env)) is None:
        return None
    with connection, connection.makefile("rb") as lines:
        connection.sendall(_HELLO)
        return msgspec.json.decode(msgspec.json.decode(lines.readline(), type=Incoming).result, type=lock.Holder)


def stop(env: Environment) -> bool:
    """Return when the daemon is gone; False if none ran. It works on one of any version, and on one that hangs.

    systemd takes the exit for a clean one, and starts the next daemon only for the next client.
    """
    import psutil

    if (holder := _holder(env) or _holder_of_a_deleted_lock(env)) is None:
        return False
    with suppress(psutil.NoSuchProcess):
        daemon = psutil.Process(holder.pid)
        daemon.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while daemon.is_running() and daemon.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                daemon.kill()  # safe: runs survive it
            time.sleep(_POLL_SECONDS)
        with suppress(psutil.TimeoutExpired):
            daemon.wait(timeout=0.2)  # for its parent to reap it
    return True
