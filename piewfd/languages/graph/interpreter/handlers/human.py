"""Human nodes, which ask a person to choose one of the outgoing edges."""

from collections import Counter

from piewf_protocol.graph import GraphEdge
from piewfd.languages.graph.interpreter.results import NodeResult, failed_result
from piewfd.languages.graph.interpreter.routes import split_hotkey
from piewfd.languages.graph.interpreter.state import Stage

_MAX_REPLY_LENGTH = 12_000  # How much of the last model reply is shown with the question.
_LABEL_LENGTH = 200


async def ask(stage: Stage) -> NodeResult:
    """Ask the question, and return a result that selects the chosen edge, or the default choice after a timeout."""
    node, values = stage.node, stage.traversal.context.values
    edges = stage.traversal.routes.outgoing[node.id]
    choices, freeform = _choices(edges), next((edge for edge in edges if edge.freeform), None)
    if not edges:
        return failed_result(node.id, "The gate has no edge to choose.", is_dead_end=True)
    reply = str(values.get(f"response.{values.get('last_stage')}", ""))[:_MAX_REPLY_LENGTH]
    answer: str | None = await stage.call(
        "ask",
        node.id,
        prompt=f"{node.label}\n\n{reply}".strip() or node.id,
        choices=list(choices),
        shorthands=_shorthands(choices),
        freeform=freeform is not None,
        timeoutMs=node.timeout_ms,
    )
    if answer is None and node.default_choice in stage.traversal.graph.nodes:
        updates = {"human.gate.selected": "timeout", "human.gate.label": node.default_choice}
        return NodeResult(jump_to_node=node.default_choice, updates=updates, notes="nobody answered in time")
    if answer is None:
        flags = {"is_retryable": True, "wants_retry": True, "is_dead_end": True}
        return failed_result(
            node.id, "Nobody answered in time, and it has no `human.default_choice`.", "canceled", **flags
        )
    if edge := choices.get(answer):
        updates = {"human.gate.selected": split_hotkey(answer)[0].upper(), "human.gate.label": answer}
        return NodeResult(preferred_label=edge.label or edge.target, suggested_next_ids=[edge.target], updates=updates)
    assert freeform
    updates = {"human.gate.selected": "freeform", "human.gate.label": answer, "human.gate.text": answer}
    return NodeResult(suggested_next_ids=[freeform.target], updates=updates)


def _choices(edges: list[GraphEdge]) -> dict[str, GraphEdge]:
    choices: dict[str, GraphEdge] = {}
    for edge in edges:
        if not edge.freeform:
            text = (edge.label or "").strip()[:_LABEL_LENGTH] or edge.target
            choices[f"{text} ({edge.target})" if text in choices else text] = edge
    return choices


def _shorthands(choices: dict[str, GraphEdge]) -> dict[str, str]:
    """Map short answers (a hotkey, a label without it, or a target) to their choices, leaving out ambiguous ones."""
    names = {text: {*split_hotkey(text), text.lower(), edge.target.lower()} for text, edge in choices.items()}
    uses = Counter(name for each in names.values() for name in each)
    return {name: text for text, each in names.items() for name in sorted(each) if uses[name] == 1}
