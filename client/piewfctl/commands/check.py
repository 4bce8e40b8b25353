"""The `check` command."""

import os
from argparse import Namespace

from piewf_protocol.methods import Check
from piewfctl.client import Client
from piewfctl.parameters import read_json, script_parameters
from piewfctl.text import print_json, printable


def check(options: Namespace) -> int:
    """Print a workflow's mistakes without running it. Return 1 if it is invalid."""
    file = options.file or options.script or ""
    with Client() as client:
        args, context = read_json("--input", options.input), client.context(trusted=options.approve)
        report = client.call(
            Check(**script_parameters(file), args=args, goal=options.goal, dialect=options.dialect, context=context)
        )
    if options.json:
        print_json(report)
    else:
        for found in report.diagnostics:
            place = (os.path.relpath(found.file) if found.file else file) + (f":{found.line}" if found.line else "")
            rule, fix = f" [{found.rule}]" if found.rule != "WARNING" else "", f" {found.fix}" if found.fix else ""
            print(printable(f"{place}: {found.severity}: {found.message}{fix}{rule}"))
        dialect = report.dialect and f"the {report.dialect} dialect"
        if report.valid:
            print(printable(f"{file} is valid{f', in {dialect}' if dialect else ''}."))
        elif dialect:
            print(printable(f"{file} was read in {dialect}."))
    return 0 if report.valid else 1
