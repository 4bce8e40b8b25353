"""Fold a run's events into visits to nodes, with a checkpoint after each. Graphs and scripts each have a builder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.events import Event, Payload, StageFinished, Worktree
from piewf_protocol.scope import BRANCHES, FAN_OUTS, FrameId, Scope, is_of_graph, is_retro, worktree_of
from piewfd.model.operation import Operation, OutcomeEvent
from piewfd.model.state import RunState
from piewfd.views.dump.names import Names, folder_of, node_path
from piewfd.views.dump.shapes import STATUSES, BranchResult, Checkpoint, timestamp
from piewfd.views.dump.visit import NodeVisit, Values
from piewfd.views.failures.messages import stage_failure, without_tool_output


class DumpBuilder(ABC):
    """The visits and the latest checkpoint of a run, built one event at a time."""

    def __init__(self, run: RunState, values: Values) -> None:
        self.run = run
        self.values = values
        self.started_at: int | None = None
        self.visits: list[NodeVisit] = []
        self.checkpoint = Checkpoint()
        """It is updated in place, and is consistent only when `apply` has just returned True."""
        self._names = Names()

    def apply(self, event: Event) -> bool:
        """Apply an event, and return whether it completes a checkpoint."""
        self.run.apply(event)
        if self.started_at is None and self.run.state == "running":
            self.started_at = event.at
        return self._apply(event)

    @abstractmethod
    def _apply(self, event: Event) -> bool: ...

    @property
    def stages(self) -> list[NodeVisit]:
        """The visits that have ended, except for a graph's exit, which does nothing."""
        return [each for each in self.visits if each.ending and not (each.stage and each.stage.handler == "exit")]

    @property
    @abstractmethod
    def worktree(self) -> Worktree | None:
        """The worktree whose branch holds the run's work, if there is exactly one."""

    def _complete(self, visit: NodeVisit, at: int, commit: str | None) -> None:
        checkpoint = self.checkpoint
        checkpoint.timestamp, checkpoint.current_node, checkpoint.git_commit_sha = timestamp(at), visit.node, commit
        checkpoint.completed_nodes.append(visit.node)
        checkpoint.node_outcomes[visit.node] = visit.outcome(self.values, self.run.created.cwd)
        if visit.retries:
            checkpoint.node_retries[visit.node] = visit.retries


class GraphDumpBuilder(DumpBuilder):
    """The builder for a graph. Each stage is a visit, but those in branches and child graphs have no checkpoint."""

    def __init__(self, run: RunState, values: Values) -> None:
        super().__init__(run, values)
        self._latest: dict[Scope, NodeVisit] = {}
        self._restarts = False

    @property
    def worktree(self) -> Worktree | None:
        first = next(iter(self.run.operations.values()), None)
        return self.run.worktrees.get(worktree_of(first.request.scope) or "") if first else None

    def _apply(self, event: Event) -> bool:
        match event:
            case events.StageStarted():
                self._begin(event)
            case events.OperationRequested() if is_of_graph(event.scope):
                self._assign(event)
            case events.StageRetrying():
                self._latest[event.scope].retries = event.attempt
            case events.StageFinished():
                self._finish(self._latest[event.scope], event)
            case events.EdgeSelected() if _is_top_level(event.scope):
                self._leave(self._latest[event.scope], event)
                return True
        return False

    def _begin(self, stage: events.StageStarted) -> None:
        checkpoint, node = self.checkpoint, ".".join(node_path(stage.scope))
        visit = NodeVisit(node, stage.label, folder_of(self._names.of_stage(stage.scope), stage.visit), stage.at, stage)
        self.visits.append(visit)
        self._latest[stage.scope] = visit
        checkpoint.node_visits[node] = stage.visit
        if self._restarts:
            checkpoint.completed_nodes, checkpoint.node_retries = [], {}
            checkpoint.context_values, checkpoint.node_outcomes = {}, {}
            self._restarts = False
        if _is_top_level(stage.scope):
            checkpoint.context_values |= self.values.for_checkpoint(stage.context)

    def _assign(self, request: events.OperationRequested) -> None:
        """Add an operation to its stage's visit. Hooks count too, because their edits are in the stage's commit."""
        operation, is_hook = self.run.operations[request.path], request.scope[-1].kind == "hook"
        if visit := self._latest.get(request.scope[:-1] if is_hook else request.scope):
            visit.work.append(operation)
            if request.kind in ("agent", "shell") and not is_hook and not request.parent:
                visit.main = operation

    def _finish(self, visit: NodeVisit, ending: events.StageFinished) -> None:
        assert visit.stage
        visit.ending = ending
        if visit.stage.handler == "parallel" and (results := ending.updates.get("parallel.results")):
            visit.branches = [
                BranchResult(each["id"], STATUSES[each["status"]], each.get("head_sha"))
                for each in self.values.json(results)
            ]
        if _is_top_level(ending.scope):
            self.checkpoint.context_values |= self.values.for_checkpoint(ending.updates | ending.context)
            if ending.failure and ending.repeats:
                self.checkpoint.loop_failure_signatures[ending.failure.signature] = ending.repeats

    def _leave(self, visit: NodeVisit, edge: events.EdgeSelected) -> None:
        self._complete(visit, edge.at, edge.commit)
        self.checkpoint.next_node_id, self._restarts = edge.target, edge.restart
        if edge.repeats and visit.ending and visit.ending.failure:
            self.checkpoint.restart_failure_signatures[visit.ending.failure.signature] = edge.repeats


