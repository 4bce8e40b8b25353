"""Keeps the files that a worktree's set-up creates or edits out of its commits, and out of `git add --all`."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import anyio

from piewfd.system.files import replace_file
from piewfd.workspaces.ignored import remember_setup_files
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.staging import ScratchIndex, list_untracked, read_status, update_index

_MAX_LISTED_FILES = 200  # A new folder with more files is excluded whole.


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
    git = repository.git.using(GIT_INDEX_FILE=index.path)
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
    git = repository.git.using(GIT_INDEX_FILE=index.path)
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
