"""`model_stylesheet`: rules like CSS's that choose each node's model."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from piewfd.languages.graph.compiler.findings import Fault, Findings, Place, one_of, quoted
from piewfd.languages.graph.compiler.sketch import ParsedGraph, Value

PROPERTIES = ("model", "provider", "reasoning_effort", "speed", "backend")
_RULE = re.compile(r"\s*+(?P<selector>[^{}]*+)(?:\{(?P<body>[^{}]*+)\})?")
_SELECTOR = re.compile(r"\*|#[\w.-]+|\.?[\w-]+")
_DECLARATION = re.compile(r"[^;\s][^;]*")
_PROPERTY = re.compile(r"([\w-]++)\s*+:\s*+(\S.*)", re.DOTALL)
_FORM = "Write `selector { property: value; }`, with `*`, a shape, `.class` or `#id`, and no lists or comments."


def apply_stylesheet(parsed: ParsedGraph, findings: Findings) -> None:
    if "model_stylesheet" not in parsed.attributes:
        return
    rules: dict[str, dict[str, tuple[int, Value]]] = defaultdict(dict)
    try:
        for order, (selector, name, value) in enumerate(_declarations(parsed.attributes["model_stylesheet"])):
            if name in PROPERTIES:
                rules[selector][name] = (order, value)
            else:
                fix = findings.suggest(name, PROPERTIES) + one_of(PROPERTIES)
                findings.warn("stylesheet_property_known", value.place, f"{quoted(name)} has no effect here.", fix)
    except Fault as fault:
        findings.record(fault)
        return
    for node in parsed.nodes.values():
        ranks = ([f"#{node.id}"], [f".{name}" for name in node.classes], [node.text("shape", "box")], ["*"])
        for selectors in ranks:
            matched = [item for selector in selectors for item in rules.get(selector, {}).items()]
            for name, (_, value) in sorted(matched, key=lambda item: -item[1][0]):
                findings.spend(len(value.text), value.place)
                node.attributes.setdefault(name, value)


def _declarations(sheet: Value) -> Iterator[tuple[str, str, Value]]:
    text, start = sheet.text.rstrip(), 0
    line, counted = sheet.place.line or 1, 0

    def place_at(offset: int) -> Place:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, offset), offset
        return replace(sheet.place, line=min(line, sheet.last_line or line))

    while start < len(text):
        rule = _RULE.match(text, start)
        assert rule
        selector, place = rule["selector"].strip(), place_at(rule.start("selector"))
        if not _SELECTOR.fullmatch(selector):
            message = f"{quoted(selector)} is not a selector." if selector else "A rule has no selector."
            raise Fault("stylesheet_syntax", place, message, _FORM)
        if rule["body"] is None:
            raise Fault("stylesheet_syntax", place, f"The rule for {quoted(selector)} lacks a brace.", _FORM)
        for found in _DECLARATION.finditer(text, *rule.span("body")):
            place, written = place_at(found.start()), found[0].strip()
            declaration = _PROPERTY.fullmatch(written)
            if declaration is None or re.search(r"\s[\w-]++\s*+:", declaration[2]):
                raise Fault("stylesheet_syntax", place, f"{quoted(written)} is not one `property: value`.", _FORM)
            yield selector, declaration[1], Value(declaration[2].strip("'\""), place)
        start = rule.end()
