"""Keeps what set-up makes, copies or edits out of a worktree's commits, and out of an agent's `git add --all` too."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import anyio
import msgspec

from piewfd.system.files import replace_file
from piewfd.workspaces.index import ScratchIndex
from piewfd.workspaces.repository import Repository
from piewfd.workspaces.staging import list_untracked, read_status

_MOST_LISTED = 200  # a new folder with more files is excluded whole


class Exclusions(msgspec.Struct):
    made: set[str] = set()
    """Untracked files and folders."""
    edited: dict[str, str] = {}
    """Tracked files, each with the digest that set-up left it with. A later edit makes one part of the work."""

    @classmethod
    def load(cls, sidecar: Path) -> "Exclusions":
        """Blocks."""
        file = sidecar / "exclusions.json"
        if not file.exists():
            return cls()
        made, edited = msgspec.json.decode(file.read_bytes(), type=tuple[list[bytes], list[tuple[bytes, str]]])
        return cls(set(map(os.fsdecode, made)), {os.fsdecode(path): digest for path, digest in edited})

    def save(self, sidecar: Path) -> None:
        """Blocks. Paths are stored as bytes, since they need not be UTF-8."""
        content = list(map(os.fsencode, self.made)), [(os.fsencode(path), it) for path, it in self.edited.items()]
        replace_file(sidecar / "exclusions.json", msgspec.json.encode(content), durable=True)


async def exclude(repository: Repository, made: Iterable[str], edited: Iterable[str] = ()) -> None:
    """Exclude those paths from now on."""

    def add() -> list[str]:
        exclusions = Exclusions.load(repository.sidecar)
        exclusions.made.update(made)
        exclusions.edited |= {path: _digest(repository.root / path) for path in edited}
        exclusions.save(repository.sidecar)
        _tell_git(repository.git_dir, exclusions.made)
        return list(exclusions.edited)

    await _set_flag(repository, "--assume-unchanged", await anyio.to_thread.run_sync(add))


async def exclude_changes(repository: Repository) -> None:
    """Exclude all that is not committed now."""
    index = ScratchIndex(repository.git_dir)
    await anyio.to_thread.run_sync(index.copy)
    git = repository.git.using(GIT_INDEX_FILE=index.path)
    if (status := await read_status(git, ignoring="dirty")).has_staged:
        await repository.git("reset", "--quiet")
        return await exclude_changes(repository)
    files, nested = await list_untracked(git, status)
    folders = {each for each in status.untracked if each.endswith("/")}
    homes = {file: next((it for it in _folders_of(file) if it in folders), None) for file in files}
    sizes = Counter(homes.values())
    made = [home if home and sizes[home] > _MOST_LISTED else file for file, home in homes.items()]
    return await exclude(repository, {each.rstrip("/") for each in (*made, *nested)}, status.unstaged)


async def without_setup(repository: Repository) -> Repository:
    """Return the repository, set to leave out set-up's files. One that has been edited since is part of the work."""

    def look() -> tuple[Exclusions, list[str]]:
        found = Exclusions.load(repository.sidecar)
        return found, [path for path, digest in found.edited.items() if _digest(repository.root / path) != digest]

    exclusions, changed = await anyio.to_thread.run_sync(look)
    if changed:
        await _set_flag(repository, "--no-assume-unchanged", changed)
        exclusions.edited = {path: digest for path, digest in exclusions.edited.items() if path not in changed}
        await anyio.to_thread.run_sync(exclusions.save, repository.sidecar)
    return replace(repository, unrecorded=frozenset({*exclusions.made, *exclusions.edited}))


async def _set_flag(repository: Repository, flag: str, paths: list[str]) -> None:
    if not paths:
        return
    index = ScratchIndex(repository.git_dir)
    await anyio.to_thread.run_sync(index.copy)
    git = repository.git.using(GIT_INDEX_FILE=index.path)
    tracked = set(await git.fields("ls-files", "-z"))
    await git.fed("".join(f"{path}\0" for path in paths if path in tracked), "update-index", flag, "-z", "--stdin")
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


def _tell_git(git_dir: Path, paths: Iterable[str]) -> None:
    file = git_dir / "info" / "exclude"
    if file.resolve() == file:  # a confined command could have made it a link to any file
        file.parent.mkdir(exist_ok=True)
        present = os.fsdecode(file.read_bytes()).split("\n") if file.exists() else []
        patterns = {"/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in paths}
        file.write_bytes(os.fsencode("\n".join([*filter(None, present), *sorted(patterns - {*present}), ""])))
