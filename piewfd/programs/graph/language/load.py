"""The way in. What is heavy is imported only once a graph is met."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.graph import Blueprint, Graph
from piewf_protocol.results import Diagnostic
from piewfd.programs.graph.language.files import is_there, project_folders

_EXTENSIONS = (".fabro", ".dot", ".gv", ".toml")
# Two words on one line are not JavaScript, unless the second is an operator.
_OPENING = re.compile(
    r"""(?: [\s\ufeff]++ | //[^\r\n]*+ | /\*.*?\*/ | \{\#.*?\#\} | \{%.*?%\} )*+
        (?: strict [ \t]++ (?:di)?graph\b
          | (?:di)?graph (?: [ \t]*+ [{"] | [ \t]++ (?!(?:in|instanceof)\b) \w ) )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True)
class Reading:
    source: str
    """The graph's own file, also when a TOML file led to it."""
    source_path: str | None
    blueprint: Blueprint | None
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
) -> Reading:
    """Blocks, and does not raise for bad input. `text`, if given with a path, is taken as that file's content."""
    from piewfd.programs.graph.language.loader import Loader

    loader = Loader(Path(cwd), env)
    blueprint = loader.load(path and Path(cwd, path), text, inputs, goal, trusted)
    return Reading(
        source=loader.source,
        source_path=str(loader.source_path) if loader.source_path else None,
        blueprint=None if loader.findings.failed else blueprint,
        diagnostics=loader.findings.diagnostics,
        nodes=len(blueprint.graph.nodes) if blueprint else None,
        edges=len(blueprint.graph.edges) if blueprint else None,
        graph=blueprint.graph if blueprint else None,
    )
