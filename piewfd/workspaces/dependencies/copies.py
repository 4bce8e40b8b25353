"""Copies `node_modules` and ignored files into a worktree, so that nothing in a copy leads back to the checkout.

Each is built under a temporary name (a draft) and then renamed, so one that has its final name is always complete.
"""

import errno
import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio import to_thread

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.bubblewrap import BwrapConfig
from piewfd.system.capture import run_command
from piewfd.system.files import printable, real_path, remove_tree

_HIDDEN = ("scratch", "blank")

_DRAFT = ".piewf-draft"
_FULL_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


@dataclass(frozen=True)
class Copier:
    """A copier of one path, `source`, from the checkout to `destination` in the worktree at `root`."""

    checkout: Path
    root: Path
    source: Path
    destination: Path
    bwrap: BwrapConfig | None
    warnings: list[str]

    async def copy_node_modules(self, env: Mapping[str, str]) -> None:
        """Copy a `node_modules` folder. If the source is a link, copy the folder that it points to."""
        if await to_thread.run_sync(self._may_read):
            async with building(self.root, self.destination) as draft:
                await _copy_folder(self.source, draft, env)
                await to_thread.run_sync(self._fix_links_and_scripts, draft, True)

    async def copy_included(self, env: Mapping[str, str]) -> None:
        """Copy a file, a link or a folder. A link to a file that the worktree lacks becomes a copy of that file."""
        if not await to_thread.run_sync(self._may_read):
            return
        async with building(self.root, self.destination) as draft:
            if await anyio.Path(self.source).is_symlink():
                await to_thread.run_sync(self._make_link, draft, self.source, self.destination, False)
            elif await anyio.Path(self.source).is_dir():
                await _copy_folder(self.source, draft, env)
                await to_thread.run_sync(self._fix_links_and_scripts, draft, False)
            else:
                await to_thread.run_sync(shutil.copy2, self.source, draft)

    def _fix_links_and_scripts(self, draft: Path, is_packages: bool) -> None:
        source = real_path(self.source)
        for entry in _make_writable(draft):
            if entry.is_symlink():
                link = Path(entry.path)
                name = link.relative_to(draft)
                if not Path(os.path.normpath(link.parent / link.readlink())).is_relative_to(draft):
                    link.unlink()
                    self._make_link(link, source / name, self.destination / name, is_packages)
            elif is_packages and entry.path.endswith(f"/.bin/{entry.name}") and entry.is_file():
                self._rewrite_script(Path(entry.path))

    def _make_link(self, link: Path, original: Path, final: Path, is_packages: bool) -> None:
        """Make the counterpart of the link `original` at `link`, which will be renamed to `final`."""
        target, source = real_path(original), real_path(self.source)
        if original != self.source and target.is_relative_to(source):
            link.symlink_to(os.path.relpath(self.destination / target.relative_to(source), final.parent))
            return
        moved = self.root / target.relative_to(self.checkout) if target.is_relative_to(self.checkout) else None
        # A package's programs find their other files by their real path, so those stay links.
        if not is_packages and not (moved and moved.exists()) and target.is_file() and not self._is_hidden(target):
            shutil.copy2(target, link)
        elif moved:
            link.symlink_to(os.path.relpath(moved, final.parent))
            if original == self.source and not moved.exists():
                self.warnings.append(
                    f"{final.relative_to(self.root)} links to {moved.relative_to(self.root)}, which the worktree "
                    "lacks. If git ignores it, list it in .worktreeinclude."
                )
        else:
            link.symlink_to(target)
            if target.is_dir():
                self.warnings.append(
                    f"{final.relative_to(self.root)} links to {target}, outside the checkout. "
                    "The worktree shares that folder with you, so a write there changes your files."
                )

    def _rewrite_script(self, script: Path) -> None:
        """Replace the checkout's path, which pnpm's launchers put in NODE_PATH."""
        moves = {bytes(real_path(self.source)): bytes(self.destination), bytes(self.checkout): bytes(self.root)}
        pattern = rb"(?<![\w./-])(%s)(?=[/:\"'])" % b"|".join(map(re.escape, moves))
        content = script.read_bytes()
        if content.startswith(b"#!"):
            mode = script.stat().st_mode
            script.unlink()  # It may be read-only, or a hard link.
            script.write_bytes(re.sub(pattern, lambda match: moves[match[1]], content))
            script.chmod(mode)

    def _is_hidden(self, path: Path) -> bool:
        """Tell whether the sandbox hides any of a path, which a copy made by the daemon would reveal."""
        if self.bwrap is None:
            return False
        inside = [each for each in self.bwrap.mounts if each.is_relative_to(path)]
        return any(self.bwrap.access_to(each) in _HIDDEN for each in (path, *inside))

    def _may_read(self) -> bool:
        """Return False, with a warning, if the source is a link to something that the sandbox hides."""
        if (target := real_path(self.source)) != self.source and self._is_hidden(target):
            self.warnings.append(f"{self.source} was not copied to the worktree, because the sandbox hides {target}.")
            return False
        return True


async def _copy_folder(source: Path, draft: Path, env: Mapping[str, str]) -> None:
    command = ["cp", "-a", "--reflink=auto", "-H", "--", str(source), str(draft)]
    code, output = await run_command(command, cwd="/", env={**env, "LC_ALL": "C"})
    if code != 0:
        raise OSError(output.text("stderr").partition("\n")[0] or "cp was killed")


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


def _make_writable(folder: Path) -> list[os.DirEntry[str]]:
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
