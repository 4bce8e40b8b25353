"""A run's budget in words."""

from collections.abc import Iterator

import msgspec

from piewf_protocol.results import Status
from piewf_protocol.tree import Tree
from piewf_protocol.usage import Usage

_CROSSINGS = {"overrun": "overrun", "exhausted": "used up", "soft": "past the soft limit"}
"""The gravest first."""


def gauges(run: Status | Tree, spent: Usage) -> Iterator[str]:
    """A line for each limited dimension, and one for the version if the budget has been changed."""
    usage = msgspec.to_builtins(spent)
    for dimension, limits in (run.budget or {}).items():
        used, soft, hard = round(usage[dimension], 4), limits.get("soft"), limits.get("hard")
        parts = [
            f"{used:,}" + ("" if hard is None else f" of {hard:,}") + (f" ({used / hard:.0%})" if hard else ""),
            None if soft is None else f"soft {soft:,}",
            next((words for kind, words in _CROSSINGS.items() if dimension in run.crossings.get(kind, [])), None),
        ]
        yield f"{dimension}: {', '.join(filter(None, parts))}"
    if (run.budget_version or 1) > 1:
        yield f"version {run.budget_version}"
