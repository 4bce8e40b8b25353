"""Finds the ignored files of a worktree that exist nowhere else, and that nothing is known to make again."""

import filecmp
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from piewfd.system.files import replace_file
from piewfd.workspaces.git import Git
from piewfd.workspaces.sidecar import Sidecar

_REMADE_NAMES = ("node_modules", "__pycache__", "*.egg-info")
_REMADE_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")  # pytest, mypy, ruff and cargo tag their caches


async def remember_setup_files(git: Git, root: Path) -> None:
    """Record the ignored files as set-up has left them."""
    paths = await _list_ignored(git, root)

    def save() -> None:
        replace_file(Sidecar.of(root).setup_files, json.dumps(_stamps(root, paths)).encode(), durable=True)

    await anyio.to_thread.run_sync(save)


async def only_copies(git: Git, root: Path, checkout: Path) -> list[str]:
    """List the ignored files, except for dependencies, caches, set-up's own and copies of the checkout's."""
    paths = await _list_ignored(git, root)

    def look() -> list[str]:
        stored = Sidecar.of(root).setup_files
        of_setup = json.loads(stored.read_bytes()) if stored.exists() else {}
        changed = [name for name, stamp in _stamps(root, paths).items() if of_setup.get(name) != stamp]
        _, different, missing = filecmp.cmpfiles(root, checkout, changed)
        return sorted(different + missing)

    return await anyio.to_thread.run_sync(look)


async def _list_ignored(git: Git, root: Path) -> list[Path]:
    """List the ignored files and folders, those of submodules too."""
    git = git.in_worktree(root)
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=all")
    lines = await git.fields("status", *options, "--ignored=matching")
    found = [root / line.removeprefix("!! ") for line in lines if line.startswith("!! ")]
    for path in await git.submodule_paths():
        submodule = await anyio.Path(root, path).resolve()
        if await anyio.Path(root).resolve() in submodule.parents and await (submodule / ".git").exists():
            found += await _list_ignored(git, root / path)
    return found


def _stamps(root: Path, paths: Iterable[Path]) -> dict[str, str]:
    """Give the size and time of each regular file at or under `paths`, except in folders that tools make again."""
    stamps = {}
    for path in paths:
        if not any(_is_remade(root / each) for each in path.relative_to(root).parents[:-1]):
            for file in _walk(path):
                with suppress(OSError):  # a process that the run keeps alive may just have removed it
                    if stat.S_ISREG((facts := file.lstat()).st_mode):
                        stamps[str(file.relative_to(root))] = f"{facts.st_size} {facts.st_mtime_ns}"
    return stamps


def _walk(path: Path) -> Iterator[Path]:
    yield path
    for folder, folders, names in () if path.is_symlink() else os.walk(path):
        if _is_remade(Path(folder)):
            folders.clear()
        else:
            yield from (Path(folder, name) for name in names)


def _is_remade(folder: Path) -> bool:
    return any(map(folder.match, _REMADE_NAMES)) or any(os.path.lexists(folder / name) for name in _REMADE_MARKERS)
