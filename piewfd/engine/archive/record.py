"""Reads a run's log into its state, and pairs that state with the journal that writes the log."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import anyio

from piewf_protocol.events import Event, RunCreated
from piewfd.model.durability import file_needs
from piewfd.model.state import RunState
from piewfd.store import journal, layout
from piewfd.store.logfile import Reader
from piewfd.store.writeback import Writeback


class _Fold(Protocol):
    def apply(self, event: Event) -> None: ...


Fold = TypeVar("Fold", bound=_Fold)


class LogFold(Generic[Fold]):
    """A fold of a run's log, such as its state, that each read brings up to date with only the new events."""

    def __init__(self, directory: Path, start: Callable[[RunCreated], Fold]) -> None:
        self._log, self._start = directory / layout.LOG, start
        self._begun: tuple[Reader, Fold] | None = None
        self.offset = 0

    def read(self, until: int | None = None) -> Fold:
        """Apply the events up to the byte offset `until`, and return the fold. This blocks."""
        begun, self._begun = self._begun, None  # A fold that meets a damaged record is not kept.
        if begun and self._log.exists() and self.offset <= self._log.stat().st_size:  # A backup may be shorter.
            reader, fold = begun
        else:
            created, _ = next((reader := Reader(self._log)).read())
            if not isinstance(created, RunCreated):
                raise reader.damage(1, "it does not create the run")
            fold = self._start(created)
        try:
            for event, _ in reader.read(until):
                fold.apply(event)
        except (LookupError, ValueError):
            raise reader.damage(reader.seq, "it does not follow from the events before it") from None
        self._begun, self.offset = (reader, fold), reader.offset
        return fold


class StoredRun:
    """A run's state, and the journal that keeps it in step with the log. The run may be live or inactive."""

    def __init__(self, directory: Path, state: RunState, size: int) -> None:
        self.directory = directory
        self.state = state
        writeback = Writeback([directory, Path(state.created.cwd)], partial(file_needs, state))
        self.journal = journal.Journal(directory, state.seq, size, state.apply, writeback)
        self._stored = LogFold(directory, RunState.of)
        self._reading = anyio.Lock()

    @property
    def lineage_ids(self) -> list[str]:
        """The IDs of the runs that this one builds on, oldest first, and then its own."""
        ancestry = self.state.created.ancestry
        return [*(ancestry.runs if ancestry else []), self.state.run_id]

    @asynccontextmanager
    async def as_stored(self) -> AsyncIterator[RunState]:
        """Provide a second state, of what is on disk. It does not change during the block, so a thread may read it."""
        async with self._reading:
            yield await anyio.to_thread.run_sync(self._stored.read, self.journal.stored_size)

    async def script(self) -> str:
        return await self.journal.read(self.state.created.source, str)

    async def events(self) -> list[Event]:
        """Return all the events that `state` is a fold of at this moment."""
        seq = self.state.seq
        await self.journal.require_durable()
        return await anyio.to_thread.run_sync(read_events, self.directory, seq)


def read_events(directory: Path, last_seq: int | None = None) -> list[Event]:
    """Read a run's events, up to `last_seq` if that is given. This blocks."""
    return [event for event, _ in islice(Reader(directory / layout.LOG).read(), last_seq)]


def read_record(directory: Path) -> StoredRun:
    """Fold a run's log. This blocks."""
    fold = LogFold(directory, RunState.of)
    return StoredRun(directory, fold.read(), fold.offset)
