"""How a stage ends."""

from dataclasses import dataclass, field

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import Scope
from piewf_protocol.stages import FailureClass, StageFailure, StageStatus
from piewfd.views.failures.signatures import signed


class GraphFailed(Exception):
    """The walk cannot go on."""

    def __init__(self, message: str, line: int | None = None, cause: "Outcome | None" = None) -> None:
        self.failure = Failure(Code.GRAPH_FAILED, message, line)
        self.path, self.scope = (cause.failed_at, cause.scope) if cause else (None, None)


class DeadEnd(GraphFailed):
    """A stage failed, and nothing leads on from it. In a branch, that is no more than the branch's result."""


class Blocked(GraphFailed):
    """A hook said no. That fails the run from any depth, since an edge could otherwise lead round it."""


@dataclass(frozen=True)
class Outcome:
    status: StageStatus = "succeeded"
    preferred_label: str | None = None
    suggested_next_ids: list[str] = field(default_factory=list)
    updates: dict[str, Json] = field(default_factory=dict)
    jump_to_node: str | None = None
    notes: str | None = None
    failure: StageFailure | None = None
    failed_at: str | None = None
    """The path of the operation that failed, if one did."""
    scope: Scope | None = None
    """The stage's, once the walk has the outcome."""
    is_retryable: bool = False
    wants_retry: bool = False
    """It asked for one, rather than met an error."""
    is_dead_end: bool = False
    """It may take only an edge whose condition holds."""

    @property
    def failure_class(self) -> FailureClass | None:
        return self.failure.failure_class if self.failure else None

    @property
    def is_success(self) -> bool:
        return self.status in ("succeeded", "partially_succeeded")


def failed(node: str, message: str, failure_class: FailureClass | None = None, **more: Json) -> Outcome:
    return Outcome("failed", failure=signed(node, message, failure_class), **more)
