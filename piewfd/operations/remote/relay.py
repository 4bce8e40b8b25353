"""Copies a worker's events and transcripts into the run's log and files. Receiving anything twice changes nothing.

An event that cannot be folded would damage the whole run, so each is validated first.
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
from piewfd.system.files import open_private
from piewfd.system.processes import Output


async def relay_batches(run: RunContext, operation: Operation, batches: Sequence[ProgressBatch], first: int) -> None:
    """Store the batches' transcripts, events and warnings. `first` is the number of events in earlier batches."""
    transcripts: dict[str, list[TranscriptChunk]] = {}
    for chunk in (chunk for batch in batches for chunk in batch.transcripts):
        if not _owns_transcript(run, operation, chunk.name):
            raise ProtocolError(f"{chunk.name} is the transcript of another operation")
        transcripts.setdefault(chunk.name, []).append(chunk)
    for name, chunks in transcripts.items():
        await anyio.to_thread.run_sync(_write_chunks, run.journal.directory / name, chunks)
    _relay(run, operation, [event for batch in batches for event in batch.events], first)
    for batch in batches:
        if isinstance(batch.outcome, events.OperationCompleted) and operation.state == "retrying":
            raise ProtocolError("its result comes from no attempt")
        for warning in batch.warnings:
            run.warn(warning)


def relay_heartbeat(run: RunContext, operation: Operation, heartbeat: Heartbeat) -> Output | None:
    """Log a heartbeat's new events, and return the command output that it carries, if any."""
    _relay(run, operation, heartbeat.events, heartbeat.saved)
    if heartbeat.stdout or heartbeat.stderr:
        stdout, stderr = heartbeat.stdout.encode(), heartbeat.stderr.encode()
        return Output(bytearray(stdout), bytearray(stderr), tail=stdout or stderr)
    return None


def _relay(run: RunContext, operation: Operation, received: Sequence[Relayed], first: int) -> None:
    attempt, journal = operation.remote, run.journal
    assert attempt
    for event in received[attempt.relayed - first :] if first <= attempt.relayed else ():
        if not _is_valid(run, operation, event):
            raise ProtocolError(f"its `{event.__struct_config__.tag}` does not fit the operation")
        repeats = isinstance(event, events.AgentPrepared | events.AgentPrompted)
        values = {name: each.value for name, each in asdict(event).items() if isinstance(each, Payload)}
        packed = {name: journal.pack(value, repeats=repeats) for name, value in values.items()}
        event = replace(event, path=operation.path, **packed)
        if isinstance(event, events.ToolStarted) and event.file:  # only files in the checkout have a local counterpart
            root = run.state.worktrees[attempt.dispatch.worktree].root
            file = Path(os.path.normpath(Path(root, event.file)))
            event = replace(event, file=str(file) if file.is_relative_to(root) else None)
        journal.append(event)


def _is_valid(run: RunContext, operation: Operation, event: Relayed) -> bool:
    match event:
        case events.ShellStarted() | events.ShellExited() | events.ShellAborted():
            return True
        case events.AgentPrepared():
            try:
                msgspec.convert(event.resources.value, AgentResources)
            except msgspec.ValidationError:
                return False
            return operation.is_agent
        case events.AgentStarted():
            return operation.agent.prepared is not None and _owns_transcript(run, operation, event.transcript)
        case events.AgentTurnEnded():
            end = event.position
            return end.run_id == run.state.run_id and _owns_transcript(run, operation, end.transcript)
        case events.AgentDeferred() | events.AgentContinued() | events.AgentFailedOver():
            return operation.is_agent
        case _:
            return bool(operation.agent.attempts)


def _owns_transcript(run: RunContext, operation: Operation, transcript: str) -> bool:
    """Tell whether the operation may write that transcript. A handle's turn may continue the previous turn's."""
    after = operation.agent.starts_from
    if after and (after.run_id, after.transcript) == (run.state.run_id, transcript):
        return True
    pattern = rf"{TRANSCRIPTS}/{operation.number}-\d{{1,9}}\.jsonl"
    return operation.is_agent and bool(re.fullmatch(pattern, transcript))


def _write_chunks(transcript: Path, chunks: Sequence[TranscriptChunk]) -> None:
    """Write all the chunks in one go, since reading an attempt again begins by truncating its transcript."""
    with open(transcript, "ab", opener=open_private) as file:
        for chunk in chunks:
            file.truncate(chunk.offset)
            file.write(chunk.content)
        file.flush()
        os.fsync(file.fileno())
