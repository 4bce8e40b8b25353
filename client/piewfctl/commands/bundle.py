"""The `bundle` command, and `run-bundle`, which a bundle's launcher script calls."""

import os
import shlex
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from datetime import UTC, datetime
from pathlib import Path

from piewf_protocol import __version__
from piewf_protocol.catalog import FunctionEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetCatalog
from piewf_protocol.versions import PI_VERSION
from piewfctl import questions
from piewfctl.arguments import parse
from piewfctl.bundles.build import make_bundle
from piewfctl.bundles.load import STATE, Manifest, State, check_requirements, load_bundle, read_manifest, write_json
from piewfctl.client import Client
from piewfctl.functions.call import launch_function, print_help, read_input, wants_help
from piewfctl.functions.flags import trust_flag
from piewfctl.pi.install import Pi
from piewfctl.runtime.install import install
from piewfctl.text import print_table, printable, tell


def bundle(options: Namespace) -> None:
    """Build a bundle, and print what it contains and requires."""
    with Client() as client:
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


def run_bundle(arguments: Namespace) -> None:
    """Run a bundle's function, print its help, or set the bundle up, as the launcher's arguments ask."""
    folder = Path(arguments.folder).resolve()
    manifest = read_manifest(folder)
    if arguments.words[:1] == ["setup"]:
        return _set_up(folder, manifest, arguments.words[1:])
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
    with Client() as client:
        function = _load_and_check(client, folder, manifest, trust_flag(options.words, None))
        return launch_function(client, function, values, options)


def _set_up(folder: Path, manifest: Manifest, words: list[str]) -> None:
    parser = ArgumentParser(printable(f"{manifest.command} setup"), allow_abbrev=False)
    parser.description = "Check that this machine has what the bundle needs."
    parser.add_argument("--yes", action="store_true", help="if there is no Pi, install a private one without asking")
    parser.add_argument("--approve", action=BooleanOptionalAction, help="use, or ignore, this project's own settings")
    options = parser.parse_args(words)
    _require_pi(approved=options.yes)
    with Client() as client:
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
        if not approved and questions.can_ask():
            print(f"There is no Pi. Install Pi {PI_VERSION} privately? [y/N] ", end="", file=sys.stderr, flush=True)
            approved = sys.stdin.readline().strip().lower() in ("y", "yes")
        if not approved:
            raise WorkflowError(error.code, f"{error.failure.message} `setup --yes` does the first.") from None
        install(os.environ, tell)


def _load_and_check(client: Client, folder: Path, manifest: Manifest, trusted: bool | None) -> FunctionEntry:
    installed = client.call(GetCatalog(context=client.context(trusted=trusted)))
    function = load_bundle(client, folder, manifest, installed, trusted=trusted)
    check_requirements(client, manifest, trusted=trusted)
    return function
