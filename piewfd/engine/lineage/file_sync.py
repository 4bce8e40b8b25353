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

from piewf_protocol.events import CallPolicy, Cause, Event, ReuseRefused
from piewfd.engine.lineage.file_history import Change, FileHistory, Kept, Read
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.lineage.matching import REPLAYED
from piewfd.engine.lineage.records import Execution
from piewfd.model.operation import Operation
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
        self, lineage: Lineage, state: RunState, log: Callable[[Event], None], mover: FileMover, read: Read
    ) -> None:
        self._lineage, self._files, self._state = lineage, lineage.files, state
        self._log, self._mover, self._read = log, mover, read
        self._lock = anyio.Lock(fast_acquire=True)
        self._spared: set[Execution] | None = None
        """What the last rollback spared for functions that were being replayed, or None if another is due."""
        self._checked: set[str] = set()
        self._has_reverted = False
        self._reverted_fixes: list[Change] = []

    async def keep(self, operation: Operation) -> None:
        """Make sure of the files of the earlier operation that one reuses or continues, or log that it runs afresh."""
        record = self._lineage.records[operation.path]
        if operation.starts or not (self._files.commits and record.source and record.keeps_source):
            return
        async with self._lock:
            await self._load()
            executions, cause = record.executions(), self._lineage.objection_to(operation.path)
            # With no edit an agent is reused whatever came before it, so its edits are merged with that.
            may_merge = operation.is_agent and self._lineage.matcher.revision in record.source.revisions
            if missing := self._files.to_restore(executions) if cause is None else []:
                await self._revert(also=self._unchecked() & self._files.writers_of(missing) - executions)
            elif cause and may_merge:
                await self._revert(also=self._unchecked() & self._files.writers_of(self._files.changes_of(executions)))
                cause = self._lineage.objection_to(operation.path)
            if cause := cause or await self._restore(executions, may_merge=may_merge):
                self._spared = None
                self._log(ReuseRefused(path=operation.path, cause=cause))
            self._checked.add(operation.path)

    def _unchecked(self) -> set[Execution]:
        """Return the executions that calls have claimed, and that may yet be refused."""
        waiting = (each.path for each in self._state.unsettled.values() if not each.starts)
        records = (self._lineage.records[path] for path in waiting if path not in self._checked)
        return {execution for each in records if each.keeps_source for execution in each.executions()}

    async def prepare_for(self, work: list[Operation]) -> None:
        """Give operations that are about to start the files that they would have in a fresh run."""
        for operation in work:
            await self.keep(operation)
        if any(map(_sees_files, work)):
            await self.revert_unkept()

    async def revert_unkept(self) -> None:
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
        lacking = self._files.to_restore({self._lineage.records[it.path].execution for it in self._state.settled})
        for name, changes in _by_worktree(each for each in lacking if each.authors).items():
            found.append(
                f"A reused agent may have written {_file_list(changes)} in the worktree {name!r}, or else work that "
                "ran beside it did. That version conflicts with the present one, and is kept under refs/piewf/backup."
            )
        for name, fixes in _by_worktree(each for each in self._reverted_fixes if not each.applied).items():
            found.append(
                f"Your edits to {_file_list(fixes)} in the worktree {name!r} were rolled back with the work that "
                "they were made on. They are kept under refs/piewf/backup."
            )
        return found

    async def _load(self) -> None:
        await self._mover.finish_rollbacks()
        await self._files.load(self._read)

    async def _revert(self, also: Kept = frozenset()) -> None:
        spared = {each for source in self._lineage.awaiting_replay() for each in source.executions()}
        if self._spared is not None and self._spared <= spared and not also:
            return
        for name in list(self._state.worktrees):
            if self._files.to_revert(name, wanted := (self._lineage.kept | spared) - also):
                await self._mover.revert(name, partial(self._reversal, name, wanted))
        await self._files.load(self._read)
        self._spared, self._has_reverted = spared, True

    async def _reversal(self, worktree: str, wanted: Kept) -> Reversal:
        await self._files.load(self._read)
        changes = sorted(self._files.to_revert(worktree, wanted), key=lambda each: each.position)
        self._reverted_fixes += (each for each in changes if not each.authors)
        files = [FileRevert(each.file, each.original[1], each.applied) for each in changes if each.applied]
        return Reversal(files, sorted({author.operation.path for each in changes for author in each.suspects}))

    async def _restore(self, executions: set[Execution], *, may_merge: bool) -> Cause | None:
        """Restore a commit at a time, so that each author's change can be reverted alone later."""
        missing, commands = self._files.to_restore(executions), {it for it in executions if not it.operation.is_agent}
        for (name, step), together in groupby(missing, key=lambda each: (each.worktree, each.original)):
            changes = list(together)
            sure = {each.file for each in changes if each.is_surely_by(executions)}
            required = sure | {each.file for each in changes if each.suspects & commands}
            optional = {each.file for each in changes} - required
            is_fix = not any(each.authors for each in changes)
            restoration = Restoration(step, sorted(required), sorted(optional), may_merge or is_fix)
            if not await self._mover.restore_files(name, restoration):
                return "rolled_back" if sure else "outdated"
        await self._files.load(self._read)
        return None


def _sees_files(operation: Operation) -> bool:
    """Tell whether new work could notice the files of discarded work, in whichever worktree."""
    request = operation.request
    if request.kind == "function":  # one that is replayed may well reuse all its children
        return request.cause not in REPLAYED
    if request.kind == "commit":  # a language's own may pass the tip on, and the plain one gives nothing
        return request.policy != CallPolicy()
    return not (operation.is_internal or operation.policy.background or request.policy.reuse == "never")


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
