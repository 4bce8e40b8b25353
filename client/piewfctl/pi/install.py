"""Adds the shim to the user's Pi, or removes it. Pi loads it in place, so upgrading piewfd also upgrades the shim."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import NODE_MODULES, Environment, expand_home, pi_agent_folder
from piewfctl.pi.executable import Pi, configured_packages

SHIM = Path(__file__).with_name("package").resolve()

_NAME, _CONFLICTING = "piewf", "pi-extensible-workflows"

_MODULE = NODE_MODULES / "pi-extensible-workflows"


class _InstallRecord(msgspec.Struct):
    command: list[str]
    """The command with which the shim runs `piewfctl`. Without `-P`, Python would import from Pi's current folder."""
    package: str
    """The shim's folder, which identifies our entry in Pi's settings even after the folder is deleted."""


def install_shim(env: Environment, tell: Callable[[str], None]) -> None:
    """Install the shim in place of any other copy, and warn if pi-extensible-workflows is installed too."""
    pi = Pi(env)
    others = [copy for copy in _installed_copies(env) if copy.resolve() != SHIM]
    pi.require_version()
    for copy in others:  # Remove these first, because Pi cannot start with two copies.
        pi.remove_package(copy)
        tell(f"Removed the copy in {copy}.")
    _write_record(env)
    pi.install_package(SHIM)
    _link_module(env, tell)
    tell(f"Installed piewf in {pi_agent_folder(env)}. Start `{pi.name}`, or /reload one that is running.")
    if removals := list(_conflict_removal_commands(pi, env)):
        advice = f"{_CONFLICTING} is installed too. Pi cannot start with both it and piewf. Remove it with:"
        tell("\n  ".join([advice, *removals]))


def uninstall_shim(env: Environment, tell: Callable[[str], None]) -> None:
    copies = _installed_copies(env)
    for copy in copies:
        Pi(env).remove_package(copy)
    _record_path(env).unlink(missing_ok=True)
    if copies:
        _unlink_module(env)
    folder = pi_agent_folder(env)
    tell(f"Removed piewf from {folder}. Its runs are kept." if copies else f"piewf was not installed in {folder}.")


def _installed_copies(env: Environment) -> list[Path]:
    recorded = None
    with suppress(OSError, ValueError):
        recorded = msgspec.json.decode(_record_path(env).read_bytes(), type=_InstallRecord).package
    packages = configured_packages(pi_agent_folder(env), env)
    paths = (Path(source) for source, name in packages if name == _NAME or (source, name) == (recorded, None))
    return list(dict.fromkeys(path for path in paths if path.is_absolute()))


def _record_path(env: Environment) -> Path:
    return pi_agent_folder(env) / "piewf" / "install.json"


def _write_record(env: Environment) -> None:
    path = _record_path(env)
    temporary = path.with_suffix(".tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(msgspec.json.encode(_InstallRecord([sys.executable, "-P", "-m", "piewfctl"], str(SHIM))))
        temporary.replace(path)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. Fix that, and try again."
        raise WorkflowError(Code.STORAGE_FAILED, message) from None


def _conflict_removal_commands(pi: Pi, env: Environment) -> Iterator[str]:
    for folder, flags in [(pi_agent_folder(env), []), (Path(".pi"), ["--local"])]:
        with suppress(WorkflowError):  # Pi itself reports a project's broken settings.
            sources = (source for source, name in configured_packages(folder, env) if name == _CONFLICTING)
            yield from (shlex.join([pi.name, "remove", *flags, source]) for source in sources)


def _link_module(env: Environment, tell: Callable[[str], None]) -> None:
    """Link the API module into `~/.node_modules`, where Node finds it for extensions that load before the shim."""
    link = _module_link(env)
    try:
        _unlink_module(env)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(_MODULE)
    except FileExistsError as error:
        tell(f"{error.filename2 or error.filename} is not piewf's, and is left as it is.")
    except OSError as error:
        tell(f'Cannot make {link}: {error.strerror}. Until then, Pi loads no extension that imports "{_MODULE.name}".')


def _unlink_module(env: Environment) -> None:
    """Remove the link that any installation of piewfd made, even if its target is gone."""
    link = _module_link(env)
    if link.is_symlink() and link.readlink().parts[-3:] == _MODULE.parts[-3:]:
        link.unlink()
        if not link.parent.is_symlink() and not any(link.parent.iterdir()):
            link.parent.rmdir()


def _module_link(env: Environment) -> Path:
    return Path(expand_home("~/.node_modules", env), _MODULE.name)
