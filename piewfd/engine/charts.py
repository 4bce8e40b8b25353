"""The timelines that were last asked for. Each reads on in its log from where it left off."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from piewf_protocol.results import Summary
from piewfd.engine.archive.record import read_creation, read_on
from piewfd.engine.supervisor import Supervisor
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.system.locks import Locks
from piewfd.views.timeline.chart import Chart

_KEPT = 8

_Reading = tuple[Reader, Chart]


class Charts:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._kept: dict[str, _Reading] = {}
        self._locks = Locks()

    @asynccontextmanager
    async def current(self, run: Summary) -> AsyncIterator[Chart]:
        """It does not change during the block, so a thread may read it."""
        async with self._locks.on(run.run_id):
            # Taken out for the while: one that meets a damaged record is not kept.
            _, chart = self._kept[run.run_id] = await self._read(run, self._kept.pop(run.run_id, None))
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
            yield chart

    async def once(self, run: Summary) -> Chart:
        """One that is the caller's own, and is not kept."""
        _, chart = await self._read(run, None)
        return chart

    def forget(self) -> None:
        self._kept.clear()

    async def _read(self, run: Summary, begun: _Reading | None) -> _Reading:
        live = self._supervisor.live.get(run.run_id)
        stored_size = live.record.journal.stored_size if live else None
        return await anyio.to_thread.run_sync(_read, Path(run.run_directory, LOG), begun, stored_size)


def _read(log: Path, begun: _Reading | None, until: int | None) -> _Reading:
    if begun and log.exists() and begun[0].offset <= log.stat().st_size:  # a backup may have taken its place
        reader, chart = begun
    else:
        chart = Chart(read_creation(reader := Reader(log)))
    read_on(reader, chart.apply, until)
    return reader, chart
