"""Puts what a worker tells in the run's log and files. To be told anything twice changes nothing."""

import os
from collections.abc import Sequence
from pathlib import Path

import anyio
from msgspec.structs import asdict, replace

from piewf_protocol.events import AgentPrepared, AgentPrompted, Payload, Relayed, ToolStarted
from piewfd.operations.job import Job
from piewfd.operations.remote.wire import Beat, Parcel, Piece
from piewfd.system.files import private
from piewfd.system.processes import Output


async def relay_parcel(job: Job, parcel: Parcel, first: int) -> None:
    """`first` counts the events of the parcels before it."""
    for piece in parcel.transcripts:
        await anyio.to_thread.run_sync(_splice, job.site.journal.directory, piece)
    _relay(job, parcel.events, first)
    for warning in parcel.warnings:
        job.site.warn(warning)


def relay_beat(job: Job, beat: Beat) -> None:
    _relay(job, beat.events, beat.saved)
    if beat.stdout or beat.stderr:
        stdout, stderr = beat.stdout.encode(), beat.stderr.encode()
        job.site.outputs[job.path] = Output(bytearray(stdout), bytearray(stderr), tail=stdout or stderr)


def _relay(job: Job, told: Sequence[Relayed], first: int) -> None:
    trip, journal = job.operation.trip, job.site.journal
    assert trip
    for event in told[trip.relayed - first :] if first <= trip.relayed else ():
        repeats = isinstance(event, AgentPrepared | AgentPrompted)
        values = {name: each.value for name, each in asdict(event).items() if isinstance(each, Payload)}
        event = replace(
            event, path=job.path, **{name: journal.pack(it, repeats=repeats) for name, it in values.items()}
        )
        if isinstance(event, ToolStarted) and event.file:  # it comes relative to the checkout
            event = replace(event, file=str(Path(job.site.state.worktrees[trip.dispatch.worktree].root, event.file)))
        journal.append(event)


def _splice(directory: Path, piece: Piece) -> None:
    with open(directory / piece.name, "ab", opener=private) as file:
        file.truncate(piece.offset)
        file.write(piece.content)
        file.flush()
        os.fsync(file.fileno())
