"""Loads a bundle, and checks that this machine meets its requirements. Nothing is installed in Pi."""

import os
import shutil
from pathlib import Path

from piewf_protocol.catalog import Catalog, FunctionEntry, Problem
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Check, GetCatalog
from piewfctl.bundles.manifest import Manifest, Requirements, extensions_of
from piewfctl.client import Client
from piewfctl.parameters import json_text


def load_bundle(
    client: Client, folder: Path, manifest: Manifest, installed: Catalog, *, trusted: bool | None
) -> FunctionEntry:
    """Make the client's requests load the bundle instead of any installed copy, and return the bundle's function."""
    name, bundled = manifest.workflow.name, extensions_of(folder, manifest)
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
        raise WorkflowError(Code.CONFIG_ERROR, f"{manifest.command} lacks something here:{listed}")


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
