"""Reads and writes the user's repository, from which worktrees borrow objects.

Everything that the daemon writes there goes through this module, and is on disk on return. Objects are synced before
the ref that names them, so a power cut at any moment leaves the repository consistent.
"""

import errno
import hashlib
import os
import shutil
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewfd.system.concurrency import Locks
from piewfd.system.files import sync_files
from piewfd.workspaces.git import Git

SHARED_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
"""The refs that a worktree gets a copy of."""

_UNPACK_LIMIT = 100  # As in `git fetch`, this many objects or more are kept as a pack.


class IncompleteHistory(WorkflowError):
    """The repository lacks objects that a commit needs, so no ref may name it."""


class Branch(NamedTuple):
    commit: str
    is_checked_out: bool


@dataclass(frozen=True)
class Origin:
    """The user's git repository and checkout, which is not the remote called `origin`."""

    git: Git
    """Runs at `root`."""
    root: Path
    prefix: str
    """The launch folder, relative to `root`. It is empty or ends in a slash."""
    git_dir: Path
    common: Path
    """Holds the objects and the refs. It differs from `git_dir` if the checkout is a linked worktree."""
    object_format: str
    locks: Locks
    is_sandboxed: bool
    """Whether the run is sandboxed, so that files which its commands can write must not be trusted."""

    @classmethod
    async def locate(cls, git: Git, locks: Locks, *, is_sandboxed: bool = False) -> "Origin":
        """Find the repository around `git.cwd`."""
        options = ("--show-toplevel", "--show-prefix", "--git-dir", "--git-common-dir", "--show-object-format")
        try:
            values = await git.fields("rev-parse", "--path-format=absolute", *options, separator="\n")
        except WorkflowError as error:
            if "not a git repository" not in error.failure.message:
                raise
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"withWorktree() needs a git repository, and {git.cwd} is not in one. "
                "Run `git init` there, or launch the workflow from your project.",
            ) from None
        root, prefix, git_dir, common, object_format = values
        paths = Path(root), prefix, Path(git_dir), Path(common)
        return cls(replace(git, cwd=root), *paths, object_format, locks, is_sandboxed)

    async def submodule(self, path: str) -> "Origin | None":
        """Find the repository of a submodule, if the user has checked it out."""
        if not await anyio.Path(self.root, path, ".git").exists():
            return None
        try:
            git = replace(self.git, cwd=str(self.root / path))
            found = await Origin.locate(git, self.locks, is_sandboxed=self.is_sandboxed)
        except WorkflowError:
            return None
        if self.is_sandboxed and not found.common.is_relative_to(self.common):  # A command could redirect it.
            return None
        return found if found.root == self.root / path else None

    async def with_submodules(self) -> list["Origin"]:
        """List this repository and, at any depth, the submodules that the user has checked out."""
        found = [self]
        if await anyio.Path(self.root, ".gitmodules").exists():
            for path in await self.git.submodule_paths():
                submodule = await self.submodule(path)
                if submodule and submodule.root != self.root:
                    found += await submodule.with_submodules()
        return found

    def landing_lock(self, branch: str) -> anyio.Lock:
        """Return the lock by which the landings on a branch take turns."""
        return self.locks.on(f"{self.common} landing on {branch}")

    async def branches(self, *names: str) -> dict[str, Branch]:
        """Look up branches by name. Missing ones are left out."""
        line_format = "--format=%(refname:lstrip=2) %(objectname) %(if)%(worktreepath)%(then)yes%(end)"
        lines = await self.git.fields(
            "for-each-ref", line_format, *(f"refs/heads/{each}" for each in names), separator="\n"
        )
        return {name: Branch(commit, bool(used)) for name, commit, used in (line.split(" ") for line in lines)}

    async def receive(self, source: Git, git_dir: Path, commit: str, known: str | None, branch: str | None) -> None:
        """Copy the objects of `commit` from a repository that borrows ours, and check that none is missing.

        Only what is new since `known`, a commit on `branch`, is copied, unless the user has deleted and pruned that.
        """
        if known and await self._fetch(source, git_dir, commit, known) and await self._is_complete(commit, branch):
            return
        head = await self.git.maybe("rev-parse", "--verify", "--quiet", "HEAD")
        await self._fetch(source, git_dir, commit, head if head and await source.has_commit(head) else None)
        if not await self._is_complete(commit, branch):
            raise IncompleteHistory(
                Code.WORKTREE_FAILED,
                f"{self.root} lacks part of the commit {commit[:12]} or its history, as after a shallow fetch or "
                "`git gc --prune`. Fetch or restore that, and retry the run.",
            )

    async def _fetch(self, source: Git, git_dir: Path, commit: str, known: str | None) -> bool:
        """Copy the objects that `commit` adds to `known`. Return False if the source lacks some of them too."""
        if commit == known:
            return True
        options = ("--quiet", "--revs", "--local", "--non-empty", "--missing=allow-promisor")
        stem, revisions = git_dir / "objects" / "outgoing", f"{commit}\n" + (f"^{known}\n" if known else "")
        unsynced = replace(source, settings=("core.fsync=none", "pack.packSizeLimit=0", "pack.writeReverseIndex=false"))
        try:
            name = await unsynced.with_input(revisions, "pack-objects", *options, str(stem))
        except WorkflowError as error:
            if error.code != Code.WORKTREE_FAILED:
                raise
            return False
        if name:
            await anyio.to_thread.run_sync(copy_lfs_objects, git_dir, self.common)
            await self._unpack(Path(f"{stem}-{name}"))
        return True

    async def _unpack(self, stem: Path) -> None:
        descriptor, count, folders = await anyio.to_thread.run_sync(_open_pack, stem)
        try:
            command = ("unpack-objects", "-q") if count < _UNPACK_LIMIT else ("index-pack", "--stdin")
            await self.git.bytes(*command, stdin=descriptor)
        finally:
            os.close(descriptor)
        written = folders if count < _UNPACK_LIMIT else ["pack"]
        await anyio.to_thread.run_sync(sync_files, *(self.common / "objects" / each for each in (*written, ".")))

    async def _is_complete(self, commit: str, branch: str | None) -> bool:
        """Tell whether all that `commit` needs is here. A ref to one that is not would break `git fetch` and `gc`."""
        # `--ignore-missing` applies to the words after it, and so not to the commit itself.
        branches = [f"refs/heads/{branch}"] if branch else []
        return await self.git.is_complete(commit, "--ignore-missing", "HEAD", *branches)

    async def set_refs(self, changes: Mapping[str, str | None], expected: Mapping[str, str | None] = {}) -> None:
        """Move refs, or delete those that map to None. It fails unless the `expected` ones have those values."""
        absent = "0" * (40 if self.object_format == "sha1" else 64)
        lines = []
        for ref, commit in changes.items():
            old = f" {expected[ref] or absent}" if ref in expected else ""
            lines.append(f"update {ref} {commit or absent}{old}\n")
        async with self.locks.on(str(self.common)):
            # The reflog keeps a commit from `git gc` after an agent has rewritten it, and a fork may need it.
            await self.git.with_input("".join(lines), "update-ref", "--create-reflog", "-m", "piewf", "--stdin")
            await anyio.to_thread.run_sync(self._sync_refs, list(changes))

    async def save_on_branch(self, branch: str, commit: str, replacing: str | None = None) -> str:
        """Put a commit on `branch`, or on a new one if that is checked out or has other work. Return the name."""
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
        """Remove the locks that a killed git left on a run's branch and on those named after it. This blocks."""
        ref = self.common / "refs" / "heads" / branch
        for pattern in (f"{ref.name}.lock", f"{ref.name}[.+]*.lock"):
            for lock in ref.parent.glob(pattern):
                lock.unlink(missing_ok=True)

    def remove_empty_folders(self) -> None:
        """Remove the folders of our refs and reflogs that git has left empty. This blocks."""
        for top in ("refs/heads/piewf", "refs/piewf", "logs/refs/heads/piewf", "logs/refs/piewf"):
            with suppress(OSError):
                (self.common / top).rmdir()

    def unlink_worktree(self, root: Path, keep_as: Path | None = None) -> None:
        """Unregister a linked worktree that release 0.1 made at `root`, or move its state to `keep_as`. This blocks."""
        for pointer in self.common.glob("worktrees/*/gitdir"):
            if (pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")).resolve() == root / ".git":
                if keep_as:
                    shutil.move(pointer.parent, keep_as)
                else:
                    shutil.rmtree(pointer.parent)

    def _sync_refs(self, refs: list[str]) -> None:
        """Sync what git does not: a ref's folder, and a reftable's footer, which it writes after its own sync."""
        folders = {self.common / folder for ref in refs for folder in Path(ref).parents}
        sync_files(*self.common.glob("reftable/*"), self.common / "reftable", *sorted(folders, reverse=True))


def _open_pack(stem: Path) -> tuple[int, int, list[str]]:
    """Open a pack and unlink it. Also return its number of objects, and the folders that they would be loose in."""
    if stem.parent.resolve() != stem.parent:
        raise OSError(errno.ELOOP, "It is a link", str(stem.parent))
    pack, index = (stem.with_name(f"{stem.name}.{suffix}") for suffix in ("pack", "idx"))
    with index.open("rb") as file:
        totals = (0, *struct.unpack(">8x256I", file.read(8 + 256 * 4)))  # These are running totals by first byte.
    descriptor = os.open(pack, os.O_RDONLY | os.O_NOFOLLOW)
    pack.unlink()
    index.unlink()
    return descriptor, totals[-1], [f"{byte:02x}" for byte, (a, b) in enumerate(pairwise(totals)) if b > a]


def link_lfs_objects(source: Path, git_dir: Path) -> None:
    """Hard-link Git LFS objects into a new repository, which needs them to push but not to check out. This blocks."""
    for file, target in _missing_lfs_objects(source, git_dir):
        with suppress(OSError):
            target.parent.mkdir(parents=True, exist_ok=True)
            os.link(file, target)


def copy_lfs_objects(git_dir: Path, destination: Path) -> None:
    """Copy and sync the Git LFS objects that `destination` lacks, except for damaged ones. This blocks."""
    for file, target in _missing_lfs_objects(git_dir, destination):
        with file.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != file.name:
                continue
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f"{target.name}.{os.urandom(4).hex()}.tmp")
        shutil.copyfile(file, temporary)
        sync_files(temporary)
        temporary.rename(target)
        sync_files(*target.parents[:4])


def _missing_lfs_objects(source: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
    for file in source.glob("lfs/objects/*/*/*"):
        target = destination / file.relative_to(source)
        if not target.exists() and file.is_file():
            yield file, target
