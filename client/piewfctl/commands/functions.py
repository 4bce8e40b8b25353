"""The commands for registered functions: `catalog`, `export`, `bundle`, and `run-bundle` for a bundle's launcher."""

import os
import shlex
import shutil
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from datetime import UTC, datetime
from pathlib import Path

from piewf_protocol import __version__
from piewf_protocol.catalog import FunctionEntry, ScriptEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetCatalog
from piewf_protocol.versions import PI_VERSION
from piewfctl.arguments import parse
from piewfctl.bundles.build import make_bundle
from piewfctl.bundles.load import STATE, Manifest, State, check_requirements, load_bundle, read_manifest, write_json
from piewfctl.client import Client
from piewfctl.foreground import can_ask
from piewfctl.functions.call import find_entry, find_function, launch_function, print_help, read_input, wants_help
from piewfctl.functions.flags import Signature, command_name, trust_flag, usage
from piewfctl.parameters import json_text
from piewfctl.pi.install import Pi
from piewfctl.pi.runtime import install
from piewfctl.system import require_absent, write_atomically
from piewfctl.text import first_line, print_json, print_table, printable, tell


def catalog(client: Client, options: Namespace) -> None:
    """List the functions, saved scripts, model aliases and roles, or describe one function or script."""
    found = client.call(GetCatalog(context=client.context(trusted=options.approve)))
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


def export(client: Client, options: Namespace) -> None:
    """Write a shell script that runs a registered function as a command of its own."""
    function = find_function(options.function, client.call(GetCatalog(context=client.context(trusted=options.approve))))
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
        tell("This project defines the function, so the command works only here. `piewfctl bundle` makes it portable.")


def bundle(client: Client, options: Namespace) -> None:
    """Build a bundle, and print what it contains and requires."""
    folder, manifest = make_bundle(client, options)
    print(printable(f"Bundled {manifest.workflow.name} in {folder}"))
    needs, payload = manifest.requirements, manifest.payload
    contents = {
        "Inlined": manifest.dependencies,
        "Roles": needs.roles,
        "Aliases": [f"{name} → {target}" for name, target in manifest.alias_targets.items()],
        "Copied": [*payload.extensions, *payload.skills, *payload.static, *payload.dependencies],
        "Requires": [*needs.aliases, *needs.tools, *needs.commands, *(f"${name}" for name in needs.environment)],
    }
    print_table([(heading, ", ".join(names)) for heading, names in contents.items() if names], indent="  ")
    print(f"Copy that folder to a machine with piewfd, and run `./{manifest.command} setup` in it.")


def run_bundle(client: Client, arguments: Namespace) -> None:
    """Run a bundle's function, print its help, or set the bundle up, as the launcher's arguments ask."""
    folder = Path(arguments.folder).resolve()
    manifest = read_manifest(folder)
    if arguments.words[:1] == ["setup"]:
        return _set_up(client, folder, manifest, arguments.words[1:])
    workflow = manifest.workflow
    options = parse(["run", f"--as={manifest.command}", workflow.name, *arguments.words])
    if options.words is None:
        raise WorkflowError(Code.CONFIG_ERROR, f"In the bundle's manifest, {workflow.name!r} is not a function's name.")
    described = FunctionEntry(workflow.name, "", "", workflow.description, workflow.input, workflow.output, "")
    if wants_help(options):
        print_help(described, options)
        return print(f"\nRun `{printable(manifest.command)} setup` once on each machine.")
    if not (folder / STATE).exists():
        command = shlex.quote(str(folder / manifest.command))
        raise WorkflowError(Code.CONFIG_ERROR, f"The bundle has not been set up. Run: {command} setup")
    values = read_input(described, options)
    function = _load_and_check(client, folder, manifest, trust_flag(options.words, None))
    return launch_function(client, function, values, options)


def _set_up(client: Client, folder: Path, manifest: Manifest, words: list[str]) -> None:
    parser = ArgumentParser(printable(f"{manifest.command} setup"), allow_abbrev=False)
    parser.description = "Check that this machine has what the bundle needs."
    parser.add_argument("--yes", action="store_true", help="if there is no Pi, install a private one without asking")
    parser.add_argument("--approve", action=BooleanOptionalAction, help="use, or ignore, this project's own settings")
    options = parser.parse_args(words)
    _require_pi(approved=options.yes)
    _load_and_check(client, folder, manifest, options.approve)
    pi, now = Pi(os.environ).version(), datetime.now(UTC).isoformat(timespec="seconds")
    write_json(folder / STATE, State(manifest.format, manifest.version, pi, __version__, now))
    print(printable(f"{manifest.command} is ready, on Pi {pi} and piewfd {__version__}."))


def _require_pi(*, approved: bool) -> None:
    """Make sure that there is a Pi, installing a private one if the user agrees."""
    try:
        Pi(os.environ)
    except WorkflowError as error:
        if os.environ.get("PIEWF_PI"):  # It would take precedence over a newly installed Pi.
            raise
        if not approved and can_ask():
            print(f"There is no Pi. Install Pi {PI_VERSION} privately? [y/N] ", end="", file=sys.stderr, flush=True)
            approved = sys.stdin.readline().strip().lower() in ("y", "yes")
        if not approved:
            raise WorkflowError(
                error.code, f"{error.failure.message} `setup --yes` installs the runtime for you."
            ) from None
        install(os.environ, tell)


def _load_and_check(client: Client, folder: Path, manifest: Manifest, trusted: bool | None) -> FunctionEntry:
    installed = client.call(GetCatalog(context=client.context(trusted=trusted)))
    function = load_bundle(client, folder, manifest, installed, trusted=trusted)
    check_requirements(client, manifest, trusted=trusted)
    return function
