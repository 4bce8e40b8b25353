"""Adds the shim to the user's Pi, or removes it. Pi loads it in place, so upgrading piewfd also upgrades the shim."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import NODE_MODULES, Environment, expand_home, pi_agent_folder, pi_install_folder
from piewf_protocol.versions import PI_VERSION, is_older
from piewfctl.system import run_program, which, write_atomically
from piewfctl.text import tell

SHIM = Path(__file__).with_name("package").resolve()

_NAME, _CONFLICTING = "piewf", "pi-extensible-workflows"
_MODULE = NODE_MODULES / _CONFLICTING

_REMOTE = re.compile("npm:|git:|(https?|ssh)://")
_NAME_IN_ADDRESS = re.compile(r".*?[:/]([\w.-]+?)(\.git)?/?([@#][^:]*)?")


class Pi:
    """The `pi` executable that the daemon would run agents in. Only it writes Pi's settings, which we just read."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        if chosen := env.get("PIEWF_PI"):
            found = which(str(expand_home(chosen, env).absolute()) if "/" in chosen else chosen, env)
            problem = f"PIEWF_PI is {chosen}, which is not a program. Point it at a `pi`, or unset it."
        else:
            found = which("pi", env) or which(str(pi_install_folder(env) / "bin" / "pi"), env)
            problem = "There is no `pi` on PATH. Run `piewfctl runtime install`, or point PIEWF_PI at one."
        if found is None:
            raise WorkflowError(Code.PI_UNAVAILABLE, problem)
        self.path = found

    @property
    def name(self) -> str:
        """The command that the user would type to start it."""
        return "pi" if self.path == which("pi", self._env) else self.path

    def version(self) -> str:
        return self.run("--version").rpartition("\n")[2]

    def run(self, *arguments: str) -> str:
        """Run a `pi` command, and return its output."""
        done = run_program([self.path, *arguments], self._env, merge_stderr=True)
        if done.returncode:
            message = f"`{self.name} {arguments[0]}` failed. Fix that, and try again. It said: {done.stdout.strip()}"
            raise WorkflowError(Code.PI_UNAVAILABLE, message)
        return done.stdout.strip()


class _InstallRecord(msgspec.Struct):
    command: list[str]
    """The command with which the shim runs `piewfctl`. Without `-P`, Python would import from Pi's current folder."""
    package: str
    """The shim's folder, which identifies our entry in Pi's settings even after the folder is deleted."""


def install_shim(env: Environment) -> None:
    """Install the shim in place of any other copy, and warn if pi-extensible-workflows is installed too."""
    pi = Pi(env)
    others = [copy for copy in _installed_copies(env) if copy.resolve() != SHIM]
    if is_older(version := pi.version(), PI_VERSION):  # It would fail to load the shim, and then refuse to start.
        message = f"{pi.path} is Pi {version}, and piewf needs {PI_VERSION} or newer. Update it, and try again."
        raise WorkflowError(Code.PI_UNAVAILABLE, message)
    for copy in others:  # Remove these first, because Pi cannot start with two copies.
        pi.run("remove", str(copy), "--no-approve")
        tell(f"Removed the copy in {copy}.")
    path, record = _record_path(env), _InstallRecord([sys.executable, "-P", "-m", "piewfctl"], str(SHIM))
    try:
        write_atomically(path, msgspec.json.encode(record))
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. Fix that, and try again."
        raise WorkflowError(Code.STORAGE_FAILED, message) from None
    pi.run("install", str(SHIM), "--no-approve")  # The project is irrelevant, so skip the trust prompt.
    _link_module(env)
    tell(f"Installed piewf in {pi_agent_folder(env)}. Start `{pi.name}`, or /reload one that is running.")
    if removals := list(_conflict_removal_commands(pi, env)):
        advice = f"{_CONFLICTING} is installed too. Pi cannot start with both it and piewf. Remove it with:"
        tell("\n  ".join([advice, *removals]))


def uninstall_shim(env: Environment) -> None:
    copies = _installed_copies(env)
    for copy in copies:
        Pi(env).run("remove", str(copy), "--no-approve")
    _record_path(env).unlink(missing_ok=True)
    if copies:
        _unlink_module(env)
    folder = pi_agent_folder(env)
    tell(f"Removed piewf from {folder}. Its runs are kept." if copies else f"piewf was not installed in {folder}.")


def _installed_copies(env: Environment) -> list[Path]:
    recorded = None
    with suppress(OSError, ValueError):
        recorded = msgspec.json.decode(_record_path(env).read_bytes(), type=_InstallRecord).package
    packages = _configured_packages(pi_agent_folder(env), env)
    paths = (Path(source) for source, name in packages if name == _NAME or (source, name) == (recorded, None))
    return list(dict.fromkeys(path for path in paths if path.is_absolute()))


def _record_path(env: Environment) -> Path:
    return pi_agent_folder(env) / "piewf" / "install.json"


def _conflict_removal_commands(pi: Pi, env: Environment) -> Iterator[str]:
    for folder, flags in [(pi_agent_folder(env), []), (Path(".pi"), ["--local"])]:
        with suppress(WorkflowError):  # Pi itself reports a project's broken settings.
            sources = (source for source, name in _configured_packages(folder, env) if name == _CONFLICTING)
            yield from (shlex.join([pi.name, "remove", *flags, source]) for source in sources)


def _link_module(env: Environment) -> None:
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


class _PackageEntry(msgspec.Struct):
    source: str


class _Settings(msgspec.Struct):
    packages: list[str | _PackageEntry] | None = None


class _Manifest(msgspec.Struct):
    name: str


class _Package(NamedTuple):
    source: str
    """The source as `pi remove` takes it. A local path is absolute here, though relative in the settings."""
    name: str | None


def _configured_packages(folder: Path, env: Environment) -> list[_Package]:
    """List the packages in the settings of `folder`, which is Pi's agent folder or a project's `.pi`."""
    path = folder / "settings.json"
    try:
        settings = msgspec.json.decode(path.read_text(encoding="utf-8-sig") or "{}", type=_Settings)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError) as error:
        raise WorkflowError(Code.CONFIG_ERROR, f"Cannot read {path}: {error}. Fix it, and try again.") from None
    sources = (entry if isinstance(entry, str) else entry.source for entry in settings.packages or [])
    return [
        _remote_package(source) if _REMOTE.match(source) else _local_package(folder / expand_home(source, env))
        for source in sources
    ]


def _remote_package(source: str) -> _Package:
    """Take the package's name from its address, because Pi may not have fetched it yet."""
    match = _NAME_IN_ADDRESS.fullmatch(source.replace("git@", "", 1))
    return _Package(source, match[1] if match else None)


def _local_package(path: Path) -> _Package:
    source = os.path.abspath(path)  # noqa: PTH100 - like Pi, resolve `..` without following links
    try:
        return _Package(source, msgspec.json.decode(Path(source, "package.json").read_bytes(), type=_Manifest).name)
    except (OSError, ValueError):
        return _Package(source, None)
