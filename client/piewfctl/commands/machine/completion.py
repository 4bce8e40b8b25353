"""`completion`: a shell's script, made from the grammar, and the run IDs that it asks for."""

import os
import shlex
from argparse import ArgumentParser, Namespace, _SubParsersAction
from contextlib import suppress

from piewf_protocol import locations
from piewfctl.arguments import build


def completion(options: Namespace) -> None:
    if options.runs:
        return _print_runs()
    import shtab  # not for each press of Tab

    parser, _ = build()
    runs = shtab.cmd(f"{shlex.quote(parser.prog)} completion --runs")
    _mark(parser, {"RUN": runs, "FILE": shtab.FILE, "DIR": shtab.DIRECTORY})
    return print(shtab.complete(parser, options.shell))


def _mark(parser: ArgumentParser, completers: dict[str, object]) -> None:
    """An argument is completed as the first of its metavar's alternatives that we know."""
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for command in action.choices.values():
                _mark(command, completers)
        elif terms := [term for term in str(action.metavar).split("|") if term in completers]:
            vars(action)["complete"] = completers[terms[0]]


def _print_runs() -> None:
    """From the store's folders, since Tab must start no daemon."""
    with suppress(OSError):
        for run in locations.store_home(os.environ).glob("projects/*/sessions/*/runs/*"):
            if run.name[:8].isascii() and run.name[:8].isalnum():  # a shell expands what it is given
                print(run.name[:8])
