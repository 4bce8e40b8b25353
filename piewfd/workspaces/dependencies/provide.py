"""Installs an inventory's dependencies and files in a worktree. What exists is kept, so it is safe to repeat.

Each Python environment becomes a thin venv: an empty one that imports the packages of the user's. Installs go into the
thin venv, and the project's own code is imported from the worktree.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

from piewfd.system.bubblewrap import BwrapConfig
from piewfd.system.capture import run_command
from piewfd.system.files import printable, real_path
from piewfd.workspaces.dependencies.copies import Copier, building, discard_draft
from piewfd.workspaces.dependencies.environment import fallback_venv, tool_links
from piewfd.workspaces.dependencies.inventory import Inventory
from piewfd.workspaces.dependencies.thin_venv_script import LAYER_FILE, installs_from

# The script is passed as text, because a sandbox may hide the daemon's own files.
_SCRIPT = Path(__file__).with_name("thin_venv_script.py").read_text(encoding="utf-8")
# `-c` puts the current folder on the path, where a project's modules could shadow the standard library.
_RUN_SCRIPT = "import sys; sys.path = [entry for entry in sys.path if entry]; exec(sys.argv.pop(1))"
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Provided:
    """What was installed in a worktree."""

    paths: list[str]
    """The files and folders to keep out of commits, relative to the worktree's root."""
    venv: str | None
    """The absolute path of the thin venv to activate."""
    warnings: list[str]


async def provide(
    inventory: Inventory,
    root: Path,
    prefix: str,
    outside: Path,
    pycache: Path,
    env: Mapping[str, str],
    bwrap: BwrapConfig | None,
) -> Provided:
    """Give the worktree at `root` its own `node_modules`, ignored files and thin venvs.

    `prefix` is the launch folder, relative to the root. `outside` is a folder of this worktree alone, for venvs that
    its commands cannot remove. `pycache` receives Python's bytecode, and worktrees can share it.
    """
    checkout, root = inventory.checkout, Path(await anyio.Path(root).resolve())
    warnings: list[str] = []
    await discard_draft(root)
    destinations = await to_thread.run_sync(_destinations, inventory, root, warnings)
    venvs = ThinVenvs(checkout, root, prefix, pycache, env, bwrap, warnings)

    for path, destination in destinations.items():
        if not await to_thread.run_sync(_is_needed, checkout / path, destination):
            continue
        copier = Copier(checkout, root, checkout / path, destination, bwrap, warnings)
        if path in inventory.venvs:
            await venvs.make(checkout / path / "bin" / "python", destination, root)
        elif path in inventory.node_modules:
            await copier.copy_node_modules(env)
        else:
            await copier.copy_included(env)

    present = await to_thread.run_sync(lambda: [each for each in destinations.values() if os.path.lexists(each)])
    paths = sorted(str(each.relative_to(root)) for each in present)
    active = await _choose_venv(inventory, destinations, venvs, outside)
    await _provide_tools(venvs, outside)
    return Provided(paths, active, list(dict.fromkeys(map(printable, warnings))))


def _destinations(inventory: Inventory, root: Path, warnings: list[str]) -> dict[str, Path]:
    """Map each path of the inventory to its real place in the worktree, in the order in which to make them."""
    # Links and venvs come last, because they depend on what else the worktree has.
    files = sorted(inventory.files, key=lambda path: (inventory.checkout / path).is_symlink())
    destinations = {}
    for path in (*inventory.node_modules, *files, *inventory.venvs):
        parent = real_path((root / path).parent)
        nearest = next(folder for folder in (parent, *parent.parents) if os.path.lexists(folder))
        if parent.is_relative_to(root) and nearest.is_dir():
            destinations[path] = parent / Path(path).name
        else:
            warnings.append(f"{path} was left out of the worktree, where its folder is a file or a link to elsewhere.")
    return destinations


def _is_needed(source: Path, destination: Path) -> bool:
    """Tell whether the worktree lacks a path that the checkout still has. The inventory may be old."""
    return os.path.lexists(source) and not os.path.lexists(destination)


class _BrokenPython(Exception):
    """The interpreter could not run the script. The message is the cause."""


