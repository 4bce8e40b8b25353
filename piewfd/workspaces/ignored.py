"""Finds the ignored files of a worktree that exist nowhere else, and that nothing is known to make again."""

import filecmp
import fnmatch
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from piewfd.system.files import replace_file
from piewfd.workspaces.git import Git
from piewfd.workspaces.sidecar import Sidecar

_DEPENDENCIES = ("node_modules", "*.egg-info")
_CACHES = ("__pycache__", ".hypothesis", ".eslintcache", "*.tsbuildinfo")
_COVERAGE = (".coverage", ".coverage.*", "coverage.xml", "htmlcov", ".nyc_output", "lcov.info")
_REMADE_NAME = re.compile("|".join(map(fnmatch.translate, (*_DEPENDENCIES, *_CACHES, *_COVERAGE))))
_REMADE_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")  # pytest, mypy, ruff and cargo tag their caches
_REPORT_MARKERS = ("lcov.info", "coverage-final.json")  # tell a report from another folder named `coverage`


def remember_copies(root: Path, paths: Iterable[str], checkout: Path) -> None:
    """Record the files that were copied from the checkout, whose originals the user may go on to edit. Blocks."""
    stamps = _stamps(root, (root / path for path in paths))
    if same := filecmp.cmpfiles(root, checkout, stamps)[0]:
        _save(root, {name: stamps[name] for name in same})


async def remember_setup_files(git: Git, root: Path) -> None:
    """Record the ignored files as set-up has left them."""
    paths = await _list_ignored(git, root)
    await anyio.to_thread.run_sync(lambda: _save(root, _stamps(root, paths)))


def _save(root: Path, stamps: dict[str, str]) -> None:
    replace_file(Sidecar.of(root).setup_files, json.dumps(stamps).encode(), durable=True)


async def only_copies(git: Git, root: Path, checkout: Path) -> list[str]:
    """List the ignored files, except for dependencies, caches, set-up's own and copies of the checkout's.

    An ignored folder with several such files is one entry, so that it cannot crowd the others out of a message.
    """
    paths = await _list_ignored(git, root)

    def look() -> list[str]:
        stored, found = Sidecar.of(root).setup_files, []
        of_setup = json.loads(stored.read_bytes()) if stored.exists() else {}
        for path in sorted(paths):
            changed = [name for name, stamp in _stamps(root, [path]).items() if of_setup.get(name) != stamp]
            _, different, missing = filecmp.cmpfiles(root, checkout, changed)
            files = different + missing
            found += [f"{len(files)} in {path.relative_to(root)}/"] if len(files) > 1 else files
        return found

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
    """Give the size and time of each regular file at or under `paths`, except for what tools make again."""
    stamps = {}
    for path in paths:
        if not any(is_remade(root / each) for each in path.relative_to(root).parents[:-1]):
            for file in _walk(path):
                with suppress(OSError):  # a process that the run keeps alive may just have removed it
                    if stat.S_ISREG((facts := file.lstat()).st_mode):
                        stamps[str(file.relative_to(root))] = f"{facts.st_size} {facts.st_mtime_ns}"
    return stamps


def _walk(path: Path) -> Iterator[Path]:
    if is_remade(path):
        return
    yield path
    for folder, folders, names in () if path.is_symlink() else os.walk(path):
        folders[:] = [name for name in folders if not is_remade(Path(folder, name))]
        yield from (Path(folder, name) for name in names if not _REMADE_NAME.match(name))


def is_remade(path: Path) -> bool:
    """Tell whether tools make a file or folder again: a dependency, a cache or a coverage report. Blocks."""
    markers = _REPORT_MARKERS if path.name == "coverage" else _REMADE_MARKERS
    return bool(_REMADE_NAME.match(path.name)) or any(os.path.lexists(path / name) for name in markers)
