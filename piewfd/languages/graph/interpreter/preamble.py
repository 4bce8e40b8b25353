"""What a model is told of the run so far. Each node has only its last visit told, so a loop cannot make it grow."""

from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import indent

import orjson

from piewf_protocol.base import Json
from piewf_protocol.graph import Fidelity, GraphNode
from piewfd.languages.graph.interpreter.context import Context, is_own
from piewfd.languages.graph.interpreter.outcomes import Outcome

History = dict[str, tuple[GraphNode, Outcome]]
"""By node, the latest last."""

_TOLD_ELSEWHERE = ("response.", "command.", "last_", "failure_")


@dataclass(frozen=True)
class _Detail:
    stages: int
    lines: int
    characters: int
    """For any one text."""
    replies: bool = False


_DETAILS: dict[Fidelity, _Detail] = {
    "summary:low": _Detail(stages=2, lines=5, characters=400),
    "summary:medium": _Detail(stages=5, lines=10, characters=600),
    "compact": _Detail(stages=100, lines=25, characters=8_000),
    "summary:high": _Detail(stages=100, lines=50, characters=32_000, replies=True),
}


def preamble(fidelity: Fidelity, goal: str, run_id: str, history: History, context: Context) -> str:
    if fidelity == "full":
        return ""
    heading = f"Goal: {goal}" if goal else ""
    if fidelity == "truncate":
        return f"{heading}\nRun ID: {run_id}".strip()
    detail = _DETAILS[fidelity]
    stages = [
        line for node, outcome in list(history.values())[-detail.stages :] for line in _told(node, outcome, detail)
    ]
    values = [
        f"- {key}: {_text(value)[: detail.characters]}"
        for key, value in sorted(context.values.items())
        if not is_own(key) and not key.startswith(_TOLD_ELSEWHERE) and key not in ("outcome", "preferred_label")
    ]
    sections = {"## Stages so far": stages, "## Context": values}
    parts = [heading, *("\n".join([title, *lines]) for title, lines in sections.items() if lines)]
    return "\n\n".join(filter(None, parts))


def _told(node: GraphNode, outcome: Outcome, detail: _Detail) -> Iterator[str]:
    yield f"- {node.id}: {outcome.status}" + (f" ({outcome.notes})" if outcome.notes else "")
    texts = {"Failure": outcome.failure.message if outcome.failure else ""}
    if node.handler == "command":
        printed = {"Stdout": outcome.updates.get("command.output"), "Stderr": outcome.updates.get("command.stderr")}
        # A failure goes on to quote the output.
        texts = {"Command": node.script, "Failure": texts["Failure"].partition("\n")[0]}
        texts |= {name: _tail(text or "", detail.lines) for name, text in printed.items()}
    elif detail.replies:
        texts["Reply"] = _text(outcome.updates.get(f"response.{node.id}", ""))
    for name, text in texts.items():
        if text.strip():
            yield f"  - {name}:\n{indent(text.strip()[-detail.characters :], ' ' * 6)}"


def _tail(text: str, lines: int) -> str:
    parts = text.rstrip().rsplit("\n", lines)
    return "\n".join(["[earlier lines left out]", *parts[1:]] if len(parts) > lines else parts)


def _text(value: Json) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