def _is_top_level(scope: Scope) -> bool:
    return [frame.kind for frame in scope].count("node") == 1


@dataclass
class _Branch:
    result: BranchResult
    worktree: str | None
    """The last worktree that the branch entered."""


class ScriptDumpBuilder(DumpBuilder):
    """The builder for a script. Each operation is a visit, and so is each `parallel` and `pipeline`.

    A node is named after its scope and its label, or else its request's hash, so a loop visits the same nodes again.
    """

    def __init__(self, run: RunState, values: Values) -> None:
        super().__init__(run, values)
        self._operations: dict[str, NodeVisit] = {}
        self._fan_outs: dict[FrameId, NodeVisit] = {}
        self._branches: dict[FrameId, _Branch] = {}
        """For each open frame, the innermost branch that it is part of."""
        self.checkpoint.context_values = values.for_checkpoint({"args": run.created.args})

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
                self.checkpoint.context_values |= self.values.for_checkpoint({"phase": Payload(event.name)})
            case events.ScopeEntered():
                self._enter(event)
            case events.ScopeLeft():
                return self._leave(event)
        return False

    def _begin(self, node: str, label: str, at: int) -> NodeVisit:
        number = self.checkpoint.node_visits[node] = self.checkpoint.node_visits.get(node, 0) + 1
        self.visits.append(NodeVisit(node, label, folder_of(node, number), at))
        return self.visits[-1]

    def _end(self, visit: NodeVisit, scope: Scope, at: int, error: str | None, notes: str | None = None) -> None:
        visit.ending = StageFinished(at=at, scope=scope, status="succeeded", notes=notes)
        if error is not None:
            failure, counts = stage_failure(visit.node, error), self.checkpoint.loop_failure_signatures
            visit.ending = replace(visit.ending, status="failed", failure=failure)
            counts[failure.signature] = counts.get(failure.signature, 0) + 1
        self._complete(visit, at, self._tip(worktree_of(scope)))

    def _tip(self, name: str | None) -> str | None:
        return self.run.worktrees[name].tip if name in self.run.worktrees else None

    def _request(self, operation: Operation) -> None:
        request = operation.request
        if operation.is_internal or is_retro(request.scope):
            return
        visit = self._begin(self._names.of_operation(request), request.title, request.at)
        visit.main, visit.work = operation, [operation]
        self._operations[request.path] = visit

    def _advance(self, visit: NodeVisit, event: events.OperationEvent) -> bool:
        operation = self.run.operations[event.path]
        visit.started_at = operation.started_at or visit.started_at  # Time spent queued does not count.
        if isinstance(event, events.AgentRetrying):
            visit.retries += 1
        if isinstance(event, OutcomeEvent):
            is_answer = operation.request.kind in ("checkpoint", "ask")
            answer = self.values.text(operation.value).decode().strip() if is_answer and operation.value else None
            self._end(visit, operation.request.scope, event.at, _failure_message(operation), answer)
        return visit.ending is not None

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


def _failure_message(operation: Operation) -> str | None:
    """Return why the operation failed, if it did. Unlike a script, a dump counts a nonzero exit as a failure."""
    if operation.error:
        return without_tool_output(operation.error).message
    if operation.exit_code != 0:
        return (
            "The command was killed by a signal."
            if operation.exit_code is None
            else f"Exit code {operation.exit_code}."
        )
    return None
