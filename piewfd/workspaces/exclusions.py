"""Tracks the files that a worktree's commits leave out: those that its set-up made or edited, and ignored ones.

Set-up's files are kept out of an agent's `git add --all` too. Ignored files are examined only to find those that would
be lost with the worktree.
"""

import filecmp
import fnmatch
import hashlib
import json
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import anyio

from piewfd.system.files import replace_file
from piewfd.workspaces.git import Git
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import ScratchIndex, list_untracked, read_status, update_index

_MAX_LISTED_FILES = 200  # A new folder with more files is excluded whole.

_DEPENDENCIES = ("node_modules", "*.egg-info")
_CACHES = ("__pycache__", ".hypothesis", ".eslintcache", "*.tsbuildinfo")
_COVERAGE = (".coverage", ".coverage.*", "coverage.xml", "htmlcov", ".nyc_output", "lcov.info")
_REGENERATED_NAME = re.compile("|".join(map(fnmatch.translate, (*_DEPENDENCIES, *_CACHES, *_COVERAGE))))
_BUILD_FOLDERS = ("build", "_build", "dist", "target", "obj", ".next", ".nuxt", ".svelte-kit", ".gradle", ".eggs")
_BUILD_CACHES = (".cache", ".turbo", ".parcel-cache", ".vite", ".tox", ".nox")
_BUILT_FILES = ("*.pyc", "*.o", "*.a", "*.so", "*.class")
_BUILD_NAME = re.compile("|".join(map(fnmatch.translate, (*_BUILD_FOLDERS, *_BUILD_CACHES, *_BUILT_FILES))))
_DISPOSABLE = (*_CACHES, *_COVERAGE, "coverage", ".*_cache", ".cache", ".vite", ".vite-temp")
_DISPOSABLE_NAME = re.compile("|".join(map(fnmatch.translate, _DISPOSABLE)))
_REGENERATED_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")  # pytest, mypy, ruff and cargo tag their caches.
_REPORT_MARKERS = ("lcov.info", "coverage-final.json")  # Other folders may be named `coverage` too.


@dataclass
class _Exclusions:
    """The excluded paths, as they are stored in the worktree's sidecar folder."""

    made: dict[str, str] = field(default_factory=dict)
    """Untracked files and folders. A file that git does not ignore has its digest, so that an edit can be noticed."""
    edited: dict[str, str] = field(default_factory=dict)
    """Tracked files, each with its digest after set-up. A file that is edited again is no longer excluded."""

    @classmethod
    def load(cls, sidecar: Sidecar) -> "_Exclusions":
        return cls(**json.loads(sidecar.exclusions.read_bytes())) if sidecar.exclusions.exists() else cls()

    def save(self, sidecar: Sidecar) -> None:
        # Unlike msgspec, `json` can encode a file name that is not UTF-8.
        replace_file(sidecar.exclusions, json.dumps(asdict(self)).encode(), durable=True)


async def exclude(
    repository: Repository, made: Iterable[str], *, watched: Iterable[str] = (), edited: Iterable[str] = ()
) -> None:
    """Exclude the new paths `made` and `watched`, and the tracked files `edited`. Edits of `watched` are noticed."""

    def add() -> list[str]:
        exclusions = _Exclusions.load(repository.sidecar)
        exclusions.made |= dict.fromkeys(made, "") | {path: _digest(repository.root / path) for path in watched}
        exclusions.edited |= {path: _digest(repository.root / path) for path in edited}
        exclusions.save(repository.sidecar)
        _add_to_git_exclude(repository.git_dir, exclusions.made)
        return list(exclusions.edited)

    await _set_flag(repository, "--assume-unchanged", await anyio.to_thread.run_sync(add))


async def edited_after_setup(repository: Repository) -> list[str]:
    """List the files that set-up made and that have been edited since. They are still never committed."""

    def find() -> list[str]:
        made = _Exclusions.load(repository.sidecar).made
        return [path for path, digest in made.items() if digest and _digest(repository.root / path) not in (digest, "")]

    return await anyio.to_thread.run_sync(find)


async def exclude_changes(repository: Repository) -> list[str]:
    """Exclude every change that is uncommitted now, and return the tracked files among them."""
    index = ScratchIndex(repository.git_dir)
    await anyio.to_thread.run_sync(index.copy)
    git = repository.git.with_variables(GIT_INDEX_FILE=index.path)
    if (status := await read_status(git, ignoring="dirty")).has_staged:
        await repository.git("reset", "--quiet")
        return await exclude_changes(repository)
    files, nested = await list_untracked(git, status)
    folders = {each for each in status.untracked if each.endswith("/")}
    folder_of = {file: next((it for it in _folders_of(file) if it in folders), None) for file in files}
    sizes = Counter(folder_of.values())
    made = [home if home and sizes[home] > _MAX_LISTED_FILES else file for file, home in folder_of.items()]
    whole = {each.rstrip("/") for each in (*made, *nested) if each.endswith("/")}
    await exclude(repository, whole, watched=[each for each in made if not each.endswith("/")], edited=status.unstaged)
    await remember_setup_files(repository.runner, repository.root)
    return status.unstaged


