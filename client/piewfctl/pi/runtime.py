"""Installs the private runtime. `bin/pi` is written last, so a runtime that has it is complete."""

import fcntl
import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment, pi_install_folder
from piewf_protocol.versions import NODE_VERSION, PI_VERSION, is_older
from piewfctl.system import run_program, which, write_atomically

PI_PACKAGE = "@earendil-works/pi-coding-agent"


def installed(env: Environment) -> Path | None:
    """Return the folder with `pi` and `node`, or None if either is missing, as when a linked Node was removed."""
    folder = pi_install_folder(env) / "bin"
    return folder if (folder / "pi").exists() and (folder / "node").exists() else None


def install(env: Environment, tell: Callable[[str], None]) -> Path:
    """Install the runtime unless it is already installed, and return the folder with its `pi` and `node`."""
    root = pi_install_folder(env)
    root.mkdir(parents=True, exist_ok=True)
    with (root / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return installed(env) or _reinstall(root, env, tell)


def _reinstall(root: Path, env: Environment, tell: Callable[[str], None]) -> Path:
    folder = root / "bin"
    shutil.rmtree(folder, ignore_errors=True)
    tools = _users_node(env)
    if tools is None:
        tell(f"No Node {NODE_VERSION} or newer with npm is on PATH; fetching conda-forge's.")
        tools = _conda_node(root / "node", env)
    folder.mkdir()
    for name, target in tools.items():
        (folder / name).symlink_to(target)

    tell(f"Installing Pi {PI_VERSION} in {root}")
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    npm = [str(folder / "npm"), "install", "--prefix", str(root), "--save-exact", *quiet, f"{PI_PACKAGE}@{PI_VERSION}"]
    _run("install Pi", npm, {**env, "PATH": f"{folder}{os.pathsep}{env.get('PATH', os.defpath)}"})
    # Pi's own launcher takes whichever Node is first on PATH, which may be the one that is too old.
    command = shlex.join([str(folder / "node"), str(root / "node_modules" / ".bin" / "pi")])
    write_atomically(folder / "pi", os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'), executable=True)
    return folder


def _users_node(env: Environment) -> dict[str, Path] | None:
    """Return the paths of `node` and `npm` on PATH, or None if either is missing or Node is too old."""
    node, npm = which("node", env), which("npm", env)
    if not node or not npm:
        return None
    # A version manager's wrapper picks a Node by folder, so ask for the real executable.
    reply = run_program([node, "--print", "[process.version, process.execPath].join()"], env)
    version, _, path = reply.stdout.strip().partition(",")
    if is_older(version, NODE_VERSION):
        return None
    return {"node": Path(path), "npm": Path(npm).absolute()}


def _conda_node(prefix: Path, env: Environment) -> dict[str, Path]:
    if importlib.util.find_spec("rattler") is None:
        raise WorkflowError(
            Code.PI_UNAVAILABLE,
            f"Pi needs Node {NODE_VERSION} or newer. Install one, or let piewfctl fetch it: "
            f"`{shlex.quote(sys.executable)} -m pip install 'piewfd[runtime]'`, then `piewfctl runtime install`.",
        )
    # Fetch in a separate process, because rattler's threads can crash an interpreter that is shutting down.
    _run("fetch Node", [sys.executable, "-m", __name__, prefix], env)
    return {name: prefix / "bin" / name for name in ("node", "npm")}


def _run(purpose: str, command: Sequence[str | Path], env: Environment) -> None:
    done = run_program(command, env)
    if done.returncode:
        message = f"Could not {purpose}. Check the network, then run `piewfctl runtime install` again.\n"
        raise WorkflowError(Code.PI_UNAVAILABLE, message + "\n".join(done.stderr.splitlines()[-8:]))


async def _fetch_node(prefix: str) -> None:
    import rattler  # It is an optional dependency.

    packages = await rattler.solve(["conda-forge"], ["nodejs 24.*"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    import anyio

    anyio.run(_fetch_node, sys.argv[1])
    os._exit(0)
