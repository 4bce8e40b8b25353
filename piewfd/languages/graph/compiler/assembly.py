"""Puts a graph together from its own file, the files that it names, its imports and its children."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from piewf_protocol.graph import Graph
from piewfd.languages.graph.compiler.attributes import build
from piewfd.languages.graph.compiler.files import Unreadable, locate, read_text, same_file
from piewfd.languages.graph.compiler.findings import Fault, Findings, Place
from piewfd.languages.graph.compiler.imports import splice_imports
from piewfd.languages.graph.compiler.lint import lint
from piewfd.languages.graph.compiler.masks import mask, unmask
from piewfd.languages.graph.compiler.parsing import parse
from piewfd.languages.graph.compiler.sketch import Node, ParsedGraph, Part, Value
from piewfd.languages.graph.compiler.stylesheet import apply_stylesheet
from piewfd.languages.graph.compiler.templates import Templates

_DEEPEST = 16
_FILE_COST = 4096  # so that files which include each other many times over are stopped, however small they are
_GOAL = re.compile(r"\$(\$?)goal\b")
_GOAL_IN_A_TAG = re.compile(r"\{[{%][^{}]*?\bgoal\b")
_INLINE_CHILD, _CHILD_FILE = "stack.child_dot_source", "stack.child_workflow"


@dataclass(frozen=True)
class Document:
    text: str
    start: Place
    folder: Path
    """What its paths are relative to."""
    ancestry: tuple[str, ...] = ()
    """The files that led to it, and itself."""
    rendered: bool = False


class Assembler:
    def __init__(self, templates: Templates, home: str | None, findings: Findings) -> None:
        self._templates = templates
        self._home = home
        self._findings = findings
        self._children: dict[Value, Graph] = {}
        """By the attribute that names each, which stays the same when an import renames its node."""

    def assemble(self, document: Document, *, goal: str | None = None, fallback_goal: str = "") -> Graph:
        """Raises a `Fault` if the document cannot be parsed. Other errors are noted, and the graph is still built."""
        parsed = self._sketch(document, goal, fallback_goal)
        children = {
            name: self._children[value]
            for name, node in parsed.nodes.items()
            if (value := _child_attribute(node)) in self._children
        }
        for part in (parsed, *parsed.nodes.values(), *parsed.edges):
            part.attributes = {key: replace(value, text=unmask(value.text)) for key, value in part.attributes.items()}
        apply_stylesheet(parsed, self._findings)
        lint(parsed, self._findings)
        return build(parsed, children, self._findings)

    def _sketch(self, document: Document, goal: str | None, fallback_goal: str = "") -> ParsedGraph:
        parsed = self._parse(document, fallback_goal if goal is None else goal)
        if goal is None:
            self._inline(parsed, "goal", document, fallback_goal)
            goal = unmask(parsed.text("goal")) or fallback_goal
            if goal != fallback_goal and _GOAL_IN_A_TAG.search(document.text):  # it was rendered before this was known
                parsed = self._parse(document, goal)
        if goal or "goal" in parsed.attributes:
            parsed.attributes["goal"] = Value(mask(goal), parsed.place_of("goal"))
        for node in parsed.nodes.values():
            node.classes |= dict.fromkeys(unmask(node.text("class")).replace(",", " ").split())
            self._inline(node, "prompt", document, goal)
            self._expand_goal(node, goal)
            if node.handler == "stack.manager_loop":
                self._adopt(node, document, goal)
        splice_imports(parsed, lambda node: self._sketch(self._open(node, "import", document), goal), self._findings)
        return parsed

    def _parse(self, document: Document, goal: str) -> ParsedGraph:
        if document.rendered:
            file, first = document.start.file, document.start.line or 1
            return parse(document.text, lambda line: Place(file, first + line - 1), self._findings)
        rendered = self._templates.render(document.text, document.start, goal=goal)
        return parse(rendered.text, rendered.place_of, self._findings)

    def _inline(self, part: Part, key: str, document: Document, goal: str) -> None:
        if not part.text(key).startswith("@"):
            return
        path = self._path(part.text(key)[1:], document)
        try:
            text = self._read(path, "unresolved_file_ref", part.place_of(key))
            rendered = self._templates.render(text, Place(str(path)), goal=goal)
            part.attributes[key] = replace(part.attributes[key], text=rendered.text)
        except Fault as fault:
            self._findings.record(fault)

    def _expand_goal(self, node: Node, goal: str) -> None:
        """Not in a script, where `$goal` is the shell's own variable."""
        for key in ("prompt", "label"):
            if uses := node.text(key).count("$goal"):
                self._findings.spend(uses * len(goal), node.place_of(key))
                text = _GOAL.sub(lambda found: mask("$goal" if found[1] else goal), node.text(key))
                node.attributes[key] = replace(node.attributes[key], text=text)

    def _adopt(self, node: Node, document: Document, goal: str) -> None:
        value = _child_attribute(node)
        if value is None:
            fix = f'Add {_CHILD_FILE}="FILE".'
            self._findings.error("child_workflow", node.place, f"`{node.id}` names no graph to run.", fix)
            return
        try:
            if _INLINE_CHILD in node.attributes:
                child = replace(document, text=value.text, start=value.place, rendered=True)
            else:
                child = self._open(node, _CHILD_FILE, document)
            self._children[value] = self.assemble(child, fallback_goal=goal)
        except Fault as fault:
            self._findings.record(fault)

    def _open(self, node: Node, key: str, document: Document) -> Document:
        rule, place = "import_error" if key == "import" else "child_workflow", node.place_of(key)
        path = self._path(node.text(key), document)
        text = self._read(path, rule, place)
        ancestry = (*document.ancestry, same_file(path))
        if ancestry[-1] in document.ancestry:
            cycle = " -> ".join(Path(file).name for file in ancestry[ancestry.index(ancestry[-1]) :])
            raise Fault(rule, place, f"These graphs contain each other: {cycle}.", "To repeat, use an edge.")
        if len(ancestry) > _DEEPEST:
            raise Fault(rule, place, f"Graphs are nested over {_DEEPEST} deep.", "Flatten them.")
        return Document(text, Place(str(path)), path.parent, ancestry)

    def _path(self, reference: str, document: Document) -> Path:
        return locate(unmask(reference).strip(), document.folder, self._home)

    def _read(self, path: Path, rule: str, place: Place) -> str:
        try:
            text = read_text(path)
        except Unreadable as unreadable:
            raise Fault(rule, place, unreadable.message, unreadable.fix) from None
        self._findings.spend(len(text) + _FILE_COST, place)
        return text


def _child_attribute(node: Node) -> Value | None:
    if node.handler != "stack.manager_loop":
        return None
    return node.attributes.get(_INLINE_CHILD) or node.attributes.get(_CHILD_FILE)
