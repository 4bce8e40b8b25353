"""The user's repository, from which worktrees borrow objects.

All that the daemon writes there goes through this module, and is on disk on return. Objects are synced before the ref
that names them, so a power cut at any moment leaves the repository whole.
"""

import os
import shutil
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.files import sync_files
from piewfd.system.locks import Locks
from piewfd.workspaces import lfs
from piewfd.workspaces.git import Git

SHARED_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
"""The refs that a worktree gets a copy of."""

_UNPACK_LIMIT = 100  # as in `git fetch`: more objects are kept as a pack


class Branch(NamedTuple):
    commit: str
    is_checked_out: bool


@dataclass(frozen=True)
class Origin:
    git: Git
    """Runs at `root`."""
    root: Path
    prefix: str
    """The launch folder's place in the checkout: empty, or ending in a slash."""
    git_dir: Path
    common: Path
    """Holds the objects and the refs. It differs from `git_dir` if the checkout is a linked worktree."""
    object_format: str
    locks: Locks

    @classmethod
    async def locate(cls, git: Git, locks: Locks) -> "Origin":
        """Find the repository around `git.cwd`."""
        asked = ("--show-toplevel", "--show-prefix", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            answers = await git.fields("rev-parse", "--path-format=absolute", *asked, separator="\n")
        except WorkflowError as error:
            if "not a git repository" not in error.failure.message:
                raise
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"withWorktree() needs a git repository, and {git.cwd} is not in one. "
                "Run `git init` there, or launch the workflow from your project.",
            ) from None
        root, prefix, git_dir, common, object_format = answers
        return cls(replace(git, cwd=root), Path(root), prefix, Path(git_dir), Path(common), object_format, locks)

    async def submodule(self, path: str) -> "Origin | None":
        """Find the repository of a submodule, if the user has checked it out."""
        if not await anyio.Path(self.root, path, ".git").exists():
            return None
        try:
            found = await Origin.locate(replace(self.git, cwd=str(self.root / path)), self.locks)
        except WorkflowError:
            return None
        return found if found.root == self.root / path else None

    async def branches(self, *names: str) -> dict[str, Branch]:
        """Look those branches up. The missing ones are left out."""
        form = "--format=%(refname:lstrip=2) %(objectname) %(if)%(worktreepath)%(then)yes%(end)"
        lines = await self.git.fields("for-each-ref", form, *(f"refs/heads/{each}" for each in names), separator="\n")
        return {name: Branch(commit, bool(used)) for name, commit, used in (line.split(" ") for line in lines)}

    async def receive(self, source: Git, git_dir: Path, commit: str, known: Sequence[str]) -> None:
        """Copy the objects of `commit` from a repository that borrows ours. We have the `known` commits already."""
        revisions = "".join(f"{each}\n" for each in (commit, *(f"^{each}" for each in known)))
        options = ("--quiet", "--revs", "--local", "--non-empty", "--missing=allow-promisor")
        stem = git_dir / "objects" / "outgoing"
        unsynced = replace(source, settings=("core.fsync=none", "pack.packSizeLimit=0", "pack.writeReverseIndex=false"))
        if not (name := await unsynced.fed(revisions, "pack-objects", *options, str(stem))):
            return
        descriptor, count, folders = await anyio.to_thread.run_sync(_open_pack, Path(f"{stem}-{name}"))
        try:
            await anyio.to_thread.run_sync(lfs.export_objects, git_dir, self.common)
            # After a shallow fetch a parent may be missing here. Checking always would fetch a partial clone's blobs.
            strict = ["--strict"] if await anyio.to_thread.run_sync(self._is_cut_elsewhere, git_dir) else []
            command = ("unpack-objects", "-q") if count < _UNPACK_LIMIT else ("index-pack", "--stdin")
            await self.git.bytes(*command, *strict, stdin=descriptor)
        finally:
            os.close(descriptor)
        written = folders if count < _UNPACK_LIMIT else ["pack"]
        await anyio.to_thread.run_sync(sync_files, *(self.common / "objects" / each for each in (*written, ".")))

    async def set_refs(self, changes: Mapping[str, str | None], expected: Mapping[str, str | None] = {}) -> None:
        """Move refs, or delete those that map to None. It fails unless the `expected` ones have those values."""
        absent = "0" * (40 if self.object_format == "sha1" else 64)
        lines = []
        for ref, commit in changes.items():
            old = f" {expected[ref] or absent}" if ref in expected else ""
            lines.append(f"update {ref} {commit or absent}{old}\n")
        async with self.locks.on(str(self.common)):
            # The reflog keeps a commit from `git gc` after an agent has rewritten it, and a fork may need it.
            await self.git.fed("".join(lines), "update-ref", "--create-reflog", "-m", "piewf", "--stdin")
            await anyio.to_thread.run_sync(self._sync_refs, list(changes))

    async def keep(self, branch: str, commit: str, replacing: str | None = None) -> str:
        """Put a commit on a branch, and return its name. If that would lose a person's commit, use another name."""
        found = (await self.branches(branch)).get(branch)
        if found and found.commit == commit:
            return branch
        if found and (
            found.is_checked_out or not (found.commit == replacing or await self.git.is_ancestor(found.commit, commit))
        ):
            branch = f"{branch}.{commit[:7]}"
        await self.set_refs({f"refs/heads/{branch}": commit})
        return branch

    def remove_locks(self, branch: str) -> None:
        """Remove the locks that a killed git left on a branch of ours, and on those named after it. Blocks."""
        ref = self.common / "refs" / "heads" / branch
        for pattern in (f"{ref.name}.lock", f"{ref.name}[.+]*.lock"):
            for lock in ref.parent.glob(pattern):
                lock.unlink(missing_ok=True)

    def unlink_worktree(self, root: Path, keep_as: Path | None = None) -> None:
        """Unregister the linked worktree that release 0.1 made at `root`, if there is one. Blocks."""
        for pointer in self.common.glob("worktrees/*/gitdir"):
            if (pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")).resolve() == root / ".git":
                if keep_as:
                    shutil.move(pointer.parent, keep_as)
                else:
                    shutil.rmtree(pointer.parent)

    def _is_cut_elsewhere(self, git_dir: Path) -> bool:
        ours, theirs = (
            set(file.read_bytes().split()) if file.is_file() else set()
            for file in (self.common / "shallow", git_dir / "shallow")
        )
        return not theirs <= ours

    def _sync_refs(self, refs: list[str]) -> None:
        """Git syncs a ref's file but not its folder, and writes a reftable's footer after the sync."""
        folders = {self.common / folder for ref in refs for folder in Path(ref).parents}
        sync_files(*self.common.glob("reftable/*"), self.common / "reftable", *sorted(folders, reverse=True))


def _open_pack(stem: Path) -> tuple[int, int, list[str]]:
    """Open a pack and unlink it. Also return its number of objects, and the folders that they would be loose in."""
    pack, index = (stem.with_name(f"{stem.name}.{suffix}") for suffix in ("pack", "idx"))
    with index.open("rb") as file:
        totals = (0, *struct.unpack(">8x256I", file.read(8 + 256 * 4)))  # of the objects up to each first byte
    descriptor = os.open(pack, os.O_RDONLY | os.O_NOFOLLOW)
    pack.unlink()
    index.unlink()
    return descriptor, totals[-1], [f"{byte:02x}" for byte, (a, b) in enumerate(pairwise(totals)) if b > a]
