"""Puts what a worker tells in the run's log and files. To be told anything twice changes nothing.

An event that the log cannot fold would cost the whole run, so each is judged first.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import asdict, replace

from piewf_protocol import events
from piewf_protocol.events import Payload, Relayed
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Operation
from piewfd.operations.remote.wire import Heartbeat, ProgressBatch, ProtocolError, TranscriptChunk
from piewfd.operations.run_context import RunContext
from piewfd.store.layout import TRANSCRIPTS
from piewfd.system.files import private
from piewfd.system.processes import Output


async def relay_batches(run: RunContext, operation: Operation, batches: Sequence[ProgressBatch], first: int) -> None:
    """`first` counts the events of the parcels before them."""
    transcripts: dict[str, list[TranscriptChunk]] = {}
    for piece in (piece for batch in batches for piece in batch.transcripts):
        if not _is_own(run, operation, piece.name):
            raise ProtocolError(f"{piece.name} is another's transcript")
        transcripts.setdefault(piece.name, []).append(piece)
    for name, pieces in transcripts.items():
        await anyio.to_thread.run_sync(_splice, run.journal.directory / name, pieces)
    _relay(run, operation, [event for batch in batches for event in batch.events], first)
    for batch in batches:
        if isinstance(batch.outcome, events.OperationCompleted) and operation.state == "retrying":
            raise ProtocolError("its result comes from no attempt")
        for warning in batch.warnings:
            run.warn(warning)


def relay_heartbeat(run: RunContext, operation: Operation, heartbeat: Heartbeat) -> Output | None:
    _relay(run, operation, heartbeat.events, heartbeat.saved)
    if heartbeat.stdout or heartbeat.stderr:
        stdout, stderr = heartbeat.stdout.encode(), heartbeat.stderr.encode()
        return Output(bytearray(stdout), bytearray(stderr), tail=stdout or stderr)
    return None


def _relay(run: RunContext, operation: Operation, told: Sequence[Relayed], first: int) -> None:
    trip, journal = operation.remote, run.journal
    assert trip
    for event in told[trip.relayed - first :] if first <= trip.relayed else ():
        if not _can_follow(run, operation, event):
            raise ProtocolError(f"its `{event.__struct_config__.tag}` does not fit the operation")
        repeats = isinstance(event, events.AgentPrepared | events.AgentPrompted)
        values = {name: each.value for name, each in asdict(event).items() if isinstance(each, Payload)}
        event = replace(
            event, path=operation.path, **{name: journal.pack(it, repeats=repeats) for name, it in values.items()}
        )
        if isinstance(event, events.ToolStarted) and event.file:  # only the checkout's files have their like here
            root = run.state.worktrees[trip.dispatch.worktree].root
            file = Path(os.path.normpath(Path(root, event.file)))
            event = replace(event, file=str(file) if file.is_relative_to(root) else None)
        journal.append(event)


def _can_follow(run: RunContext, operation: Operation, event: Relayed) -> bool:
    match event:
        case events.ShellStarted() | events.ShellExited() | events.ShellCut():
            return True
        case events.AgentPrepared():
            try:
                msgspec.convert(event.resources.value, AgentResources)
            except msgspec.ValidationError:
                return False
            return operation.request.kind == "agent"
        case events.AgentStarted():
            return operation.agent.prepared is not None and _is_own(run, operation, event.transcript)
        case events.AgentTurnEnded():
            return event.position.run_id == run.state.run_id and _is_own(run, operation, event.position.transcript)
        case events.AgentDeferred() | events.AgentContinued() | events.AgentFailedOver():
            return operation.request.kind == "agent"
        case _:
            return bool(operation.agent.attempts)


def _is_own(run: RunContext, operation: Operation, transcript: str) -> bool:
    """A handle's turn may go on in the file of the one before it."""
    agent, after = operation, operation.agent.starts_from
    if after and (after.run_id, after.transcript) == (run.state.run_id, transcript):
        return True
    return agent.request.kind == "agent" and bool(
        re.fullmatch(rf"{TRANSCRIPTS}/{agent.number}-\d{{1,9}}\.jsonl", transcript)
    )


def _splice(transcript: Path, pieces: Sequence[TranscriptChunk]) -> None:
    """All at once: a trip that is read again begins by cutting its transcript short."""
    with open(transcript, "ab", opener=private) as file:
        for piece in pieces:
            file.truncate(piece.offset)
            file.write(piece.content)
        file.flush()
        os.fsync(file.fileno())
