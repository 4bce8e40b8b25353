"""Limits on a run's usage."""

from typing import Literal, NamedTuple

Dimension = Literal["tokens", "costUsd", "durationMs", "agentLaunches"]
Threshold = Literal["soft", "hard"]

Budget = dict[Dimension, dict[Threshold, int | float]]
"""What is left out is unlimited. Agents are asked to wrap up at a soft limit, and are stopped at a hard one."""


class BudgetSnapshot(NamedTuple):
    """What a script's `budget` goes by: the limit on tokens, and a count of output tokens."""

    total: int | None
    spent: int
