"""Builds a bundle in a temporary folder, checks that Pi loads it, and only then moves it to its destination."""

import os
import re
import shutil
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from piewf_protocol import __version__
from piewf_protocol.base import Json
from piewf_protocol.catalog import Catalog, FunctionEntry, RoleEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import pi_install_folder
from piewf_protocol.methods import EditAliases, GetCatalog
from piewf_protocol.versions import PI_VERSION
from piewfctl.bundles.load import (
    ENGINE,
    FORMAT,
    MANIFEST,
    PAYLOAD,
    STATE,
    VERSION,
    Manifest,
    Payload,
    Requirements,
    Workflow,
    load_bundle,
    write_json,
)
from piewfctl.client import Client
from piewfctl.functions.call import find_function
from piewfctl.functions.flags import command_name
from piewfctl.system import require_absent
from piewfctl.text import tell

_HERE = Path(__file__).parent

_API, _API_IN_PAYLOAD = "pi-extensible-workflows", "./piewf-api.ts"
_PI_PACKAGES = ("@earendil-works/*", "@mariozechner/pi-*")
_PROVIDED_BY_PI = ("typebox", "@sinclair/typebox")
"""Packages that Pi provides to every extension. One is inlined only if the extension declares it as a dependency."""

_SECRET = re.compile(
    r"auth\.json|models\.json|\.(npmrc|netrc)|\.env(\.(?!example$|sample$).*)?|id_(rsa|ecdsa|ed25519)|.*\.(pem|key)",
    re.IGNORECASE,
)
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")

_OWN_LOCATION = re.compile(r"(?<!source: )import\.meta\.(url|dirname|filename)|__dirname|__filename")
_RELATIVE_PATH = re.compile(r"""(?:["'`]|\}/|["']/)((?:\.\.?/)*\.?\w[^"'`$\n\0]{0,200})(?=["'`$])""")


def make_bundle(client: Client, options: Namespace) -> tuple[Path, Manifest]:
    """Build the bundle that the options describe, and return its folder and manifest."""
    catalog = client.call(GetCatalog(context=client.context(trusted=options.approve)))
    function = find_function(options.function, catalog)
    command = command_name(function.name, options.name)
    if command in (MANIFEST, STATE, PAYLOAD):
        raise WorkflowError(
            Code.INVALID_METADATA, f"A bundle already has a file named {command}. Choose another --name."
        )
    default = Path.home() / ".local/share/pi-extensible-workflows/bundles" / command
    destination = default if options.output is None else Path(options.output).expanduser().resolve()
    if (destination / MANIFEST).is_file() and (destination / PAYLOAD).is_dir():
        require_absent(destination, force=options.force)
    elif os.path.lexists(destination) and (not destination.is_dir() or any(destination.iterdir())):
        # Even `--force` is refused here, since it deletes the whole folder.
        raise _invalid(f"{destination} exists, and is not a bundle. Give --output a new folder.")

    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{destination.name}-", dir=destination.parent) as scratch:
        staged = Path(scratch, "new").resolve()
        manifest = _assemble(staged, command, function, catalog, client, options)
        load_bundle(client, staged, manifest, catalog, trusted=options.approve)
        with suppress(FileNotFoundError):
            destination.rename(Path(scratch, "old"))
        staged.rename(destination)
    return destination, manifest


def _assemble(
    folder: Path, command: str, function: FunctionEntry, catalog: Catalog, client: Client, options: Namespace
) -> Manifest:
    """Write the bundle's payload, launcher and manifest into `folder`."""
    source, payload = _source_of(function), folder / PAYLOAD
    esbuild, roles = _Esbuild(source), _roles_to_copy(options.role, function, catalog)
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
        bundler={"esbuild": esbuild.run("--version").strip()},
        dependencies=sorted(function.dependencies),
        payload=_copy_resources(options, payload),
    )
    write_json(folder / MANIFEST, manifest)
    for warning in _missing_file_warnings(modules, payload, [Path(role.file) for role in roles]):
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


