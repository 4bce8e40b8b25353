"""What stages pass on: their results and errors, the shared context, and the preamble that summarizes them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from textwrap import indent

import orjson

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure
from piewf_protocol.events import Payload
from piewf_protocol.graph import FailureClass, Fidelity, GraphNode, StageFailure, StageStatus
from piewf_protocol.scope import Scope
from piewfd.languages.graph.compiler.conditions import evaluate
from piewfd.views.failures.messages import stage_failure

_QUOTED_CHARS = 4096


class GraphFailed(Exception):
    """The traversal cannot continue."""

    def __init__(self, message: str, line: int | None = None, cause: "NodeResult | None" = None) -> None:
        self.failure = Failure(Code.GRAPH_FAILED, message, line)
        self.path, self.scope = (cause.failed_at, cause.scope) if cause else (None, None)


class DeadEnd(GraphFailed):
    """A stage failed, and no edge leads on from it. In a parallel branch, only that branch fails."""


class HookBlocked(GraphFailed):
    """A hook blocked the run. This fails the run from any depth, since an edge could otherwise bypass the hook."""


@dataclass(frozen=True)
class NodeResult:
    """The result of one stage: its status, its context updates, and its hints for choosing the next edge."""

    status: StageStatus = "succeeded"
    preferred_label: str | None = None
    suggested_next_ids: list[str] = field(default_factory=list)
    updates: dict[str, Json] = field(default_factory=dict)
    jump_to_node: str | None = None
    notes: str | None = None
    failure: StageFailure | None = None
    failed_at: str | None = None
    """The path of the operation that failed, if one did."""
    scope: Scope | None = None
    """The stage's scope, which the traversal fills in."""
    is_retryable: bool = False
    wants_retry: bool = False
    """Whether the node asked to be retried, as opposed to meeting an error."""
    is_dead_end: bool = False
    """Whether only an edge whose condition is true may be taken next."""

    @property
    def failure_class(self) -> FailureClass | None:
        return self.failure.failure_class if self.failure else None


def failed_result(node: str, message: str, failure_class: FailureClass | None = None, **more: Json) -> NodeResult:
    return NodeResult("failed", failure=stage_failure(node, message, failure_class), **more)


def describe_failure(result: dict[str, Json]) -> str:
    """Describe a failed command by its exit code and the end of its output."""
    code = result["exitCode"]
    streams = [f"{name}: {text[-_QUOTED_CHARS:]}" for name in ("stdout", "stderr") if (text := result[name].strip())]
    return "\n".join(["The command was killed by a signal." if code is None else f"Exit code {code}.", *streams])


_ABSENT = object()


class Context:
    """The values that stages pass on to later ones. Keys are flat strings, even if they contain dots."""

    def __init__(self, values: Mapping[str, Json] = {}) -> None:
        self.values = dict(values)

    def update(self, updates: Mapping[str, Json]) -> dict[str, Payload]:
        """Set the values, and return those that changed, for the log."""
        changes = {key: value for key, value in updates.items() if not _is_same(self.values.get(key, _ABSENT), value)}
        self.values |= changes
        return payloads(changes)

    def satisfies(self, condition: str, result: NodeResult) -> bool:
        """Evaluate an edge condition against these values and a stage's result."""

        def look_up(key: str) -> Json:
            if key == "outcome":
                return result.status
            if key == "preferred_label":
                return result.preferred_label
            return self.values.get(key, self.values.get(key.removeprefix("context.")))

        return evaluate(condition, look_up)


def payloads(values: Mapping[str, Json]) -> dict[str, Payload]:
    return {key: Payload(value) for key, value in values.items()}


def is_internal_key(key: str) -> bool:
    """Return whether the key is the interpreter's own bookkeeping."""
    return key.startswith(("internal.", "graph.", "thread.", "current"))


def _is_same(one: object, other: object) -> bool:
    return type(one) is type(other) and one == other  # Without the type check, 1 would equal True.


History = dict[str, tuple[GraphNode, NodeResult]]
"""Each node's latest result, oldest first. Earlier visits are dropped, so a loop cannot make a preamble grow."""

_STAGE_KEYS = ("outcome", "preferred_label")
_STAGE_PREFIXES = ("response.", "command.", "last_", "failure_")


@dataclass(frozen=True)
class _Detail:
    """How much of the history a preamble includes at one fidelity."""

    stages: int
    lines: int
    characters: int
    """The limit on any single text."""
    replies: bool = False


_DETAILS: dict[Fidelity, _Detail] = {
    "summary:low": _Detail(stages=2, lines=5, characters=400),
    "summary:medium": _Detail(stages=5, lines=10, characters=600),
    "compact": _Detail(stages=100, lines=25, characters=8_000),
    "summary:high": _Detail(stages=100, lines=50, characters=32_000, replies=True),
}


def build_preamble(fidelity: Fidelity, goal: str, run_id: str, history: History, context: Context) -> str:
    """Build the text that precedes a node's prompt: the goal, the recent stages and the context."""
    if fidelity == "full":
        return ""
    heading = f"Goal: {goal}" if goal else ""
    if fidelity == "truncate":
        return f"{heading}\nRun ID: {run_id}".strip()
    detail = _DETAILS[fidelity]
    stages = [
        line
        for node, result in list(history.values())[-detail.stages :]
        for line in _describe_stage(node, result, detail)
    ]
    values = [
        f"- {key}: {_as_text(value)[: detail.characters]}"
        for key, value in sorted(context.values.items())
        if not is_internal_key(key) and not key.startswith(_STAGE_PREFIXES) and key not in _STAGE_KEYS
    ]
    sections = {"## Stages so far": stages, "## Context": values}
    parts = [heading, *("\n".join([title, *lines]) for title, lines in sections.items() if lines)]
    return "\n\n".join(filter(None, parts))


def _describe_stage(node: GraphNode, result: NodeResult, detail: _Detail) -> Iterator[str]:
    yield f"- {node.id}: {result.status}" + (f" ({result.notes})" if result.notes else "")
    texts = {"Failure": result.failure.message if result.failure else ""}
    if node.handler == "command":
        printed = {"Stdout": result.updates.get("command.output"), "Stderr": result.updates.get("command.stderr")}
        # The rest of the failure's message would repeat the output.
        texts = {"Command": node.script, "Failure": texts["Failure"].partition("\n")[0]}
        texts |= {name: _tail(text or "", detail.lines) for name, text in printed.items()}
    elif detail.replies:
        texts["Reply"] = _as_text(result.updates.get(f"response.{node.id}", ""))
    for name, text in texts.items():
        if text.strip():
            yield f"  - {name}:\n{indent(text.strip()[-detail.characters :], ' ' * 6)}"


def _tail(text: str, lines: int) -> str:
    parts = text.rstrip().rsplit("\n", lines)
    return "\n".join(["[earlier lines left out]", *parts[1:]] if len(parts) > lines else parts)


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
