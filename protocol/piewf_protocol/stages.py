"""The types that describe how a stage ends. A stage is one visit to one of a graph's nodes."""

from typing import Literal

from piewf_protocol.base import Message

StageStatus = Literal["succeeded", "partially_succeeded", "failed", "skipped"]
FailureClass = Literal["transient_infra", "budget_exhausted", "canceled", "structural", "deterministic"]
EdgeReason = Literal[
    "jump", "condition", "preferred_label", "suggested_next", "unconditional", "retry_target", "goal_gate", "hook"
]


class StageFailure(Message, frozen=True):
    message: str
    failure_class: FailureClass
    signature: str
    """`node|class|text`, without the details that differ between two occurrences of the same failure."""
