"""What a handler is given to work with: one visit to one node."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from piewf_protocol.base import Json
from piewf_protocol.events import Turn
from piewf_protocol.graph import GraphNode
from piewf_protocol.scope import OperationKind
from piewfd.languages.graph.interpreter.driver import Place

if TYPE_CHECKING:
    from piewfd.languages.graph.interpreter.walk import Traversal


@dataclass(frozen=True)
class Stage:
    walk: "Traversal"
    node: GraphNode
    place: Place
    preamble: str
    thread: str | None
    """The conversation that it goes on with, at full fidelity."""

    async def call(self, kind: OperationKind, subject: str, turn: Turn | None = None, /, **options: Json) -> Json:
        return await self.walk.run.driver.call(self.place, kind, subject, turn, label=self.node.label, **options)

    def timeout_ms(self, default: int | None = None) -> int | None:
        return self.walk.time_budget.cut(self.node.timeout_ms or default)

    def facts(self, **more: Json) -> dict[str, Json]:
        """For hooks."""
        return {"node_id": self.node.id, "node_label": self.node.label, "handler_type": self.node.handler, **more}
