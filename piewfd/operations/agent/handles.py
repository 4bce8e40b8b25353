"""The turns of a handle. They share a session file, in which each attempt branches from the previous turn's end."""

import anyio
import msgspec

from piewf_protocol import events
from piewf_protocol.agents import Continuation
from piewf_protocol.errors import Code, WorkflowError
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.operations.context import OperationContext
from piewfd.store import layout


async def inherit_config(context: OperationContext) -> None:
    """Give a turn the previous turn's configuration. Fail if part of that is gone, as after a loss of trust."""
    before = context.previous_turn
    if before and not before.remote and (prepared := before.agent.prepared):
        resources = await context.read(prepared.resources, AgentResources)
        if lost := await context.resolver.missing_resources(resources):
            raise _cannot_continue(context, f"began with {', '.join(lost)}, which is no longer available")
        context.emit(msgspec.structs.replace(prepared, path=context.path))


async def transcript_to_extend(context: OperationContext, after: events.TranscriptPosition) -> str:
    """Return the session file for a later turn. The caller must log it at once, or another turn may take it."""
    turn = context.operation
    if turn.agent.attempts:
        return turn.agent.attempts[-1].transcript
    own = layout.transcript(turn.number, 1)
    source = after.transcript if after.run_id == context.run_id else own  # A retry has already made the copy.
    file = anyio.Path(context.directory, source)
    if not await file.exists():
        raise _cannot_continue(context, f"has lost its transcript in the run {after.run_id[:8]}")
    if not context.is_transcript_in_use(source):
        return source
    await context.store_file(own, await file.read_bytes())  # A replayed function has made a different call.
    return own


def continuation(context: OperationContext, after: events.TranscriptPosition, attempt: int) -> Continuation:
    """Return an attempt's place in the session file. A resumed attempt keeps its section, even from an earlier run."""
    turn = context.operation
    section = turn.agent.attempts[-1].section if attempt <= len(turn.agent.attempts) else None
    return Continuation(section or f"{context.run_id}:{turn.number}-{attempt}", after.entry)


async def log_turn_end(context: OperationContext) -> None:
    """Log the entry that the next turn continues from. A stop cannot interrupt this, since the result is paid for."""
    transcript = context.operation.agent.attempts[-1].transcript
    with context.shielded():
        if entry := await context.harness.last_entry(context.directory / transcript):
            position = events.TranscriptPosition(context.run_id, transcript, entry)
            context.emit(events.AgentTurnEnded(path=context.path, position=position))


def _cannot_continue(context: OperationContext, reason: str) -> WorkflowError:
    assert context.operation.request.turn
    name = context.operation.request.turn.handle
    return WorkflowError(
        Code.RESUME_INCOMPATIBLE, f"The handle {name!r} {reason}. To start it again, retry with --rerun and its name."
    )
