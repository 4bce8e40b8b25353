"""A handle's turns. They share one session file, in which each attempt is a branch from the last turn's end."""

import os
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import Continuation
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.operations.context import OperationContext
from piewfd.store import layout


class _Entry(msgspec.Struct):
    id: str


async def inherit_outfit(context: OperationContext, resolver: AgentConfigResolver) -> None:
    """A turn has what the one before it had, which may have been on another day and under another trust."""
    before = context.previous_turn
    if before and not before.remote and (prepared := before.agent.prepared):
        resources = await context.read(prepared.resources, AgentResources)
        if lost := await resolver.lost(resources):
            raise _cannot_go_on(context, f"began with {', '.join(lost)}, which it cannot have now")
        context.emit(msgspec.structs.replace(prepared, path=context.path))


async def transcript_to_extend(context: OperationContext, after: events.TranscriptPosition) -> str:
    """The file that holds the conversation, for an attempt that is logged before anything else is awaited."""
    turn = context.operation
    if turn.agent.attempts:
        return turn.agent.attempts[-1].transcript
    own = layout.transcript(turn.number, 1)
    holder = after.transcript if after.run_id == context.run_id else own  # a retry has made the copy
    file = anyio.Path(context.directory, holder)
    if not await file.exists():
        raise _cannot_go_on(context, f"has lost its transcript in the run {after.run_id[:8]}")
    if not context.is_transcript_in_use(holder):
        return holder
    await context.store_file(own, await file.read_bytes())  # a function has taken another course, and forked it
    return own


def continuation(context: OperationContext, after: events.TranscriptPosition, attempt: int) -> Continuation:
    """An attempt that goes on keeps its section, even one that an earlier run named."""
    turn = context.operation
    begun = turn.agent.attempts[-1].section if attempt <= len(turn.agent.attempts) else None
    return Continuation(begun or f"{context.run_id}:{turn.number}-{attempt}", after.entry)


async def mark_end(context: OperationContext) -> None:
    transcript = context.operation.agent.attempts[-1].transcript
    with context.shielded():  # a stop must not cost a result that is paid for
        if entry := await anyio.to_thread.run_sync(_last_entry, context.directory / transcript):
            position = events.TranscriptPosition(context.run_id, transcript, entry)
            context.emit(events.AgentTurnEnded(path=context.path, position=position))


def _last_entry(transcript: Path) -> str | None:
    """It is on disk before the log names it."""
    with suppress(FileNotFoundError), transcript.open("rb") as file:
        os.fsync(file.fileno())
        for line in reversed(file.readlines()):
            with suppress(msgspec.DecodeError):  # Pi skips a torn line too
                return msgspec.json.decode(line, type=_Entry).id
    return None


def _cannot_go_on(context: OperationContext, fault: str) -> WorkflowError:
    assert context.operation.request.turn
    name = context.operation.request.turn.handle
    return WorkflowError(
        Code.RESUME_INCOMPATIBLE, f"The handle {name!r} {fault}. To begin it anew, retry with --rerun and its name."
    )
