"""Formats durations, money, counts and budgets for people, and strips terminal escape codes.

`formats.mjs` does the same for the Pi extension and the web page. Both must pass `tests/formats.json`.
"""

import json
import math
import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from piewf_protocol.budget import Threshold
from piewf_protocol.states import OperationStatus

_ESCAPE_CODE = re.compile(
    r"(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x00-\x1f\x7f-\x9f]*(?:\x07|\x1b\\|\x9c)"  # a title or a hyperlink
    r"|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[()][0-~]"  # a colour, a cursor move or a character set
)
CACHE_NOT_COUNTED = "not counting the cache"
"""Goes beside the `tokens` of a budget, which can be far fewer than a run is shown to have used."""
_CROSSING_LABELS = {"overrun": "overrun", "exhausted": "used up", "soft": "past the soft limit"}


class Gauge(NamedTuple):
    """How much of a budget's limit is used: of the hard limit if there is one, or else of the soft limit."""

    limit: float
    percent: int
    crossing: str | None
    """The worst crossing: `overrun` (past the hard limit), `exhausted` (stopped at it) or `soft`."""
    label: str | None


class Progress(NamedTuple):
    finished: int
    operations: int


def progress(tally: Mapping[OperationStatus, int]) -> Progress:
    """Count a tally's operations: those that have completed or failed, and all."""
    return Progress(tally.get("completed", 0) + tally.get("failed", 0), sum(tally.values()))


def gauge(used: float, limits: Mapping[Threshold, float], crossings: Container[str]) -> Gauge | None:
    """Measure one dimension of a budget. Return None if it has no limit."""
    if (limit := limits.get("hard", limits.get("soft"))) is None:
        return None
    crossing = next((each for each in _CROSSING_LABELS if each in crossings), None)
    return Gauge(limit, _round(used / limit * 100) if limit else 100, crossing, _CROSSING_LABELS.get(crossing or ""))


def strip_escapes(text: str) -> str:
    """Remove whole escape codes. Other control characters stay."""
    return _ESCAPE_CODE.sub("", text)


def duration(milliseconds: float) -> str:
    """Format a length of time, rounded down: `850ms`, `6.7s`, `1m 59s`."""
    if milliseconds < 1000:
        return f"{max(math.floor(milliseconds), 0)}ms"
    return f"{milliseconds // 100 / 10:.1f}s" if milliseconds < 60_000 else coarse_duration(milliseconds)


def coarse_duration(milliseconds: float) -> str:
    """Format a length of time, rounded down to seconds at the finest: `6s`, `1m 59s`, `2h 05m`, `1d 3h`."""
    minutes, seconds = divmod(max(int(milliseconds // 1000), 0), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours // 24}d {hours % 24}h" if hours >= 24 else f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def dollars(cost: float) -> str:
    """Format a cost, with four decimals below ten cents: `$1,234.50`, `$0.0138`."""
    digits = 4 if 0 < cost < 0.1 else 2
    return f"${_round(cost * 10**digits) / 10**digits:,.{digits}f}"


def compact(amount: int) -> str:
    """Abbreviate a count to about three digits: `950`, `12.9k`, `1.2M`."""
    if amount < 1000:
        return str(amount)
    scaled, unit = (amount / 1e3, "k") if amount < 999_500 else (amount / 1e6, "M")
    return f"{_round(scaled * 10) / 10 if scaled < 100 else _round(scaled):g}{unit}"


def count(amount: int, noun: str) -> str:
    """Format a count with its noun: `1 agent`, `1,200 agents`."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{amount:,} {noun if amount == 1 else plural}"


def cache_use(read: int, written: int, uncached: int, exact: bool = False) -> str:
    """Format the use of a prompt cache, or nothing if there was none: `81.9k read, 11.7k written, 87% hit rate`.

    The rate is the share of all input that was read from the cache, rounded down.
    """
    if not read + written:
        return ""
    show = "{:,}".format if exact else compact
    return f"{show(read)} read, {show(written)} written, {read * 100 // (read + written + uncached)}% hit rate"


def _round(number: float) -> int:
    """Round a half upward, as JavaScript does."""
    return math.floor(number + 0.5)


def context_text(context: object) -> str:
    """Format a checkpoint's context, one field a line. Text stays as it is, since JSON makes a diff unreadable."""
    if context is None or isinstance(context, str):
        return context or ""
    return "\n".join(_field_lines(context)) if isinstance(context, dict) or _has_lines(context) else _one_line(context)


def _field_lines(value: object, indent: str = "") -> Iterator[str]:
    if not isinstance(value, dict | list):
        yield from (indent + line for line in str(value).removesuffix("\n").split("\n"))
        return
    for name, each in value.items() if isinstance(value, dict) else enumerate(value, 1):
        if _has_lines(each):
            yield f"{indent}{name}:"
            yield from _field_lines(each, f"{indent}  ")
        else:
            yield f"{indent}{name}: {_one_line(each)}"


def _has_lines(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_lines, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and "\n" in value


def _one_line(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
