"""Reads and edits the settings files. Each launch reads them, so an edit needs no restart. Everything here blocks."""

import json
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import msgspec
from msgspec import UNSET, Meta, UnsetType

from piewf_protocol.base import Json, Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import SETTINGS_FILE, Environment, pi_agent_folder
from piewf_protocol.settings import Retention, Settings
from piewfd.settings import models, selectors
from piewfd.system.files import NotText, make_folder, read_bounded, replace_file

MAX_CONCURRENCY = 16

_SELECTORS = ("tools", "skills", "extensions")
_Command = Annotated[str, Meta(pattern=r"^[^\x00]*$")]


class _ProjectFile(Message, frozen=True):
    """The keys that a project's settings file may have."""

    concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] | UnsetType = UNSET
    model_aliases: dict[str, str] | UnsetType = UNSET
    fallbacks: dict[str, list[str]] | UnsetType = UNSET
    tools: list[str] | UnsetType = UNSET
    skills: list[str] | UnsetType = UNSET
    extensions: list[str] | UnsetType = UNSET
    extension_settings: dict[str, Json] | UnsetType = UNSET
    worktree_setup: _Command | UnsetType | None = UNSET
    land_check: _Command | UnsetType | None = UNSET
    retention: Retention | UnsetType = UNSET


class _GlobalFile(_ProjectFile, frozen=True):
    background_widget: bool = True
    codemode_tools: Literal["all", "read-only", "none"] = "all"


class _Herdr(Message, frozen=True):
    enable_fully_inspectable_mode: bool = False


class _Trajectory(Message, frozen=True):
    port: Annotated[int, Meta(ge=1, le=65535)] = 7432


class _Namespaces(Message, frozen=True):
    herdr: _Herdr = _Herdr()
    trajectory: _Trajectory = _Trajectory()


class _BuiltInSettings(Message, frozen=True):
    """The parts of `extensionSettings` that the daemon validates. Extensions validate the rest."""

    extension_settings: _Namespaces = _Namespaces()


def global_file(env: Environment) -> Path:
    return pi_agent_folder(env) / SETTINGS_FILE


def project_file(cwd: str) -> Path:
    return Path(cwd, ".pi", SETTINGS_FILE)


def load(cwd: str, env: Environment, *, trusted: bool) -> Settings:
    """Merge the global settings with a trusted project's, whose selectors are appended and other values replace."""
    files: list[tuple[str, Path, type[_ProjectFile]]] = [("global", Path(cwd, global_file(env)), _GlobalFile)]
    if trusted:
        files.append(("project", project_file(cwd), _ProjectFile))
    merged: dict[str, Json] = {}
    sources, layers = {}, []
    for source, path, schema in files:
        content = _read(path, schema)
        if "extensions" in content:
            content["extensions"] = [selectors.from_settings(each, path.parent, env) for each in content["extensions"]]
        for key, value in content.items():
            merged[key] = merged.get(key, []) + value if key in _SELECTORS else value
            sources[key] = str(path)
        if content:
            layers.append({**content, "source": source, "path": str(path)})
    return msgspec.convert({**merged, "sources": sources, "layers": layers}, Settings)


def _read(path: Path, schema: type[_ProjectFile]) -> dict[str, Json]:
    def reject(code: Code, fault: str) -> NoReturn:
        raise WorkflowError(code, f"{path}: {fault}. Fix the file; the next launch reads it again.") from None

    try:
        # Unlike msgspec, `json` accepts a byte order mark and reports an error's line and column.
        content = json.loads(read_bounded(path), parse_float=_parse_number)
        msgspec.json.encode(content)  # This rejects a lone surrogate, which no event could hold.
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        reject(Code.CONFIG_ERROR, f"cannot be read ({error.strerror})")
    except NotText as error:
        reject(Code.CONFIG_ERROR, str(error))
    except UnicodeError:
        reject(Code.CONFIG_ERROR, "not valid UTF-8")
    except (ValueError, RecursionError) as error:
        reject(Code.CONFIG_ERROR, f"not JSON, which allows no comments or trailing commas ({error})")

    if not isinstance(content, dict):
        reject(Code.INVALID_SETTINGS, "settings must be one JSON object")
    for key in content:
        if key not in schema.__struct_encode_fields__:
            reject(Code.INVALID_SETTINGS, _unknown_key_message(key, schema))
    try:
        msgspec.convert(content, schema)
        msgspec.convert(content, _BuiltInSettings)
    except msgspec.ValidationError as error:
        reject(Code.CONFIG_ERROR if "$.modelAliases" in str(error) else Code.INVALID_SETTINGS, str(error))
    if fault := models.validate_aliases(content.get("modelAliases", {})):
        reject(Code.CONFIG_ERROR, fault)
    for key in _SELECTORS:
        if fault := selectors.first_error(content.get(key, [])):
            reject(Code.INVALID_SETTINGS, f"in {key!r}, {fault}")
    return content


def _parse_number(text: str) -> int | float:
    """Parse a number as JavaScript does, so that 4.0 is the integer 4."""
    return int(number) if (number := float(text)).is_integer() and abs(number) < 2**53 else number


def _unknown_key_message(key: str, schema: type[_ProjectFile]) -> str:
    known = schema.__struct_encode_fields__
    if key in _GlobalFile.__struct_encode_fields__:
        return f"{key!r} belongs in the global settings file, not a project's"
    if key == "disabledAgentResources":
        return f"{key!r} has been replaced by selectors: write \"!name\" in 'tools', 'skills' or 'extensions'"
    near = get_close_matches(key, known, n=1)
    return f"unknown key {key!r} (" + (f"did you mean {near[0]!r}?)" if near else f"the keys are {', '.join(known)})")


def edit_aliases(path: Path, aliases: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """Apply `changes` to a valid settings file's `aliases`, keep the rest of the file, and return the new aliases."""
    edited = {name: target for name, target in {**aliases, **changes}.items() if target is not None}
    if fault := models.validate_aliases(edited):
        raise WorkflowError(Code.CONFIG_ERROR, f"Nothing is changed, because {fault}.")
    path = path.resolve()  # It may be a link into a repository of dotfiles.
    content, mode = (json.loads(path.read_bytes()), path.stat().st_mode) if path.exists() else ({}, 0o600)
    make_folder(path.parent)
    text = json.dumps(content | {"modelAliases": edited}, indent=2, ensure_ascii=False)
    replace_file(path, f"{text}\n".encode(), durable=True)
    path.chmod(mode)
    return edited
