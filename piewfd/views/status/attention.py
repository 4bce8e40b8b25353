"""Which runs need a person. `why`, `watch`, Trajectory and the `notify` command all go by this."""

from collections.abc import Iterable

from piewf_protocol.results import Obstacle
from piewf_protocol.states import NEEDS_PERSON, RunStatus

_ERRANDS = {"checkpoint", "ask", "proposal", "login", "quota", "daily_cost_usd", "storage"}
_HALTS = {"pause", "budget", "environment"}
"""These say no more than the run's state does."""


def needs_person(obstacle: Obstacle) -> bool:
    """It never clears by itself, or not for hours."""
    return obstacle.kind in _ERRANDS or obstacle.kind in _HALTS


def need_of(state: RunStatus, obstacle_kinds: Iterable[str], stalled: int) -> str | None:
    """The most telling name for what a person must see to."""
    if errand := next((kind for kind in obstacle_kinds if kind in _ERRANDS), None):
        return errand
    return state if state in NEEDS_PERSON else "stalled" if stalled else None
