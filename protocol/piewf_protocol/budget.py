"""Limits on a run's usage."""

from typing import Literal

Dimension = Literal["tokens", "costUsd", "durationMs", "agentLaunches"]
Threshold = Literal["soft", "hard"]

Budget = dict[Dimension, dict[Threshold, int | float]]
"""What is left out is unlimited. Agents are asked to wrap up at a soft limit, and are stopped at a hard one."""
