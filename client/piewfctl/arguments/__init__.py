"""Parses the command line. Each command names its handler as a string, so only the chosen one is imported."""

import argparse
import re
from argparse import Action, ArgumentParser, Namespace

from piewf_protocol import __version__
from piewfctl.arguments import declarations
from piewfctl.arguments.declarations import Commands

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
    "to start a run": declarations.declare_start,
    "to look at runs": declarations.declare_read,
    "in a browser": declarations.declare_browser,
    "to act on a run": declarations.declare_control,
    "for registered functions": declarations.declare_functions,
    "for this machine": declarations.declare_machine,
}
_FUNCTION_NAME = re.compile(r"[A-Za-z_$][\w$-]*", re.ASCII)  # A hyphen may be a mistake for camelCase.


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    """Hides argparse's flat list of commands, because the epilog lists them under headings."""

    def add_argument(self, action: Action) -> None:
        if action.nargs != argparse.PARSER:
            super().add_argument(action)


def parse(words: list[str]) -> Namespace:
    """Parse the arguments. Those after a function's name depend on its schema, so they are left in `words`."""
    if not words:
        parser, _ = build_parser()
        parser.exit(2, parser.format_help())
    if words[0] == "help":
        words = [*words[1:], "--help"]
    if words[:1] == ["export"] and "--bundle" in words:
        words = ["bundle", *(word for word in words[1:] if word != "--bundle")]
    name = "".join(words[:1])
    parser, commands = build_parser(needed=name)
    if name not in commands.summaries and not name.startswith("-"):
        from difflib import get_close_matches  # It is needed only after a typo.

        if closest := get_close_matches(name, commands.summaries):
            parser.error(f"{name!r} is not a command. Did you mean {closest[0]}?")
    end = _end_of_name(words, commands)
    options, unknown = parser.parse_known_args(words[:end], Namespace(words=None if end is None else words[end:]))
    if "worktrees" in options and not any(word.startswith("-") for word in unknown):
        options.worktrees = [*options.worktrees, *map(declarations.worktree_name, unknown)]  # those after an option
    elif unknown:  # argparse would show the top-level usage, which lists none of the command's flags.
        options.parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return options


def launcher_options(run: ArgumentParser) -> list[Action]:
    """Return the options of `run` that may also come after a function's name."""
    return [
        each for each in run._actions if each.option_strings and each.dest not in ("script", "alias", "goal", "dialect")
    ]


def _end_of_name(words: list[str], commands: Commands) -> int | None:
    """Return the index just after the function's name or the bundle's folder, or None if there is neither."""
    if words[:1] == ["run-bundle"]:
        return 2
    if words[:1] != ["run"]:
        return None
    with_value = {
        option for action in commands["run"]._actions if action.nargs is None for option in action.option_strings
    }
    for index, word in enumerate(words[1:], 1):
        if not word.startswith("-") and words[index - 1] not in with_value:
            return index + 1 if _FUNCTION_NAME.fullmatch(word) else None
    return None


def build_parser(needed: str | None = None) -> tuple[ArgumentParser, Commands]:
    """Build the parser. With `needed`, stop after that command's group, since each parser adds to start-up time."""
    parser = ArgumentParser(
        description="Run multi-agent Pi workflows through the piewfd daemon.",
        formatter_class=_HelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"piewfctl {__version__}")
    commands, sections = Commands(parser), []
    for heading, declare in _GROUPS.items():
        before = len(commands.summaries)
        declare(commands)
        rows = [f"  {name:12}{summary}\n" for name, summary in list(commands.summaries.items())[before:]]
        sections.append(f"{heading}:\n{''.join(rows)}")
        if needed in commands.summaries:
            break
    parser.epilog = "\n".join([*sections, _EPILOG])
    return parser, commands
