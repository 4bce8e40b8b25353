"""Chooses the Python environment that a worktree's commands use, and makes thin venvs over the user's."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import anyio

from piewfd.system.bubblewrap import BwrapConfig
from piewfd.system.processes import Output, capture
from piewfd.workspaces.dependencies.drafts import drafting
from piewfd.workspaces.dependencies.inventory import Inventory
from piewfd.workspaces.dependencies.thin_venv_script import LAYER_FILE

# The script is passed as text, because a sandbox may hide the daemon's own files.
_SCRIPT = Path(__file__).with_name("thin_venv_script.py").read_text(encoding="utf-8")
# `-c` puts the current folder on the path, where a project's modules could shadow the standard library.
_RUN_SCRIPT = "import sys; sys.path = [entry for entry in sys.path if entry]; exec(sys.argv.pop(1))"
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
_OUTPUT_LIMIT = 1024 * 1024
_TIMEOUT_SECONDS = 60


class _BrokenPython(Exception):
    """The interpreter could not run the script. The message is the cause."""


@dataclass(frozen=True)
class ThinVenvs:
    """Makes the thin venvs of the worktree at `root`."""

    checkout: Path
    root: Path
    prefix: str
    pycache: Path
    env: Mapping[str, str]
    bwrap: BwrapConfig | None
    warnings: list[str]

    async def make(self, python: Path, destination: Path, drafts: Path) -> bool:
        """Make a thin venv over the environment of `python`. If that is broken, warn and return False."""
        try:
            async with drafting(drafts, destination) as draft:
                await self._run_script(python, draft, destination)
        except _BrokenPython as error:
            self.warnings.append(
                f"The worktree has no Python environment of its own for {python}, which failed: {error}. "
                "Make that environment again, or remove it."
            )
            return False
        return True

    async def _run_script(self, python: Path, draft: Path, destination: Path) -> None:
        paths = (draft, destination, self.checkout, self.root, self.pycache)
        command = [str(python), "-B", "-c", _RUN_SCRIPT, _SCRIPT, *map(str, paths)]
        env = {name: value for name, value in self.env.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        cwd = str(self.checkout / self.prefix)  # a version manager's shim chooses the interpreter by the folder
        if self.bwrap:
            command, env = self.bwrap.around(command, cwd, env)
        output = Output()
        try:
            with anyio.fail_after(_TIMEOUT_SECONDS):
                code = await capture(command, output, cwd=cwd, env=env, limit=_OUTPUT_LIMIT)
        except OSError as error:
            raise _BrokenPython(error.strerror or f"it did not finish in {_TIMEOUT_SECONDS} seconds") from None
        if code == os.EX_IOERR:
            raise OSError(output.last_line)
        if code != 0 or not await anyio.Path(draft).exists():
            raise _BrokenPython(output.last_line or "it printed no reason")
        self.warnings.extend(output.text("stdout").splitlines())


def is_thin(venv: Path) -> bool:
    """Tell a thin venv from a real one, such as a copy of the user's that was committed."""
    return any(venv.glob(f"lib/*/site-packages/{LAYER_FILE}"))


def interpreters_to_activate(inventory: Inventory, prefix: str, env: Mapping[str, str]) -> list[Path]:
    """List the interpreters whose environment the worktree could activate, the best first."""
    launch = inventory.checkout / prefix
    folders = [folder for folder in (launch, *launch.parents) if folder.is_relative_to(inventory.checkout)]
    own = sorted((inventory.checkout / venv for venv in inventory.venvs), key=lambda venv: venv.name != ".venv")
    venvs = [launch / env["VIRTUAL_ENV"]] if env.get("VIRTUAL_ENV") else []
    venvs += (venv for folder in folders for venv in own if venv.parent == folder)
    interpreters = [venv / "bin" / "python" for venv in venvs]
    if python := _first_python(launch, env):
        in_venv = (python.parent.parent / "pyvenv.cfg").exists()
        if in_venv or any(any(folder.glob(name)) for folder in folders for name in _PROJECT_FILES):
            interpreters.append(python)
    # A venv of the checkout has one name here, however the environment variables spell it.
    spellings = {os.path.realpath(venv / "bin"): venv / "bin" / "python" for venv in reversed(own)}
    return list(dict.fromkeys(spellings.get(os.path.realpath(python.parent), python) for python in interpreters))


def _first_python(launch: Path, env: Mapping[str, str]) -> Path | None:
    programs = (launch / folder / name for folder in os.get_exec_path(env) for name in ("python3", "python"))
    return next(filter(shutil.which, programs), None)
