"""The compiler's entry points: detect a graph, find one by name, and compile it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.graph import CompiledGraph, Graph
from piewf_protocol.results import Diagnostic
from piewfd.system.files import project_folders

_EXTENSIONS = (".fabro", ".dot", ".gv", ".toml")
# Two words on one line cannot be JavaScript, unless the second is an operator.
_GRAPH_START = re.compile(
    r"""(?: [\s\ufeff]++ | //[^\r\n]*+ | /\*.*?\*/ | \{\#.*?\#\} | \{%.*?%\} )*+
        (?: strict [ \t]++ (?:di)?graph\b
          | (?:di)?graph (?: [ \t]*+ [{"] | [ \t]++ (?!(?:in|instanceof)\b) \w ) )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True)
class CompileResult:
    """A compiled graph, or the diagnostics that explain why it did not compile."""

    source: str
    """The text of the graph's DOT file, even when the path given was a TOML file."""
    source_path: str | None
    compiled: CompiledGraph | None
    """The compiled graph, or None if there is an error."""
    diagnostics: list[Diagnostic]
    nodes: int | None
    edges: int | None
    graph: Graph | None = None
    """As much of the graph as could be read, even with errors. It is for display and must not be run."""


def is_graph(path: str | None, text: str | None) -> bool:
    """Return whether the file is a graph. Unsupported DOT counts, so that its author gets errors about DOT."""
    return (path is not None and path.lower().endswith(_EXTENSIONS)) or bool(text and _GRAPH_START.match(text))


def find_named_graph(cwd: str, name: str) -> Path | None:
    """Find `.fabro/workflows/NAME/workflow.toml` in `cwd` or above it in the same repository."""
    if name in ("", ".", "..") or "/" in name:
        return None
    candidates = (folder / ".fabro" / "workflows" / name / "workflow.toml" for folder in project_folders(Path(cwd)))
    return next(filter(os.path.lexists, candidates), None)


def load(
    *,
    path: Path | None,
    text: str | None,
    cwd: str,
    env: Mapping[str, str],
    inputs: dict[str, Json],
    goal: str | None,
    trusted: bool,
) -> CompileResult:
    """Compile a graph, and report bad input as diagnostics. This blocks on file I/O.

    If both `path` and `text` are given, `text` is used as that file's content.
    """
    # Imported here, so that a daemon that runs only scripts never loads the parser.
    from piewfd.languages.graph.compiler.assembler import Loader

    loader = Loader(Path(cwd), env)
    compiled = loader.load(path and Path(cwd, path), text, inputs, goal, trusted)
    graph = compiled.graph if compiled else None
    source_path = str(loader.source_path) if loader.source_path else None
    nodes, edges = (len(graph.nodes), len(graph.edges)) if graph else (None, None)
    runnable = None if loader.diagnostics.failed else compiled
    return CompileResult(loader.source, source_path, runnable, loader.diagnostics.items, nodes, edges, graph)
