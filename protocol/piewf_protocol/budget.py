"""Limits on a run's usage."""

from typing import Literal, NamedTuple

Dimension = Literal["tokens", "costUsd", "durationMs", "agentLaunches"]
Threshold = Literal["soft", "hard"]

Budget = dict[Dimension, dict[Threshold, int | float]]
"""A missing limit means unlimited. Agents are asked to finish at a soft limit, and are stopped at a hard one."""


class BudgetSnapshot(NamedTuple):
    """What a script reads through `budget`: the limit on tokens, and the output tokens spent."""

    total: int | None
    spent: int
