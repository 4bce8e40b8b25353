"""`run`, `check` and `wait`."""

import json
import os
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Check, Launch
from piewfctl.client import Client
from piewfctl.following import attend, conclude, watch
from piewfctl.text import print_json, printable


def run(options: Namespace) -> None:
    file = options.file or options.script or ""
    with Client() as client:
        request = Launch(
            name=Path(file).stem or "workflow" if options.name is None else options.name,
            **script_parameters(file),
            args=read_json("--input", options.input),
            concurrency=options.concurrency,
            foreground=not options.background,
            wait=False,
            context=client.context(trusted=options.approve),
        )
        if options.background:
            print(client.call(request).run_id)
        else:
            print_json(conclude(attend(client, request)))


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


def script_parameters(file: str) -> dict[str, Json]:
    """The daemon reads a file itself. A pipe, such as /dev/stdin, is open only to us."""
    if not file.startswith(("/dev/", "/proc/")):
        return {"script_path": file}
    return {"script": Path(file).read_text(encoding="utf-8", errors="surrogateescape")}


def read_json(flag: str, given: str | None) -> Json:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"JSON has no {constant}")

    if given is None:
        return None
    from_file = given.startswith("@")
    try:
        return json.loads(
            Path(given[1:]).expanduser().read_bytes() if from_file else os.fsencode(given), parse_constant=refuse
        )
    except (ValueError, RecursionError) as error:
        advice = "" if from_file else f""" Write it as {flag} '{{"key": "value"}}', or give a file as {flag} @FILE."""
        raise WorkflowError(
            Code.INVALID_METADATA, f"{given if from_file else flag} is not JSON: {error}.{advice}"
        ) from None
