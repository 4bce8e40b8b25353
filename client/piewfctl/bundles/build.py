"""Makes a bundle beside its place, loads it once in Pi, and only then moves it there."""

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
from piewfctl.bundles import manifest as manifests
from piewfctl.bundles.esbuild import Esbuild
from piewfctl.bundles.leftovers import left_behind
from piewfctl.bundles.load import load_bundle
from piewfctl.bundles.manifest import MANIFEST, PAYLOAD, STATE, Manifest, Requirements, Workflow
from piewfctl.bundles.resources import copy_resources
from piewfctl.client import Client
from piewfctl.functions.call import function_named
from piewfctl.functions.launcher import command_name, require_vacant
from piewfctl.text import tell

_HERE = Path(__file__).parent


def make_bundle(client: Client, options: Namespace) -> tuple[Path, Manifest]:
    catalog = client.call(GetCatalog(context=client.context(trusted=options.approve)))
    function = function_named(options.function, catalog)
    command = command_name(function.name, options.name)
    if command in (MANIFEST, STATE, PAYLOAD):
        raise WorkflowError(Code.INVALID_METADATA, f"A bundle has a {command} of its own. Choose another --name.")
    default = Path.home() / ".local/share/pi-extensible-workflows/bundles" / command
    place = default if options.output is None else Path(options.output).expanduser().resolve()
    _require_replaceable(place, force=options.force)

    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{place.name}-", dir=place.parent) as scratch:
        draft = Path(scratch, "new").resolve()
        manifest = _assemble(draft, command, function, catalog, client, options)
        load_bundle(client, draft, manifest, catalog, trusted=options.approve)
        with suppress(FileNotFoundError):
            place.rename(Path(scratch, "old"))
        draft.rename(place)
    return place, manifest


def _require_replaceable(place: Path, *, force: bool) -> None:
    """`--force` deletes a whole folder, so a slip in `--output` must not cost one that is no bundle."""
    is_bundle = (place / MANIFEST).is_file() and (place / PAYLOAD).is_dir()
    if os.path.lexists(place) and not is_bundle and (not place.is_dir() or any(place.iterdir())):
        raise WorkflowError(Code.INVALID_REQUEST, f"{place} exists, and is no bundle. Give --output a new folder.")
    if is_bundle:
        require_vacant(place, force=force)


def _assemble(
    folder: Path, command: str, function: FunctionEntry, catalog: Catalog, client: Client, options: Namespace
) -> Manifest:
    source, payload = _source_of(function), folder / PAYLOAD
    esbuild, roles = Esbuild(source), _roles(options.role, function, catalog)
    shutil.copytree(_HERE / PAYLOAD, payload, copy_function=shutil.copyfile)
    modules = esbuild.build(payload / "extension.mjs", function.dependencies)
    for name in "roles", "skills":
        (payload / name).mkdir()
        (payload / name / ".keep").touch()  # git would drop an empty folder
    for role in roles:
        shutil.copyfile(role.file, payload / "roles" / f"{role.name}.md")
    shutil.copyfile(_HERE / "launcher.sh", folder / command)
    (folder / command).chmod(0o755)

    known = client.call(EditAliases(context=client.context(trusted=options.approve))).aliases
    models = [role.model.partition(":")[0] for role in roles if role.model]
    aliases = list(dict.fromkeys([*options.alias, *(name for name in models if name in known)]))
    manifest = Manifest(
        format=manifests.FORMAT,
        version=manifests.VERSION,
        command=command,
        workflow=Workflow(function.name, function.description, function.input, function.output),
        runtime={"pi": f">={PI_VERSION}", manifests.ENGINE: f">={__version__}"},
        requirements=Requirements(
            [role.name for role in roles], aliases, options.tool, options.commands, options.environment
        ),
        alias_targets=_targets(aliases, known),
        source={"module": source.name, "export": "default"},
        bundler={"esbuild": esbuild.version()},
        dependencies=sorted(function.dependencies),
        payload=copy_resources(options, payload),
    )
    manifests.write(folder / MANIFEST, manifest)
    for warning in left_behind(modules, payload, [Path(role.file) for role in roles]):
        tell(f"Warning: {warning}")
    return manifest


def _source_of(function: FunctionEntry) -> Path:
    if function.file.startswith("builtin:"):
        message = f"{function.name} comes with piewfd, so it needs no bundle. `piewfctl export` makes it a command."
        raise WorkflowError(Code.INVALID_METADATA, message)
    named = urlsplit(function.source or "")
    path = Path(unquote(named.path) if named.scheme == "file" else function.source or function.file)
    if not path.is_absolute() or not path.is_file():
        message = f"The `source` of {function.file} is {function.source}, which is no file. Set it to import.meta.url."
        raise WorkflowError(Code.INVALID_METADATA, message)
    return path


def _roles(named: list[str], function: FunctionEntry, catalog: Catalog) -> list[RoleEntry]:
    """Those that the extension brings go with it unasked."""
    known = [role.name for role in catalog.roles]
    for name in set(named) - set(known):
        raise WorkflowError(Code.INVALID_METADATA, f"There is no role {name}. The roles are {', '.join(known)}.")
    return [role for role in catalog.roles if role.name in named or role.extension == function.file]


def _targets(aliases: list[str], known: dict[str, str]) -> dict[str, str]:
    """With the aliases that they lead through."""
    targets: dict[str, str] = {}
    for name in aliases:
        while name in known and name not in targets:
            targets[name] = known[name]
            name = known[name].partition(":")[0]
    return targets
