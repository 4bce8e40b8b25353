"""Gives a worktree its own version of the programs that `uv tool` or `pipx` installed from the checkout."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import anyio
from anyio import to_thread

from piewfd.system.files import real_path
from piewfd.workspaces.dependencies.drafts import drafting
from piewfd.workspaces.dependencies.environment import tool_links
from piewfd.workspaces.dependencies.thin_venv_script import installs_from
from piewfd.workspaces.dependencies.venvs import ThinVenvs


async def provide_tools(venvs: ThinVenvs, outside: Path) -> None:
    """Make a thin venv over each tool's venv, and link to the programs that the user has on PATH from it."""
    folder = tool_links(outside)
    if await anyio.Path(folder).exists():
        return
    links: dict[str, Path] = {}
    for venv, programs in (await to_thread.run_sync(_find_tools, venvs.checkout, venvs.env)).items():
        thin = outside / f"tool-{min(programs)}"  # two venvs can have one name, but not one program
        if await anyio.Path(thin).exists() or await venvs.make(venv / "bin" / "python", thin, outside):
            links |= {name: thin / "bin" / program for name, program in programs.items()}
    if links:
        async with drafting(folder.parent, folder) as draft:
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
    except OSError:  # it may be another user's
        return False
