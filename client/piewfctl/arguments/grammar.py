"""Helpers for declaring commands, and the options and argument types that several commands share."""

import argparse
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction

from piewf_protocol.base import QUEUE_NAME


class Commands:
    """The subcommands of a parser."""

    def __init__(self, parser: ArgumentParser, *, required: bool = True) -> None:
        self.summaries: dict[str, str] = {}
        self._subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=required)

    def add(self, name: str, handler: str | None, summary: str, epilog: str | None = None) -> ArgumentParser:
        """Add a command. `handler` is `module:function` under `piewfctl.commands`, or None if it has subcommands."""
        self.summaries[name] = summary
        parser: ArgumentParser = self._subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # Otherwise a new flag could change what an abbreviation in a script means.
        )
        parser.set_defaults(command=handler, parser=parser)
        return parser

    def __getitem__(self, name: str) -> ArgumentParser:
        parser: ArgumentParser = self._subparsers.choices[name]
        return parser

    def add_for_run(self, name: str, handler: str, summary: str, epilog: str | None = None) -> ArgumentParser:
        """Add a command whose first argument is a run's ID."""
        parser = self.add(name, handler, summary, epilog)
        parser.add_argument("run", metavar="RUN", help="a run's ID, or the start of it")
        return parser


def add_script(parser: ArgumentParser, term: str, text: str) -> None:
    """Add the workflow's file, which may be given as a positional argument or as `--script`."""
    script = parser.add_mutually_exclusive_group(required=True)
    script.add_argument("file", metavar=term, nargs="?", help=text)
    script.add_argument("--script", metavar="FILE", help="the same as FILE")


def add_start_options(parser: ArgumentParser) -> None:
    parser.add_argument("--background", action="store_true", help="print the run's ID and return")
    parser.add_argument("--auto-approve", action="store_true", help="approve every checkpoint, and a raised budget")
    add_trust(parser)


def add_trust(parser: ArgumentParser) -> None:
    """Add `--approve` and `--no-approve`, which decide whether the project is trusted."""
    text = "use, or ignore, the project's own settings and extensions (default: as Pi has decided)"
    parser.add_argument("--approve", action=BooleanOptionalAction, help=text)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def queue_name(name: str) -> str:
    if not re.fullmatch(QUEUE_NAME, name):
        raise ArgumentTypeError("a queue's name has letters, digits and `_.-`, and starts with one of the first two")
    return name


def positive_int(digits: str) -> int:
    if not digits.isdecimal() or int(digits) < 1:
        raise ArgumentTypeError("it must be a whole number, 1 or more")
    return int(digits)
