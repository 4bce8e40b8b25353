"""Runs the user's `pi` command, and reads the packages in its settings. Only Pi itself writes those settings."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment, expand_home, pi_runtime
from piewf_protocol.versions import PI_VERSION, is_older

_REMOTE = re.compile("npm:|git:|(https?|ssh)://")
_NAME_IN_ADDRESS = re.compile(r".*?[:/]([\w.-]+?)(\.git)?/?([@#][^:]*)?")


class Pi:
    """The `pi` executable that the daemon would run agents in for this environment."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        if chosen := env.get("PIEWF_PI"):
            found = self._which(str(expand_home(chosen, env).absolute()) if "/" in chosen else chosen)
            problem = f"PIEWF_PI is {chosen}, which is not a program. Point it at a `pi`, or unset it."
        else:
            found = self._which("pi") or self._which(str(pi_runtime(env) / "bin" / "pi"))
            problem = "There is no `pi` on PATH. Run `piewfctl runtime install`, or point PIEWF_PI at one."
        if found is None:
            raise WorkflowError(Code.PI_UNAVAILABLE, problem)
        self.path = found

    @property
    def name(self) -> str:
        """The command that the user would type to start it."""
        return "pi" if self.path == self._which("pi") else self.path

    def version(self) -> str:
        return self._run("--version").rpartition("\n")[2]

    def require_version(self) -> None:
        """Raise an error if Pi is too old, since it would fail to load the shim and then refuse to start."""
        if is_older(version := self.version(), PI_VERSION):
            message = f"{self.path} is Pi {version}, and piewf needs {PI_VERSION} or newer. Update it, and try again."
            raise WorkflowError(Code.PI_UNAVAILABLE, message)

    def install_package(self, package: Path) -> None:
        self._run("install", str(package), "--no-approve")  # The project is irrelevant, so skip the trust prompt.

    def remove_package(self, package: Path) -> None:
        self._run("remove", str(package), "--no-approve")

    def _which(self, command: str) -> str | None:
        return shutil.which(command, path=self._env.get("PATH", os.defpath))

    def _run(self, *arguments: str) -> str:
        done = subprocess.run(
            [self.path, *arguments],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode:
            message = f"`{self.name} {arguments[0]}` failed. Fix that, and try again. It said: {done.stdout.strip()}"
            raise WorkflowError(Code.PI_UNAVAILABLE, message)
        return done.stdout.strip()


class _PackageEntry(msgspec.Struct):
    source: str


class _Settings(msgspec.Struct):
    packages: list[str | _PackageEntry] | None = None


class _Manifest(msgspec.Struct):
    name: str


class Package(NamedTuple):
    source: str
    """The source as `pi remove` takes it. A local path is absolute here, though relative in the settings."""
    name: str | None


def configured_packages(folder: Path, env: Environment) -> list[Package]:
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


def _remote_package(source: str) -> Package:
    """Take the package's name from its address, because Pi may not have fetched it yet."""
    match = _NAME_IN_ADDRESS.fullmatch(source.replace("git@", "", 1))
    return Package(source, match[1] if match else None)


def _local_package(path: Path) -> Package:
    source = os.path.abspath(path)  # noqa: PTH100 - like Pi, resolve `..` without following links
    try:
        return Package(source, msgspec.json.decode(Path(source, "package.json").read_bytes(), type=_Manifest).name)
    except (OSError, ValueError):
        return Package(source, None)
