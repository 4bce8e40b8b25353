"""Compile a graph from its configuration, its DOT file, the files that it refers to, its imports and its children."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.graph import CompiledGraph, Graph
from piewfd.languages.graph.compiler import config_files
from piewfd.languages.graph.compiler.attributes import apply_stylesheet, build_graph
from piewfd.languages.graph.compiler.config import ConfigResolver
from piewfd.languages.graph.compiler.diagnostics import SIZE_LIMIT, CompileError, Diagnostics, Location, TooLarge
from piewfd.languages.graph.compiler.files import read_text, resolve_path
from piewfd.languages.graph.compiler.imports import splice_imports
from piewfd.languages.graph.compiler.lint import lint
from piewfd.languages.graph.compiler.masks import mask, unmask
from piewfd.languages.graph.compiler.parser import AttributeValue, Element, Node, ParsedGraph, parse
from piewfd.languages.graph.compiler.templates import Templates
from piewfd.system.files import normalize_text

_MAX_DEPTH = 16
_FILE_COST = 4096  # Added to each file's size, so that even tiny files cannot be included without limit.
_GOAL = re.compile(r"\$(\$?)goal\b")
_GOAL_IN_A_TAG = re.compile(r"\{[{%][^{}]*?\bgoal\b")
_INLINE_CHILD, _CHILD_FILE = "stack.child_dot_source", "stack.child_workflow"


@dataclass(frozen=True)
class Document:
    """The DOT text of a graph, an import or a child graph, and where it came from."""

    text: str
    start: Location
    folder: Path
    """The folder that its paths are relative to."""
    include_chain: tuple[str, ...] = ()
    """The chain of files that include it, ending with its own."""
    rendered: bool = False


class Assembler:
    """The part of the compiler that renders and parses documents, and resolves their files, imports and children."""

    def __init__(self, templates: Templates, home: str | None, diagnostics: Diagnostics) -> None:
        self._templates = templates
        self._home = home
        self._diagnostics = diagnostics
        self._children: dict[AttributeValue, Graph] = {}
        """Child graphs, keyed by the attribute that names each, which survives when an import renames the node."""

    def assemble(self, document: Document, *, goal: str | None = None, fallback_goal: str = "") -> Graph:
        """Build a graph. Raise `CompileError` if the document cannot be parsed; other errors are only recorded."""
        parsed = self._parse_and_expand(document, goal, fallback_goal)
        children = {
            name: self._children[value]
            for name, node in parsed.nodes.items()
            if (value := _child_attribute(node)) in self._children
        }
        for element in (parsed, *parsed.nodes.values(), *parsed.edges):
            for key, value in element.attributes.items():
                element.attributes[key] = replace(value, text=unmask(value.text))
        apply_stylesheet(parsed, self._diagnostics)
        lint(parsed, self._diagnostics)
        return build_graph(parsed, children, self._diagnostics)

    def _parse_and_expand(self, document: Document, goal: str | None, fallback_goal: str = "") -> ParsedGraph:
        parsed = self._parse(document, fallback_goal if goal is None else goal)
        if goal is None:
            self._inline_file(parsed, "goal", document, fallback_goal)
            goal = unmask(parsed.text("goal")) or fallback_goal
            if goal != fallback_goal and _GOAL_IN_A_TAG.search(document.text):  # Render again with the real goal.
                parsed = self._parse(document, goal)
        if goal or "goal" in parsed.attributes:
            parsed.attributes["goal"] = AttributeValue(mask(goal), parsed.locate("goal"))
        for node in parsed.nodes.values():
            node.classes |= dict.fromkeys(unmask(node.text("class")).replace(",", " ").split())
            self._inline_file(node, "prompt", document, goal)
            self._expand_goal(node, goal)
            if node.node_type == "stack.manager_loop":
                self._compile_child(node, document, goal)
        splice_imports(
            parsed, lambda node: self._parse_and_expand(self._open(node, "import", document), goal), self._diagnostics
        )
        return parsed

    def _parse(self, document: Document, goal: str) -> ParsedGraph:
        if document.rendered:
            return parse(document.text, document.start.at_line, self._diagnostics)
        text, locate = self._templates.render(document.text, document.start, goal=goal)
        return parse(text, locate, self._diagnostics)

    def _inline_file(self, element: Element, key: str, document: Document, goal: str) -> None:
        """Replace an attribute of the form `@file` with the file's rendered text."""
        if not element.text(key).startswith("@"):
            return
        path = resolve_path(unmask(element.text(key)[1:]).strip(), document.folder, self._home)
        try:
            text = self._read(path, "unresolved_file_ref", element.locate(key))
            rendered, _ = self._templates.render(text, Location(str(path)), goal=goal)
            element.attributes[key] = replace(element.attributes[key], text=rendered)
        except CompileError as error:
            self._diagnostics.record(error)

    def _expand_goal(self, node: Node, goal: str) -> None:
        """Expand `$goal` in the prompt and the label. In a script it is left as the shell's own variable."""
        for key in ("prompt", "label"):
            if uses := node.text(key).count("$goal"):
                self._diagnostics.add_size(uses * len(goal), node.locate(key))
                text = _GOAL.sub(lambda found: mask("$goal" if found[1] else goal), node.text(key))
                node.attributes[key] = replace(node.attributes[key], text=text)

    def _compile_child(self, node: Node, document: Document, goal: str) -> None:
        value = _child_attribute(node)
        if value is None:
            fix = f'Add {_CHILD_FILE}="FILE".'
            self._diagnostics.error("child_workflow", node.location, f"`{node.id}` names no graph to run.", fix)
            return
        try:
            if _INLINE_CHILD in node.attributes:
                child = replace(document, text=value.text, start=value.location, rendered=True)
            else:
                child = self._open(node, _CHILD_FILE, document)
            self._children[value] = self.assemble(child, fallback_goal=goal)
        except CompileError as error:
            self._diagnostics.record(error)

    def _open(self, node: Node, key: str, document: Document) -> Document:
        rule, location = "import_error" if key == "import" else "child_workflow", node.locate(key)
        path = resolve_path(unmask(node.text(key)).strip(), document.folder, self._home)
        text = self._read(path, rule, location)
        include_chain = (*document.include_chain, os.path.realpath(path))
        if include_chain[-1] in document.include_chain:
            cycle = " -> ".join(Path(file).name for file in include_chain[include_chain.index(include_chain[-1]) :])
            raise CompileError(rule, location, f"These graphs contain each other: {cycle}.", "To repeat, use an edge.")
        if len(include_chain) > _MAX_DEPTH:
            raise CompileError(rule, location, f"Graphs are nested over {_MAX_DEPTH} deep.", "Flatten them.")
        return Document(text, Location(str(path)), path.parent, include_chain)

    def _read(self, path: Path, rule: str, location: Location) -> str:
        text = read_text(path, rule, location)
        self._diagnostics.add_size(len(text) + _FILE_COST, location)
        return text


