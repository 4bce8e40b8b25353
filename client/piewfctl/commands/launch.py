"""`run`, `check` and `wait`."""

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
        name=Path(file).stem or "workflow" if options.name is None else options.name,
        **script_parameters(file),
        args=read_json("--input", options.input),
        **launch_parameters(options, client),
    )
    set_going(client, request)


def wait(options: Namespace) -> None:
    with Client() as client:
        print_json(conclude(watch(client, options.run)))


def check(options: Namespace) -> int:
    file = options.file or options.script or ""
    with Client() as client:
        report = client.call(Check(**script_parameters(file), context=client.context(trusted=options.approve)))
    if options.json:
        print_json(report)
    else:
        for found in report.diagnostics:
            place = f"{file}:{found.line}" if found.line else file
            rule = f" [{found.rule}]" if found.severity == "error" else ""
            print(printable(f"{place}: {found.severity}: {found.message}{rule}"))
        if report.valid:
            print(printable(f"{file} is valid."))
    return 0 if report.valid else 1
