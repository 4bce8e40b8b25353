"""Finds the Pi program that a launch should use, and explains why one cannot host agents."""

import os
import re
import shutil
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment, expand_home, pi_install_folder
from piewf_protocol.versions import NODE_VERSION, PI_VERSION, is_older
from piewfd.system.capture import run_command

VERSION_SECONDS = 10.0

_LAUNCHER = "PIEWF_LAUNCHER_PI"
_LAUNCHER_NODE = "PIEWF_LAUNCHER_NODE"
_USE_PRIVATE_PI = 'run `piewfctl runtime install` and `export PIEWF_PI="$(piewfctl runtime path)/pi"`'


def find_pi(env: Environment, cwd: str) -> Path:
    """Return the first that exists of PIEWF_PI, the Pi that launched the run, `pi` on PATH and the private Pi."""
    if chosen := env.get("PIEWF_PI"):
        if found := _which(str(Path(cwd, expand_home(chosen, env))) if "/" in chosen else chosen, env, cwd):
            return found
        raise WorkflowError(
            Code.PI_UNAVAILABLE,
            f"PIEWF_PI is {chosen}, which is not a program. Point it at a `pi`, or {_USE_PRIVATE_PI}.",
        )
    if (launcher := env.get(_LAUNCHER)) and Path(launcher).is_file():  # An update may have moved it.
        return Path(launcher)
    if found := _which("pi", env, cwd) or _which(str(pi_install_folder(env) / "bin" / "pi"), env, cwd):
        return found
    raise WorkflowError(
        Code.PI_UNAVAILABLE,
        f"Agents need Pi {PI_VERSION} or newer, and there is no `pi` on PATH. "
        "Run `piewfctl runtime install`, or point PIEWF_PI at one.",
    )


def command_for(pi: Path, env: Environment) -> list[str]:
    """Return the command that starts Pi. The Pi that launched the run needs its own Node, which may not be on PATH."""
    node = env.get(_LAUNCHER_NODE) if str(pi) == env.get(_LAUNCHER) else None
    return [node, str(pi)] if node else [str(pi)]


def _which(command: str, env: Environment, cwd: str) -> Path | None:
    """Find a program on the launcher's PATH, whose relative entries start at the launch folder."""
    folders = (str(Path(cwd, folder)) for folder in env.get("PATH", os.defpath).split(os.pathsep))
    found = shutil.which(command, path=os.pathsep.join(folders))
    return Path(found) if found else None


def require_versions(pi: Path, version: str | None, node_version: str | None) -> None:
    """Raise PI_UNAVAILABLE if Pi or Node is too old. An unknown version passes."""
    if version and is_older(version, PI_VERSION):
        raise WorkflowError(
            Code.PI_UNAVAILABLE,
            f"{pi} is Pi {version}, and agents need {PI_VERSION} or newer. Update it, or {_USE_PRIVATE_PI}.",
        )
    if node_version and is_older(node_version, NODE_VERSION):
        raise WorkflowError(
            Code.PI_UNAVAILABLE,
            f"{pi} runs on Node {node_version}, and needs {NODE_VERSION} or newer. Update Node, or {_USE_PRIVATE_PI}.",
        )


async def diagnose(pi: Path, env: Environment, cwd: str, symptom: str) -> WorkflowError:
    """Return an error that says why Pi did not start. Only now are versions asked for, since each takes a process."""
    version = await _version_of(pi, env, cwd)
    node = None if version else _which("node", env, cwd)
    try:
        require_versions(pi, version, await _version_of(node, env, cwd) if node else None)
    except WorkflowError as too_old:
        return too_old
    return WorkflowError(
        Code.PI_UNAVAILABLE,
        f"{pi} could not host agents. See whether it starts by hand, or {_USE_PRIVATE_PI}. It {symptom}",
    )


async def _version_of(program: Path, env: Environment, cwd: str) -> str | None:
    """Run `--version` and return the number, or None. Older releases of Pi print it on stderr."""
    command = [*command_for(program, env), "--version"]
    try:
        _, output = await run_command(command, cwd=cwd, env=env, seconds=VERSION_SECONDS)
    except OSError:  # This includes TimeoutError.
        return None
    # The number must be alone on its line, because a crash also prints Node's version.
    found = re.search(r"^v?(\d+\.\d+\.\d+)\S*$", output.tail.decode(errors="replace"), re.MULTILINE)
    return found[1] if found else None
