"""The TOML files that bear on a run, each read and checked by itself."""

import re
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from piewfd.languages.graph.compiler.configuration.lines import lines_of
from piewfd.languages.graph.compiler.configuration.schema import Keys, weed
from piewfd.languages.graph.compiler.files import Unreadable, is_there, locate, project_folders, read_text, same_file
from piewfd.languages.graph.compiler.findings import Fault, Findings, Place

_DEEPEST = 32
_DEFAULT_GRAPH = "workflow.fabro"


@dataclass(frozen=True)
class Layer:
    path: Path
    text: str
    tables: dict[str, Any]

    def get(self, keys: Keys) -> Any:
        value: Any = self.tables
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def place_of(self, keys: Keys) -> Place:
        known = (self._lines[keys[:length]] for length in range(len(keys), 0, -1) if keys[:length] in self._lines)
        return Place(str(self.path), next(known, 1))

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        return lines_of(self.text)


def read_layer(path: Path, text: str, findings: Findings) -> Layer:
    try:
        layer = Layer(path, text, _as_json(tomllib.loads(text), 0))
    except RecursionError:
        raise Fault("config_syntax", Place(str(path), 1), "The file is nested too deeply.", "Flatten it.") from None
    except ValueError as error:
        cause, _, where = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", where)
        place = Place(str(path), int(line[1]) if line else text.rstrip().count("\n") + 1)
        fix = 'Write `key = "value"` or `[table]`, each of them once.'
        raise Fault("config_syntax", place, f"This is not TOML: {cause}.", fix) from None
    weed(layer.tables, layer.place_of, findings)
    return layer


def layer_beside(graph: Path, home: str | None, findings: Findings) -> Layer | None:
    """The file in a graph's folder that names it. Without it, the graph would run with no sandbox and no hooks."""
    for path in filter(is_there, (graph.with_name("workflow.toml"), graph.with_suffix(".toml"))):
        text = ""
        try:
            text = read_text(path)
            named = graph_of(read_layer(path, text, Findings()), home)  # another graph's mistakes are not this one's
            if "\0" not in str(named) and same_file(named) == same_file(graph):
                return read_layer(path, text, findings)
        except (Unreadable, Fault) as error:
            if graph.name == _DEFAULT_GRAPH or graph.name in text:  # it may well be this graph's
                if isinstance(error, Fault):
                    raise
                raise Fault("file_unreadable", Place(str(path), error.line), error.message, error.fix) from None
    return None


def graph_of(own: Layer, home: str | None) -> Path:
    return locate(own.get(("workflow", "graph")) or _DEFAULT_GRAPH, own.path.parent, home)


def inherited_layers(cwd: Path, home: str | None, trusted: bool, findings: Findings) -> list[Layer]:
    """The user's, then the project's."""
    paths = [Path(home, ".fabro", "settings.toml")] if home else []
    project = next(filter(is_there, (folder / ".fabro" / "project.toml" for folder in project_folders(cwd))), None)
    if project and trusted:
        paths.append(project)
    elif project:
        message = "The project's settings are ignored: they can run commands, and the project is not trusted."
        findings.warn("config_untrusted", Place(str(project)), message, "Pass --approve to trust it.")
    layers = []
    for path in filter(is_there, paths):
        try:
            layers.append(read_layer(path, read_text(path), findings))
        except Unreadable as unreadable:
            findings.error("file_unreadable", Place(str(path), unreadable.line), unreadable.message, unreadable.fix)
        except Fault as fault:
            findings.record(fault)
    return layers


def _as_json(value: Any, depth: int) -> Any:
    """TOML has dates, times and infinities, which become text."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict):
        return {key: _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item, depth + 1) for item in value]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return str(value) if isinstance(value, int | float) and not abs(value) < 2**63 else value
