"""Apply the stylesheet, and convert attributes to the typed fields of a `Graph`. Quoted and bare values are equal."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

from piewf_protocol.base import Json
from piewf_protocol.graph import Fidelity, Graph, GraphEdge, GraphNode, RetryPolicy
from piewfd.languages.graph.compiler.diagnostics import CompileError, Diagnostics, Location, one_of, quoted
from piewfd.languages.graph.compiler.parser import AttributeValue, Element, Node, ParsedGraph

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|m|h|d)?", re.ASCII)
_INTEGER = re.compile(r"-?\d{1,15}", re.ASCII)
_FLOAT = re.compile(r"-?\d{0,15}\.\d+", re.ASCII)
DURATION_FIX = 'Write a number and a unit (ms, s, m, h or d), such as "90s".'


def parse_duration_ms(text: str) -> int | None:
    """Parse a duration, or return None if it is invalid. A number without a unit is in seconds."""
    found = _DURATION.fullmatch(text.strip())
    return round(float(found[1]) * _UNITS[found[2] or "s"]) if found else None


@dataclass(frozen=True)
class _AttributeType:
    """How to parse one type of attribute, and what to suggest for an invalid value."""

    read: Callable[[str], Any]
    """The parser. It returns None for invalid text."""
    fix: str = ""
    warning: str | None = None
    """If set, an invalid value is only a warning under this rule, and the default is used."""
    words: Sequence[str] = ()


def _integer(minimum: float, fix: str) -> _AttributeType:
    return _AttributeType(lambda text: int(text) if _INTEGER.fullmatch(text) and int(text) >= minimum else None, fix)


def _enum(words: Sequence[str], warning: str) -> _AttributeType:
    return _AttributeType(lambda text: text if text in words else None, one_of(words), warning, words)


_TEXT = _AttributeType(str)
_FLAG = _AttributeType(lambda text: {"true": True, "false": False}.get(text.lower()), "Write true or false.")
_COUNT = _integer(0, "Write a whole number, 0 or more.")
_POSITIVE = _integer(1, "Write a whole number, 1 or more.")
_DURATION_TYPE = _AttributeType(parse_duration_ms, DURATION_FIX)
_NONZERO_DURATION = _AttributeType(lambda text: parse_duration_ms(text) or None, f"{DURATION_FIX} It cannot be 0.")
_FIDELITY = _enum(get_args(Fidelity), "fidelity_valid")
_LANGUAGE = _AttributeType(
    {"shell": "shell", "bash": "shell", "sh": "shell", "python": "python"}.get, "Write shell or python."
)

_GRAPH = {
    "default_model": _TEXT,
    "default_provider": _TEXT,
    "default_max_retries": _COUNT,
    "default_fidelity": _FIDELITY,
    "default_thread": _TEXT,
    "retry_target": _TEXT,
    "fallback_retry_target": _TEXT,
    "max_node_visits": _COUNT,
    "stall_timeout": _DURATION_TYPE,
    "loop_restart_signature_limit": _POSITIVE,
}
_NODE = {
    "timeout": _DURATION_TYPE,
    "max_visits": _COUNT,
    "max_retries": _COUNT,
    "retry_policy": _enum(get_args(RetryPolicy), "retry_policy_valid"),
    "retry_target": _TEXT,
    "fallback_retry_target": _TEXT,
    "goal_gate": _FLAG,
    "auto_status": _FLAG,
    "allow_partial": _FLAG,
    "selection": _enum(("deterministic", "random"), "selection_valid"),
    "model": _TEXT,
    "provider": _TEXT,
    "reasoning_effort": _TEXT,
    "fidelity": _FIDELITY,
    "thread_id": _TEXT,
    "backend": _enum(("api", "cli"), "backend_valid"),
    "project_memory": _FLAG,
}
_BY_NODE_TYPE: dict[str, dict[str, _AttributeType]] = {
    "command": {"language": _LANGUAGE},
    "human": {"human.default_choice": _TEXT},
    "wait": {"duration": _DURATION_TYPE},
    "parallel": {"join_policy": _enum(("wait_all", "first_success"), "join_policy_valid"), "max_parallel": _POSITIVE},
    "stack.manager_loop": {
        "manager.poll_interval": _NONZERO_DURATION,
        "manager.max_cycles": _POSITIVE,
        "manager.stop_condition": _TEXT,
    },
}
_EDGE = {
    "label": _TEXT,
    "condition": _TEXT,
    "weight": _integer(-math.inf, "Write a whole number."),
    "fidelity": _FIDELITY,
    "thread_id": _TEXT,
    "loop_restart": _FLAG,
    "freeform": _FLAG,
}
# Other valid keys, which are also suggested for a typo.
_OTHER_KEYS = ("goal", "model_stylesheet", "label", "shape", "type", "class", "prompt", "script", "import")
_GRAPHVIZ_KEYS = ("xlabel", "taillabel", "headlabel", "labelloc", "height", "mode", "style")


def build_graph(parsed: ParsedGraph, children: dict[str, Graph], diagnostics: Diagnostics) -> Graph:
    """Build the typed graph, and report invalid attributes. `children` holds each manager node's child graph."""
    return Graph(
        name=parsed.name,
        nodes={name: _node(node, children.get(name), diagnostics) for name, node in parsed.nodes.items()},
        edges=[
            GraphEdge(source=edge.source, target=edge.target, line=edge.line, **_fields(edge, _EDGE, diagnostics))
            for edge in parsed.edges
        ],
        goal=parsed.text("goal"),
        **_fields(parsed, _GRAPH, diagnostics),
    )


