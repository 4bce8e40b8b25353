"""Find, parse and validate the TOML files that configure a graph: the user's, the project's and the workflow's."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from piewf_protocol.graph import HookEvent
from piewfd.languages.graph.compiler.attributes import DURATION_FIX, parse_duration_ms
from piewfd.languages.graph.compiler.diagnostics import CompileError, Diagnostics, Location, one_of, quoted
from piewfd.languages.graph.compiler.files import read_text, resolve_path
from piewfd.system.files import project_folders

Keys = tuple[str | int, ...]
"""The path of a TOML value: table names, keys and array indexes."""

_MAX_DEPTH = 32
_DEFAULT_GRAPH = "workflow.fabro"


@dataclass(frozen=True)
class Layer:
    """One TOML file. Later layers override earlier ones."""

    path: Path
    text: str
    tables: dict[str, Any]

    def get(self, keys: Keys) -> Any:
        value: Any = self.tables
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def locate(self, keys: Keys) -> Location:
        """Return the location of the key, or of its nearest parent that has a known line."""
        known = (self._lines[keys[:length]] for length in range(len(keys), 0, -1) if keys[:length] in self._lines)
        return Location(str(self.path), next(known, 1))

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        return _key_lines(self.text)


def read_layer(path: Path, text: str, diagnostics: Diagnostics) -> Layer:
    """Parse a TOML file and drop its invalid settings. Raise `CompileError` for a syntax error."""
    try:
        layer = Layer(path, text, _as_json(tomllib.loads(text), 0))
    except RecursionError:
        raise CompileError(
            "config_syntax", Location(str(path), 1), "The file is nested too deeply.", "Flatten it."
        ) from None
    except ValueError as error:
        cause, _, where = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", where)
        location = Location(str(path), int(line[1]) if line else text.rstrip().count("\n") + 1)
        fix = 'Write `key = "value"` or `[table]`, and do not repeat a key or a table.'
        raise CompileError("config_syntax", location, f"This is not TOML: {cause}.", fix) from None
    _validate(layer.tables, _FILE, (), layer, diagnostics)
    return layer


def layer_beside(graph: Path, home: str | None, diagnostics: Diagnostics) -> Layer | None:
    """Find the TOML file beside a graph that refers to it. Without it, the graph would lose its sandbox and hooks."""
    for path in filter(os.path.lexists, (graph.with_name("workflow.toml"), graph.with_suffix(".toml"))):
        text = ""
        try:
            text = read_text(path)
            named = graph_path_of(read_layer(path, text, Diagnostics()), home)  # Ignore another graph's errors.
            if "\0" not in str(named) and os.path.realpath(named) == os.path.realpath(graph):
                return read_layer(path, text, diagnostics)
        except CompileError:
            if graph.name == _DEFAULT_GRAPH or graph.name in text:  # The broken file is probably this graph's.
                raise
    return None


def graph_path_of(own: Layer, home: str | None) -> Path:
    """Return the path of the graph that a workflow's TOML file refers to."""
    return resolve_path(own.get(("workflow", "graph")) or _DEFAULT_GRAPH, own.path.parent, home)


def inherited_layers(cwd: Path, home: str | None, trusted: bool, diagnostics: Diagnostics) -> list[Layer]:
    """Read the user's settings, and then the project's if the project is trusted."""
    paths = [Path(home, ".fabro", "settings.toml")] if home else []
    project = next(
        filter(os.path.lexists, (folder / ".fabro" / "project.toml" for folder in project_folders(cwd))), None
    )
    if project and trusted:
        paths.append(project)
    elif project:
        message = "The project's settings are ignored: they can run commands, and the project is not trusted."
        diagnostics.warn("config_untrusted", Location(str(project)), message, "Pass --approve to trust it.")
    layers = []
    for path in filter(os.path.lexists, paths):
        try:
            layers.append(read_layer(path, read_text(path), diagnostics))
        except CompileError as error:
            diagnostics.record(error)
    return layers


