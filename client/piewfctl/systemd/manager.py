"""Installs the units, and talks to the user's systemd manager, which may not be running."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from piewf_protocol import locations
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewfctl.system import run_program, write_atomically
from piewfctl.systemd import units
from piewfctl.systemd.units import SERVICE, SOCKET
from piewfctl.text import tell

_NO_MANAGER = f"""\
No systemd user manager answers here, so they have not been started. They will be when one next starts;
until then any piewfctl command starts the daemon, as before. To start them from a login session:
  systemctl --user daemon-reload && systemctl --user restart {SOCKET} {SERVICE}"""


def is_reachable(env: Environment) -> bool:
    """Return whether a systemd user manager responds."""
    return bool(_output(env, "systemctl", "--user", "show", "--property=Version"))


def systemctl(env: Environment, *arguments: str) -> None:
    done = run_program(["systemctl", "--user", *arguments], env)
    if done.returncode != 0:
        message = f"`{' '.join(done.args)}` failed; `systemctl --user status piewfd` has more. {done.stderr.strip()}"
        raise WorkflowError(Code.DAEMON_UNAVAILABLE, message)


def _output(env: Environment, *command: str) -> str | None:
    try:
        done = run_program(command, env)
    except FileNotFoundError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def install_units(env: Environment) -> None:
    """Write, enable and restart the daemon's units. The service takes over from a daemon that is already running."""
    folder, texts = units.folder(env), units.render(env, sys.executable)
    with _writing_in(folder):
        changed = {unit for unit, text in texts.items() if _write_if_changed(folder / unit, text.encode())}
        for unit, target in units.WANTED_BY.items():
            _enable(folder / unit, target)
    tell(f"Wrote and enabled {SOCKET} and {SERVICE} in {folder}, for the store {locations.store_home(env)}.")

    if is_reachable(env):
        systemctl(env, "daemon-reload")
        # Restart the socket only if it changed, so that waiting clients survive an upgrade.
        systemctl(env, "restart", *([SOCKET] if SOCKET in changed else []), SERVICE)
        tell("piewfd is running under systemd.")
    else:
        tell(_NO_MANAGER)
    _warn_unless_lingering(env, "the daemon and its runs")


def install_worker(env: Environment, queue: str, flags: list[str]) -> None:
    """Write a worker's unit without starting it, because the user must add credentials first."""
    folder = units.folder(env)
    settings = folder.parents[1] / "piewf" / "worker.env"
    with _writing_in(folder):
        for name, text in units.render_worker(env, sys.executable, queue, flags).items():
            _write_if_changed(folder / name, text.encode())
    tell(f"Wrote {units.WORKER} in {folder}. Put its PATH and its API keys in {settings}, and then:")
    tell(f"  systemctl --user daemon-reload && systemctl --user enable --now {units.worker_for(queue)}")
    _warn_unless_lingering(env, "the worker")


def _warn_unless_lingering(env: Environment, subject: str) -> None:
    if _output(env, "loginctl", "show-user", str(os.getuid()), "--property=Linger") != "Linger=yes":
        tell(
            f"Lingering is not on, so {subject} will stop when you log out. To prevent that:\n  loginctl enable-linger"
        )


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot write the units: {error.filename or folder}: {error.strerror}. Fix that, and try again."
        raise WorkflowError(Code.STORAGE_FAILED, message) from None


def _write_if_changed(path: Path, content: bytes) -> bool:
    """Write a file atomically. Return False if it already had this content."""
    if path.exists() and path.read_bytes() == content:
        return False
    write_atomically(path, content)
    return True


def _enable(unit: Path, target: str) -> None:
    """Create the link that `systemctl enable` would. That command needs a running manager."""
    link = unit.with_name(f"{target}.wants") / unit.name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path("..", unit.name))
