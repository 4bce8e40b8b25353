"""From DOT text to a `ParsedGraph`, with defaults applied and subgraphs flattened."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from piewfd.languages.graph.compiler.findings import Fault, Findings, Place, quoted
from piewfd.languages.graph.compiler.sketch import Attributes, Edge, Node, ParsedGraph, Value
from piewfd.languages.graph.compiler.syntax_faults import explain

_ESCAPES = {'"': '"', "\\": "\\", "n": "\n", "t": "\t"}
_OLDER_KEYS = {"codergen_mode": "type", "tool_command": "script", "stack.child_dotfile": "stack.child_workflow"}
_DEEPEST = 50


def parse(text: str, place_of: Callable[[int], Place], findings: Findings) -> ParsedGraph:
    """`place_of` tells where a line of the text was written, which a template may have changed."""
    try:
        name, *body = _parser().parse(text).children
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        offset = len(text.rstrip()) if ended else error.pos_in_stream or 0
        expected = getattr(error, "expected", None) or getattr(error, "allowed", None) or set()
        place = place_of(text.count("\n", 0, offset) + 1)
        raise Fault("syntax", place, *explain(text, offset, set(expected))) from None
    assert isinstance(name, Token)
    flattener = _Flattener(ParsedGraph(place_of(name.line or 1), {}, str(name)), place_of, findings)
    flattener.read(body, {"node": {}, "edge": {}}, 0)
    return flattener.parsed


def class_name(label: str) -> str:
    return re.sub(r"[^a-z0-9-]", "", label.lower().replace(" ", "-"))


@cache
def _parser() -> Lark:
    return Lark(Path(__file__).with_name("dot.lark").read_text(encoding="utf-8"), parser="lalr")


class _Flattener:
    def __init__(self, parsed: ParsedGraph, place_of: Callable[[int], Place], findings: Findings) -> None:
        self.parsed = parsed
        self._place_of = place_of
        self._findings = findings

    def read(self, body: list[Any], inherited: dict[str, Attributes], depth: int) -> None:
        defaults = {kind: dict(attributes) for kind, attributes in inherited.items()}
        own = {} if depth else self.parsed.attributes
        tables = {**defaults, "graph": own}
        if depth:  # a subgraph's settings cover all of it, wherever in it they stand
            body = [statement for statement in body if not self._apply_setting(statement, tables)]
        label = class_name(own["label"].text) if depth and "label" in own else ""
        for statement in body:
            if statement.data == "subgraph":
                if depth == _DEEPEST:
                    raise Fault("syntax", self.parsed.place, f"Subgraphs nest over {_DEEPEST} deep.", "Flatten them.")
                self._findings.spend(sum(map(len, defaults.values())), self.parsed.place)
                self.read(statement.children[1:], defaults, depth + 1)
            elif not self._apply_setting(statement, tables):
                self._add(statement, defaults, label)

    def _apply_setting(self, statement: Tree[Any], tables: dict[str, Attributes]) -> bool:
        match statement.data, statement.children:
            case "assignment", _:
                tables["graph"].update(self._attributes([statement]))
            case "statement", [Token() as kind, Tree() as attributes] if kind in tables:
                tables[kind].update(self._attributes(attributes.children))
            case _:
                return False
        return True

    def _add(self, statement: Any, defaults: dict[str, Attributes], label: str) -> None:
        *names, written = statement.children
        attributes = self._attributes(written.children) if written else {}
        nodes = [self._mention(name, defaults["node"], label) for name in names]
        if len(nodes) == 1:
            self._declare(nodes[0], self._place_of(names[0].line), attributes)
        for source, target, token in zip(nodes, nodes[1:], names[1:], strict=False):
            place = replace(self._place_of(token.line), edge=(source.id, target.id))
            edge = Edge(place, defaults["edge"] | attributes, source.id, target.id, place.line)
            self._findings.spend(edge.size, place)
            self.parsed.edges.append(edge)

    def _mention(self, token: Token, defaults: Attributes, label: str) -> Node:
        name = str(token)
        if name not in self.parsed.nodes:
            place = replace(self._place_of(token.line or 1), node_id=name)
            self.parsed.nodes[name] = Node(place, dict(defaults), name, place.line)
            self._findings.spend(self.parsed.nodes[name].size, place)
        node = self.parsed.nodes[name]
        if label:
            node.classes[label] = None
        return node

    def _declare(self, node: Node, place: Place, attributes: Attributes) -> None:
        if not node.declared:
            node.declared, node.place, node.line = True, replace(place, node_id=node.id), place.line
        node.attributes.update({_OLDER_KEYS.get(key, key): value for key, value in attributes.items()})

    def _attributes(self, pairs: list[Any]) -> Attributes:
        attributes: Attributes = {}
        for key, token in (pair.children for pair in pairs):
            bare = token.type == "BARE"
            text = str(token) if bare else re.sub(r'\\(["\\nt])', lambda found: _ESCAPES[found[1]], token[1:-1])
            place = self._place_of(token.line)
            if key in attributes:
                self._findings.warn("attribute_repeated", place, f"{quoted(key)} is set twice.", "Remove the first.")
            attributes[str(key)] = Value(text, place, bare, self._place_of(token.end_line).line)
        return attributes
