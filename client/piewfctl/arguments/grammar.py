"""How a command is declared, and the options that several have."""

import argparse
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from typing import Self, cast

from piewf_protocol.base import QUEUE_NAME


class _Unheard:
    """Takes the declarations of a command that was not asked for, and keeps none."""

    def __getattr__(self, _: str) -> Callable[..., Self]:
        return lambda *_, **__: self


class Commands:
    def __init__(self, parser: ArgumentParser, *, required: bool = True, only: str | None = None) -> None:
        """To declare all the commands takes longer than most of them do, so one may be singled out."""
        self.summaries: dict[str, str] = {}
        self._only = only
        self._choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=required)

    def add(self, name: str, function: str | None, summary: str, epilog: str | None = None) -> ArgumentParser:
        if self._only not in (None, name):
            return cast(ArgumentParser, _Unheard())
        self.summaries[name] = summary
        parser: ArgumentParser = self._choices.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or a later flag could change what a script's abbreviation means
        )
        parser.set_defaults(command=function, parser=parser)
        return parser

    def __contains__(self, name: str) -> bool:
        return name in self._choices.choices

    def __getitem__(self, name: str) -> ArgumentParser:
        parser: ArgumentParser = self._choices.choices[name]
        return parser

    def add_for_run(self, name: str, function: str, summary: str, epilog: str | None = None) -> ArgumentParser:
        parser = self.add(name, function, summary, epilog)
        parser.add_argument("run", metavar="RUN", help="a run's ID, or the start of it")
        return parser


def add_script(parser: ArgumentParser, term: str, text: str) -> None:
    script = parser.add_mutually_exclusive_group(required=True)
    script.add_argument("file", metavar=term, nargs="?", help=text)
    script.add_argument("--script", metavar="FILE", help="the same as FILE")


def add_going(parser: ArgumentParser) -> None:
    parser.add_argument("--background", action="store_true", help="print the run's ID and return")
    parser.add_argument("--auto-approve", action="store_true", help="approve every checkpoint, and a raised budget")
    add_trust(parser)


def add_trust(parser: ArgumentParser) -> None:
    text = "use, or ignore, the project's own settings and extensions (default: as Pi has decided)"
    parser.add_argument("--approve", action=BooleanOptionalAction, help=text)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def queue(name: str) -> str:
    if not re.fullmatch(QUEUE_NAME, name):
        raise ArgumentTypeError("a queue's name has letters, digits and `_.-`, and starts with one of the first two")
    return name


def count(digits: str) -> int:
    if not digits.isdecimal() or int(digits) < 1:
        raise ArgumentTypeError("it must be a whole number, 1 or more")
    return int(digits)
