"""Says which events depend on files, and how much of a log can be trusted after a power cut. No I/O.

Commands that follow one another quickly are cheap to run again, so their events do not wait for their files to reach
the disk. Every other event is a barrier, which does. A power cut therefore costs at most the commands since the last
barrier or background sync.
"""

from collections.abc import Sequence

from piewf_protocol import events
from piewf_protocol.events import Event
from piewf_protocol.states import INACTIVE
from piewfd.model.operation import Operation
from piewfd.model.progress import READ_ONLY_TOOLS
from piewfd.model.state import RunState
from piewfd.store.writeback import FileNeeds

_CHEAP = FileNeeds()
_UNSYNCED = FileNeeds(changes_files=True)
"""The event follows changes to files, and does not wait for them to reach the disk."""
_BARRIER = FileNeeds(is_barrier=True)
"""The event waits for all earlier changes."""
_SYNCED = FileNeeds(changes_files=True, is_barrier=True)
"""The event follows changes of its own, and waits for those too."""

_CHEAP_EVENTS = (
    events.OperationRequested,
    events.OperationReused,
    events.ReuseRefused,
    events.Marker,
    events.ShellStarted,
    events.ToolStarted,
    events.RunSynced,
    events.RunWarned,
    events.ArtifactsKept,
)
_FILE_EVENTS = (
    events.WorktreeBaseMoved,
    events.WorktreeCreated,
    events.WorktreeProvided,
    events.WorktreeSaved,
    events.WorktreeSetUp,
    events.WorktreeRolledBack,
)


def file_needs(run: RunState, event: Event) -> FileNeeds:
    """Classify an event that is about to be folded into `run`."""
    if run.created.dry_run or isinstance(event, _CHEAP_EVENTS):
        return _CHEAP
    match event:
        case events.ShellExited() | events.ShellAborted():
            return _BARRIER if run.operations[event.path].remote else _UNSYNCED
        case events.OperationCompleted(synced=True):
            return _BARRIER
        case events.OperationCompleted() | events.OperationFailed():
            return _of_outcome(run.operations[event.path])
        case events.ToolEnded():
            tool = run.operations[event.path].agent.tools_running.get(event.call)
            return _CHEAP if tool in READ_ONLY_TOOLS else _UNSYNCED
        case events.WorktreeCommitted():
            return _UNSYNCED if event.path else _SYNCED  # a person's edits cannot be made again
        case events.RemoteDispatched():
            return _SYNCED
        case events.RunRecovered():  # what the last daemon had yet to sync is not known
            return _SYNCED if run.operations else _BARRIER
        case events.RunMoved() | events.RunCompleted() | events.RunFailed() | events.RunConcluded():
            is_ending = not isinstance(event, events.RunMoved) or event.state in INACTIVE
            return _SYNCED if is_ending and any(each.starts for each in run.unsettled.values()) else _BARRIER
    return _UNSYNCED if isinstance(event, _FILE_EVENTS) else _BARRIER


def _of_outcome(operation: Operation) -> FileNeeds:
    if operation.remote:
        return _BARRIER
    if operation.request.kind == "shell" or operation.is_internal:
        return _CHEAP
    is_saved = operation.is_agent and not operation.agent.has_unsaved_edits
    return _BARRIER if is_saved or operation.is_passive else _SYNCED


def trusted_length(log: Sequence[Event]) -> int:
    """Count the events before the first one whose files may never have reached the disk."""
    assert isinstance(log[0], events.RunCreated)
    run, unsynced = RunState.of(log[0]), list[int]()
    for event in log[1:]:
        needs = file_needs(run, event)
        run.apply(event)
        if needs.is_barrier:
            unsynced.clear()
        elif needs.changes_files:
            unsynced.append(event.seq)
        elif isinstance(event, events.RunSynced):
            unsynced = [seq for seq in unsynced if seq > event.through]
    return unsynced[0] - 1 if unsynced else len(log)