def _as_json(value: Any, depth: int) -> Any:
    """Convert TOML values to JSON. Dates, times, infinities and very large numbers become text."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {key: _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item, depth + 1) for item in value]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return str(value) if isinstance(value, int | float) and not abs(value) < 2**63 else value


_STRING = r'''"""(?:[^\\]|\\.)*?"{3,5}|"(?:[^"\\\n]|\\.)*+"|''' + r"""'''.*?'{3,5}|'[^'\n]*+'"""
_PART = re.compile(r"""[\w-]++|"[^"\n]*+"|'[^'\n]*+'""")
_KEY = rf"[ \t]*+(?:{_PART.pattern})(?:[ \t]*+\.[ \t]*+(?:{_PART.pattern}))*+[ \t]*+"
_TOKEN = re.compile(
    rf"^[ \t]*+(?P<brackets>\[\[?)(?P<table>{_KEY})\]|^(?P<key>{_KEY})=|{_STRING}|#[^\n]*+", re.MULTILINE | re.DOTALL
)


def _key_lines(text: str) -> dict[Keys, int]:
    """Map each key of valid TOML to its line, which `tomllib` does not report. Inline tables' keys are left out."""
    lines: dict[Keys, int] = {}
    entries: Counter[Keys] = Counter()
    table: Keys = ()
    line, counted = 1, 0
    for found in _TOKEN.finditer(text):
        if not (written := found["table"] or found["key"]):
            continue
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        parts = [part.strip("\"'") for part in _PART.findall(written)]
        keys: Keys = () if found["table"] else table
        for count, part in enumerate(parts, 1):
            keys = (*keys, part)
            lines.setdefault(keys, line)
            if found["brackets"] == "[[" and count == len(parts):
                entries[keys] += 1
            if keys in entries:
                keys = (*keys, entries[keys] - 1)
                lines.setdefault(keys, line)
        if found["table"]:
            table = keys
    return lines


@dataclass(frozen=True)
class _Leaf:
    accepts: Callable[[Any], bool]
    fix: str


def _enum(*words: str) -> _Leaf:
    return _Leaf(lambda value: value in words, one_of(words))


def _is_goal(value: Any) -> bool:
    is_file = isinstance(value, dict) and value.keys() == {"file"}
    return isinstance(value["file"] if is_file else value, str)


_ANY = _Leaf(lambda _: True, "")
_TEXT = _Leaf(lambda value: isinstance(value, str) and "\0" not in value, "Write a string, in quotes.")
_FLAG = _Leaf(lambda value: isinstance(value, bool), "Write true or false, without quotes.")
_TABLE = _Leaf(lambda value: isinstance(value, dict), "Write a table.")
_DURATION = _Leaf(lambda value: bool(parse_duration_ms(str(value))), f"{DURATION_FIX} It cannot be 0.")
_TEXTS = _Leaf(
    lambda value: isinstance(value, list) and all(map(_TEXT.accepts, value)), 'Write a list of strings: ["a", "b"].'
)
_LABELS = _Leaf(
    lambda value: isinstance(value, dict) and all(map(_TEXT.accepts, value.values())), "Write a table of strings."
)
_ENV = _Leaf(
    lambda value: _LABELS.accepts(value) and all(name and not {"=", "\0"} & set(name) for name in value),
    'Write a table of NAME = "value", with each value in quotes.',
)
_REMOTE = "it is for a remote service"

# In these schemas, a string marks a setting that is accepted but ignored, and says why.
_DESCRIPTION = {"name": _TEXT, "description": _TEXT, "metadata": _LABELS}
_COMMAND = {"script": _TEXT, "command": _TEXTS}
_HOOK = {
    **_COMMAND,
    "event": _enum(*get_args(HookEvent)),
    "id": _TEXT,
    "name": _TEXT,
    "matcher": _TEXT,
    "blocking": _FLAG,
    "timeout": _DURATION,
    "sandbox": _FLAG,
    **dict.fromkeys(("url", "headers", "allowed_env_vars", "tls", "prompt", "model", "agent", "max_tool_rounds"), _ANY),
}
_RUN = {
    "goal": _Leaf(_is_goal, 'Write a string, or { file = "PATH" }.'),
    "working_dir": _TEXT,
    "inputs": _TABLE,
    "metadata": _LABELS,
    "model": {"name": _TEXT, "provider": _TEXT, "fallbacks": _TEXTS},
    "prepare": {"timeout": _DURATION, "steps": [{**_COMMAND, "env": _ENV}]},
    "execution": {"mode": _enum("normal", "dry_run"), "approval": _enum("prompt", "auto"), "retros": _FLAG},
    "sandbox": {
        "provider": _TEXT,
        "network": _FLAG,
        "preserve": _FLAG,
        "env": _ENV,
        "local": {"worktree_mode": _enum("always", "clean", "dirty", "never")},
        **dict.fromkeys(("docker", "daytona", "devcontainer"), "piewfd does not run workflows in containers"),
    },
    "checkpoint": {"exclude_globs": _TEXTS},
    "git": {"author": {"name": _TEXT, "email": _TEXT}},
    "artifacts": {"include": _TEXTS},
    "agent": {
        "permissions": _enum("read-only", "read-write", "full"),
        "mcps": "agents have the MCP servers that Pi is set up with",
    },
    "hooks": [_HOOK],
    "pull_request": {
        "enabled": _FLAG,
        "draft": _FLAG,
        **dict.fromkeys(("auto_merge", "merge_strategy"), "piewfd opens a pull request, and leaves its merge to you"),
    },
    **dict.fromkeys(("scm", "notifications", "interviews"), _REMOTE),
}
_FILE = {
    "_version": _Leaf(lambda value: value == 1 and value is not True, "Write `_version = 1`."),
    "project": {**_DESCRIPTION, "directory": _TEXT},
    "workflow": {**_DESCRIPTION, "graph": _TEXT},
    "run": _RUN,
    "cli": _TABLE,
    "features": _TABLE,
    "server": _REMOTE,
}
_MOVED_KEYS = {
    "version": "_version",
    "vars": "run.inputs",
    "graph": "workflow.graph",
    "llm": "run.model",
    "setup": "run.prepare",
    "work_dir": "run.working_dir",
    **{key: f"run.{key}" for key in _RUN},
}


def _validate(value: Any, schema: Any, keys: Keys, layer: Layer, diagnostics: Diagnostics) -> bool:
    """Return whether a value is valid, removing a table's invalid keys. No message quotes a value: it may be secret."""
    name = quoted(".".join(key for key in keys if isinstance(key, str)))
    if isinstance(schema, str):
        diagnostics.warn("config_unused", layer.locate(keys), f"{name} is ignored: {schema}.", "It can be removed.")
        return True
    if isinstance(schema, dict) and isinstance(value, dict):
        for key in list(value):
            if key not in schema:
                moved = not keys and key in _MOVED_KEYS
                fix = f"Write `{_MOVED_KEYS[key]}`." if moved else diagnostics.suggest(key, schema) + one_of(schema)
                diagnostics.error(
                    "config_key", layer.locate((*keys, key)), f"{quoted(key)} is not a setting here.", fix
                )
            if key not in schema or not _validate(value[key], schema[key], (*keys, key), layer, diagnostics):
                del value[key]
        return True
    if isinstance(schema, list) and isinstance(value, list):
        results = [_validate(item, schema[0], (*keys, index), layer, diagnostics) for index, item in enumerate(value)]
        return all(results)
    if isinstance(schema, _Leaf) and schema.accepts(value):
        return True
    fix = schema.fix if isinstance(schema, _Leaf) else "Write a table."
    if isinstance(schema, list):
        fix = f"Begin each entry with [[{name[1:-1]}]]."
    diagnostics.error("config_value", layer.locate(keys), f"{name} cannot have this value.", fix)
    return False
