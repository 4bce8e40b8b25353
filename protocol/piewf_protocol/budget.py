"""A run's usage of tokens, cost and time, and the budget that limits it."""

from typing import Literal, NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import astuple

from piewf_protocol.base import Message

Dimension = Literal["tokens", "costUsd", "durationMs", "agentLaunches"]
Threshold = Literal["soft", "hard"]

Budget = dict[Dimension, dict[Threshold, int | float]]
"""A missing limit means unlimited. Agents are asked to finish at a soft limit, and are stopped at a hard one."""


class BudgetSnapshot(NamedTuple):
    """What a script reads through `budget`: the limit on tokens, and the output tokens spent."""

    total: int | None
    spent: int


class CacheUsage(Message, frozen=True, omit_defaults=False):
    """Input tokens, by what the provider's prompt cache did with them."""

    read: int = 0
    write: int = 0
    uncached: int = 0


class Accounting(Message, frozen=True, omit_defaults=False):
    """Tokens by kind, and their price in US dollars, as Pi reports them."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float = 0.0
    reasoning: int = 0
    """The part of `output` that was thinking, if the provider reports it."""

    @property
    def tokens(self) -> int:
        """The input and output tokens. As in budgets, cache reads and writes are not counted."""
        return self.input + self.output

    @property
    def new_tokens(self) -> int:
        """The count that people are shown: all but cache reads. Anthropic reports most new input as cache writes."""
        return self.tokens + self.cache_write

    @property
    def cache(self) -> CacheUsage | UnsetType:
        return _if_used(CacheUsage(self.cache_read, self.cache_write, self.input))

    def __add__(self, other: "Accounting") -> "Accounting":
        return Accounting(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            round(self.cost + other.cost, 12),  # Rounding keeps float error out of sums.
            self.reasoning + other.reasoning,
        )

    def __sub__(self, other: "Accounting") -> "Accounting":
        return self + Accounting(*(-amount for amount in astuple(other)))


class Usage(Message, frozen=True, omit_defaults=False):
    """A run's totals, in the dimensions that a budget limits, and its use of the prompt cache."""

    tokens: int = 0
    cost_usd: float = 0.0
    duration_ms: int = 0
    agent_launches: int = 0
    cache: CacheUsage | UnsetType = UNSET
    """Left out if nothing was read or written."""

    @property
    def new_tokens(self) -> int:
        """As in `Accounting`."""
        return self.tokens + (self.cache.write if self.cache else 0)

    def __add__(self, other: "Usage") -> "Usage":
        return self._combined(other, 1)

    def __sub__(self, other: "Usage") -> "Usage":
        return self._combined(other, -1)

    def _combined(self, other: "Usage", sign: int) -> "Usage":
        cache, more = self.cache or CacheUsage(), other.cache or CacheUsage()
        return Usage(
            self.tokens + sign * other.tokens,
            round(self.cost_usd + sign * other.cost_usd, 12),
            self.duration_ms + sign * other.duration_ms,
            self.agent_launches + sign * other.agent_launches,
            _if_used(CacheUsage(*(a + sign * b for a, b in zip(astuple(cache), astuple(more), strict=True)))),
        )


def _if_used(cache: CacheUsage) -> CacheUsage | UnsetType:
    return cache if cache.read or cache.write else UNSET


def used(usage: Usage, dimension: Dimension) -> int | float:
    """Return the usage in one dimension of a budget."""
    return {
        "tokens": usage.tokens,
        "costUsd": usage.cost_usd,
        "durationMs": usage.duration_ms,
        "agentLaunches": usage.agent_launches,
    }[dimension]