def _child_attribute(node: Node) -> AttributeValue | None:
    if node.node_type != "stack.manager_loop":
        return None
    return node.attributes.get(_INLINE_CHILD) or node.attributes.get(_CHILD_FILE)


class Loader:
    """One compilation: it reads the TOML configuration, then the goal, then the graph."""

    def __init__(self, cwd: Path, env: Mapping[str, str]) -> None:
        self.diagnostics = Diagnostics()
        self.source = ""
        self.source_path: Path | None = None
        self._cwd = cwd
        self._env = env

    def load(
        self, path: Path | None, text: str | None, inputs: dict[str, Json], goal: str | None, trusted: bool
    ) -> CompiledGraph | None:
        """Compile the graph. The result must not be run if `diagnostics` has errors."""
        self.source_path = path
        try:
            self.source = read_text(path) if path and text is None else normalize_text(text or "")
            return self._load(inputs, goal, trusted)
        except CompileError as error:
            self.diagnostics.record(error)
        except TooLarge as error:
            message = f"With its files, templates and imports, the graph comes to over {SIZE_LIMIT >> 20} MB."
            self.diagnostics.error(
                "too_large", error.location, message, "Leave data in files that nodes read as they run."
            )
        return None

    def _load(self, inputs: dict[str, Json], goal: str | None, trusted: bool) -> CompiledGraph:
        home, path, own = self._env.get("HOME"), self.source_path, None
        if path and path.suffix.lower() == ".toml":
            own = config_files.read_layer(path, self.source, self.diagnostics)
        elif path:
            own = config_files.layer_beside(path, home, self.diagnostics)
        inherited = config_files.inherited_layers(self._cwd, home, trusted, self.diagnostics)
        resolver = ConfigResolver(inherited, own, self._env, self.diagnostics)
        configuration = resolver.configuration(self._cwd, inputs)
        if own and own.path == path:
            graph_path = config_files.graph_path_of(own, home)
            self.source = read_text(graph_path, named_at=own.locate(("workflow", "graph")))
            path = self.source_path = graph_path
        if path:
            document = Document(self.source, Location(str(path)), path.parent, (os.path.realpath(path),))
        else:
            document = Document(self.source, Location(None), self._cwd)
        self.diagnostics.add_size(len(self.source), document.start)
        with Templates(configuration.inputs, self.diagnostics) as templates:
            goal = resolver.goal(templates) if goal is None else goal
            graph = Assembler(templates, home, self.diagnostics).assemble(document, goal=goal)
            if not self.diagnostics.failed:  # After an error, some templates may not have been rendered.
                templates.warn_of_unused_inputs(inputs, document.start)
        named = own.path if own else path
        slug = None if named is None else named.parent.name if named.stem == "workflow" else named.stem
        return CompiledGraph(graph, configuration, slug)
