"""Caches the timelines that were requested last, so that a repeated request reads only the new events."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from piewf_protocol.results import Summary
from piewfd.engine.archive.record import read_creation, read_on
from piewfd.engine.supervisor import Supervisor
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.system.concurrency import Locks
from piewfd.views.timeline.builder import TimelineBuilder

_CAPACITY = 8

_Entry = tuple[Reader, TimelineBuilder]


class TimelineCache:
    """The timeline builders of the runs that were viewed last."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._entries: dict[str, _Entry] = {}
        self._locks = Locks()

    @asynccontextmanager
    async def current(self, run: Summary) -> AsyncIterator[TimelineBuilder]:
        """Lend a run's builder, brought up to date. It does not change during the block, so a thread may read it."""
        async with self._locks.on(run.run_id):
            # The entry is removed first, so that it is dropped if the log turns out to be damaged.
            _, builder = self._entries[run.run_id] = await self._read(run, self._entries.pop(run.run_id, None))
            if len(self._entries) > _CAPACITY:
                del self._entries[next(iter(self._entries))]
            yield builder

    async def build_uncached(self, run: Summary) -> TimelineBuilder:
        """Return a builder that belongs to the caller."""
        _, builder = await self._read(run, None)
        return builder

    def clear(self) -> None:
        self._entries.clear()

    async def _read(self, run: Summary, cached: _Entry | None) -> _Entry:
        live = self._supervisor.live.get(run.run_id)
        stored_size = live.record.journal.stored_size if live else None
        return await anyio.to_thread.run_sync(_read, Path(run.run_directory, LOG), cached, stored_size)


def _read(log: Path, cached: _Entry | None, until: int | None) -> _Entry:
    if cached and log.exists() and cached[0].offset <= log.stat().st_size:  # a backup may have replaced the log
        reader, builder = cached
    else:
        builder = TimelineBuilder(read_creation(reader := Reader(log)))
    read_on(reader, builder.apply, until)
    return reader, builder
