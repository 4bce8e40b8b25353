"""Finds the git-ignored files that would be lost with a worktree: no copy exists, and no tool regenerates them."""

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
_REGENERATED_NAME = re.compile("|".join(map(fnmatch.translate, (*_DEPENDENCIES, *_CACHES, *_COVERAGE))))
_REGENERATED_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")  # pytest, mypy, ruff and cargo tag their caches.
_REPORT_MARKERS = ("lcov.info", "coverage-final.json")  # Other folders may be named `coverage` too.


def remember_copies(root: Path, paths: Iterable[str], checkout: Path) -> None:
    """Record which files are copies from the checkout, since the user may later edit the originals. This blocks."""
    signatures = _signatures(root, (root / path for path in paths))
    if same := filecmp.cmpfiles(root, checkout, signatures)[0]:
        _save_signatures(root, {name: signatures[name] for name in same})


async def remember_setup_files(git: Git, root: Path) -> None:
    """Record the ignored files as set-up has left them."""
    paths = await _list_ignored(git, root)
    await anyio.to_thread.run_sync(lambda: _save_signatures(root, _signatures(root, paths)))


def _save_signatures(root: Path, signatures: dict[str, str]) -> None:
    # Unlike msgspec, `json` can encode a file name that is not UTF-8.
    replace_file(Sidecar.of(root).setup_files, json.dumps(signatures).encode(), durable=True)


async def irreplaceable_files(git: Git, root: Path, checkout: Path) -> list[str]:
    """List the ignored files, except for dependencies, caches, set-up's output and copies from the checkout.

    An ignored folder with several such files is one entry, so that it cannot crowd the others out of a message.
    """
    paths = await _list_ignored(git, root)

    def find() -> list[str]:
        stored, found = Sidecar.of(root).setup_files, []
        after_setup = json.loads(stored.read_bytes()) if stored.exists() else {}
        for path in sorted(paths):
            changed = [
                name for name, signature in _signatures(root, [path]).items() if after_setup.get(name) != signature
            ]
            _, different, missing = filecmp.cmpfiles(root, checkout, changed)
            files = different + missing
            found += [f"{len(files)} in {path.relative_to(root)}/"] if len(files) > 1 else files
        return found

    return await anyio.to_thread.run_sync(find)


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


def _signatures(root: Path, paths: Iterable[Path]) -> dict[str, str]:
    """Return the size and time of each regular file at or under `paths`, except for what tools regenerate."""
    signatures = {}
    for path in paths:
        if not any(is_regenerated(root / each) for each in path.relative_to(root).parents[:-1]):
            for file in _walk(path):
                with suppress(OSError):  # A background process may just have removed it.
                    if stat.S_ISREG((info := file.lstat()).st_mode):
                        signatures[str(file.relative_to(root))] = f"{info.st_size} {info.st_mtime_ns}"
    return signatures


def _walk(path: Path) -> Iterator[Path]:
    if is_regenerated(path):
        return
    yield path
    for folder, folders, names in () if path.is_symlink() else os.walk(path):
        folders[:] = [name for name in folders if not is_regenerated(Path(folder, name))]
        yield from (Path(folder, name) for name in names if not _REGENERATED_NAME.match(name))


def is_regenerated(path: Path) -> bool:
    """Tell whether a file or folder is a dependency, a cache or a coverage report. This blocks."""
    markers = _REPORT_MARKERS if path.name == "coverage" else _REGENERATED_MARKERS
    return bool(_REGENERATED_NAME.match(path.name)) or any(os.path.lexists(path / name) for name in markers)
