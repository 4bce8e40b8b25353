"""Finding a launcher's Pi, and saying what is wrong with one that cannot host agents."""

import os
import re
import shutil
from pathlib import Path
from subprocess import STDOUT

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment, expand_home, pi_runtime
from piewf_protocol.versions import NODE_VERSION, PI_VERSION, is_older
from piewfd.system.processes import child

VERSION_SECONDS = 10.0

_LAUNCHER = "PIEWF_LAUNCHER_PI"
_LAUNCHERS_NODE = "PIEWF_LAUNCHER_NODE"
_USE_OURS = 'run `piewfctl runtime install` and `export PIEWF_PI="$(piewfctl runtime path)/pi"`'


def find_pi(env: Environment, cwd: str) -> Path:
    if chosen := env.get("PIEWF_PI"):
        if found := _which(str(Path(cwd, expand_home(chosen, env))) if "/" in chosen else chosen, env, cwd):
            return found
        raise WorkflowError(
            Code.PI_UNAVAILABLE,
            f"PIEWF_PI is {chosen}, which is not a program. Point it at a `pi`, or {_USE_OURS}.",
        )
    if (launcher := env.get(_LAUNCHER)) and Path(launcher).is_file():  # an update may have moved it
        return Path(launcher)
    if found := _which("pi", env, cwd) or _which(str(pi_runtime(env) / "bin" / "pi"), env, cwd):
        return found
    raise WorkflowError(
        Code.PI_UNAVAILABLE,
        f"Agents need Pi {PI_VERSION} or newer, and there is no `pi` on PATH. "
        "Run `piewfctl runtime install`, or point PIEWF_PI at one.",
    )


def command_for(pi: Path, env: Environment) -> list[str]:
    """A launching Pi's script needs that Pi's Node, which need not be on PATH."""
    node = env.get(_LAUNCHERS_NODE) if str(pi) == env.get(_LAUNCHER) else None
    return [node, str(pi)] if node else [str(pi)]


def _which(command: str, env: Environment, cwd: str) -> Path | None:
    """Relative entries of PATH mean the launcher's folder, not the daemon's."""
    folders = (str(Path(cwd, folder)) for folder in env.get("PATH", os.defpath).split(os.pathsep))
    found = shutil.which(command, path=os.pathsep.join(folders))
    return Path(found) if found else None


def require_versions(pi: Path, version: str | None, node_version: str | None) -> None:
    """Refuse what is known to be too old."""
    if version and is_older(version, PI_VERSION):
        raise WorkflowError(
            Code.PI_UNAVAILABLE,
            f"{pi} is Pi {version}, and agents need {PI_VERSION} or newer. Update it, or {_USE_OURS}.",
        )
    if node_version and is_older(node_version, NODE_VERSION):
        raise WorkflowError(
            Code.PI_UNAVAILABLE,
            f"{pi} runs on Node {node_version}, and needs {NODE_VERSION} or newer. Update Node, or {_USE_OURS}.",
        )


async def diagnose(pi: Path, env: Environment, cwd: str, symptom: str) -> WorkflowError:
    """Why Pi did not start. Asking for versions costs a process each, so it is left until something has gone wrong."""
    version = await _version_of(pi, env, cwd)
    node = None if version else _which("node", env, cwd)
    try:
        require_versions(pi, version, await _version_of(node, env, cwd) if node else None)
    except WorkflowError as too_old:
        return too_old
    return WorkflowError(
        Code.PI_UNAVAILABLE,
        f"{pi} could not host agents. See whether it starts by hand, or {_USE_OURS}. It {symptom}",
    )


async def _version_of(program: Path, env: Environment, cwd: str) -> str | None:
    """Older releases of Pi answer on stderr. Only a line of its own counts, because a crash names Node's version."""
    try:
        with anyio.fail_after(VERSION_SECONDS):
            async with child([*command_for(program, env), "--version"], cwd=cwd, env=env, stderr=STDOUT) as process:
                assert process.stdout
                output = b""
                async for chunk in process.stdout:
                    output = (output + chunk)[-4096:]
    except OSError:  # a timeout is one too
        return None
    found = re.search(r"^v?(\d+\.\d+\.\d+)\S*$", output.decode(errors="replace"), re.MULTILINE)
    return found[1] if found else None
