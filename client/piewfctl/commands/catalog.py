"""The `catalog` and `export` commands."""

import os
import shlex
import shutil
import sys
from argparse import Namespace
from pathlib import Path

from piewf_protocol.catalog import Catalog, FunctionEntry, ScriptEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetCatalog
from piewfctl.client import Client
from piewfctl.functions.call import command_name, find_entry, find_function, require_absent, usage
from piewfctl.functions.flags import Signature
from piewfctl.parameters import json_text
from piewfctl.system import write_atomically
from piewfctl.text import first_line, print_json, print_table, printable, tell


def catalog(options: Namespace) -> None:
    """List the functions, saved scripts, model aliases and roles, or describe one function or script."""
    found = _fetch_catalog(options)
    if options.function is not None:
        entry = find_entry(options.function, found)
        if options.json:
            return print_json(entry)
        return _print_script(entry) if isinstance(entry, ScriptEntry) else _print_function(entry)
    if options.json:
        return print_json(found)
    print("Functions")
    print_table([(each.name, first_line(each.description)) for each in found.functions], indent="  ")
    if found.scripts:
        print("\nSaved scripts")
        print_table([(each.name, first_line(each.description or each.file)) for each in found.scripts], indent="  ")
    if found.model_alias_entries:
        print("\nModel aliases")
        print_table([(each.name, each.kind, each.provenance) for each in found.model_alias_entries], indent="  ")
    if found.roles:
        print("\nRoles")
        print_table([(each.name, each.description or "") for each in found.roles], indent="  ")
    print("\n`piewfctl catalog NAME` describes a function or a script, and `piewfctl run NAME` runs it.", flush=True)
    for warning in found.warnings:
        tell(f"Warning: {warning}")
    return None


def _print_script(script: ScriptEntry) -> None:
    print(printable(f"{script.name}: {script.description or 'a saved script'}\n", keep="\n"))
    rows = [("Use", script.when_to_use), ("File", script.file), ("Run", f"piewfctl run {shlex.quote(script.name)}")]
    print_table([(name, text) for name, text in rows if text])


def _print_function(function: FunctionEntry) -> None:
    print(printable(f"{function.name}: {function.description}\n", keep="\n"))
    command = usage(f"piewfctl run {function.name}", Signature(function.input)).removeprefix("usage: ")
    print_table([("Extension", f"{function.headline} {function.version}"), ("File", function.file), ("Run", command)])
    for heading, schema in ("Input", function.input), ("Output", function.output):
        print(printable(f"\n{heading}\n{json_text(schema, indent=2)}", keep="\n"))


def export(options: Namespace) -> None:
    """Write a shell script that runs a registered function as a command of its own."""
    function = find_function(options.function, _fetch_catalog(options))
    output = None if options.output is None else Path(options.output).expanduser().absolute()
    command = command_name(function.name, options.name)
    path = output or Path.home() / ".local" / "bin" / command
    if path.is_dir():
        raise WorkflowError(Code.INVALID_REQUEST, f"{path} is a folder. Give --output the path of a file.")
    require_absent(path, force=options.force)

    # Without -P, Python would import from whatever folder the command is run in.
    words = shlex.join([sys.executable, "-P", "-m", "piewfctl", "run", f"--as={path.name}", function.name])
    script = f'#!/bin/sh\n# Made by `piewfctl export`.\nexec {words} "$@"\n'
    write_atomically(path, os.fsencode(script), executable=True)

    print(printable(f"Exported {function.name} as {path}"), flush=True)
    if (first := shutil.which(path.name)) is None:
        tell(f"Warning: {path.parent} is not on PATH. Add it there, or call the command by its path.")
    elif not path.samefile(first):
        tell(f"Warning: on PATH, {path.name} is {first}. Choose another --name, or call the command by its path.")
    if Path(function.file).is_relative_to(Path.cwd() / ".pi") and Path.cwd() != Path.home():
        tell("The function is this project's own, so the command works only here. `piewfctl bundle` frees it of that.")


def _fetch_catalog(options: Namespace) -> Catalog:
    with Client() as client:
        return client.call(GetCatalog(context=client.context(trusted=options.approve)))
