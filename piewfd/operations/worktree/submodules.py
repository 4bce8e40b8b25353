"""Edits that no commit of a worktree can hold, because they lie in a submodule's folder."""

import re
from pathlib import Path

import anyio

from piewfd.workspaces.git import Git

_EDITED = re.compile(r"^1 \S+ S.(?:M.|.U)(?: \S+){5} (.*)$", re.MULTILINE)


async def edited_submodules(git: Git, root: str) -> list[str]:
    if not await anyio.Path(root, ".gitmodules").exists():
        return []
    status = await git.maybe("-c", "core.quotePath=false", "status", "--porcelain=v2", "--ignore-submodules=none")
    entries = await git.maybe("config", "--null", "--file", ".gitmodules", "--get-regexp", r"\.path$")
    folders = [entry.partition("\n")[2] for entry in (entries or "").split("\0") if entry]
    return _EDITED.findall(status or "") + await anyio.to_thread.run_sync(_filled_by_hand, Path(root), folders)


def _filled_by_hand(root: Path, folders: list[str]) -> list[str]:
    """Git does not look into one that was never checked out."""
    return [each for each in folders if any((root / each).glob("*")) and not (root / each / ".git").exists()]
