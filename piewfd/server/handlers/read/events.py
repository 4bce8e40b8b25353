"""Handles `subscribe`, which streams a run's events. It reads the log on disk, so a slow client never slows the run."""

from functools import partial
from pathlib import Path

import anyio
import msgspec

from piewf_protocol.errors import WorkflowError
from piewf_protocol.methods import Subscribe
from piewf_protocol.results import Delivered, EventNotice, Summary
from piewfd.engine.live.run import Run
from piewfd.engine.supervisor import Supervisor
from piewfd.server.peer import Peer
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader

_BATCH_BYTES = 256 * 1024
_GATHER_SECONDS = 0.02  # a busy run is read in batches, rather than once for each write


async def subscribe(request: Subscribe, peer: Peer, supervisor: Supervisor) -> Delivered:
    found = await supervisor.archive.find(request.run_id)
    with peer.cancel_on_disconnect():
        return await _deliver(request, found.summary, peer, supervisor)


async def _deliver(request: Subscribe, found: Summary, peer: Peer, supervisor: Supervisor) -> Delivered:
    reader = Reader(Path(found.run_directory, LOG))
    while True:
        run = supervisor.live.get(found.run_id)
        before, stored_size = reader.offset, run.record.journal.stored_size if run else None
        lines, damage = await anyio.to_thread.run_sync(_read, reader, request.after, stored_size)
        await peer.notify("event", (EventNotice(found.run_id, msgspec.Raw(line)) for line in lines))
        if damage:
            raise damage
        if reader.offset - before >= _BATCH_BYTES:
            continue
        if run is None or not request.follow:
            return Delivered(found.run_id, reader.seq)
        with anyio.move_on_after(_GATHER_SECONDS):
            await run.became_inactive.wait()
        await run.record.journal.progress.wait_for(partial(_has_more, run, reader))


def _has_more(run: Run, reader: Reader) -> bool:
    return run.record.journal.stored_size > reader.offset or run.became_inactive.is_set()


def _read(reader: Reader, after: int, stored_size: int | None) -> tuple[list[bytes], WorkflowError | None]:
    """Read one batch of events. If the log is damaged, return the events before the damage, and the error."""
    lines, enough = [], reader.offset + _BATCH_BYTES
    try:
        for event, line in reader.read(until=min(enough, stored_size or enough)):
            if event.seq > after:
                lines.append(line)
    except WorkflowError as damage:
        return lines, damage
    return lines, None
