"""Keeps a private repository's refs in step with the user's, and keeps the branches that are made in it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import anyio

from piewfd.system.files import replace_file
from piewfd.workspaces.origin import SHARED_REFS, Branch
from piewfd.workspaces.publishing import Publisher
from piewfd.workspaces.repository import Snapshot

_HEADS = "refs/heads/"


def note_copied_refs(sidecar: Path, refs: Mapping[str, str]) -> None:
    """Store the values that the user's refs had, by which a later change can be told from a command's. Blocks."""
    _write(sidecar / "copied-refs", refs)


def read_copied_refs(sidecar: Path) -> dict[str, str]:
    """Blocks."""
    return _read(sidecar / "copied-refs")


@dataclass(frozen=True)
class Refs:
    publisher: Publisher

    async def refresh(self) -> None:
        """Bring in the user's refs, with the run's other branches. One that a command has moved or is on stays."""
        repository, own = self.publisher.repository, _HEADS + self.publisher.branch
        copied = await anyio.to_thread.run_sync(read_copied_refs, repository.sidecar)
        theirs = await self.publisher.origin.git.refs(*SHARED_REFS)
        if not (moved := [ref for ref in {*copied, *theirs} - {own} if copied.get(ref) != theirs.get(ref)]):
            return
        ours, head = await repository.git.refs(*SHARED_REFS), await repository.git.maybe("symbolic-ref", "HEAD")
        due = [ref for ref in moved if ref != head and ours.get(ref) in (copied.get(ref), theirs.get(ref))]
        # Deletions go first and alone, since `a` cannot be deleted in the transaction that creates `a/b`.
        for lines in (
            [f"delete {ref}\n" for ref in due if ref not in theirs],
            [f"update {ref} {theirs[ref]}\n" for ref in due if ref in theirs],
        ):
            if lines:
                await repository.git.fed("".join(lines), "update-ref", "--no-deref", "--stdin")
        copied |= {ref: theirs.get(ref, "") for ref in due}
        await anyio.to_thread.run_sync(note_copied_refs, repository.sidecar, copied)

    async def keep_branches(self, snapshot: Snapshot, tip: str) -> str | None:
        """Publish the branches that commands have made or moved. `snapshot` is published, and `tip` came before it.

        If HEAD has left the run's branch with work on it, that is kept too, and the name that it has is returned.
        """
        publisher, repository = self.publisher, self.publisher.repository
        file, heads = repository.sidecar / "kept-refs", await repository.git.refs("refs/heads")
        copied, kept = await anyio.to_thread.run_sync(lambda: (read_copied_refs(file.parent), _read(file)))
        own, before = _HEADS + publisher.branch, dict(kept)
        left = await self._follow(heads.pop(own, None), snapshot)
        for ref, commit in heads.items():
            if commit not in (copied.get(ref), kept.get(ref)):
                await publisher.send(commit, tip)
                await publisher.keep_branch(ref.removeprefix(_HEADS), commit, kept.get(ref))
                kept[ref] = commit
        previous = f"{publisher.branch}.previous"
        if left and left != kept.get(own):
            await publisher.send(left, tip)
            previous, kept[own] = await publisher.origin.keep(previous, left, kept.get(own)), left
        elif not left and own in kept:
            found = (await publisher.origin.branches(previous)).get(previous)
            if found == Branch(kept.pop(own), is_checked_out=False):
                await publisher.origin.set_refs({_HEADS + previous: None})
        if kept != before:
            await anyio.to_thread.run_sync(_write, file, kept)
        return previous if left else None

    async def _follow(self, local: str | None, snapshot: Snapshot) -> str | None:
        """Move the worktree's own copy of the run's branch along with HEAD, or return the commit that it stays at."""
        branch, git = self.publisher.branch, self.publisher.repository.git
        if snapshot.status.branch == branch or local == snapshot.commit:
            return None
        if local and not await git.is_ancestor(local, snapshot.commit):
            return local
        if not snapshot.is_busy:  # a rebase expects to find it where it was
            await git.maybe("update-ref", _HEADS + branch, snapshot.commit)
        return None


def _write(file: Path, refs: Mapping[str, str]) -> None:
    replace_file(file, os.fsencode("".join(f"{ref} {value}\n" for ref, value in refs.items() if value)))


def _read(file: Path) -> dict[str, str]:
    lines = os.fsdecode(file.read_bytes()).split("\n") if file.exists() else []
    return {ref: value for ref, _, value in (line.partition(" ") for line in lines) if value}
