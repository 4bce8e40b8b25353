"""The `completion` command, which prints a shell's completion script, or the run IDs that the script asks for."""

import os
import shlex
from argparse import ArgumentParser, Namespace, _SubParsersAction
from contextlib import suppress

from piewf_protocol import locations
from piewfctl.arguments import build_parser
from piewfctl.client import Client


def completion(client: Client, options: Namespace) -> None:
    if options.runs:
        return _print_runs()
    import shtab  # It is not needed for `--runs`, which runs on each press of Tab.

    parser, _ = build_parser()
    runs = shtab.cmd(f"{shlex.quote(parser.prog)} completion --runs")
    _attach_completers(parser, {"RUN": runs, "FILE": shtab.FILE, "DIR": shtab.DIRECTORY})
    return print(shtab.complete(parser, options.shell))


def _attach_completers(parser: ArgumentParser, completers: dict[str, object]) -> None:
    """Give each argument the completer of the first alternative in its metavar that has one."""
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for command in action.choices.values():
                _attach_completers(command, completers)
        elif terms := [term for term in str(action.metavar).split("|") if term in completers]:
            vars(action)["complete"] = completers[terms[0]]


def _print_runs() -> None:
    """Print run IDs from the store's folder names, because pressing Tab must not start a daemon."""
    with suppress(OSError):
        for run in locations.store_home(os.environ).glob("projects/*/sessions/*/runs/*"):
            if run.name[:8].isascii() and run.name[:8].isalnum():  # A shell would expand other characters.
                print(run.name[:8])
