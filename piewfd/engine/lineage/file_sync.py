"""Keeps a retry's worktrees in step with the outcomes that it has reused, by carrying out `FileHistory`'s decisions.

Nothing is reverted until new work is about to start, or the run completes. So a retry that reuses all its earlier work
touches no file, and an edited script that fails at once destroys nothing.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Protocol

import anyio

from piewf_protocol.events import Cause, Payload
from piewfd.engine.lineage.file_history import Change, FileHistory
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.lineage.records import Execution
from piewfd.model.state import RunState
from piewfd.operations.worktree.rollbacks import FileRevert, Restoration, Reversal
from piewfd.system.files import name_list


class FileMover(Protocol):
    """Changes the files of a run's worktrees, and logs that."""

    async def finish_rollbacks(self) -> None:
        """Carry out the rollbacks that the log has as planned."""

    async def revert(self, worktree: str, choose: Callable[[], Awaitable[Reversal]]) -> None:
        """Commit what is uncommitted, and then revert what `choose` returns."""

    async def restore_files(self, worktree: str, restoration: Restoration) -> bool:
        """Apply part of an earlier commit again. Return False if it no longer fits."""


class FileSync:
    """Reverts and restores files for one retry or fork."""

    def __init__(
        self, lineage: Lineage, state: RunState, mover: FileMover, read: Callable[[str, Payload], Awaitable[bytes]]
    ) -> None:
        self._lineage, self._files, self._state, self._mover, self._read = lineage, lineage.files, state, mover, read
        self._lock = anyio.Lock(fast_acquire=True)
        self._spared: set[Execution] | None = None
        """What the last rollback spared for functions that were being replayed, or None if another is due."""
        self._has_reverted = False
        self._reverted_fixes: list[Change] = []

    async def keep(self, path: str) -> Cause | None:
        """Make sure of the files of the operation that this one reuses or continues, or return why that cannot be."""
        record = self._lineage.records[path]
        if not (self._files.commits and record.source and record.keeps_source):
            return None
        async with self._lock:
            await self._load()
            executions, cause = record.executions(), self._lineage.objection_to(path)
            if cause is None and self._files.to_restore(executions):
                await self._revert()
                # With no edit an agent is reused whatever came before it, so its edits are merged with that.
                may_merge = record.operation.is_agent and record.source.revision == record.revision
                cause = None if await self._restore(executions, may_merge=may_merge) else "rolled_back"
            if cause:
                self._spared = None
            return cause

    async def before_new_work(self) -> None:
        """Revert all earlier work that the run has not kept so far."""
        async with self._lock:
            await self._load()
            await self._revert()

    async def warnings(self) -> list[str]:
        """Say where the files are not what the run's outcomes alone would make them."""
        if not self._has_reverted:
            return []
        async with self._lock:
            await self._files.load(self._read)
        found = list(notes_on_left_over(self._files, self._state.worktrees, self._lineage.kept))
        for name, fixes in _by_worktree(each for each in self._reverted_fixes if not each.applied).items():
            found.append(
                f"Your edits to {_file_list(fixes)} in the worktree {name!r} were rolled back with the work that "
                "they were made on. They are kept under refs/piewf/backup."
            )
        return found

    async def _load(self) -> None:
        await self._mover.finish_rollbacks()
        await self._files.load(self._read)

    async def _revert(self) -> None:
        spared = {each for source in self._lineage.awaiting_replay() for each in source.executions()}
        if self._spared is not None and self._spared <= spared:
            return
        for name in list(self._state.worktrees):
            if self._files.to_revert(name, self._wanted(spared)):
                await self._mover.revert(name, partial(self._reversal, name, spared))
        await self._files.load(self._read)
        self._spared, self._has_reverted = spared, True

    def _wanted(self, spared: set[Execution]) -> set[Execution]:
        return self._lineage.kept | spared if spared else self._lineage.kept

    async def _reversal(self, worktree: str, spared: set[Execution]) -> Reversal:
        await self._files.load(self._read)
        changes = sorted(self._files.to_revert(worktree, self._wanted(spared)), key=lambda each: each.position)
        self._reverted_fixes += (each for each in changes if not each.authors)
        files = [FileRevert(each.file, each.original[1], each.applied) for each in changes if each.applied]
        return Reversal(files, sorted({author.operation.path for each in changes for author in each.suspects}))

    async def _restore(self, executions: set[Execution], *, may_merge: bool) -> bool:
        """Restore a commit at a time, so that each author's change can be reverted alone later."""
        missing = self._files.to_restore(executions)
        for (name, step), together in groupby(missing, key=lambda each: (each.worktree, each.original)):
            changes = list(together)
            required = [each.file for each in changes if each.is_surely_by(executions)]
            optional = [each.file for each in changes if not each.is_surely_by(executions)]
            is_fix = not any(each.authors for each in changes)
            if not await self._mover.restore_files(name, Restoration(step, required, optional, may_merge or is_fix)):
                return False
        await self._files.load(self._read)
        return True


def notes_on_left_over(files: FileHistory, worktrees: Iterable[str], kept: set[Execution]) -> Iterator[str]:
    """Describe the files that a rollback leaves as they are, though discarded work may have written them."""
    for name in worktrees:
        if changes := list(files.left_over(name, kept)):
            gone = {author for each in changes for author in each.suspects} - kept
            titles = name_list(sorted({f"`{each.operation.caption}`" for each in gone}))
            yield (
                f"The worktree {name!r} keeps {_file_list(changes)}, which may hold discarded work of {titles}. "
                "It cannot be told apart there from work that is reused."
            )


def _by_worktree(changes: Iterable[Change]) -> dict[str, list[Change]]:
    grouped = defaultdict(list)
    for change in changes:
        grouped[change.worktree].append(change)
    return grouped


def _file_list(changes: list[Change]) -> str:
    return name_list(sorted({each.file for each in changes}))