class _Esbuild:
    """Runs esbuild to combine an extension and its imports into one module."""

    def __init__(self, source: Path) -> None:
        """Find esbuild in the extension's packages, the current project's, or on PATH."""
        self._source = source
        folders = [folder / "node_modules" for start in (source, Path.cwd() / "_") for folder in start.parents]
        path = os.environ.get("PATH", os.defpath)
        found = shutil.which("esbuild", path=os.pathsep.join([*(str(each / ".bin") for each in folders), path]))
        if found is None:
            message = "Making a bundle needs esbuild. Run `npm install --save-dev esbuild` here, or put it on PATH."
            raise WorkflowError(Code.CONFIG_ERROR, message)
        self._program = Path(found).absolute()
        self._env = {
            **os.environ,
            "PATH": f"{path}{os.pathsep}{pi_install_folder(os.environ) / 'bin'}",  # npm's esbuild may need Node.
            "NODE_PATH": str(Path.cwd() / "node_modules"),
        }

    def build(self, output: Path, dependencies: list[str]) -> list[Path]:
        """Write the bundled module, and return the extension's own source files. Undeclared imports are an error."""
        external = [_API_IN_PAYLOAD, *_PI_PACKAGES, *(name for name in _PROVIDED_BY_PI if name not in dependencies)]
        with tempfile.NamedTemporaryFile() as report:
            self.run(
                str(self._source),
                *("--bundle", "--format=esm", "--platform=node", f"--outfile={output}", f"--metafile={report.name}"),
                *("--log-level=error", "--color=false", "--log-override:unsupported-dynamic-import=error"),
                *("--define:__dirname=import.meta.dirname", "--define:__filename=import.meta.filename"),
                f"--banner:js={(_HERE / 'banner.mjs').read_text('utf-8')}",
                *(f"--alias:{name}={_API_IN_PAYLOAD}" for name in (_API, f"{_API}/registry")),
                *(f"--external:{name}" for name in external),
            )
            metafile = msgspec.json.decode(Path(report.name).read_bytes())
        if undeclared := sorted(set(_packages_imported(metafile)) - set(dependencies)):
            raise WorkflowError(
                Code.INVALID_METADATA,
                f"{self._source} imports {', '.join(undeclared)}. "
                "Name each package that is to be in the bundle in the registration's `dependencies`.",
            )
        files = (self._source.parent / file for file in metafile["inputs"] if not _is_in_package(file))
        return [file.resolve() for file in files if file.is_file()]

    def run(self, *arguments: str) -> str:
        """Run esbuild in the extension's folder, so that paths in its output reveal nothing of this machine."""
        done = subprocess.run(
            [self._program, *arguments],
            cwd=self._source.parent,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            output_text = done.stderr.partition("\nnode:child_process")[0].strip()  # Drop the npm wrapper's stack.
            raise WorkflowError(Code.INVALID_SYNTAX, f"esbuild cannot bundle {self._source}:\n{output_text}")
        return done.stdout


def _packages_imported(metafile: Json) -> Iterator[str]:
    """Yield the packages that the extension's own files import. Transitive dependencies need no declaration."""
    inputs = metafile["inputs"]
    for file, details in inputs.items():
        for each in [] if _is_in_package(file) else details["imports"]:
            name = re.match(r"(@[^/]+/)?\w[^/]*", each.get("original", ""))
            if name and not each.get("external") and _is_in_package(each["path"]):
                yield name[0]


def _is_in_package(path: str) -> bool:
    return "node_modules" in Path(path).parts


def _copy_resources(options: Namespace, payload: Path) -> Payload:
    """Copy the extensions, skills, resources and packages that the options name, and return their names."""

    def copy(paths: list[str], folder: str, name_of: Callable[[Path], str] = lambda path: path.name) -> list[str]:
        return [_copy(source, payload / folder, name_of(source)) for source in map(_existing, paths)]

    for path in filter(Path.is_dir, map(_existing, options.extension)):
        raise _invalid(f"--extension takes an extension's file, and {path} is a folder.")
    # A skill is its whole folder, since SKILL.md may refer to the other files in it.
    return Payload(
        extensions=copy(options.extension, "extensions"),
        skills=copy(
            [str(path.parent if path.name == "SKILL.md" else path) for path in map(_existing, options.skill)], "skills"
        ),
        static=copy(options.resource, "resources"),
        dependencies=copy(options.dependency, "node_modules", _package_name),
    )


def _existing(given: str) -> Path:
    path = Path(given).expanduser().absolute()
    if not path.exists():
        raise _invalid(f"{path} does not exist.")
    return path.resolve() if path.name == ".." else path


def _package_name(folder: Path) -> str:
    try:
        name = msgspec.json.decode((folder / "package.json").read_text("utf-8-sig"))["name"]
    except (OSError, ValueError, KeyError, TypeError):
        name = None
    if not isinstance(name, str) or not _PACKAGE_NAME.fullmatch(name):
        raise _invalid(f"--dependency takes a package's folder, and {folder} has no package.json with a name.")
    return name


def _copy(source: Path, folder: Path, name: str) -> str:
    """Copy a file or folder. Symbolic links are followed, since their targets exist only on this machine."""
    target = folder / name
    if target.exists():
        raise _invalid(f"Two of the files for {folder.name} are named {name}. Rename one.")
    if target.resolve().is_relative_to(source.resolve()):
        raise _invalid(f"{source} cannot be copied into a bundle that is inside it. Give --output a place outside it.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not source.is_dir():
        _copy_file(source, target)
        return name
    try:
        shutil.copytree(source, target, ignore=shutil.ignore_patterns(".git"), copy_function=_copy_file)
    except shutil.Error as error:
        raise _invalid(f"{source} cannot be copied: {error.args[0][0][2]}") from None
    return name


def _copy_file(source: str | Path, target: str | Path) -> None:
    """Copy a file, unless its name suggests that it holds a credential."""
    if any(_SECRET.fullmatch(path.name) for path in (Path(source), Path(source).resolve())):
        raise _invalid(f"{source} may hold a credential, so it cannot be bundled. Move it, or leave it out.")
    shutil.copy(source, target)


def _invalid(message: str) -> WorkflowError:
    return WorkflowError(Code.INVALID_REQUEST, message)


def _missing_file_warnings(modules: list[Path], payload: Path, roles: list[Path]) -> Iterator[str]:
    """Warn of files that the extension seems to read but the bundle lacks, judging by the path literals in its code."""
    bundled = [file.resolve() for file in (*modules, *roles)]
    accounted_for = {*bundled, *(folder for file in bundled for folder in file.parents)}
    for module in modules:
        text = module.read_text("utf-8", "replace")
        for name in dict.fromkeys(_RELATIVE_PATH.findall(text) if _OWN_LOCATION.search(text) else []):
            path = Path(os.path.realpath(module.parent / name))
            if os.path.lexists(path) and path not in accounted_for and not os.path.lexists(payload / name):
                yield (
                    f"{module.name} seems to read {path}, which the bundle will not find. "
                    f"Add it with --resource, and read it as resources/{path.name}, relative to import.meta.url."
                )
