"""The command line's grammar. A command names its function, whose module is imported only if it is chosen."""

import argparse
import re
from argparse import Action, ArgumentParser, Namespace

from piewf_protocol import __version__
from piewfctl.arguments import control, functions, machine, read, start, trajectory
from piewfctl.arguments.grammar import Commands

_EPILOG = """\
RUN is a run's ID, or any prefix of it that no other run has.
A command starts the daemon if none is running. Exit status: 0 for success,
1 for a failure (stderr then has a line that starts with its code), 2 for bad usage.

environment:
  PIEWF_HOME     where runs are kept (default ~/.pi/workflows)
  PIEWF_SOCKET   the daemon's socket (default under $XDG_RUNTIME_DIR/piewf)
  PIEWF_PI       the Pi to run agents in (default `pi` on PATH, else the installed runtime)
"""

_GROUPS = {
    "to start a run": start,
    "to look at runs": read,
    "in a browser": trajectory,
    "to act on a run": control,
    "for registered functions": functions,
    "for this machine": machine,
}
_FUNCTION_NAME = re.compile(r"[A-Za-z_$][\w$-]*", re.ASCII)  # a hyphen may be a slip for camelCase


class _WithoutCommands(argparse.RawDescriptionHelpFormatter):
    """argparse has one list for them all, so the epilog lists them instead, under headings."""

    def add_argument(self, action: Action) -> None:
        if action.nargs != argparse.PARSER:
            super().add_argument(action)


def parse(words: list[str]) -> Namespace:
    """What follows a function's name has a grammar that only its schema knows, and is left in `words`."""
    if not words:
        parser, _ = build()
        parser.exit(2, parser.format_help())
    if words[0] == "help":
        words = [*words[1:], "--help"]
    if words[:1] == ["export"] and "--bundle" in words:
        words = ["bundle", *(word for word in words[1:] if word != "--bundle")]
    parser, commands = build(only=(name := "".join(words[:1])))
    if name not in commands:
        parser, commands = build()
        if meant := _probably_meant(name, commands):
            parser.error(f"{name!r} is no command. Did you mean {meant}?")
    end = _end_of_name(words, commands)
    options, unknown = parser.parse_known_args(words[:end], Namespace(words=None if end is None else words[end:]))
    if unknown:  # argparse would show the usage of `piewfctl` itself, which lists none of the command's flags
        options.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return options


def _probably_meant(name: str, commands: Commands) -> str | None:
    from difflib import get_close_matches  # not for a command that is spelled right

    return None if name.startswith("-") else next(iter(get_close_matches(name, commands.summaries)), None)


def launcher_options(run: ArgumentParser) -> list[Action]:
    """Those of `run` that may follow a function's name."""
    return [
        each for each in run._actions if each.option_strings and each.dest not in ("script", "alias", "goal", "dialect")
    ]


def _end_of_name(words: list[str], commands: Commands) -> int | None:
    if words[:1] == ["run-bundle"]:
        return 2
    if words[:1] != ["run"]:
        return None
    valued = {option for action in commands["run"]._actions if action.nargs is None for option in action.option_strings}
    for index, word in enumerate(words[1:], 1):
        if not word.startswith("-") and words[index - 1] not in valued:
            return index + 1 if _FUNCTION_NAME.fullmatch(word) else None
    return None


def build(only: str | None = None) -> tuple[ArgumentParser, Commands]:
    parser = ArgumentParser(
        description="Run multi-agent Pi workflows through the piewfd daemon.",
        formatter_class=_WithoutCommands,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"piewfctl {__version__}")
    commands, sections = Commands(parser, only=only), []
    for heading, group in _GROUPS.items():
        before = len(commands.summaries)
        group.declare(commands)
        rows = [f"  {name:12}{summary}\n" for name, summary in list(commands.summaries.items())[before:]]
        sections.append(f"{heading}:\n{''.join(rows)}")
    parser.epilog = "\n".join([*sections, _EPILOG])
    return parser, commands
