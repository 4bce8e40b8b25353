"""The packages that Pi's settings name. Only Pi itself writes to those files."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment, expand_home

_REMOTE = re.compile("npm:|git:|(https?|ssh)://")
_LAST_OF_ADDRESS = re.compile(r".*?[:/]([\w.-]+?)(\.git)?/?([@#][^:]*)?")


class _Filtered(msgspec.Struct):
    source: str


class _Settings(msgspec.Struct):
    packages: list[str | _Filtered] | None = None


class _Manifest(msgspec.Struct):
    name: str


class Package(NamedTuple):
    source: str
    """As `pi remove` takes it. The settings have a path as seen from their own folder, and this is the whole of it."""
    name: str | None


def configured(folder: Path, env: Environment) -> list[Package]:
    """`folder` is Pi's agent folder, or a project's `.pi`."""
    path = folder / "settings.json"
    try:
        settings = msgspec.json.decode(path.read_text(encoding="utf-8-sig") or "{}", type=_Settings)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError) as error:
        raise WorkflowError(Code.CONFIG_ERROR, f"Cannot read {path}: {error}. Fix it, and try again.") from None
    sources = (entry if isinstance(entry, str) else entry.source for entry in settings.packages or [])
    return [
        _remote(source) if _REMOTE.match(source) else _local(folder / expand_home(source, env)) for source in sources
    ]


def _remote(source: str) -> Package:
    """Pi may not have fetched it yet, so its address must tell."""
    match = _LAST_OF_ADDRESS.fullmatch(source.replace("git@", "", 1))
    return Package(source, match[1] if match else None)


def _local(path: Path) -> Package:
    source = os.path.abspath(path)  # noqa: PTH100 - Pi takes `..` by the letter, and follows no link
    try:
        return Package(source, msgspec.json.decode(Path(source, "package.json").read_bytes(), type=_Manifest).name)
    except (OSError, ValueError):
        return Package(source, None)
