"""A graph's course. Each stage is a visit, and only those of the top walk are checkpointed."""

from piewf_protocol import events
from piewf_protocol.events import Event, Worktree
from piewf_protocol.scope import Scope, is_of_graph, worktree_of
from piewfd.model.state import RunState
from piewfd.views.dump.course import DumpBuilder
from piewfd.views.dump.names import folder_of, line_of
from piewfd.views.dump.shapes import STATUSES, BranchResult
from piewfd.views.dump.values import Values
from piewfd.views.dump.visit import Visit


class GraphDumpBuilder(DumpBuilder):
    def __init__(self, run: RunState, values: Values) -> None:
        super().__init__(run, values)
        self._latest: dict[Scope, Visit] = {}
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
            case events.EdgeSelected() if _is_top(event.scope):
                self._leave(self._latest[event.scope], event)
                return True
        return False

    def _begin(self, stage: events.StageStarted) -> None:
        checkpoint, node = self.checkpoint, ".".join(line_of(stage.scope))
        visit = Visit(node, stage.label, folder_of(self._names.of_stage(stage.scope), stage.visit), stage.at, stage)
        self.visits.append(visit)
        self._latest[stage.scope] = visit
        checkpoint.node_visits[node] = stage.visit
        if self._restarts:
            checkpoint.completed_nodes, checkpoint.node_retries = [], {}
            checkpoint.context_values, checkpoint.node_outcomes = {}, {}
            self._restarts = False
        if _is_top(stage.scope):
            checkpoint.context_values |= self.values.quoted(stage.context)

    def _assign(self, request: events.OperationRequested) -> None:
        """What a stage's hooks change is in its commit, so it is in its diff too."""
        operation, is_hook = self.run.operations[request.path], request.scope[-1].kind == "hook"
        if visit := self._latest.get(request.scope[:-1] if is_hook else request.scope):
            visit.work.append(operation)
            if request.kind in ("agent", "shell") and not is_hook and not request.parent:
                visit.main = operation

    def _finish(self, visit: Visit, ending: events.StageFinished) -> None:
        assert visit.stage
        visit.ending = ending
        if visit.stage.handler == "parallel" and (results := ending.updates.get("parallel.results")):
            visit.branches = [
                BranchResult(each["id"], STATUSES[each["status"]], each.get("head_sha"))
                for each in self.values.json(results)
            ]
        if _is_top(ending.scope):
            self.checkpoint.context_values |= self.values.quoted(ending.updates | ending.context)
            if ending.failure and ending.repeats:
                self.checkpoint.loop_failure_signatures[ending.failure.signature] = ending.repeats

    def _leave(self, visit: Visit, edge: events.EdgeSelected) -> None:
        self._complete(visit, edge.at, edge.commit)
        self.checkpoint.next_node_id, self._restarts = edge.target, edge.restart
        if edge.repeats and visit.ending and visit.ending.failure:
            self.checkpoint.restart_failure_signatures[visit.ending.failure.signature] = edge.repeats


def _is_top(scope: Scope) -> bool:
    return sum(frame.kind == "node" for frame in scope) == 1
