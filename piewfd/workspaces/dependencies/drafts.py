"""Builds a file or folder under a temporary name (a draft), so that one with its final name is always complete."""

import errno
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio import to_thread

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.files import printable, remove_tree

_DRAFT = ".piewf-draft"
_FULL_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


@asynccontextmanager
async def building(folder: Path, destination: Path) -> AsyncIterator[Path]:
    """Yield a free path in `folder`, and rename what the block makes there to `destination`."""
    draft = folder / _DRAFT
    try:
        await discard_draft(folder)
        yield draft
        await to_thread.run_sync(_rename, draft, destination)
    except BaseException as error:
        with anyio.CancelScope(shield=True):
            await discard_draft(folder)
        if not isinstance(error, OSError):
            raise
        path = printable(str(destination))
        if any(phrase in str(error) for phrase in _FULL_DISK):
            raise WorkflowError(Code.STORAGE_FAILED, f"There is no space left to make {path}") from None
        message = f"Cannot make {path}. Fix the cause below, and retry the run.\n{error}"
        raise WorkflowError(Code.WORKTREE_FAILED, message) from None


async def discard_draft(folder: Path) -> None:
    """Remove what an interrupted build left in the folder."""
    await to_thread.run_sync(lambda: remove_tree(folder / _DRAFT, ignore_errors=False))


def make_writable(folder: Path) -> list[os.DirEntry[str]]:
    """Let the owner write to every folder of a tree, and return the entries that are not folders."""
    found, pending = [], [folder]
    while pending:
        folder = pending.pop()
        if (mode := folder.stat().st_mode) & 0o700 != 0o700:
            folder.chmod(mode | 0o700)
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry.path))
                else:
                    found.append(entry)
    return found


def _rename(draft: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft.rename(destination)
