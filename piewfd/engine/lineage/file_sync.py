"""Keeps a retry's worktrees in step with the outcomes that it has reused, by carrying out `FileHistory`'s decisions.

Nothing is reverted until new work is about to start, or the run completes. So a retry that reuses all its earlier work
touches no file, and an edited script that fails at once destroys nothing.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import groupby
from typing import Protocol

import anyio
import msgspec

from piewf_protocol.events import CallPolicy, Cause, Event, ReuseRefused, WorktreeStart
from piewfd.engine.lineage import notes
from piewfd.engine.lineage.file_history import Change, Kept, Read
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.lineage.matching import REPLAYED
from piewfd.engine.lineage.records import Execution, Record, executions_of
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.worktree.rollbacks import FileRevert, Restoration, Reversal


class FileMover(Protocol):
    """Changes the files of a run's worktrees, and logs that."""

    async def finish_rollbacks(self) -> None:
        """Carry out the rollbacks that the log has as planned."""

    async def revert(self, worktree: str, choose: Callable[[], Awaitable[Reversal]]) -> None:
        """Commit what is uncommitted, and then revert what `choose` returns."""

    async def restore_files(self, worktree: str, restoration: Restoration) -> bool:
        """Apply part of an earlier commit again. Return False if it no longer fits."""

    async def start_of(self, worktree: str, revision: str | None) -> WorktreeStart | None:
        """Return where the worktree would start if it were made now, unless it could not be."""

    async def start_from(self, worktree: str, start: WorktreeStart) -> None:
        """Back the worktree up, and move it to that base."""

    async def has_ignored_output(self, worktree: str) -> bool:
        """Tell whether it has ignored files besides its dependencies and caches."""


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
        self._has_output: dict[str, bool] = {}
        self._has_reverted = False
        self._reverted_fixes: list[Change] = []

    async def keep(self, operation: Operation) -> None:
        """Make sure of the files of the earlier operation that one reuses or continues, or log that it runs afresh."""
        if self._state.worktrees and (record := self._lineage.records[operation.path]).keeps_source:
            async with self._lock:
                await self._load()
                await self._check(record)

    async def prepare_for(self, work: list[Operation]) -> None:
        """Give operations that are about to start the files that they would have in a fresh run."""
        for operation in work:
            await self.keep(operation)
        if any(map(_sees_files, work)):
            await self.revert_unkept()
        for operation in work:
            name, record = operation.worktree or "", self._lineage.records[operation.path]
            is_reopened = operation.request.kind == "worktree" and name in self._state.worktrees
            if is_reopened and self._lineage.is_opener(record, name):
                await self._follow_base(operation, name)

    async def revert_unkept(self) -> None:
        """Revert all earlier work that the run has not kept so far."""
        async with self._lock:
            await self._load()
            await self._revert()

    async def warnings(self) -> list[str]:
        """Say where the run may differ from a fresh one."""
        lineage, state = self._lineage, self._state
        async with self._lock:
            await self._files.load(self._read)
        reused = (lineage.records[each.path].execution for each in state.settled if each.is_agent and each.reused_from)
        missing = {*self._files.to_restore(set(reused)), *(each for each in self._reverted_fixes if not each.applied)}
        present = {name: each for name, each in state.worktrees.items() if not each.dropped}
        left_over = notes.on_left_over(self._files, present, lineage.kept) if self._has_reverted else []
        return [*notes.on_reuse_without_edit(lineage.records), *left_over, *notes.on_missing(missing, state.worktrees)]

    # Checking a call that is to be reused

    def _is_unchecked(self, record: Record) -> bool:
        return record.keeps_source and not record.operation.starts and record.path not in self._checked

    async def _check(self, record: Record) -> None:
        if not self._is_unchecked(record):
            return
        self._checked.add(record.path)
        for member in record.family():
            if member.start and (name := member.operation.worktree) and self._lineage.is_opener(record, name):
                await self._start_from(name, member.start)
        if cause := await self._check_output(record) or await self._check_changes(record):
            self._spared = None
            self._log(ReuseRefused(path=record.path, cause=cause))

    async def _check_output(self, record: Record) -> Cause | None:
        """Repeat a command if discarded work may have replaced what it wrote to ignored files, as a build does."""
        commands = (each.operation for each in record.executions() if each.is_overwritten)
        for name in self._state.worktrees.keys() & {each.worktree or "" for each in commands if not each.is_agent}:
            if name not in self._has_output:
                self._has_output[name] = await self._mover.has_ignored_output(name)
            if self._has_output[name]:
                return "outdated"
        return None

    async def _check_changes(self, record: Record) -> Cause | None:
        """Put back what a record's changes lack, or return why they cannot stay."""
        executions, cause = record.executions(), self._lineage.objection_to(record.path)
        # With no edit an agent is reused whatever came before it, so its edits are merged with that.
        is_unedited = record.source is not None and self._lineage.matcher.revision in record.source.revisions
        may_merge = record.operation.is_agent and is_unedited
        if cause and (may_merge or self._files.has_moved(executions)):
            # Its own changes come off too, and go back without what was beneath them.
            others = self._unchecked_around(self._files.changes_of(executions))
            await self._revert(also=executions | executions_of(others))
            cause = self._lineage.objection_to(record.path)
        if cause or not (missing := self._files.to_restore(executions)):
            return cause
        # Others go first, unless they build on these changes, or are in the way and would have to come off anyway.
        others = self._unchecked_around(missing)
        in_the_way = {each for each in others if self._lineage.objection_to(each.path)}
        await self._revert(also=executions_of(in_the_way))
        for other in others:
            if other not in in_the_way and not self._files.needs_first(other.executions(), missing):
                await self._check(other)
        await self._revert()
        return await self._restore(self._files.to_restore(executions), executions, may_merge=may_merge)

    def _unchecked_around(self, changes: Iterable[Change]) -> list[Record]:
        """List the calls that may yet be refused, and whose changes are in the same files or were beneath these."""
        waiting = filter(self._is_unchecked, map(self._lineage.records.__getitem__, self._state.unsettled))
        claims = {execution: record for record in waiting for execution in record.executions()}
        nearby = self._files.around(changes) if claims else []
        return [*dict.fromkeys(claims[author] for each in nearby for author in each.suspects if author in claims)]

    # Bases

    async def _follow_base(self, opening: Operation, name: str) -> None:
        """Move a worktree whose opening runs anew to where it would start now, if the run has changed that."""
        written = await self._read(self._state.run_id, opening.request.request)
        base = msgspec.json.decode(written)["options"].get("base")
        if isinstance(base, str | None) and _may_start_elsewhere(self._state, opening, base):
            await self.revert_unkept()
            if start := await self._mover.start_of(name, base):
                async with self._lock:
                    await self._start_from(name, start)

    async def _start_from(self, name: str, start: WorktreeStart) -> None:
        worktree = self._state.worktrees.get(name)
        if worktree and (start.base, start.started_from) != (worktree.base, worktree.started_from):
            await self._mover.start_from(name, start)
            await self._load()
            self._reverted_fixes += (edits := self._files.missing_edits(name))
            await self._restore(edits, set(), may_merge=True)

    # Moves

    async def _load(self) -> None:
        await self._mover.finish_rollbacks()
        await self._files.load(self._read)

    async def _revert(self, also: Kept = frozenset()) -> None:
        """Revert the changes of the executions that are not kept, and of those in `also`."""
        spared = executions_of(self._lineage.awaiting_replay())
        if self._spared is not None and self._spared <= spared and not also:
            return
        unused = self._unused()
        for name in [each for each in self._state.worktrees if each not in unused]:
            wanted = (self._lineage.kept | spared) - also if spared or also else self._lineage.kept  # a copy is costly
            if self._files.to_revert(name, wanted):
                await self._mover.revert(name, partial(self._reversal, name, wanted))
        await self._files.load(self._read)
        self._spared, self._has_reverted = None if unused else spared, True

    def _unused(self) -> set[str]:
        """Name the dropped worktrees that the run has not come to. They are not checked out only to be rolled back."""
        dropped = (name for name, each in self._state.worktrees.items() if each.dropped)
        return {name for name in dropped if not self._lineage.has_opened(name)}

    async def _reversal(self, worktree: str, wanted: Kept) -> Reversal:
        await self._files.load(self._read)
        changes = sorted(self._files.to_revert(worktree, wanted), key=lambda each: each.position)
        self._reverted_fixes += (each for each in changes if not each.authors)
        files = [FileRevert(each.file, each.original[1], each.applied) for each in changes if each.applied]
        return Reversal(files, sorted({author.operation.path for each in changes for author in each.suspects}))

    async def _restore(self, missing: list[Change], executions: Kept, *, may_merge: bool) -> Cause | None:
        """Restore a commit at a time, so that each author's change can be reverted alone later."""
        commands = {each for each in executions if not each.operation.is_agent}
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


def _may_start_elsewhere(state: RunState, opening: Operation, base: str | None) -> bool:
    """Tell whether the script or the run's work, rather than a person, may have changed where a worktree starts."""
    if base != state.worktrees[opening.worktree or ""].started_from:
        return True
    if base is not None:
        return any(each.branch == base for each in state.worktrees.values())
    # A command that is only repeated is no reason to bring in all that a person has done in the launch folder.
    ran = (each for each in state.operations.values() if each.may_have_edits and each.policy.reuse != "never")
    return opening.request.cause != "outdated" and any(each.works_in_launch_folder for each in ran)


def _sees_files(operation: Operation) -> bool:
    """Tell whether new work could notice the files of discarded work, in whichever worktree."""
    request = operation.request
    if request.kind == "function":  # one that is replayed may well reuse all its children
        return request.cause not in REPLAYED
    if request.kind == "commit":  # a language's own may pass the tip on, and the plain one gives nothing
        return request.policy != CallPolicy()
    return not (operation.is_internal or operation.policy.background or request.policy.reuse == "never")