@dataclass(frozen=True)
class ThinVenvs:
    """A maker of thin venvs for the worktree at `root`. `prefix` is the launch folder, relative to `checkout`."""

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
            async with building(drafts, destination) as draft:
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
        cwd = str(self.checkout / self.prefix)  # A version manager chooses the interpreter by the folder.
        if self.bwrap:
            command, env = self.bwrap.wrap(command, cwd, env)
        try:
            code, output = await run_command(command, cwd=cwd, env=env, seconds=_TIMEOUT_SECONDS)
        except OSError as error:
            raise _BrokenPython(error.strerror or f"it did not finish in {_TIMEOUT_SECONDS} seconds") from None
        if code == os.EX_IOERR:
            raise OSError(output.last_line)
        if code != 0 or not await anyio.Path(draft).exists():
            raise _BrokenPython(output.last_line or "it printed no reason")
        self.warnings.extend(output.text("stdout").splitlines())


async def _choose_venv(
    inventory: Inventory, destinations: dict[str, Path], venvs: ThinVenvs, outside: Path
) -> str | None:
    """Return the thin venv over the best environment that works.

    One is always made outside the worktree, so that after a `git clean` commands do not fall through to the user's.
    """
    listed = {inventory.checkout / path / "bin" / "python": destinations.get(path) for path in inventory.venvs}
    fallback = fallback_venv(outside)
    for python in await to_thread.run_sync(_interpreters_to_activate, inventory, venvs.prefix, venvs.env):
        if await anyio.Path(fallback).exists() or await venvs.make(python, fallback, outside):
            inside = listed.get(python) or fallback
            return str(inside) if await to_thread.run_sync(_is_thin, inside) else str(fallback)
    return None


def _is_thin(venv: Path) -> bool:
    """Tell a thin venv from a real one, such as a copy of the user's that was committed."""
    return any(venv.glob(f"lib/*/site-packages/{LAYER_FILE}"))


def _interpreters_to_activate(inventory: Inventory, prefix: str, env: Mapping[str, str]) -> list[Path]:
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


async def _provide_tools(venvs: ThinVenvs, outside: Path) -> None:
    """Give the worktree its own version of each program that `uv tool` or `pipx` installed from the checkout."""
    folder = tool_links(outside)
    if await anyio.Path(folder).exists():
        return
    links: dict[str, Path] = {}
    for venv, programs in (await to_thread.run_sync(_find_tools, venvs.checkout, venvs.env)).items():
        thin = outside / f"tool-{min(programs)}"  # Two venvs can share a name, but not a program.
        if await anyio.Path(thin).exists() or await venvs.make(venv / "bin" / "python", thin, outside):
            links |= {name: thin / "bin" / program for name, program in programs.items()}
    if links:
        async with building(folder.parent, folder) as draft:
            await anyio.Path(draft).mkdir()
            for name, target in links.items():
                await anyio.Path(draft, name).symlink_to(target)


def _find_tools(checkout: Path, env: Mapping[str, str]) -> dict[Path, dict[str, str]]:
    """Map each venv with an install from the checkout to its programs: their names on PATH, and in the venv."""
    search = [folder for folder in os.get_exec_path(env) if folder.startswith("/")]
    tools: dict[Path, dict[str, str]] = {}
    for scripts, programs in _links_by_target(search).items():
        venv = real_path(scripts).parent
        if not _has_install_from(checkout, venv):
            continue
        for name, program in programs.items():
            first = shutil.which(name, path=os.pathsep.join(search))
            if first and real_path(first) == real_path(venv / "bin" / program):
                tools.setdefault(venv, {})[name] = program
    return tools


def _links_by_target(folders: list[str]) -> dict[str, dict[str, str]]:
    """Map each `bin` folder that links in `folders` lead to, to the names of those links and of their targets."""
    found: dict[str, dict[str, str]] = {}
    for folder in dict.fromkeys(map(real_path, folders)):
        with suppress(OSError), os.scandir(folder) as entries:
            for link in filter(os.DirEntry.is_symlink, entries):
                # /usr/bin has hundreds of links, which `Path` would make several times slower.
                parent, _, program = os.readlink(link).rpartition("/")  # noqa: PTH115
                if parent.endswith("/bin"):
                    found.setdefault(str(folder / parent), {})[link.name] = program
    return found


def _has_install_from(checkout: Path, venv: Path) -> bool:
    try:
        site_folders = venv.glob("lib/*/site-packages") if (venv / "pyvenv.cfg").exists() else ()
        return any(installs_from(checkout, folder) for folder in site_folders)
    except OSError:  # The venv may belong to another user.
        return False
