"""Validates budgets and compares usage with their limits. No I/O."""

import math
from typing import get_args

from piewf_protocol.base import Json
from piewf_protocol.budget import Budget, Dimension, Threshold, Usage, used
from piewf_protocol.errors import Code, WorkflowError

DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

WRAP_UP = (
    "This workflow is near the end of its budget. Start nothing new: finish the step that you are on, "
    "and submit the best result that you have, saying what is left undone."
)


def patched(budget: Budget, patch: Json) -> Budget:
    """Apply a patch to a budget. Omitted limits stay, and null removes one. A launch patches the empty budget."""
    result = {dimension: dict(limits) for dimension, limits in budget.items()}
    for dimension, limits in _members("budget", patch, DIMENSIONS).items():
        if limits is None:
            result.pop(dimension, None)
            continue
        merged = result.get(dimension, {}) | _members(f"budget.{dimension}", limits, get_args(Threshold))
        result[dimension] = {
            threshold: _amount(dimension, threshold, amount)
            for threshold, amount in merged.items()
            if amount is not None
        }
        if result[dimension].get("soft", -1) >= result[dimension].get("hard", math.inf):
            raise _invalid(f"budget.{dimension}.soft must be lower than its hard limit")
    return {dimension: limits for dimension, limits in result.items() if limits}


def _members(name: str, given: Json, allowed: tuple[str, ...]) -> Json:
    if given is None:
        return {}
    if not isinstance(given, dict) or given.keys() - set(allowed):
        raise _invalid(f"{name} must be an object with no keys but {', '.join(allowed)}")
    return given


def _amount(dimension: Dimension, threshold: Threshold, amount: Json) -> int | float:
    whole = dimension != "costUsd"
    if type(amount) not in (int, float) or not 0 <= amount < 2**53 or (whole and amount % 1):
        raise _invalid(f"budget.{dimension}.{threshold} must be a {'whole number' if whole else 'number'}, 0 or more")
    limit: int | float = int(amount) if whole else amount
    return limit


def _invalid(fault: str) -> WorkflowError:
    return WorkflowError(Code.INVALID_METADATA, f'{fault}, as in {{"costUsd": {{"soft": 5, "hard": 6}}}}.')


def reached(budget: Budget, threshold: Threshold, usage: Usage) -> list[Dimension]:
    """List the dimensions whose usage is at or above that threshold."""
    return [name for name, limits in budget.items() if used(usage, name) >= limits.get(threshold, math.inf)]


def blocking(budget: Budget, usage: Usage, *, launch: bool) -> list[Dimension]:
    """List the hard limits that forbid more work. The limit on launches does not stop an agent that has started."""
    return [name for name in reached(budget, "hard", usage) if launch or name != "agentLaunches"]


def overrun(budget: Budget, usage: Usage) -> list[Dimension]:
    """List the dimensions whose usage is above the hard limit."""
    return [name for name, limits in budget.items() if used(usage, name) > limits.get("hard", math.inf)]


def loosens(old: Budget, new: Budget) -> bool:
    """Tell whether the new budget raises or removes any limit of the old one."""
    return any(
        new.get(dimension, {}).get(threshold, math.inf) > amount
        for dimension, limits in old.items()
        for threshold, amount in limits.items()
    )
