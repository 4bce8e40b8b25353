"""Reads, loads and checks a bundle. Its JSON files have the fields that pi-extensible-workflows writes."""

import os
import shutil
from pathlib import Path

import msgspec

from piewf_protocol import __version__
from piewf_protocol.base import Json, Message
from piewf_protocol.catalog import Catalog, FunctionEntry, Problem
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Check, GetCatalog
from piewf_protocol.versions import is_older
from piewfctl.client import Client
from piewfctl.parameters import json_text

FORMAT, VERSION = "pi-extensible-workflows-bundle", 2
MANIFEST, STATE, PAYLOAD = "manifest.json", "bundle-state.json", "payload"
ENGINE = "piewfd"


class Workflow(Message, frozen=True):
    """The function that the bundle runs."""

    name: str
    description: str
    input: dict[str, Json]
    output: dict[str, Json]


class Requirements(Message, frozen=True, omit_defaults=False):
    """What the machine that runs the bundle must provide."""

    roles: list[str] = []
    aliases: list[str] = []
    tools: list[str] = []
    commands: list[str] = []
    environment: list[str] = []


class Payload(Message, frozen=True):
    """The names of the extra files and folders that were copied into the bundle."""

    extensions: list[str] = []
    skills: list[str] = []
    static: list[str] = []
    dependencies: list[str] = []


class Manifest(Message, frozen=True, omit_defaults=False):
    format: str
    version: int
    command: str
    workflow: Workflow
    runtime: dict[str, str]
    """The oldest Pi and piewfd that can run it."""
    requirements: Requirements = Requirements()
    alias_targets: dict[str, str] = {}
    source: dict[str, str] = {}
    bundler: dict[str, str] = {}
    dependencies: list[str] = []
    """The packages that are inlined."""
    payload: Payload = Payload()


class State(Message, frozen=True):
    """The record that `setup` leaves once it has checked this machine."""

    format: str
    version: int
    pi: str
    engine: str
    checked_at: str


def read_manifest(folder: Path) -> Manifest:
    """Read a bundle's manifest, rejecting a bundle that this version of piewfd cannot run."""
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_text("utf-8-sig"), type=Manifest)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"{folder / MANIFEST} cannot be read: {cause}. Copy the bundle's whole folder again."
        raise WorkflowError(Code.CONFIG_ERROR, message) from None
    if manifest.format != FORMAT or ENGINE not in manifest.runtime:
        message = f"{folder} was not made by piewfd. Make it again with `piewfctl bundle {manifest.workflow.name}`."
        raise WorkflowError(Code.VERSION_MISMATCH, message)
    if manifest.version > VERSION or is_older(__version__, manifest.runtime[ENGINE]):
        message = f"The bundle needs piewfd {manifest.runtime[ENGINE]}, and this is {__version__}. Upgrade it."
        raise WorkflowError(Code.VERSION_MISMATCH, message)
    return manifest


def write_json(path: Path, content: Manifest | State) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def load_bundle(
    client: Client, folder: Path, manifest: Manifest, installed: Catalog, *, trusted: bool | None
) -> FunctionEntry:
    """Make the client's requests load the bundle instead of any installed copy, and return the bundle's function."""
    name, payload = manifest.workflow.name, folder.resolve() / PAYLOAD
    copied = [payload / "extensions" / each for each in manifest.payload.extensions]
    # `resources.ts` is last, so that the others' aliases take precedence.
    bundled = [str(path) for path in (payload / "extension.mjs", *copied, payload / "resources.ts")]
    client.extensions = bundled + [f"!{each.file}" for each in installed.functions if each.name == name]
    catalog = client.call(GetCatalog(context=client.context(trusted=trusted)))
    root = str(folder.resolve())
    errors = [
        each for each in catalog.problems if each.source in bundled or (each.kind == "roles" and root in each.message)
    ]
    function = next((each for each in catalog.functions if each.name == name and each.file in bundled), None)
    if function and not errors:
        client.extensions += [f"!{file}" for file in _installed_duplicates(catalog.problems, bundled)]
        return function
    details = "".join(f"\n{fault}" for fault in errors) or f" Its module's default export does not register {name}."
    raise WorkflowError(Code.CONFIG_ERROR, f"The bundle does not load.{details}")


def _installed_duplicates(problems: list[Problem], bundled: list[str]) -> list[str]:
    """Return installed extensions that clash with a bundled one of the same name, as on the author's machine."""
    clashes = [(each.source, own) for each in problems for own in bundled if each.source and own in each.message]
    return [file for file, own in clashes if Path(file).name == Path(own).name]


def check_requirements(client: Client, manifest: Manifest, *, trusted: bool | None) -> None:
    """Raise an error that lists each required command, variable, alias, tool and role that is missing."""
    needs = manifest.requirements
    missing = [f"The command {name} is not on PATH." for name in needs.commands if not shutil.which(name)]
    missing += [f"The variable {name} is not set." for name in needs.environment if not os.environ.get(name)]
    missing += _agent_option_errors(client, needs, trusted)
    if missing:
        listed = "".join(f"\n  {each}" for each in missing)
        if needs.aliases:
            listed += "\nAn alias of the same name in your workflow settings replaces the bundle's."
        raise WorkflowError(Code.CONFIG_ERROR, f"This machine lacks what {manifest.command} needs:{listed}")


def _agent_option_errors(client: Client, needs: Requirements, trusted: bool | None) -> list[str]:
    """Have the daemon check, without running it, a script with one agent for each required alias, tool and role."""
    agents: list[dict[str, object]] = [{"model": name} for name in needs.aliases]
    agents += [{"tools": ["!*", name]} for name in needs.tools]
    agents += [{"role": name} for name in needs.roles]
    if not agents:
        return []
    script = "\n".join(f"await agent('Is it there?', {json_text(options)});" for options in agents)
    found = client.call(Check(script=script, context=client.context(trusted=trusted))).diagnostics
    return list(dict.fromkeys(each.message for each in found if each.severity == "error"))
