"""Loading a bundle, and finding what this machine lacks for it. Nothing of a bundle is installed in Pi."""

import json
import os
import shutil
from pathlib import Path

from piewf_protocol.catalog import Catalog, FunctionEntry, Problem
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Check, GetCatalog
from piewfctl.bundles.manifest import Manifest, Requirements, extensions_of
from piewfctl.client import Client


def load_bundle(
    client: Client, folder: Path, manifest: Manifest, installed: Catalog, *, trusted: bool | None
) -> FunctionEntry:
    """From now on the client's requests bring the bundle, in place of an installed copy of its extension."""
    name, brought = manifest.workflow.name, extensions_of(folder, manifest)
    client.extensions = brought + [f"!{each.file}" for each in installed.functions if each.name == name]
    catalog = client.call(GetCatalog(context=client.context(trusted=trusted)))
    ours = str(folder.resolve())
    faults = [
        each for each in catalog.problems if each.source in brought or (each.kind == "roles" and ours in each.message)
    ]
    function = next((each for each in catalog.functions if each.name == name and each.file in brought), None)
    if function and not faults:
        client.extensions += [f"!{file}" for file in _originals(catalog.problems, brought)]
        return function
    said = "".join(f"\n{fault}" for fault in faults) or f" Its module's default export does not register {name}."
    raise WorkflowError(Code.CONFIG_ERROR, f"The bundle does not load.{said}")


def _originals(problems: list[Problem], brought: list[str]) -> list[str]:
    """Installed extensions that clash with a carried one of the same name, as on the machine that made the bundle."""
    clashes = [(each.source, own) for each in problems for own in brought if each.source and own in each.message]
    return [file for file, own in clashes if Path(file).name == Path(own).name]


def require_met(client: Client, manifest: Manifest, *, trusted: bool | None) -> None:
    needs = manifest.requirements
    lacks = [f"The command {name} is not on PATH." for name in needs.commands if not shutil.which(name)]
    lacks += [f"The variable {name} is not set." for name in needs.environment if not os.environ.get(name)]
    lacks += _refusals(client, needs, trusted)
    if lacks:
        listed = "".join(f"\n  {lack}" for lack in lacks)
        advice = "\nAn alias of the same name in your workflow settings replaces the bundle's." * bool(needs.aliases)
        raise WorkflowError(Code.CONFIG_ERROR, f"{manifest.command} lacks something here:{listed}{advice}")


def _refusals(client: Client, needs: Requirements, trusted: bool | None) -> list[str]:
    """The daemon's preflight is the judge, of a script with an agent for each need. That script is never run."""
    agents: list[dict[str, object]] = [{"model": name} for name in needs.aliases]
    agents += [{"tools": ["!*", name]} for name in needs.tools]
    agents += [{"role": name} for name in needs.roles]
    if not agents:
        return []
    script = "\n".join(f"await agent('Is it there?', {json.dumps(options)});" for options in agents)
    found = client.call(Check(script=script, context=client.context(trusted=trusted))).diagnostics
    return list(dict.fromkeys(each.message for each in found if each.severity == "error"))
