"""The states of runs and of their operations."""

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
"""Nothing more is ever added to such a run."""

AT_REST: frozenset[RunState] = ENDED | {"budget_exhausted", "interrupted"}
"""The daemon holds nothing of such a run in memory, and `wait` returns."""
