"""One loading, in order: the layers of TOML, the goal, the graph."""

from collections.abc import Mapping
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.graph import CompiledGraph
from piewfd.languages.graph.compiler.assembly import Assembler, Document
from piewfd.languages.graph.compiler.configuration.layers import (
    Layer,
    graph_of,
    inherited_layers,
    layer_beside,
    read_layer,
)
from piewfd.languages.graph.compiler.configuration.resolution import Resolver
from piewfd.languages.graph.compiler.files import Unreadable, read_text, same_file
from piewfd.languages.graph.compiler.findings import SIZE_LIMIT, Fault, Findings, Place, TooLarge
from piewfd.languages.graph.compiler.templates import Templates
from piewfd.system.files import plain


class Loader:
    def __init__(self, cwd: Path, env: Mapping[str, str]) -> None:
        self.findings = Findings()
        self.source = ""
        self.source_path: Path | None = None
        self._cwd = cwd
        self._env = env

    def load(
        self, path: Path | None, text: str | None, inputs: dict[str, Json], goal: str | None, trusted: bool
    ) -> CompiledGraph | None:
        """The blueprint may be one that must not run: see `findings`."""
        self.source_path = path
        try:
            self.source = _read(path, None) if path and text is None else plain(text or "")
            return self._load(self._own_layer(path) if path else None, inputs, goal, trusted)
        except Fault as fault:
            self.findings.record(fault)
        except TooLarge as excess:
            message = f"With its files, templates and imports, the graph comes to over {SIZE_LIMIT >> 20} MB."
            self.findings.error("too_large", excess.place, message, "Leave data in files that nodes read as they run.")
        return None

    def _own_layer(self, path: Path) -> Layer | None:
        if path.suffix.lower() == ".toml":
            return read_layer(path, self.source, self.findings)
        return layer_beside(path, self._env.get("HOME"), self.findings)

    def _load(self, own: Layer | None, inputs: dict[str, Json], goal: str | None, trusted: bool) -> CompiledGraph:
        home = self._env.get("HOME")
        resolver = Resolver(inherited_layers(self._cwd, home, trusted, self.findings), own, self._env, self.findings)
        configuration = resolver.configuration(self._cwd, inputs)
        if own and own.path == self.source_path:
            graph_path = graph_of(own, home)
            self.source, self.source_path = _read(graph_path, own.place_of(("workflow", "graph"))), graph_path
        path = self.source_path
        if path:
            document = Document(self.source, Place(str(path)), path.parent, (same_file(path),))
        else:
            document = Document(self.source, Place(None), self._cwd)
        self.findings.spend(len(self.source), document.start)
        with Templates(configuration.inputs, self.findings) as templates:
            goal = resolver.goal(templates) if goal is None else goal
            graph = Assembler(templates, home, self.findings).assemble(document, goal=goal)
            if not self.findings.failed:  # else some template may not have been reached
                templates.warn_of_unread(inputs, document.start)
        return CompiledGraph(graph, configuration, _slug(own.path if own else path))


def _read(path: Path, named_at: Place | None) -> str:
    try:
        return read_text(path)
    except Unreadable as unreadable:
        place = named_at or Place(str(path), unreadable.line)
        raise Fault("file_unreadable", place, unreadable.message, unreadable.fix) from None


def _slug(path: Path | None) -> str | None:
    if path is None:
        return None
    return path.parent.name if path.stem == "workflow" else path.stem
