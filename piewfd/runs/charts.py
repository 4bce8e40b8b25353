"""The timelines that were last asked for. Each reads on in its log from where it left off."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from piewf_protocol.events import RunCreated
from piewf_protocol.results import Summary
from piewfd.runs.supervisor import Supervisor
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.system.locks import Locks
from piewfd.views.timeline.chart import Chart

_KEPT = 8


class Charts:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._kept: dict[str, tuple[Reader, Chart]] = {}
        self._locks = Locks()

    @asynccontextmanager
    async def current(self, run: Summary) -> AsyncIterator[Chart]:
        """It does not change during the block, so a thread may read it."""
        async with self._locks.on(run.run_id):
            # Taken out for the while: one that meets a damaged record is not kept.
            reader, chart = self._kept.pop(run.run_id, None) or (Reader(Path(run.run_directory, LOG)), None)
            live = self._supervisor.live.get(run.run_id)
            stored_size = live.record.journal.stored_size if live else None
            chart = await anyio.to_thread.run_sync(_read_on, reader, chart, stored_size)
            self._kept[run.run_id] = reader, chart
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
            yield chart

    def forget(self) -> None:
        self._kept.clear()


def _read_on(reader: Reader, chart: Chart | None, until: int | None) -> Chart:
    events = (event for event, _ in reader.read(until))
    if chart is None:
        if not isinstance(created := next(events), RunCreated):
            raise reader.damage(1, "it does not create the run")
        chart = Chart(created)
    try:
        for event in events:
            chart.apply(event)
    except (LookupError, ValueError):
        raise reader.damage(reader.seq, "it does not follow from the events before it") from None
    return chart
