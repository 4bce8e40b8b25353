"""What all the walks of one run share: the top one, parallel branches and child graphs."""

import math
from collections import Counter
from dataclasses import dataclass, field

from piewf_protocol.graph import Configuration
from piewfd.languages.graph.interpreter.driver import Driver
from piewfd.languages.graph.interpreter.hooks import Hooks


@dataclass(frozen=True)
class GraphRun:
    driver: Driver
    configuration: Configuration
    hooks: Hooks
    run_id: str
    is_dry: bool
    visits: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """By node, after the managers that it is under."""
    turns: Counter[str] = field(default_factory=Counter)
    """By thread."""


@dataclass
class TimeBudget:
    """The working time that a manager gives its child graph."""

    limit_ms: float = math.inf
    used_ms: int = 0

    @property
    def left_ms(self) -> float:
        return self.limit_ms - self.used_ms

    @property
    def is_spent(self) -> bool:
        return self.left_ms <= 0

    def cut(self, wanted_ms: int | None) -> int | None:
        least = min(math.inf if wanted_ms is None else wanted_ms, max(self.left_ms, 1))
        return None if least == math.inf else int(least)

    def note_timeout(self, timeout_ms: int | None) -> None:
        if timeout_ms is not None and timeout_ms >= self.left_ms:
            self.used_ms += timeout_ms
