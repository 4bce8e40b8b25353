"""The person's own `pi` command."""

import os
import shutil
import subprocess
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment, expand_home, pi_runtime
from piewf_protocol.versions import PI_VERSION, is_older


class Pi:
    """The one that the daemon would run this environment's agents in."""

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
        self._path = found

    @property
    def path(self) -> str:
        return self._path

    @property
    def name(self) -> str:
        """What the person would type."""
        return "pi" if self._path == self._which("pi") else self._path

    def version(self) -> str:
        return self._run("--version").rpartition("\n")[2]

    def require_version(self) -> None:
        """An older Pi would fail to load the shim, and then refuse to start at all."""
        if is_older(version := self.version(), PI_VERSION):
            message = f"{self._path} is Pi {version}, and piewf needs {PI_VERSION} or newer. Update it, and try again."
            raise WorkflowError(Code.PI_UNAVAILABLE, message)

    def install(self, package: Path) -> None:
        self._run("install", str(package), "--no-approve")  # the project has no say, so Pi need not ask about trust

    def remove(self, package: Path) -> None:
        self._run("remove", str(package), "--no-approve")

    def _which(self, command: str) -> str | None:
        return shutil.which(command, path=self._env.get("PATH", os.defpath))

    def _run(self, *arguments: str) -> str:
        done = subprocess.run(
            [self._path, *arguments],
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
