"""Words and numbers for a terminal."""

import os
import re
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from unicodedata import combining, east_asian_width

import msgspec

from piewf_protocol.results import Advice, DryRun
from piewf_protocol.usage import Usage

_NARROWEST = 12
_ESCAPE_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\)|\([0-~])")


def printable(text: str, keep: str = "") -> str:
    """Users' text stays text: an escape code or a control character in it must not reach a terminal."""
    if text.isprintable():
        return text
    return "".join(
        each if each in keep or not _is_control(each) else " " if each.isspace() else "\ufffd" for each in text
    )


def plain(line: str, keep: str = "") -> str:
    """For what a command printed, whose colours are no more than noise."""
    return printable(_ESCAPE_CODE.sub("", line), keep)


def _is_control(character: str) -> bool:
    return character < " " or "\x7f" <= character <= "\x9f" or "\u2028" <= character <= "\u202e"


def tell(message: str) -> None:
    """For the person. Stdout is for the answer."""
    with suppress(BrokenPipeError):  # the exit status must still be the run's
        os.write(sys.stderr.fileno(), f"{printable(message, keep=os.linesep)}\n".encode(errors="replace"))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_table(rows: Sequence[Sequence[str]], indent: str = "", spare: Sequence[str] = ()) -> None:
    """`spare` are the headings of the columns that a narrow terminal does without, in the order in which they go."""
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
    """The first and last columns are never cut, since they hold what people copy. The terminal wraps the last."""
    for heading in spare:
        if sum(_width(column) + 2 for column in columns) - 2 > room:
            columns = [column for column in columns if column[0] != heading]
    widths = [_width(column) for column in columns]
    room -= min(widths[-1], _NARROWEST) + 2 * len(widths[:-1])
    while sum(widths[:-1]) > room and (widest := max(widths[1:-1], default=0)) > _NARROWEST:
        widths[widths.index(widest, 1)] -= 1
    return [[clipped(cell, width) for cell in column] for column, width in zip(columns, widths, strict=True)]


def cells(text: str) -> int:
    """How wide a terminal draws it."""
    if text.isascii():
        return len(text)
    return sum(0 if combining(each) else 2 if east_asian_width(each) in "WF" else 1 for each in text)


def clipped(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    text = text[:width]
    while cells(text) >= width:
        text = text[:-1]
    return f"{text}…"


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def local_time(milliseconds: int, *, seconds: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M" + ":%S" * seconds, time.localtime(milliseconds / 1000))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours}h" if days else f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"


def dollars(cost: float) -> str:
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


def spending(tokens: int, cost: float) -> str:
    return f"{count(tokens, 'token')}, {dollars(cost)}"


def totals(usage: Usage) -> str:
    if not usage.agent_launches:
        return duration(usage.duration_ms)
    agents = count(usage.agent_launches, "agent")
    return f"{duration(usage.duration_ms)}, {agents}, {spending(usage.tokens, usage.cost_usd)}"


def advised(advice: Sequence[Advice], besides: str) -> list[str]:
    """`besides` is a message that is shown too, and may end with one of the commands."""
    return [f"{each.purpose}: {each.command}" for each in advice if not besides.endswith(each.command)]


def simulated(run: DryRun) -> str:
    """The totals, and then a line for each model."""
    kinds = [count(run.commands, "command"), count(run.questions, "question"), count(sum(run.agents.values()), "agent")]
    return "\n".join([", ".join(kinds), *(f"{agents:>5,}  {printable(model)}" for model, agents in run.agents.items())])
