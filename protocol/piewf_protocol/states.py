"""The states of runs and operations, and the legal transitions between them. Applying an event allows no others."""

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
"""The final states. The log of such a run may only gain its session's acknowledgement."""

INACTIVE: frozenset[RunStatus] = ENDED | {"budget_exhausted", "interrupted"}
"""The states in which the daemon holds nothing of the run in memory, and `wait` returns."""

HALTED: frozenset[RunStatus] = frozenset({"paused", "budget_exhausted", "interrupted"})
"""The states in which nothing happens until the run is resumed."""

RESUMABLE: frozenset[RunStatus] = HALTED | {"pausing"}

NEEDS_PERSON: frozenset[RunStatus] = HALTED | {"awaiting_input"}
"""The states in which a run always waits for the user. In other states, one of its operations may."""

FINISHED: frozenset[OperationStatus] = frozenset({"completed", "failed", "cancelled"})

GROUP_STATES: list[OperationStatus] = [
    "running", "retrying", "waiting_for_child", "paused", "queued", "failed", "cancelled", "completed"
]  # fmt: skip
"""A phase or a scope takes the first of these states that any of its members is in."""

ENDS_AS: dict[RunStatus, OperationStatus] = {"completed": "completed", "failed": "failed", "stopped": "cancelled"}
"""The state that an open phase or scope takes when its run ends."""

# A script may be in its last step when it is paused, so it can also end from `pausing` and `paused`.
RUN_TRANSITIONS: dict[RunStatus, set[RunStatus]] = {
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

# An interrupted operation goes back to `queued`, and so does a parent whose wait is over.
# An operation is `paused` while the budget holds it back.
OPERATION_TRANSITIONS: dict[OperationStatus, set[OperationStatus]] = {
    "queued": {"running", "waiting_for_child", "paused", "retrying", "completed", "failed", "cancelled"},
    "running": {"queued", "waiting_for_child", "paused", "retrying", "completed", "failed", "cancelled"},
    "waiting_for_child": {"queued", "running", "paused", "failed", "cancelled"},
    "paused": {"queued", "failed", "cancelled"},
    "retrying": {"queued", "running", "paused", "failed", "cancelled"},
    "completed": set(),
    "failed": set(),
    "cancelled": set(),
}
