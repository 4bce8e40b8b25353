"""From the text of attributes to the typed fields that a run goes by. Quoted or bare, a value means the same."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from piewf_protocol.base import Json
from piewf_protocol.graph import Fidelity, Graph, GraphEdge, GraphNode, RetryPolicy
from piewfd.languages.graph.compiler.findings import Findings, one_of, quoted
from piewfd.languages.graph.compiler.sketch import Edge, Node, ParsedGraph, Part, Value

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|m|h|d)?", re.ASCII)
_INTEGER = re.compile(r"-?\d{1,15}", re.ASCII)
_FLOAT = re.compile(r"-?\d{0,15}\.\d+", re.ASCII)
DURATION_FIX = 'Write a number and a unit (ms, s, m, h or d), such as "90s".'


def milliseconds(text: str) -> int | None:
    """A number without a unit is in seconds."""
    found = _DURATION.fullmatch(text.strip())
    return round(float(found[1]) * _UNITS[found[2] or "s"]) if found else None


@dataclass(frozen=True)
class _Kind:
    read: Callable[[str], Any]
    """Gives None for text that is not of this kind."""
    fix: str = ""
    warning: str | None = None
    """The rule under which a bad value is only a warning, and the default is used."""
    words: Sequence[str] = ()


def _whole(least: float, fix: str) -> _Kind:
    return _Kind(lambda text: int(text) if _INTEGER.fullmatch(text) and int(text) >= least else None, fix)


def _word(words: Sequence[str], warning: str) -> _Kind:
    return _Kind(lambda text: text if text in words else None, one_of(words), warning, words)


_TEXT = _Kind(str)
_FLAG = _Kind(lambda text: {"true": True, "false": False}.get(text.lower()), "Write true or false.")
_COUNT = _whole(0, "Write a whole number, 0 or more.")
_POSITIVE = _whole(1, "Write a whole number, 1 or more.")
_TIME = _Kind(milliseconds, DURATION_FIX)
_SOME_TIME = _Kind(lambda text: milliseconds(text) or None, f"{DURATION_FIX} It cannot be 0.")
_FIDELITY = _word(get_args(Fidelity), "fidelity_valid")
_LANGUAGE = _Kind({"shell": "shell", "bash": "shell", "sh": "shell", "python": "python"}.get, "Write shell or python.")

_GRAPH = {
    "default_model": _TEXT,
    "default_provider": _TEXT,
    "default_max_retries": _COUNT,
    "default_fidelity": _FIDELITY,
    "default_thread": _TEXT,
    "retry_target": _TEXT,
    "fallback_retry_target": _TEXT,
    "max_node_visits": _COUNT,
    "stall_timeout": _TIME,
    "loop_restart_signature_limit": _POSITIVE,
}
_NODE = {
    "timeout": _TIME,
    "max_visits": _COUNT,
    "max_retries": _COUNT,
    "retry_policy": _word(get_args(RetryPolicy), "retry_policy_valid"),
    "retry_target": _TEXT,
    "fallback_retry_target": _TEXT,
    "goal_gate": _FLAG,
    "auto_status": _FLAG,
    "allow_partial": _FLAG,
    "selection": _word(("deterministic", "random"), "selection_valid"),
    "model": _TEXT,
    "provider": _TEXT,
    "reasoning_effort": _TEXT,
    "fidelity": _FIDELITY,
    "thread_id": _TEXT,
    "backend": _word(("api", "cli"), "backend_valid"),
    "project_memory": _FLAG,
}
_BY_HANDLER: dict[str, dict[str, _Kind]] = {
    "command": {"language": _LANGUAGE},
    "human": {"human.default_choice": _TEXT},
    "wait": {"duration": _TIME},
    "parallel": {"join_policy": _word(("wait_all", "first_success"), "join_policy_valid"), "max_parallel": _POSITIVE},
    "stack.manager_loop": {
        "manager.poll_interval": _SOME_TIME,
        "manager.max_cycles": _POSITIVE,
        "manager.stop_condition": _TEXT,
    },
}
_EDGE = {
    "label": _TEXT,
    "condition": _TEXT,
    "weight": _whole(-math.inf, "Write a whole number."),
    "fidelity": _FIDELITY,
    "thread_id": _TEXT,
    "loop_restart": _FLAG,
    "freeform": _FLAG,
}
# What a slip of the pen may have been meant as, beside the above.
_OTHER_KEYS = ("goal", "model_stylesheet", "label", "shape", "type", "class", "prompt", "script", "import")
_GRAPHVIZ_KEYS = ("xlabel", "taillabel", "headlabel", "labelloc", "height", "mode", "style")


def build(parsed: ParsedGraph, children: dict[str, Graph], findings: Findings) -> Graph:
    return Graph(
        name=parsed.name,
        nodes={name: _node(node, children.get(name), findings) for name, node in parsed.nodes.items()},
        edges=[_edge(edge, findings) for edge in parsed.edges],
        goal=parsed.text("goal"),
        **_fields(parsed, _GRAPH, findings),
    )


def is_set(part: Part, flag: str) -> bool:
    return bool(_FLAG.read(part.text(flag).strip()))


def _node(node: Node, child: Graph | None, findings: Findings) -> GraphNode:
    handler, label = node.handler, node.text("label") or node.id
    fields = _fields(node, _NODE | _BY_HANDLER.get(handler, {}), findings)
    for limit in ("max_visits", "timeout_ms"):
        fields[limit] = fields.get(limit) or None  # 0 is as if unset, as for the graph's own limits
    return GraphNode(
        id=node.id,
        handler=handler,
        label=label,
        classes=list(node.classes),
        line=node.line,
        prompt=node.text("prompt") or (label if handler in ("agent", "prompt") else None),
        script=node.text("script"),
        child=child,
        **fields,
    )


def _edge(edge: Edge, findings: Findings) -> GraphEdge:
    return GraphEdge(source=edge.source, target=edge.target, line=edge.line, **_fields(edge, _EDGE, findings))


def _fields(part: Part, kinds: dict[str, _Kind], findings: Findings) -> dict[str, Any]:
    fields: dict[str, Any] = {"attributes": {key: _as_json(value) for key, value in part.attributes.items()}}
    for key, value in part.attributes.items():
        text, kind = value.text.strip(), kinds.get(key)
        if kind is None:
            _notice_slip(part, key, kinds, findings)
        elif text and (read := kind.read(text)) is not None:
            fields[key.rpartition(".")[2] + ("_ms" if kind in (_TIME, _SOME_TIME) else "")] = read
        elif text:
            message, fix = f"`{key}` cannot be {quoted(text)}.", findings.suggest(text, kind.words) + kind.fix
            if kind.warning:
                findings.warn(kind.warning, part.place_of(key), f"{message} It is ignored.", fix)
            else:
                findings.error("attribute_value", part.place_of(key), message, fix)
    return fields


def _notice_slip(part: Part, key: str, kinds: dict[str, _Kind], findings: Findings) -> None:
    if key in _OTHER_KEYS or key in _GRAPHVIZ_KEYS:
        return
    if near := findings.suggest(key, (*kinds, *_OTHER_KEYS)):
        findings.warn("attribute_known", part.place_of(key), f"{quoted(key)} has no effect here.", near.strip())


def _as_json(value: Value) -> Json:
    if value.bare and _INTEGER.fullmatch(value.text):
        return int(value.text)
    if value.bare and _FLOAT.fullmatch(value.text):
        return float(value.text)
    return {"true": True, "false": False}.get(value.text, value.text) if value.bare else value.text
