"""Words and numbers for a terminal."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from piewf_protocol.results import DryRun
from piewf_protocol.usage import Usage


def printable(text: str, keep: str = "") -> str:
    """Users' text stays text: an escape code or a control character in it must not reach a terminal."""
    if text.isprintable():
        return text
    return "".join(
        each if each in keep or not _is_control(each) else " " if each.isspace() else "\ufffd" for each in text
    )


def _is_control(character: str) -> bool:
    return character < " " or "\x7f" <= character <= "\x9f" or "\u2028" <= character <= "\u202e"


def tell(message: str) -> None:
    """For the person. Stdout is for the answer."""
    with suppress(BrokenPipeError):  # the exit status must still be the run's
        os.write(sys.stderr.fileno(), f"{printable(message, keep=os.linesep)}\n".encode(errors="replace"))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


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


def simulated(run: DryRun) -> str:
    """The totals, and then a line for each model."""
    kinds = [count(run.commands, "command"), count(run.questions, "question"), count(sum(run.agents.values()), "agent")]
    return "\n".join([", ".join(kinds), *(f"{agents:>5,}  {printable(model)}" for model, agents in run.agents.items())])
