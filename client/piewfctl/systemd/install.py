"""Installing the units, or upgrading them. The service itself takes over from a daemon that is already running."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from piewf_protocol import locations
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewfctl.systemd import manager, units
from piewfctl.systemd.units import SERVICE, SOCKET

_NO_MANAGER = f"""\
No systemd user manager answers here, so they have not been started. They will be when one next starts;
until then any piewfctl command starts the daemon, as before. To start them from a login session:
  systemctl --user daemon-reload && systemctl --user restart {SOCKET} {SERVICE}"""

_NO_LINGERING = """\
Lingering is not on, so {} will stop when you log out. To prevent that:
  loginctl enable-linger"""


def install_units(env: Environment, tell: Callable[[str], None]) -> None:
    folder, texts = units.folder(env), units.render(env, sys.executable)
    with _writing_in(folder):
        changed = {unit for unit, text in texts.items() if _write(folder / unit, text.encode())}
        for unit, target in units.WANTED_BY.items():
            _enable(folder / unit, target)
    tell(f"Wrote and enabled {SOCKET} and {SERVICE} in {folder}, for the store {locations.store_home(env)}.")

    if manager.is_reachable(env):
        manager.systemctl(env, "daemon-reload")
        # A socket that is left alone keeps its waiting clients through an upgrade.
        manager.systemctl(env, "restart", *([SOCKET] if SOCKET in changed else []), SERVICE)
        tell("piewfd is running under systemd.")
    else:
        tell(_NO_MANAGER)
    if not manager.user_lingers(env):
        tell(_NO_LINGERING.format("the daemon and its runs"))


def install_worker(env: Environment, queue: str, flags: list[str], tell: Callable[[str], None]) -> None:
    """It is left to its owner to start, since it will want credentials first."""
    folder = units.folder(env)
    settings = folder.parents[1] / "piewf" / "worker.env"
    with _writing_in(folder):
        for name, text in units.render_worker(env, sys.executable, queue, flags).items():
            _write(folder / name, text.encode())
    tell(f"Wrote {units.WORKER} in {folder}. Put its PATH and its API keys in {settings}, and then:")
    tell(f"  systemctl --user daemon-reload && systemctl --user enable --now {units.worker_for(queue)}")
    if not manager.user_lingers(env):
        tell(_NO_LINGERING.format("the worker"))


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot write the units: {error.filename or folder}: {error.strerror}. Fix that, and try again."
        raise WorkflowError(Code.STORAGE_FAILED, message) from None


def _write(path: Path, content: bytes) -> bool:
    """False if the file already had this content."""
    if path.exists() and path.read_bytes() == content:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_bytes(content)
    draft.replace(path)
    return True


def _enable(unit: Path, target: str) -> None:
    """The link that `systemctl enable` makes, which on a running system it can do only through a manager."""
    link = unit.with_name(f"{target}.wants") / unit.name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path("..", unit.name))
