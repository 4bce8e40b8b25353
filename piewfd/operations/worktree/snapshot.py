"""Commits a checkout as it stands, without touching its files, its index or its branch."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import anyio

from piewfd.operations.worktree.staging import stage_all
from piewfd.workspaces.git import Git


async def snapshot(git: Git, subject: str, excluded: Sequence[str] = ()) -> str:
    """HEAD if the checkout is clean; else a commit on top of it, with untracked files but no ignored ones."""
    head = await git.maybe("rev-parse", "--verify", "--quiet", "HEAD")
    if head and not await git("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty"):
        return head
    own_index = await git("rev-parse", "--path-format=absolute", "--git-path", "index")
    async with anyio.TemporaryDirectory(prefix="piewf-") as folder:
        scratch = replace(git, index=f"{folder}/index")
        with suppress(FileNotFoundError):  # a copy spares git from hashing unchanged files; a new repository has none
            await anyio.to_thread.run_sync(shutil.copy2, own_index, f"{folder}/index")
        await stage_all(scratch, "--", ":/", *(f":(top,exclude,glob){each}" for each in excluded))
        tree = await scratch("write-tree")
    return await git("commit-tree", tree, "-m", subject, *(("-p", head) if head else ()))
