"""Repairs an active run's log, transcripts and worktrees after the machine stopped without writing them all to disk."""

import os
from contextlib import suppress
from pathlib import Path

from piewf_protocol import events
from piewf_protocol.events import Event
from piewfd.engine.archive.record import StoredRun, read_record
from piewfd.model.durability import trusted_length
from piewfd.model.state import RunState
from piewfd.store.layout import LOG, WORKTREES
from piewfd.store.logfile import Reader
from piewfd.workspaces.rebuilding import mark_suspect, remove_locks_after_boot

_WORKTREE_EVENTS = (events.WorktreeProvided, events.WorktreeSetUp, events.WorktreeCommitted, events.WorktreeRolledBack)


def rewind(record: StoredRun) -> tuple[StoredRun, list[Event]]:
    """Truncate the log and the transcripts to what is known to be complete, and flag the worktrees that were in use.

    Return the run as it then stands, and the events to log about this. It does blocking I/O, and is idempotent.
    """
    reader, log, ends = Reader(record.directory / LOG), list[Event](), list[int]()
    for event, _ in reader.read():
        log.append(event)
        ends.append(reader.offset)
    kept = trusted_length(log)
    in_use = _worktrees_in_use(record.state, log[kept:])
    for worktree in record.state.worktrees.values():
        if worktree.name in in_use:
            mark_suspect(worktree.root)
    worktrees = record.state.worktrees.values()
    owners = [record.state.run_id, *(each.owner for each in worktrees)]
    unlogged = (record.directory / WORKTREES).glob("[!.]*")
    remove_locks_after_boot([*(Path(each.root) for each in worktrees), *unlogged], owners)
    if kept < len(log):
        _truncate(record.directory / LOG, ends[kept - 1])
        record = read_record(record.directory)
    for agent in record.state.unsettled.values():
        attempt = agent.agent.attempts[-1] if agent.agent.attempts and not agent.remote else None
        if attempt and attempt.saved is not None and not attempt.error:
            _truncate(record.directory / attempt.transcript, attempt.saved)
    new_events: list[Event] = [events.RunRecovered(power_cut=True)]
    if count := sum(isinstance(event, events.ShellExited) for event in log[kept:]):
        subject = "The last command had" if count == 1 else f"The last {count} commands had"
        message = f"{subject} ended just before the machine stopped, with files not yet on disk, and will run again."
        new_events.append(events.RunWarned(message=message))
    return record, new_events


def _worktrees_in_use(run: RunState, dropped: list[Event]) -> set[str | None]:
    """Name the worktrees that may be damaged. The others were synced, and keep what a person has done since."""
    names: set[str | None] = {*run.rollbacks}
    names |= {event.worktree.name for event in dropped if isinstance(event, events.WorktreeCreated)}
    names |= {event.name for event in dropped if isinstance(event, _WORKTREE_EVENTS)}
    touched = [run.operations[event.path] for event in dropped if isinstance(event, events.OperationEvent)]
    touched += [each for each in run.unsettled.values() if each.starts or each.remote or run.state == "running"]
    for operation in touched:
        if not operation.is_passive:
            names.add(operation.remote.dispatch.worktree if operation.remote else operation.worktree)
    return names


def _truncate(file: Path, length: int) -> None:
    with suppress(FileNotFoundError), file.open("r+b") as opened:
        opened.truncate(min(length, opened.seek(0, os.SEEK_END)))
        os.fsync(opened.fileno())
