"""The state that a node runs with: the graph's run, the time budget, and the current stage."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from piewf_protocol.base import Json
from piewf_protocol.events import Turn
from piewf_protocol.graph import Configuration, GraphNode
from piewf_protocol.scope import OperationKind
from piewfd.languages.graph.interpreter.driver import CallSite, Driver
from piewfd.languages.graph.interpreter.hooks import Hooks

if TYPE_CHECKING:
    from piewfd.languages.graph.interpreter.traversal import Traversal


@dataclass(frozen=True)
class GraphRun:
    """The state that all traversals of a run share: the top-level one, parallel branches and child graphs."""

    driver: Driver
    configuration: Configuration
    hooks: Hooks
    run_id: str
    is_dry: bool
    visits: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """Visit counts, keyed by the enclosing manager nodes and then the node."""
    turns: Counter[str] = field(default_factory=Counter)
    """Turn counts, keyed by thread."""


@dataclass
class TimeBudget:
    """The working time that a manager node allows its child graph."""

    limit_ms: float = math.inf
    used_ms: int = 0

    @property
    def left_ms(self) -> float:
        return self.limit_ms - self.used_ms

    @property
    def is_exhausted(self) -> bool:
        return self.left_ms <= 0

    def clamp(self, wanted_ms: int | None) -> int | None:
        """Limit a duration to the time that is left. None means unlimited."""
        least = min(math.inf if wanted_ms is None else wanted_ms, max(self.left_ms, 1))
        return None if least == math.inf else int(least)

    def note_timeout(self, timeout_ms: int | None) -> None:
        """Use up the budget if it was the budget that set this timeout."""
        if timeout_ms is not None and timeout_ms >= self.left_ms:
            self.used_ms += timeout_ms


@dataclass(frozen=True)
class Stage:
    """One visit to one node, with everything that is needed to run it."""

    traversal: "Traversal"
    node: GraphNode
    site: CallSite
    preamble: str
    thread: str | None
    """The name of the conversation that it continues, if the fidelity is `full`."""

    async def call(self, kind: OperationKind, subject: str, turn: Turn | None = None, /, **options: Json) -> Json:
        return await self.traversal.run.driver.call(self.site, kind, subject, turn, label=self.node.label, **options)

    def timeout_ms(self, default: int | None = None) -> int | None:
        return self.traversal.time_budget.clamp(self.node.timeout_ms or default)

    def hook_input(self, **more: Json) -> dict[str, Json]:
        """Describe the stage for a hook's input."""
        return {"node_id": self.node.id, "node_label": self.node.label, "handler_type": self.node.handler, **more}