async def without_setup(repository: Repository) -> Repository:
    """Return the repository with set-up's files marked `unrecorded`, except for tracked ones edited since."""
    exclusions, changed = await anyio.to_thread.run_sync(_find_later_edits, repository)
    if changed:
        await _set_flag(repository, "--no-assume-unchanged", changed)
        exclusions.edited = {path: digest for path, digest in exclusions.edited.items() if path not in changed}
        await anyio.to_thread.run_sync(exclusions.save, repository.sidecar)
    return replace(repository, unrecorded=frozenset({*exclusions.made, *exclusions.edited}))


async def has_edits_over_setup(repository: Repository) -> bool:
    """Tell whether a tracked file that set-up edited has been edited again, which `git status` does not see."""
    return bool((await anyio.to_thread.run_sync(_find_later_edits, repository))[1])


def _find_later_edits(repository: Repository) -> tuple[_Exclusions, list[str]]:
    found = _Exclusions.load(repository.sidecar)
    return found, [path for path, digest in found.edited.items() if _digest(repository.root / path) != digest]


async def _set_flag(repository: Repository, flag: str, paths: list[str]) -> None:
    if not paths:
        return
    index = ScratchIndex(repository.git_dir)
    await anyio.to_thread.run_sync(index.copy)
    git = repository.git.with_variables(GIT_INDEX_FILE=index.path)
    tracked = set(await git.fields("ls-files", "-z"))
    await update_index(git, [path for path in paths if path in tracked], flag)
    await anyio.to_thread.run_sync(index.install)


def _folders_of(path: str) -> list[str]:
    return [path[: at + 1] for at, character in enumerate(path) if character == "/"]


def _digest(file: Path) -> str:
    if file.is_symlink():
        return hashlib.sha256(bytes(file.readlink())).hexdigest()
    if not file.is_file():
        return ""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _add_to_git_exclude(git_dir: Path, paths: Iterable[str]) -> None:
    file = git_dir / "info" / "exclude"
    if file.resolve() == file:  # A sandboxed command could have made it a link to any file.
        file.parent.mkdir(exist_ok=True)
        present = os.fsdecode(file.read_bytes()).split("\n") if file.exists() else []
        patterns = {"/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in paths}
        file.write_bytes(os.fsencode("\n".join([*filter(None, present), *sorted(patterns - {*present}), ""])))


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


async def irreplaceable_files(git: Git, root: Path, checkout: Path, *, counts_builds: bool = True) -> list[str]:
    """List the ignored files, except for dependencies, caches, set-up's output and copies from the checkout.

    An ignored folder with several such files is one entry, so that it cannot crowd the others out of a message.
    """
    paths = [each for each in await _list_ignored(git, root) if counts_builds or not _BUILD_NAME.match(each.name)]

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


async def has_changed_since_setup(repository: Repository) -> bool:
    """Tell whether a command has installed, built, fetched or configured something. Caches do not count."""
    sidecar = repository.sidecar
    if not await anyio.Path(repository.root).exists():
        return False
    paths = [*await _list_ignored(repository.runner, repository.root), sidecar.python]
    paths += (repository.git_dir / each for each in ("config", "hooks", "FETCH_HEAD"))

    def is_newer(path: Path | os.DirEntry[str], stamp: int) -> bool:
        info = os.lstat(path)
        if not stat.S_ISDIR(info.st_mode):
            return info.st_mtime_ns > stamp
        with os.scandir(path) as listing:
            entries = list(listing)
        caches = [each for each in entries if _DISPOSABLE_NAME.match(each.name)]
        # A new cache changes the time of its folder too.
        if info.st_mtime_ns > stamp and not any(os.lstat(each).st_mtime_ns > stamp for each in caches):
            return True
        return any(is_newer(each, stamp) for each in entries if each not in caches)

    def find() -> bool:
        stamp = sidecar.exclusions.stat().st_mtime_ns if sidecar.exclusions.exists() else 0  # set-up writes it last
        kept = (each for each in paths if os.path.lexists(each) and not _DISPOSABLE_NAME.match(each.name))
        return any(is_newer(each, stamp) for each in kept)

    return await anyio.to_thread.run_sync(find)


async def _list_ignored(git: Git, root: Path) -> list[Path]:
    """List the ignored files and folders, those of submodules too."""
    git = git.in_worktree(root)
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=all")
    lines = await git.fields("status", *options, "--ignored=matching")
    found = [root / line.removeprefix("!! ") for line in lines if line.startswith("!! ")]
    for path in await git.submodule_paths() if await anyio.Path(root, ".gitmodules").exists() else ():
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
