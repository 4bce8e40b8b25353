"""The states of runs and of their operations, and the legal moves between them. The fold allows no others."""

from typing import Literal

RunState = Literal[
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

OperationState = Literal[
    "queued", "running", "waiting_for_child", "paused", "retrying", "completed", "failed", "cancelled"
]

ENDED: frozenset[RunState] = frozenset({"completed", "failed", "stopped"})
"""Nothing more happens in such a run. Its log may still note that its session has heard of it."""

AT_REST: frozenset[RunState] = ENDED | {"budget_exhausted", "interrupted"}
"""The daemon holds nothing of such a run in memory, and `wait` returns."""

RESUMABLE: frozenset[RunState] = frozenset({"pausing", "paused", "budget_exhausted", "interrupted"})

# A script may be in its last step when it is paused, so it can come to rest from the pausing states too.
RUN_MOVES: dict[RunState, set[RunState]] = {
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
OPERATION_MOVES: dict[OperationState, set[OperationState]] = {
    "queued": {"running", "waiting_for_child", "paused", "retrying", "completed", "failed", "cancelled"},
    "running": {"queued", "waiting_for_child", "paused", "retrying", "completed", "failed", "cancelled"},
    "waiting_for_child": {"queued", "running", "paused", "failed", "cancelled"},
    "paused": {"queued", "failed", "cancelled"},
    "retrying": {"queued", "running", "paused", "failed", "cancelled"},
    "completed": set(),
    "failed": set(),
    "cancelled": set(),
}
