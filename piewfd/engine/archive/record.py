"""One run as its log has it, and the ways to read a log."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import anyio

from piewf_protocol.events import Event, RunCreated
from piewfd.model.durability import file_needs
from piewfd.model.state import RunState
from piewfd.store import journal, layout
from piewfd.store.logfile import Reader
from piewfd.store.writeback import Writeback


class StoredRun:
    """A run's state, and the journal that keeps it in step with the log. The run may be live or inactive."""

    def __init__(self, directory: Path, state: RunState, size: int) -> None:
        self.directory = directory
        self.state = state
        writeback = Writeback([directory, Path(state.created.cwd)], partial(file_needs, state))
        self.journal = journal.Journal(directory, state.seq, size, state.apply, writeback)
        self._stored: tuple[Reader, RunState] | None = None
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
            begun, self._stored = self._stored, None  # one that meets a damaged record is not kept
            _, state = self._stored = await anyio.to_thread.run_sync(
                _fold, self.directory, self.journal.stored_size, begun
            )
            yield state

    async def script(self) -> str:
        return await self.journal.read(self.state.created.source, str)

    async def events(self) -> list[Event]:
        """Return all the events that `state` is a fold of at this moment."""
        seq = self.state.seq
        await self.journal.require_durable()
        return await anyio.to_thread.run_sync(read_events, self.directory, seq)


def read_events(directory: Path, last_seq: int | None = None) -> list[Event]:
    """Read a run's events, up to `last_seq` if that is given. Blocks."""
    return [event for event, _ in islice(Reader(directory / layout.LOG).read(), last_seq)]


def read_record(directory: Path) -> StoredRun:
    """Fold a run's log. Blocks."""
    reader, state = _fold(directory)
    return StoredRun(directory, state, reader.offset)


def _fold(
    directory: Path, until: int | None = None, begun: tuple[Reader, RunState] | None = None
) -> tuple[Reader, RunState]:
    if begun:
        reader, state = begun
    else:
        state = RunState.of(read_creation(reader := Reader(directory / layout.LOG)))
    read_on(reader, state.apply, until)
    return reader, state


def read_creation(reader: Reader) -> RunCreated:
    """Read the first event of a log. Blocks."""
    created, _ = next(reader.read())
    if not isinstance(created, RunCreated):
        raise reader.damage(1, "it does not create the run")
    return created


def read_on(reader: Reader, fold: Callable[[Event], None], until: int | None) -> None:
    """Pass `fold` the events up to the byte offset `until`. Blocks."""
    try:
        for event, _ in reader.read(until):
            fold(event)
    except (LookupError, ValueError):
        raise reader.damage(reader.seq, "it does not follow from the events before it") from None
