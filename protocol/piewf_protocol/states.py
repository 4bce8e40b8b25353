"""The states of runs and of their operations, and the legal moves between them. The fold allows no others."""

from typing import Literal

RunStatus = Literal[
    "queued",
    "running",
    "pausing",
    "paused",
    "awaiting_input",
    "budget_exhausted",
    "interrupted",
    "completed",
    "failed",
    "stopped",
]

OperationStatus = Literal[
    "queued", "running", "waiting_for_child", "paused", "retrying", "completed", "failed", "cancelled"
]

ENDED: frozenset[RunStatus] = frozenset({"completed", "failed", "stopped"})
"""Nothing more happens in such a run. Its log may still note that its session has heard of it."""

INACTIVE: frozenset[RunStatus] = ENDED | {"budget_exhausted", "interrupted"}
"""The daemon holds nothing of such a run in memory, and `wait` returns."""

HALTED: frozenset[RunStatus] = frozenset({"paused", "budget_exhausted", "interrupted"})
"""Nothing happens in such a run until it is resumed."""

RESUMABLE: frozenset[RunStatus] = HALTED | {"pausing"}

NEEDS_PERSON: frozenset[RunStatus] = HALTED | {"awaiting_input"}
"""A run in another state may need one too, for one of its obstacles."""

FINISHED: frozenset[OperationStatus] = frozenset({"completed", "failed", "cancelled"})

GROUP_STATES: list[OperationStatus] = [
    "running", "retrying", "waiting_for_child", "paused", "queued", "failed", "cancelled", "completed"
]  # fmt: skip
"""A phase or a scope goes by the first of these that any of its members is in."""

ENDS_AS: dict[RunStatus, OperationStatus] = {"completed": "completed", "failed": "failed", "stopped": "cancelled"}
"""What becomes of a phase or a scope that is open when its run ends."""

# A script may be in its last step when it is paused, so it can come to rest from the pausing states too.
RUN_MOVES: dict[RunStatus, set[RunStatus]] = {
    "queued": {"running", "interrupted", "stopped"},
    "running": {"pausing", "awaiting_input", "budget_exhausted", "interrupted", *ENDED},
    "pausing": {"paused", "running", "budget_exhausted", "interrupted", *ENDED},
    "paused": {"running", "budget_exhausted", "interrupted", *ENDED},
    "awaiting_input": {"running", "pausing", "interrupted", "failed", "stopped"},
    "budget_exhausted": {"running", "stopped"},
    "interrupted": {"running", "stopped"},
    "completed": set(),
    "failed": set(),
    "stopped": set(),
}

# An operation that is cut off goes back to `queued`, and so does a parent whose wait is over.
# One is `paused` while the budget stops it.
OPERATION_MOVES: dict[OperationStatus, set[OperationStatus]] = {
    "queued": {"running", "waiting_for_child", "paused", "retrying", "completed", "failed", "cancelled"},
    "running": {"queued", "waiting_for_child", "paused", "retrying", "completed", "failed", "cancelled"},
    "waiting_for_child": {"queued", "running", "paused", "failed", "cancelled"},
    "paused": {"queued", "failed", "cancelled"},
    "retrying": {"queued", "running", "paused", "failed", "cancelled"},
    "completed": set(),
    "failed": set(),
    "cancelled": set(),
}
