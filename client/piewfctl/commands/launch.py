"""`run`, `check` and `wait`."""

import os
from argparse import Namespace
from pathlib import Path

from piewf_protocol.methods import Check, Launch
from piewfctl.client import Client
from piewfctl.following import conclude, set_going, watch
from piewfctl.parameters import launch_parameters, read_json, script_parameters
from piewfctl.text import print_json, printable


def run(options: Namespace) -> None:
    with Client() as client:
        if options.words is None:
            return _run_script(client, options)
        from piewfctl.functions.calling import function_or_file, run_function

        if function := function_or_file(client, options):
            return run_function(client, function, options)
        return _run_script(client, options.parser.parse_args([options.file, *options.words], options))


def _run_script(client: Client, options: Namespace) -> None:
    file = options.file or options.script or ""
    request = Launch(
        name=_name_of(Path(file)) if options.name is None else options.name,
        **script_parameters(file),
        args=read_json("--input", options.input),
        goal=options.goal,
        **launch_parameters(options, client),
    )
    set_going(client, request)


def _name_of(file: Path) -> str:
    """Every one of Fabro's workflows is a `workflow.toml` in a folder of its own."""
    is_generic = file.name in ("workflow.toml", "workflow.fabro")
    return (file.absolute().parent.name if is_generic else file.stem) or "workflow"


def wait(options: Namespace) -> None:
    with Client() as client:
        print_json(conclude(watch(client, options.run)))


def check(options: Namespace) -> int:
    file = options.file or options.script or ""
    with Client() as client:
        args, context = read_json("--input", options.input), client.context(trusted=options.approve)
        report = client.call(Check(**script_parameters(file), args=args, goal=options.goal, context=context))
    if options.json:
        print_json(report)
    else:
        for found in report.diagnostics:
            place = (os.path.relpath(found.file) if found.file else file) + (f":{found.line}" if found.line else "")
            rule, fix = f" [{found.rule}]" if found.rule != "WARNING" else "", f" {found.fix}" if found.fix else ""
            print(printable(f"{place}: {found.severity}: {found.message}{fix}{rule}"))
        if report.valid:
            print(printable(f"{file} is valid."))
    return 0 if report.valid else 1
