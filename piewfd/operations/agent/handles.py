"""The turns of a handle. They share a session file, in which each attempt branches from the previous turn's end.

A fork begins a file of its own, with a copy of its parent's history, so that the two can go on at once.
"""

import anyio
import msgspec

from piewf_protocol import events
from piewf_protocol.agents import Continuation
from piewf_protocol.errors import Code, WorkflowError
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Operation
from piewfd.operations.context import OperationContext
from piewfd.store import layout


async def inherit_config(context: OperationContext) -> None:
    """Give a turn the previous turn's configuration. Fail if part of that is gone, as after a loss of trust."""
    before = _turn_before(context.operation, context)
    if before and not before.remote and (prepared := before.agent.prepared):
        resources = await context.read(prepared.resources, AgentResources)
        if lost := await context.resolver.missing_resources(resources):
            while earlier := _turn_before(before, context):
                before = earlier
            raise _cannot_continue(context, f"began with {', '.join(lost)}, which is no longer available", before)
        context.emit(msgspec.structs.replace(prepared, path=context.path))


async def transcript_to_extend(context: OperationContext, after: events.TranscriptPosition) -> str:
    """Return the session file for a later turn. The caller must log it at once, or another turn may take it.

    That is the previous turn's, or a copy of it as far as `after`: for a fork, for a turn whose previous one is of an
    earlier run, and for a replayed function that has made a different call than the turn which is writing the file.
    """
    turn, directory = context.operation, context.directory_of(after.run_id)
    if turn.agent.attempts:
        return turn.agent.attempts[-1].transcript
    continued = context.find(turn.agent.continues) or turn  # A worker is sent its file ready to extend.
    fork_of = continued.title if continued.handle != turn.handle else None
    if directory and await anyio.Path(directory, after.transcript).exists():
        if after.run_id == context.run_id and not (fork_of or context.is_transcript_in_use(after.transcript)):
            return after.transcript
        source, name = directory / after.transcript, layout.transcript(turn.number, 1)
        if history := await context.harness.copy_session(source, after.entry, fork_of):
            await context.store_file(name, history)
            return name
    raise _cannot_continue(context, f"has lost its transcript in the run {after.run_id[:8]}", continued)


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


def _turn_before(operation: Operation, context: OperationContext) -> Operation | None:
    return context.find(turn.follows) if (turn := operation.request.turn) else None


def _cannot_continue(context: OperationContext, reason: str, origin: Operation) -> WorkflowError:
    """Return the error for a turn that has lost what it needs of `origin`, an earlier turn."""
    name = context.operation.handle
    rerun = "its name" if origin.handle == name else f"{origin.handle!r}, which it is forked from"
    return WorkflowError(
        Code.RESUME_INCOMPATIBLE, f"The handle {name!r} {reason}. To start it again, retry with --rerun and {rerun}."
    )
