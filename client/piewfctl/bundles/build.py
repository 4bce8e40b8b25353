"""Builds a bundle in a temporary folder, checks that Pi loads it, and only then moves it to its destination."""

import os
import shutil
import tempfile
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from piewf_protocol import __version__
from piewf_protocol.catalog import Catalog, FunctionEntry, RoleEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import EditAliases, GetCatalog
from piewf_protocol.versions import PI_VERSION
from piewfctl.bundles.esbuild import Esbuild
from piewfctl.bundles.load import (
    ENGINE,
    FORMAT,
    MANIFEST,
    PAYLOAD,
    STATE,
    VERSION,
    Manifest,
    Requirements,
    Workflow,
    load_bundle,
    write_json,
)
from piewfctl.bundles.resources import copy_resources, missing_file_warnings
from piewfctl.client import Client
from piewfctl.functions.call import command_name, find_function, require_absent
from piewfctl.text import tell

_HERE = Path(__file__).parent


def make_bundle(client: Client, options: Namespace) -> tuple[Path, Manifest]:
    """Build the bundle that the options describe, and return its folder and manifest."""
    catalog = client.call(GetCatalog(context=client.context(trusted=options.approve)))
    function = find_function(options.function, catalog)
    command = command_name(function.name, options.name)
    if command in (MANIFEST, STATE, PAYLOAD):
        raise WorkflowError(Code.INVALID_METADATA, f"A bundle has a {command} of its own. Choose another --name.")
    default = Path.home() / ".local/share/pi-extensible-workflows/bundles" / command
    destination = default if options.output is None else Path(options.output).expanduser().resolve()
    _require_replaceable(destination, force=options.force)

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{destination.name}-", dir=destination.parent) as scratch:
        staged = Path(scratch, "new").resolve()
        manifest = _assemble(staged, command, function, catalog, client, options)
        load_bundle(client, staged, manifest, catalog, trusted=options.approve)
        with suppress(FileNotFoundError):
            destination.rename(Path(scratch, "old"))
        staged.rename(destination)
    return destination, manifest


def _require_replaceable(destination: Path, *, force: bool) -> None:
    """Refuse to replace anything but a bundle or an empty folder, since `--force` deletes the whole folder."""
    is_bundle = (destination / MANIFEST).is_file() and (destination / PAYLOAD).is_dir()
    if os.path.lexists(destination) and not is_bundle and (not destination.is_dir() or any(destination.iterdir())):
        raise WorkflowError(
            Code.INVALID_REQUEST, f"{destination} exists, and is not a bundle. Give --output a new folder."
        )
    if is_bundle:
        require_absent(destination, force=force)


def _assemble(
    folder: Path, command: str, function: FunctionEntry, catalog: Catalog, client: Client, options: Namespace
) -> Manifest:
    """Write the bundle's payload, launcher and manifest into `folder`."""
    source, payload = _source_of(function), folder / PAYLOAD
    esbuild, roles = Esbuild(source), _roles_to_copy(options.role, function, catalog)
    shutil.copytree(_HERE / PAYLOAD, payload, copy_function=shutil.copyfile)
    modules = esbuild.build(payload / "extension.mjs", function.dependencies)
    for name in "roles", "skills":
        (payload / name).mkdir()
        (payload / name / ".keep").touch()  # Git does not track empty folders.
    for role in roles:
        shutil.copyfile(role.file, payload / "roles" / f"{role.name}.md")
    shutil.copyfile(_HERE / "launcher.sh", folder / command)
    (folder / command).chmod(0o755)

    known = client.call(EditAliases(context=client.context(trusted=options.approve))).aliases
    models = [role.model.partition(":")[0] for role in roles if role.model]
    aliases = list(dict.fromkeys([*options.alias, *(name for name in models if name in known)]))
    manifest = Manifest(
        format=FORMAT,
        version=VERSION,
        command=command,
        workflow=Workflow(function.name, function.description, function.input, function.output),
        runtime={"pi": f">={PI_VERSION}", ENGINE: f">={__version__}"},
        requirements=Requirements(
            [role.name for role in roles], aliases, options.tool, options.commands, options.environment
        ),
        alias_targets=_alias_targets(aliases, known),
        source={"module": source.name, "export": "default"},
        bundler={"esbuild": esbuild.version()},
        dependencies=sorted(function.dependencies),
        payload=copy_resources(options, payload),
    )
    write_json(folder / MANIFEST, manifest)
    for warning in missing_file_warnings(modules, payload, [Path(role.file) for role in roles]):
        tell(f"Warning: {warning}")
    return manifest


def _source_of(function: FunctionEntry) -> Path:
    if function.file.startswith("builtin:"):
        message = f"{function.name} comes with piewfd, so it needs no bundle. `piewfctl export` makes it a command."
        raise WorkflowError(Code.INVALID_METADATA, message)
    named = urlsplit(function.source or "")
    path = Path(unquote(named.path) if named.scheme == "file" else function.source or function.file)
    if not path.is_absolute() or not path.is_file():
        message = (
            f"The `source` of {function.file} is {function.source}, which is not a file. Set it to import.meta.url."
        )
        raise WorkflowError(Code.INVALID_METADATA, message)
    return path


def _roles_to_copy(named: list[str], function: FunctionEntry, catalog: Catalog) -> list[RoleEntry]:
    """Return the named roles, and those that the function's extension provides."""
    known = [role.name for role in catalog.roles]
    for name in set(named) - set(known):
        raise WorkflowError(Code.INVALID_METADATA, f"There is no role {name}. The roles are {', '.join(known)}.")
    return [role for role in catalog.roles if role.name in named or role.extension == function.file]


def _alias_targets(aliases: list[str], known: dict[str, str]) -> dict[str, str]:
    """Map each alias to its target, including the aliases that it resolves through."""
    targets: dict[str, str] = {}
    for name in aliases:
        while name in known and name not in targets:
            targets[name] = known[name]
            name = known[name].partition(":")[0]
    return targets
