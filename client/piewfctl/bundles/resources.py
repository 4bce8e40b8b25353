"""Copies what a bundle's maker selects into its payload, and refuses what looks like a credential."""

import json
import re
import shutil
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError
from piewfctl.bundles.manifest import Payload

_SECRET = re.compile(
    r"auth\.json|models\.json|\.(npmrc|netrc)|\.env(\.(?!example$|sample$).*)?|id_(rsa|ecdsa|ed25519)|.*\.(pem|key)",
    re.IGNORECASE,
)
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*")


def copy_resources(options: Namespace, payload: Path) -> Payload:
    def copy(paths: list[str], folder: str, name_of: Callable[[Path], str] = lambda path: path.name) -> list[str]:
        return [_copy(source, payload / folder, name_of(source)) for source in map(_existing, paths)]

    for path in filter(Path.is_dir, map(_existing, options.extension)):
        raise _refusal(f"--extension takes an extension's file, and {path} is a folder.")
    return Payload(
        extensions=copy(options.extension, "extensions"),
        skills=copy([_skill(path) for path in options.skill], "skills"),
        static=copy(options.resource, "resources"),
        dependencies=copy(options.dependency, "node_modules", _package_name),
    )


def _existing(given: str) -> Path:
    path = Path(given).expanduser().absolute()
    if not path.exists():
        raise _refusal(f"{path} does not exist.")
    return path.resolve() if path.name == ".." else path


def _skill(given: str) -> str:
    """A skill is its whole folder, whose other files SKILL.md may name."""
    path = _existing(given)
    return str(path.parent if path.name == "SKILL.md" else path)


def _package_name(folder: Path) -> str:
    try:
        name = json.loads((folder / "package.json").read_bytes())["name"]
    except (OSError, ValueError, KeyError, TypeError):
        name = None
    if not isinstance(name, str) or not _PACKAGE_NAME.fullmatch(name):
        raise _refusal(f"--dependency takes a package's folder, and {folder} has no package.json with a name.")
    return name


def _copy(source: Path, folder: Path, name: str) -> str:
    """Links are followed, since what they lead to is on this machine only."""
    target = folder / name
    if target.exists():
        raise _refusal(f"Two of the files for {folder.name} are named {name}. Rename one.")
    if target.resolve().is_relative_to(source.resolve()):
        raise _refusal(f"{source} would hold the bundle that holds it. Give --output a place outside it.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not source.is_dir():
        _copy_file(source, target)
        return name
    try:
        shutil.copytree(source, target, ignore=shutil.ignore_patterns(".git"), copy_function=_copy_file)
    except shutil.Error as error:
        raise _refusal(f"{source} cannot be copied: {error.args[0][0][2]}") from None
    return name


def _copy_file(source: str | Path, target: str | Path) -> None:
    if any(_SECRET.fullmatch(path.name) for path in (Path(source), Path(source).resolve())):
        raise _refusal(f"{source} may hold a credential, which no bundle carries. Move it, or select less.")
    shutil.copy(source, target)


def _refusal(message: str) -> WorkflowError:
    return WorkflowError(Code.INVALID_REQUEST, message)
