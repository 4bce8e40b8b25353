"""Find, parse and validate the TOML files that configure a graph: the user's, the project's and the workflow's."""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from piewfd.languages.graph.compiler.config_schema import Keys, remove_invalid
from piewfd.languages.graph.compiler.diagnostics import CompileError, Diagnostics, Location
from piewfd.languages.graph.compiler.files import (
    UnreadableFile,
    path_exists,
    project_folders,
    read_text,
    real_path,
    resolve_path,
)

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

    def location_of(self, keys: Keys) -> Location:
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
        fix = 'Write `key = "value"` or `[table]`, each of them once.'
        raise CompileError("config_syntax", location, f"This is not TOML: {cause}.", fix) from None
    remove_invalid(layer.tables, layer.location_of, diagnostics)
    return layer


def layer_beside(graph: Path, home: str | None, diagnostics: Diagnostics) -> Layer | None:
    """Find the TOML file beside a graph that refers to it. Without it, the graph would lose its sandbox and hooks."""
    for path in filter(path_exists, (graph.with_name("workflow.toml"), graph.with_suffix(".toml"))):
        text = ""
        try:
            text = read_text(path)
            named = graph_path_of(read_layer(path, text, Diagnostics()), home)  # Ignore another graph's errors.
            if "\0" not in str(named) and real_path(named) == real_path(graph):
                return read_layer(path, text, diagnostics)
        except (UnreadableFile, CompileError) as error:
            if graph.name == _DEFAULT_GRAPH or graph.name in text:  # The broken file is probably this graph's.
                if isinstance(error, CompileError):
                    raise
                raise CompileError(
                    "file_unreadable", Location(str(path), error.line), error.message, error.fix
                ) from None
    return None


def graph_path_of(own: Layer, home: str | None) -> Path:
    """Return the path of the graph that a workflow's TOML file refers to."""
    return resolve_path(own.get(("workflow", "graph")) or _DEFAULT_GRAPH, own.path.parent, home)


def inherited_layers(cwd: Path, home: str | None, trusted: bool, diagnostics: Diagnostics) -> list[Layer]:
    """Read the user's settings, and then the project's if the project is trusted."""
    paths = [Path(home, ".fabro", "settings.toml")] if home else []
    project = next(filter(path_exists, (folder / ".fabro" / "project.toml" for folder in project_folders(cwd))), None)
    if project and trusted:
        paths.append(project)
    elif project:
        message = "The project's settings are ignored: they can run commands, and the project is not trusted."
        diagnostics.warn("config_untrusted", Location(str(project)), message, "Pass --approve to trust it.")
    layers = []
    for path in filter(path_exists, paths):
        try:
            layers.append(read_layer(path, read_text(path), diagnostics))
        except UnreadableFile as unreadable:
            diagnostics.error(
                "file_unreadable", Location(str(path), unreadable.line), unreadable.message, unreadable.fix
            )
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
