"""Keeps the runs that share a worktree in agreement about whether it has landed, and whether it is there.

A worktree is shared by the run that made it, that run's retries, and the runs that borrow it, such as landings.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from piewf_protocol.events import (
    Event,
    Shared,
    Worktree,
    WorktreeCheckFailed,
    WorktreeDropped,
    WorktreeLanded,
    WorktreeRestored,
)
from piewf_protocol.scope import worktree_of
from piewf_protocol.states import ENDED
from piewfd.engine.archive.record import StoredRun
from piewfd.model.state import RunState
from piewfd.system.concurrency import Locks


class Runs(Protocol):
    """What one run needs of all the others. The supervisor implements it."""

    locks: Locks

    async def open(self, prefix: str) -> StoredRun: ...

    async def with_dependents(self, run_ids: Iterable[str]) -> list[StoredRun]: ...

    async def amend(self, run_id: str, additions: Sequence[Event]) -> None: ...


def family_lock(cwd: str) -> str:
    """Name the lock that is held while a run of that folder comes to depend on another, amends one, or is deleted.

    Take it after a worktree's lock, and before a run's.
    """
    return f"runs of {cwd}"


@dataclass(frozen=True)
class Sharers:
    """The runs that have some of one run's worktrees."""

    runs: Runs
    own: StoredRun
    others: Mapping[str, StoredRun]

    @classmethod
    async def find(cls, runs: Runs, own: StoredRun, worktrees: Iterable[Worktree]) -> "Sharers":
        found = await runs.with_dependents({each.owner for each in worktrees if not each.scratch})
        by_id = {each.state.run_id: each for each in found}
        return cls(runs, by_id.pop(own.state.run_id, own), by_id)  # an inactive `own` may have been amended since

    @classmethod
    @asynccontextmanager
    async def locked(cls, runs: Runs, own: StoredRun, worktrees: Sequence[Worktree]) -> AsyncIterator["Sharers"]:
        """Find them, and let no run join or leave them during the block. Nobody can come to share a scratch one."""
        if all(each.scratch for each in worktrees):
            yield cls(runs, own, {})
            return
        async with runs.locks.on(family_lock(own.state.created.cwd)):
            yield await cls.find(runs, own, worktrees)

    def of(self, name: str) -> list[StoredRun]:
        """List the runs that have the worktree, this one first."""
        return [each for each in (self.own, *self.others.values()) if self._has(each.state, name)]

    def others_at_work(self, name: str) -> list[str]:
        """List the short IDs of the other runs that are using the worktree."""
        return [each.state.short_id for each in self.of(name)[1:] if _is_at_work(each.state, name)]

    async def log(self, events: Sequence[Shared]) -> None:
        """Append each event to every log that has its worktree and lacks it."""
        for run in (self.own, *self.others.values()):
            await self.log_in(run, events)

    async def log_in(self, run: StoredRun, events: Sequence[Shared]) -> None:
        state = run.state
        if due := [each for each in events if self._has(state, each.name) and _is_new(each, state)]:
            await self.runs.amend(state.run_id, due)

    def _has(self, run: RunState, name: str) -> bool:
        return name in run.worktrees and run.worktrees[name].root == self.own.state.worktrees[name].root


def _is_at_work(run: RunState, name: str) -> bool:
    is_open = any(count and worktree_of(scope) == name for scope, count in run.open_scopes.items())
    return run.state not in ENDED and (is_open or any(each.worktree == name for each in run.unsettled.values()))


def _is_new(event: Shared, run: RunState) -> bool:
    worktree = run.worktrees[event.name]
    if isinstance(event, WorktreeLanded):
        return [event.landed] != worktree.landings[-1:]
    if isinstance(event, WorktreeCheckFailed):
        return event.check != worktree.checked
    return worktree.dropped != isinstance(event, WorktreeDropped)


async def announce_restoration(runs: Runs, own: StoredRun, worktree: Worktree) -> None:
    """Tell the other runs that this one is about to check a dropped worktree out again."""
    async with Sharers.locked(runs, own, [worktree]) as sharers:
        for run in sharers.others.values():
            await sharers.log_in(run, [WorktreeRestored(name=worktree.name)])
