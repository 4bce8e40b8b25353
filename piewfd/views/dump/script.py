"""A script's course. Each operation is a visit, and so is each `parallel` and `pipeline`.

A node is named for its scope and its label, or else for what it asks. So a loop visits the same nodes again.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.events import Event, Payload, StageFinished, Worktree
from piewf_protocol.scope import BRANCHES, FAN_OUTS, Place, Scope, is_retro, worktree_of
from piewfd.model.operation import Operation, OutcomeEvent
from piewfd.model.state import RunState
from piewfd.views.dump.course import DumpBuilder
from piewfd.views.dump.names import folder_of
from piewfd.views.dump.shapes import BranchResult
from piewfd.views.dump.values import Values
from piewfd.views.dump.visit import Visit
from piewfd.views.failures.messages import without_tool_output
from piewfd.views.failures.signatures import signed


@dataclass
class _Branch:
    result: BranchResult
    worktree: str | None
    """The last that it entered."""


class ScriptDumpBuilder(DumpBuilder):
    def __init__(self, run: RunState, values: Values) -> None:
        super().__init__(run, values)
        self._operations: dict[str, Visit] = {}
        self._fan_outs: dict[Place, Visit] = {}
        self._branches: dict[Place, _Branch] = {}
        """For each open frame, the innermost branch that it is part of."""
        self.checkpoint.context_values = values.quoted({"args": run.created.args})

    @property
    def worktree(self) -> Worktree | None:
        names = {each.worktree for each in self.run.operations.values()} & self.run.worktrees.keys()
        return self.run.worktrees[str(*names)] if len(names) == 1 else None

    def _apply(self, event: Event) -> bool:
        match event:
            case events.OperationRequested():
                self._request(self.run.operations[event.path])
            case events.OperationEvent() if visit := self._operations.get(event.path):
                return self._advance(visit, event)
            case events.PhaseEntered():
                self.checkpoint.context_values |= self.values.quoted({"phase": Payload(event.name)})
            case events.ScopeEntered():
                self._enter(event)
            case events.ScopeLeft():
                return self._leave(event)
        return False

    def _begin(self, node: str, label: str, at: int) -> Visit:
        counts = self.checkpoint.node_visits
        counts[node] = counts.get(node, 0) + 1
        self.visits.append(Visit(node, label, folder_of(node, counts[node]), at))
        return self.visits[-1]

    def _end(self, visit: Visit, scope: Scope, at: int, fault: str | None, notes: str | None = None) -> None:
        visit.ending = StageFinished(at=at, scope=scope, status="succeeded", notes=notes)
        if fault is not None:
            failure, counts = signed(visit.node, fault), self.checkpoint.loop_failure_signatures
            visit.ending = replace(visit.ending, status="failed", failure=failure)
            counts[failure.signature] = counts.get(failure.signature, 0) + 1
        self._complete(visit, at, self._tip(worktree_of(scope)))

    def _tip(self, name: str | None) -> str | None:
        return self.run.worktrees[name].tip if name in self.run.worktrees else None

    # Operations

    def _request(self, operation: Operation) -> None:
        request = operation.request
        if operation.is_internal or is_retro(request.scope):
            return
        visit = self._begin(self._names.of_operation(request), request.title, request.at)
        visit.main, visit.work = operation, [operation]
        self._operations[request.path] = visit

    def _advance(self, visit: Visit, event: events.OperationEvent) -> bool:
        operation = self.run.operations[event.path]
        visit.began_at = operation.started_at or visit.began_at  # the time in a queue is not its own
        visit.retries += isinstance(event, events.AgentRetrying)
        if isinstance(event, OutcomeEvent):
            is_answer = operation.request.kind in ("checkpoint", "ask")
            answer = self.values.text(operation.value).decode().strip() if is_answer and operation.value else None
            self._end(visit, operation.request.scope, event.at, _fault(operation), answer)
        return visit.ending is not None

    # Fan-outs

    def _enter(self, event: events.ScopeEntered) -> None:
        frame, place, parent = event.scope[-1], (event.emitter, event.frame), (event.emitter, event.parent)
        if frame.kind in FAN_OUTS:
            self._fan_outs[place] = self._begin(self._names.of_fan_out(event.scope), frame.name, event.at)
            self._fan_outs[place].branches = []
        if frame.kind in BRANCHES and (visit := self._fan_outs.get(parent)) and visit.branches is not None:
            self._branches[place] = _Branch(BranchResult(frame.name, "skipped", None), worktree_of(event.scope))
            visit.branches.append(self._branches[place].result)
        elif parent in self._branches:
            self._branches[place] = self._branches[parent]
            self._branches[place].worktree = worktree_of(event.scope) or self._branches[place].worktree

    def _leave(self, event: events.ScopeLeft) -> bool:
        place = event.emitter, event.frame
        if (branch := self._branches.pop(place, None)) and event.scope[-1].kind in BRANCHES:
            branch.result.status = "fail" if event.failed else "success"
            branch.result.head_sha = self._tip(branch.worktree)
        if visit := self._fan_outs.pop(place, None):
            failed = ", ".join(each.id for each in visit.branches or [] if each.status == "fail")
            self._end(visit, event.scope, event.at, f"These branches failed: {failed}" if event.failed else None)
        return visit is not None


def _fault(operation: Operation) -> str | None:
    """To the script a nonzero exit is a result, but a command node that has one has failed."""
    if operation.error:
        return without_tool_output(operation.error).message
    if operation.exit_code != 0:
        return "A signal ended it." if operation.exit_code is None else f"Exit code {operation.exit_code}."
    return None
