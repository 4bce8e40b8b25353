"""The course that a run took, as visits to nodes and a checkpoint after each. Graphs and scripts each have a kind."""

from abc import ABC, abstractmethod

from piewf_protocol.events import Event, Worktree
from piewfd.model.state import RunState
from piewfd.views.dump.names import Names
from piewfd.views.dump.shapes import Checkpoint, timestamp
from piewfd.views.dump.values import Values
from piewfd.views.dump.visit import Visit


class DumpBuilder(ABC):
    def __init__(self, run: RunState, values: Values) -> None:
        self.run = run
        self.values = values
        self.started_at: int | None = None
        self.visits: list[Visit] = []
        self.checkpoint = Checkpoint()
        """It is changed in place, and is whole only when `take` says so."""
        self._names = Names()

    def take(self, event: Event) -> bool:
        """True if that completes a checkpoint."""
        self.run.apply(event)
        if self.started_at is None and self.run.state == "running":
            self.started_at = event.at
        return self._apply(event)

    @abstractmethod
    def _apply(self, event: Event) -> bool: ...

    @property
    def stages(self) -> list[Visit]:
        """The visits that have ended, less a graph's exit, which does nothing."""
        return [each for each in self.visits if each.ending and not (each.stage and each.stage.handler == "exit")]

    @property
    @abstractmethod
    def worktree(self) -> Worktree | None:
        """The one whose branch holds the run's work, if there is such a one."""

    def _complete(self, visit: Visit, at: int, commit: str | None) -> None:
        checkpoint = self.checkpoint
        checkpoint.timestamp, checkpoint.current_node, checkpoint.git_commit_sha = timestamp(at), visit.node, commit
        checkpoint.completed_nodes.append(visit.node)
        checkpoint.node_outcomes[visit.node] = visit.outcome(self.values, self.run.created.cwd)
        if visit.retries:
            checkpoint.node_retries[visit.node] = visit.retries
