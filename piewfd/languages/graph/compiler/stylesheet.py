"""Apply `model_stylesheet`, whose CSS-like rules choose each node's model."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from piewfd.languages.graph.compiler.diagnostics import CompileError, Diagnostics, Location, one_of, quoted
from piewfd.languages.graph.compiler.parsed import AttributeValue, ParsedGraph

PROPERTIES = ("model", "provider", "reasoning_effort", "speed", "backend")
_RULE = re.compile(r"\s*+(?P<selector>[^{}]*+)(?:\{(?P<body>[^{}]*+)\})?")
_SELECTOR = re.compile(r"\*|#[\w.-]+|\.?[\w-]+")
_DECLARATION = re.compile(r"[^;\s][^;]*")
_PROPERTY = re.compile(r"([\w-]++)\s*+:\s*+(\S.*)", re.DOTALL)
_FIX = "Write `selector { property: value; }`, with `*`, a shape, `.class` or `#id`, and no lists or comments."


def apply_stylesheet(parsed: ParsedGraph, diagnostics: Diagnostics) -> None:
    """Set the attributes that nodes lack. An ID outranks a class, then a shape, then `*`; then the later rule wins."""
    if "model_stylesheet" not in parsed.attributes:
        return
    rules: dict[str, dict[str, tuple[int, AttributeValue]]] = defaultdict(dict)
    try:
        for order, (selector, name, value) in enumerate(_declarations(parsed.attributes["model_stylesheet"])):
            if name in PROPERTIES:
                rules[selector][name] = (order, value)
            else:
                fix = diagnostics.suggest(name, PROPERTIES) + one_of(PROPERTIES)
                message = f"{quoted(name)} has no effect here."
                diagnostics.warn("stylesheet_property_known", value.location, message, fix)
    except CompileError as error:
        diagnostics.record(error)
        return
    for node in parsed.nodes.values():
        ranks = ([f"#{node.id}"], [f".{name}" for name in node.classes], [node.text("shape", "box")], ["*"])
        for selectors in ranks:
            matched = [item for selector in selectors for item in rules.get(selector, {}).items()]
            for name, (_, value) in sorted(matched, key=lambda item: -item[1][0]):
                diagnostics.add_size(len(value.text), value.location)
                node.attributes.setdefault(name, value)


def _declarations(sheet: AttributeValue) -> Iterator[tuple[str, str, AttributeValue]]:
    """Parse the stylesheet, and yield each declaration's selector, property and value."""
    text, start = sheet.text.rstrip(), 0
    line, counted = sheet.location.line or 1, 0

    def location_at(offset: int) -> Location:
        nonlocal line, counted
        line, counted = line + text.count("\n", counted, offset), offset
        return replace(sheet.location, line=min(line, sheet.last_line or line))

    while start < len(text):
        rule = _RULE.match(text, start)
        assert rule
        selector, location = rule["selector"].strip(), location_at(rule.start("selector"))
        if not _SELECTOR.fullmatch(selector):
            message = f"{quoted(selector)} is not a selector." if selector else "A rule has no selector."
            raise CompileError("stylesheet_syntax", location, message, _FIX)
        if rule["body"] is None:
            raise CompileError("stylesheet_syntax", location, f"The rule for {quoted(selector)} lacks a brace.", _FIX)
        for found in _DECLARATION.finditer(text, *rule.span("body")):
            location, source = location_at(found.start()), found[0].strip()
            declaration = _PROPERTY.fullmatch(source)
            if declaration is None or re.search(r"\s[\w-]++\s*+:", declaration[2]):
                raise CompileError(
                    "stylesheet_syntax", location, f"{quoted(source)} is not one `property: value`.", _FIX
                )
            yield selector, declaration[1], AttributeValue(declaration[2].strip("'\""), location)
        start = rule.end()
