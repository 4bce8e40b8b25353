"""Copies extra files into a bundle's payload, refusing likely credentials, and warns of files that seem missing."""

import os
import re
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewfctl.bundles.load import Payload

_SECRET = re.compile(
    r"auth\.json|models\.json|\.(npmrc|netrc)|\.env(\.(?!example$|sample$).*)?|id_(rsa|ecdsa|ed25519)|.*\.(pem|key)",
    re.IGNORECASE,
)
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")

_OWN_LOCATION = re.compile(r"(?<!source: )import\.meta\.(url|dirname|filename)|__dirname|__filename")
_RELATIVE_PATH = re.compile(r"""(?:["'`]|\}/|["']/)((?:\.\.?/)*\.?\w[^"'`$\n\0]{0,200})(?=["'`$])""")


def copy_resources(options: Namespace, payload: Path) -> Payload:
    """Copy the extensions, skills, resources and packages that the options name, and return their names."""

    def copy(paths: list[str], folder: str, name_of: Callable[[Path], str] = lambda path: path.name) -> list[str]:
        return [_copy(source, payload / folder, name_of(source)) for source in map(_existing, paths)]

    for path in filter(Path.is_dir, map(_existing, options.extension)):
        raise _invalid(f"--extension takes an extension's file, and {path} is a folder.")
    return Payload(
        extensions=copy(options.extension, "extensions"),
        skills=copy([_skill_folder(path) for path in options.skill], "skills"),
        static=copy(options.resource, "resources"),
        dependencies=copy(options.dependency, "node_modules", _package_name),
    )


def _existing(given: str) -> Path:
    path = Path(given).expanduser().absolute()
    if not path.exists():
        raise _invalid(f"{path} does not exist.")
    return path.resolve() if path.name == ".." else path


def _skill_folder(given: str) -> str:
    """Return the skill's whole folder, since SKILL.md may refer to the other files in it."""
    path = _existing(given)
    return str(path.parent if path.name == "SKILL.md" else path)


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
        raise _invalid(f"{source} would hold the bundle that holds it. Give --output a place outside it.")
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
    if any(_SECRET.fullmatch(path.name) for path in (Path(source), Path(source).resolve())):
        raise _invalid(f"{source} may hold a credential, which no bundle carries. Move it, or select less.")
    shutil.copy(source, target)


def _invalid(message: str) -> WorkflowError:
    return WorkflowError(Code.INVALID_REQUEST, message)


def missing_file_warnings(modules: list[Path], payload: Path, roles: list[Path]) -> Iterator[str]:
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
