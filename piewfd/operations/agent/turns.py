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
from piewfd.operations.job import Job
from piewfd.store import layout


class _Entry(msgspec.Struct):
    id: str


async def inherit_outfit(job: Job, resolver: AgentConfigResolver) -> None:
    """A turn has what the one before it had, which may have been on another day and under another trust."""
    before, journal = job.site.state.turn_before(job.operation.request), job.site.journal
    if before and not before.remote and (prepared := before.agent.prepared):
        resources = await journal.read(prepared.resources, AgentResources)
        if lost := await resolver.lost(resources):
            raise _cannot_go_on(job, f"began with {', '.join(lost)}, which it cannot have now")
        journal.append(msgspec.structs.replace(prepared, path=job.path))


async def transcript_to_extend(job: Job, after: events.TranscriptPosition) -> str:
    """The file that holds the conversation, for an attempt that is logged before anything else is awaited."""
    state, journal, turn = job.site.state, job.site.journal, job.operation
    if turn.agent.attempts:
        return turn.agent.attempts[-1].transcript
    own = layout.transcript(turn.number, 1)
    holder = after.transcript if after.run_id == state.run_id else own  # a retry has made the copy
    file = anyio.Path(journal.directory, holder)
    if not await file.exists():
        raise _cannot_go_on(job, f"has lost its transcript in the run {after.run_id[:8]}")
    if state.transcript_writers.get(holder) not in state.unsettled:
        return holder
    await journal.keep_file(own, await file.read_bytes())  # a function has taken another course, and forked it
    return own


def continuation(job: Job, after: events.TranscriptPosition, attempt: int) -> Continuation:
    """An attempt that goes on keeps its section, even one that an earlier run named."""
    turn = job.operation
    begun = turn.agent.attempts[-1].section if attempt <= len(turn.agent.attempts) else None
    return Continuation(begun or f"{job.site.state.run_id}:{turn.number}-{attempt}", after.entry)


def notes_of_moves(job: Job, after: events.TranscriptPosition) -> list[str]:
    """A conversation from before a fork remembers the paths of its source's worktrees."""
    state = job.site.state
    if state.created.ancestry is None or after.run_id in (state.run_id, *state.created.ancestry.family):
        return []
    moves = [
        f"Use {each.root} (branch {each.branch}) in place of {' or '.join(old.root for old in each.formerly)}."
        for each in state.worktrees.values()
        if each.formerly and job.operation.worktree in (each.name, None)
    ]
    return [" ".join(["The work has moved to a copy, and the old one must be left alone.", *moves])] if moves else []


async def mark_end(job: Job) -> None:
    transcript = job.operation.agent.attempts[-1].transcript
    with job.site.grace.to_finish():  # a stop must not cost a result that is paid for
        if entry := await anyio.to_thread.run_sync(_last_entry, job.site.journal.directory / transcript):
            position = events.TranscriptPosition(job.site.state.run_id, transcript, entry)
            job.site.journal.append(events.AgentTurnEnded(path=job.path, position=position))


def _last_entry(transcript: Path) -> str | None:
    """It is on disk before the log names it."""
    with suppress(FileNotFoundError), transcript.open("rb") as file:
        os.fsync(file.fileno())
        for line in reversed(file.readlines()):
            with suppress(msgspec.DecodeError):  # Pi skips a torn line too
                return msgspec.json.decode(line, type=_Entry).id
    return None


def _cannot_go_on(job: Job, fault: str) -> WorkflowError:
    assert job.operation.request.turn
    name = job.operation.request.turn.handle
    return WorkflowError(
        Code.RESUME_INCOMPATIBLE, f"The handle {name!r} {fault}. To begin it anew, retry with --rerun and its name."
    )
