"""Keeps each operation's history, predecessor and commits, and turns a row of the grouping into a timeline's lane."""

import msgspec
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Failure
from piewf_protocol.events import Payload
from piewf_protocol.scope import FrameId, Scope
from piewf_protocol.states import FINISHED
from piewf_protocol.timeline import Lane, Segment, SegmentKind
from piewfd.model.operation import Operation
from piewfd.views.dump.names import node_path
from piewfd.views.status.rows import Grouping, Row
from piewfd.views.status.tree import artifacts_of, visible_error

_ERROR_LENGTH = 16 * 1024
_ANSWER_LENGTH = 500


class OperationHistory(msgspec.Struct):
    """What the timeline knows of an operation beyond its present state. `Lane` describes the fields."""

    operation: Operation
    row: Row
    follows: str | None
    segments: list[Segment] = []
    last_child: str | None = None
    diff_node: str | None = None

    def update(self, at: int) -> None:
        """Start a new segment if the operation's state changed at that time."""
        operation = self.operation
        if operation.state in FINISHED:
            if operation.reused_from:
                self.segments = [Segment("reused", at)]
        elif (kind := _segment_kind(operation)) != (self.segments[-1].doing if self.segments else None):
            self.segments.append(Segment(kind, at))


def lane_of(row: Row, history: OperationHistory | None, grouping: Grouping, now: int) -> Lane:
    """Build a row's lane. Only an operation has a `history`; a phase or a scope gets one segment for its whole time."""
    (state, display_state), title = grouping.states(row, now), row.title
    parent, scopes = row.position(title)
    lane = Lane(
        id=row.id,
        seq=row.seq,
        kind=row.kind,
        title=title,
        state=state,
        display_state=display_state,
        stretches=history.segments[:] if history else [Segment("running", row.started_at or row.created_at)],
        started_at=row.started_at,
        ended_at=row.last_event_at or row.created_at if state in FINISHED else None,
        parent=parent,
        scope=scopes,
        tally=row.tally,
        cost=row.spent.cost + row.own_spent.cost,
    )
    if history is None:
        return lane
    operation, agent, error = history.operation, history.operation.agent, visible_error(history.operation)
    answer = operation.value.value if operation.question_name and operation.value else None
    return replace(
        lane,
        state=operation.state,
        follows=history.follows,
        last_child=history.last_child,
        reused_from=operation.reused_from,
        worktree=operation.worktree,
        queue=operation.remote.dispatch.queue if operation.remote else None,
        worker=operation.remote.worker if operation.remote else None,
        error=error and Failure(error.code, error.message[:_ERROR_LENGTH]),
        artifacts=artifacts_of(operation),
        change=history.diff_node,
        accounting=row.own_spent if agent.attempts else None,
        model=operation.model,
        role=operation.role,
        attempts=len(agent.attempts),
        steering=agent.steering[:],
        exit_code=operation.exit_code if row.kind == "shell" and operation.command_result else None,
        variables=_variable_names(operation.request.request) if row.kind == "shell" else [],
        answer=answer[:_ANSWER_LENGTH] if isinstance(answer, str) else None,
    )


def _segment_kind(operation: Operation) -> SegmentKind:
    if operation.state == "queued" and not operation.question_name:
        return "queued"
    if operation.request.kind == "land":  # Its children are its own steps, and most of them have no lane.
        return "running"
    is_working = operation.state == "running" and not (operation.only_waits or operation.wait_until)
    return "running" if is_working else "waiting"


def _variable_names(request: Payload) -> list[str]:
    match request.value:
        case {"options": {"env": list(names) | dict(names)}}:
            return [str(name) for name in names]
    return []


class _DiffNode(msgspec.Struct):
    """A name that `diff` accepts, and the operations whose edits it covers."""

    name: str
    operations: list[OperationHistory] = []


class CommitAttribution:
    """Finds the operations that made each commit. A script commits after an operation, and a graph after a stage."""

    def __init__(self) -> None:
        self.patches: dict[str, list[Payload]] = {}
        """The logged patch of each commit, by the node name that `diff` accepts."""
        self._stages: dict[Scope, _DiffNode] = {}

    def start_stage(self, stage: events.StageStarted) -> None:
        self._stages[stage.scope] = _DiffNode(f"{'/'.join(node_path(stage.scope))}@{stage.visit}")

    def add_to_stage(self, history: OperationHistory) -> None:
        """Count a new operation as part of the graph stage that it runs in, if there is one."""
        if stage := self._stages.get(history.operation.request.scope):
            stage.operations.append(history)

    def record(self, scope: Scope, history: OperationHistory | None, patches: list[Payload]) -> list[OperationHistory]:
        """Record the patches of an operation that has ended. Return the operations that now have a diff."""
        node = self._stages.get(scope) or (history and _DiffNode(history.operation.path, [history]))
        if not node:
            return []
        self.patches.setdefault(node.name, []).extend(patches)
        for each in node.operations:
            each.diff_node = node.name
        return node.operations


class Predecessors:
    """Finds the operation that each operation waited for. That chain, followed from the end, is the critical path.

    The log does not say which outcome led a program to a request. But a branch goes on only when something in it has
    ended, and a scope is left only when its slowest branch has been. So each frame keeps the last operation to end.
    """

    def __init__(self) -> None:
        self._latest: dict[FrameId, tuple[int, str]] = {}
        self._outer: dict[FrameId, FrameId] = {}
        self.last_child: dict[str | None, str] = {}
        """The last child of each operation to end. Under None is the last top-level operation."""

    def enter_scope(self, event: events.ScopeEntered) -> None:
        place, outer = (event.emitter, event.frame), (event.emitter, event.parent)
        self._outer[place] = outer
        if outer in self._latest:
            self._latest[place] = self._latest[outer]

    def leave_scope(self, event: events.ScopeLeft) -> None:
        place = event.emitter, event.frame
        outer, latest = self._outer.pop(place, None), self._latest.pop(place, None)
        if outer and latest:
            self._latest[outer] = max(latest, self._latest.get(outer, latest))

    def record_end(self, request: events.OperationRequested, seq: int) -> None:
        self._latest[request.place] = seq, request.path
        self.last_child[request.parent] = request.path

    def of(self, request: events.OperationRequested) -> str | None:
        """Return the path of the operation that a new request had to wait for, if any."""
        latest = self._latest.get(request.place)
        return latest[1] if latest else None
