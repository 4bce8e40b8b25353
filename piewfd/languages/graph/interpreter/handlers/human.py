"""A human gate: its edges are the choices."""

from collections import Counter

from piewf_protocol.graph import GraphEdge
from piewfd.languages.graph.interpreter.outcomes import Outcome, failed
from piewfd.languages.graph.interpreter.routes import split_hotkey
from piewfd.languages.graph.interpreter.stage import Stage

_SHOWN = 12_000  # of the last reply
_LABEL_LENGTH = 200


async def ask(stage: Stage) -> Outcome:
    node, values = stage.node, stage.walk.context.values
    edges = stage.walk.routes.out_of[node.id]
    choices, freeform = _choices(edges), next((edge for edge in edges if edge.freeform), None)
    if not edges:
        return failed(node.id, "The gate has no edge to choose.", is_dead_end=True)
    reply = str(values.get(f"response.{values.get('last_stage')}", ""))[:_SHOWN]
    answer: str | None = await stage.call(
        "ask",
        node.id,
        prompt=f"{node.label}\n\n{reply}".strip() or node.id,
        choices=list(choices),
        shorthands=_shorthands(choices),
        freeform=freeform is not None,
        timeoutMs=node.timeout_ms,
    )
    if answer is None and node.default_choice in stage.walk.graph.nodes:
        told = {"human.gate.selected": "timeout", "human.gate.label": node.default_choice}
        return Outcome(jump_to_node=node.default_choice, updates=told, notes="nobody answered in time")
    if answer is None:
        flags = {"is_retryable": True, "wants_retry": True, "is_dead_end": True}
        return failed(node.id, "Nobody answered in time, and it has no `human.default_choice`.", "canceled", **flags)
    if edge := choices.get(answer):
        told = {"human.gate.selected": split_hotkey(answer)[0].upper(), "human.gate.label": answer}
        return Outcome(preferred_label=edge.label or edge.target, suggested_next_ids=[edge.target], updates=told)
    assert freeform
    told = {"human.gate.selected": "freeform", "human.gate.label": answer, "human.gate.text": answer}
    return Outcome(suggested_next_ids=[freeform.target], updates=told)


def _choices(edges: list[GraphEdge]) -> dict[str, GraphEdge]:
    choices: dict[str, GraphEdge] = {}
    for edge in edges:
        if not edge.freeform:
            text = (edge.label or "").strip()[:_LABEL_LENGTH] or edge.target
            choices[f"{text} ({edge.target})" if text in choices else text] = edge
    return choices


def _shorthands(choices: dict[str, GraphEdge]) -> dict[str, str]:
    """A hotkey, a label without it, or a target, unless that would stand for two choices."""
    names = {text: {*split_hotkey(text), text.lower(), edge.target.lower()} for text, edge in choices.items()}
    uses = Counter(name for each in names.values() for name in each)
    return {name: text for text, each in names.items() for name in sorted(each) if uses[name] == 1}
