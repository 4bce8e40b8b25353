"""Prints messages, tables and JSON for the terminal, and formats a run's totals, budget and advice."""

import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from piewf_protocol.budget import Accounting, Usage, used
from piewf_protocol.formats import CACHE_NOT_COUNTED, cache_use, count, dollars, duration, gauge, strip_escapes
from piewf_protocol.results import Advice, DryRun, Status, WorktreeSummary
from piewf_protocol.tree import Tree

_NARROWEST = 12


def printable(text: str, keep: str = "") -> str:
    """Replace control characters other than those in `keep`, so that users' text cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(
        each if each in keep or not _is_control(each) else " " if each.isspace() else "\ufffd" for each in text
    )


def plain(line: str, keep: str = "") -> str:
    """Make a command's output printable, removing its colours and other escape codes whole."""
    return printable(strip_escapes(line), keep)


def _is_control(character: str) -> bool:
    return character < " " or "\x7f" <= character <= "\x9f" or "\u2028" <= character <= "\u202e"


def tell(message: str) -> None:
    """Print a message on stderr, which leaves stdout to the command's result."""
    with suppress(BrokenPipeError):  # A closed stderr must not change the exit status.
        os.write(sys.stderr.fileno(), f"{printable(message, keep=os.linesep)}\n".encode(errors="replace"))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_table(rows: Sequence[Sequence[str]], indent: str = "", spare: Sequence[str] = ()) -> None:
    """Print aligned columns. If the terminal is too narrow, drop the columns headed `spare`, in that order."""
    columns = [[printable(cell) for cell in column] for column in zip(*rows, strict=True)]
    if columns and sys.stdout.isatty():
        columns = _fitted(columns, shutil.get_terminal_size().columns - len(indent), spare)
    for row in zip(*map(_padded, columns), strict=True):
        print(indent + "  ".join(row).rstrip())


def _padded(column: list[str]) -> list[str]:
    width = _width(column)
    return [cell + " " * (width - cells(cell)) for cell in column]


def _width(column: list[str]) -> int:
    return max(map(cells, column))


def _fitted(columns: list[list[str]], room: int, spare: Sequence[str]) -> list[list[str]]:
    """Drop and cut columns to fit the room. The first and the last are never cut, since people copy from them."""
    for heading in spare:
        if sum(_width(column) + 2 for column in columns) - 2 > room:
            columns = [column for column in columns if column[0] != heading]
    widths = [_width(column) for column in columns]
    room -= min(widths[-1], _NARROWEST) + 2 * len(widths[:-1])
    while sum(widths[:-1]) > room and (widest := max(widths[1:-1], default=0)) > _NARROWEST:
        widths[widths.index(widest, 1)] -= 1
    return [[clipped(cell, width) for cell in column] for column, width in zip(columns, widths, strict=True)]


def cells(text: str) -> int:
    """Return how many columns a terminal needs for the text."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # rich is slow to import

    return cell_len(text)


def clipped(text: str, width: int) -> str:
    """Cut the text to that many columns, ending it with an ellipsis if it was longer."""
    if cells(text) <= width:
        return text
    from rich.cells import set_cell_size

    return f"{set_cell_size(text, width - 1)}…"


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def local_time(milliseconds: int, *, seconds: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if seconds else "%Y-%m-%d %H:%M", time.localtime(milliseconds / 1000))


def spending(spent: Accounting | Usage) -> str:
    return f"{count(spent.new_tokens, 'token')}, {dollars(spent.cost_usd if isinstance(spent, Usage) else spent.cost)}"


def cache_figures(spent: Accounting | Usage) -> str:
    """Format cache reads, cache writes and the hit rate, or nothing if the cache was not used."""
    return cache_use(cache.read, cache.write, cache.uncached, exact=True) if (cache := spent.cache) else ""


def totals(usage: Usage, *, with_cache: bool = False) -> str:
    """Summarise a run's usage: its time and, if it ran agents, their number, tokens and cost."""
    if not usage.agent_launches:
        return duration(usage.duration_ms)
    cache = f" (cache: {cache_figures(usage)})" if with_cache and usage.cache else ""
    return f"{duration(usage.duration_ms)}, {count(usage.agent_launches, 'agent')}, {spending(usage)}{cache}"


def advised(advice: Sequence[Advice], besides: str) -> list[str]:
    """Format each piece of advice, except the command `besides`, which a message has shown already."""
    return [f"{each.purpose}: {each.command}" for each in advice if each.command != besides]


def with_work(worktrees: Sequence[WorktreeSummary]) -> list[WorktreeSummary]:
    """Leave out the worktrees that changed nothing, and those that only fed a graph's main one."""
    return [each for each in worktrees if each.landed or (each.changed and (each.landable or each.dropped))]


def worktree_lines(worktrees: Sequence[WorktreeSummary], most: int = 10) -> list[str]:
    """Say what has become of each worktree. If there are too many, those whose last command failed come first."""
    if len(worktrees) > most:
        worktrees = sorted(worktrees, key=lambda each: (not _has_failed(each), not each.landed))
    lines = [printable(f"@{each.name}: {each.text}") for each in worktrees[:most]]
    if rest := worktrees[most:]:
        failed, landed = sum(map(_has_failed, rest)), sum(bool(each.landed) for each in rest)
        counts = "".join(f", {number:,} {what}" for number, what in ((failed, "failed"), (landed, "landed")) if number)
        lines.append(f"and {len(rest):,} more{counts}; `piewfctl status RUN --json` shows them all")
    return lines


def _has_failed(worktree: WorktreeSummary) -> bool:
    return worktree.landable and bool(worktree.last_command and worktree.last_command.exit_code != 0)


def simulated(run: DryRun) -> str:
    """Format what a dry run simulated: the totals, and then a line for each model."""
    kinds = [count(run.commands, "command"), count(run.questions, "question"), count(sum(run.agents.values()), "agent")]
    return "\n".join([", ".join(kinds), *(f"{agents:>5,}  {printable(model)}" for model, agents in run.agents.items())])


def budget_lines(run: Status | Tree, usage: Usage) -> Iterator[str]:
    """Yield a line for each limited dimension of the budget, and one for its version if it has been changed."""
    for dimension, limits in (run.budget or {}).items():
        amount = round(used(usage, dimension), 4)
        if measured := gauge(amount, limits, [kind for kind, crossed in run.crossings.items() if dimension in crossed]):
            share = f" of {measured.limit:,} ({measured.percent}%)" if "hard" in limits else ""
            soft = f"soft {limits['soft']:,}" if "soft" in limits else None
            note = CACHE_NOT_COUNTED if dimension == "tokens" and usage.cache else None
            yield ", ".join(filter(None, [f"{dimension}: {amount:,}{share}", note, soft, measured.label]))
    if (run.budget_version or 1) > 1:
        yield f"version {run.budget_version}"
