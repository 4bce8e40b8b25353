"""The way in. What is heavy is imported only once a graph is met."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.graph import CompiledGraph, Graph
from piewf_protocol.results import Diagnostic
from piewfd.languages.graph.compiler.files import is_there, project_folders

_EXTENSIONS = (".fabro", ".dot", ".gv", ".toml")
# Two words on one line are not JavaScript, unless the second is an operator.
_OPENING = re.compile(
    r"""(?: [\s\ufeff]++ | //[^\r\n]*+ | /\*.*?\*/ | \{\#.*?\#\} | \{%.*?%\} )*+
        (?: strict [ \t]++ (?:di)?graph\b
          | (?:di)?graph (?: [ \t]*+ [{"] | [ \t]++ (?!(?:in|instanceof)\b) \w ) )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True)
class CompileResult:
    source: str
    """The graph's own file, also when a TOML file led to it."""
    source_path: str | None
    compiled: CompiledGraph | None
    """None if there is an error."""
    diagnostics: list[Diagnostic]
    nodes: int | None
    edges: int | None
    graph: Graph | None = None
    """As far as it could be read, errors or not. It is only for looking at."""


def is_graph(path: str | None, text: str | None) -> bool:
    """True also of DOT that we refuse, so that its author hears about DOT and not about JavaScript."""
    return (path is not None and path.lower().endswith(_EXTENSIONS)) or bool(text and _OPENING.match(text))


def named(cwd: str, name: str) -> Path | None:
    if name in ("", ".", "..") or "/" in name:
        return None
    candidates = (folder / ".fabro" / "workflows" / name / "workflow.toml" for folder in project_folders(Path(cwd)))
    return next(filter(is_there, candidates), None)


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
    """Blocks, and does not raise for bad input. `text`, if given with a path, is taken as that file's content."""
    from piewfd.languages.graph.compiler.loader import Loader

    loader = Loader(Path(cwd), env)
    compiled = loader.load(path and Path(cwd, path), text, inputs, goal, trusted)
    return CompileResult(
        source=loader.source,
        source_path=str(loader.source_path) if loader.source_path else None,
        compiled=None if loader.findings.failed else compiled,
        diagnostics=loader.findings.diagnostics,
        nodes=len(compiled.graph.nodes) if compiled else None,
        edges=len(compiled.graph.edges) if compiled else None,
        graph=compiled.graph if compiled else None,
    )