def is_set(element: Element, flag: str) -> bool:
    return bool(_FLAG.read(element.text(flag).strip()))


def _node(node: Node, child: Graph | None, diagnostics: Diagnostics) -> GraphNode:
    node_type, label = node.node_type, node.text("label") or node.id
    fields = _fields(node, _NODE | _BY_NODE_TYPE.get(node_type, {}), diagnostics)
    for limit in ("max_visits", "timeout_ms"):
        fields[limit] = fields.get(limit) or None  # 0 means no limit, as it does for the graph's own limits.
    return GraphNode(
        id=node.id,
        handler=node_type,
        label=label,
        classes=list(node.classes),
        line=node.line,
        prompt=node.text("prompt") or (label if node_type in ("agent", "prompt") else None),
        script=node.text("script"),
        child=child,
        **fields,
    )


def _fields(element: Element, types: dict[str, _AttributeType], diagnostics: Diagnostics) -> dict[str, Any]:
    fields: dict[str, Any] = {"attributes": {key: _as_json(value) for key, value in element.attributes.items()}}
    for key, value in element.attributes.items():
        text, kind = value.text.strip(), types.get(key)
        if kind is None:
            is_known = key in _OTHER_KEYS or key in _GRAPHVIZ_KEYS
            if not is_known and (near := diagnostics.suggest(key, (*types, *_OTHER_KEYS)).strip()):
                diagnostics.warn("attribute_known", element.locate(key), f"{quoted(key)} has no effect here.", near)
        elif text and (read := kind.read(text)) is not None:
            fields[key.rpartition(".")[2] + ("_ms" if kind in (_DURATION_TYPE, _NONZERO_DURATION) else "")] = read
        elif text:
            message, fix = f"`{key}` cannot be {quoted(text)}.", diagnostics.suggest(text, kind.words) + kind.fix
            if kind.warning:
                diagnostics.warn(kind.warning, element.locate(key), f"{message} It is ignored.", fix)
            else:
                diagnostics.error("attribute_value", element.locate(key), message, fix)
    return fields


def _as_json(value: AttributeValue) -> Json:
    if value.bare and _INTEGER.fullmatch(value.text):
        return int(value.text)
    if value.bare and _FLOAT.fullmatch(value.text):
        return float(value.text)
    return {"true": True, "false": False}.get(value.text, value.text) if value.bare else value.text


PROPERTIES = ("model", "provider", "reasoning_effort", "speed", "backend")
_RULE = re.compile(r"\s*+(?P<selector>[^{}]*+)(?:\{(?P<body>[^{}]*+)\})?")
_SELECTOR = re.compile(r"\*|#[\w.-]+|\.?[\w-]+")
_DECLARATION = re.compile(r"[^;\s][^;]*")
_PROPERTY = re.compile(r"([\w-]++)\s*+:\s*+(\S.*)", re.DOTALL)
_CSS_FIX = "Write `selector { property: value; }`, with `*`, a shape, `.class` or `#id`, and no lists or comments."
_stylesheet_error = partial(CompileError, "stylesheet_syntax", fix=_CSS_FIX)


def apply_stylesheet(parsed: ParsedGraph, diagnostics: Diagnostics) -> None:
    """Fill unset attributes from `model_stylesheet`. IDs outrank classes, shapes, then `*`; later rules win ties."""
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
            raise _stylesheet_error(location, message)
        if rule["body"] is None:
            raise _stylesheet_error(location, f"The rule for {quoted(selector)} lacks a brace.")
        for found in _DECLARATION.finditer(text, *rule.span("body")):
            location, source = location_at(found.start()), found[0].strip()
            declaration = _PROPERTY.fullmatch(source)
            if declaration is None or re.search(r"\s[\w-]++\s*+:", declaration[2]):
                raise _stylesheet_error(location, f"{quoted(source)} is not one `property: value`.")
            yield selector, declaration[1], AttributeValue(declaration[2].strip("'\""), location)
        start = rule.end()
