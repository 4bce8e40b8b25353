"""The result of running a node, and the errors that end a traversal."""

from dataclasses import dataclass, field

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import Scope
from piewf_protocol.stages import FailureClass, StageFailure, StageStatus
from piewfd.views.failures.signatures import signed

_QUOTED_CHARS = 4096


class GraphFailed(Exception):
    """The traversal cannot continue."""

    def __init__(self, message: str, line: int | None = None, cause: "NodeResult | None" = None) -> None:
        self.failure = Failure(Code.GRAPH_FAILED, message, line)
        self.path, self.scope = (cause.failed_at, cause.scope) if cause else (None, None)


class DeadEnd(GraphFailed):
    """A stage failed, and no edge leads on from it. In a parallel branch, only that branch fails."""


class HookBlocked(GraphFailed):
    """A hook blocked the run. This fails the run from any depth, since an edge could otherwise bypass the hook."""


@dataclass(frozen=True)
class NodeResult:
    """The result of one stage: its status, its context updates, and its hints for choosing the next edge."""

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
    """The stage's scope, which the traversal fills in."""
    is_retryable: bool = False
    wants_retry: bool = False
    """Whether the node asked to be retried, as opposed to meeting an error."""
    is_dead_end: bool = False
    """Whether only an edge whose condition is true may be taken next."""

    @property
    def failure_class(self) -> FailureClass | None:
        return self.failure.failure_class if self.failure else None

    @property
    def is_success(self) -> bool:
        return self.status in ("succeeded", "partially_succeeded")


def failed_result(node: str, message: str, failure_class: FailureClass | None = None, **more: Json) -> NodeResult:
    return NodeResult("failed", failure=signed(node, message, failure_class), **more)


def describe_failure(result: dict[str, Json]) -> str:
    """Describe a failed command by its exit code and the end of its output."""
    code = result["exitCode"]
    streams = [f"{name}: {text[-_QUOTED_CHARS:]}" for name in ("stdout", "stderr") if (text := result[name].strip())]
    return "\n".join(["A signal ended it." if code is None else f"Exit code {code}.", *streams])
