"""Run a node according to its type, and retry it according to its retry policy."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from piewf_protocol.errors import Code
from piewf_protocol.events import StageRetrying
from piewf_protocol.graph import GraphEdge, NodeType, RetryPolicy
from piewfd.engine.program import Annotate
from piewfd.languages.graph.interpreter.context import (
    GraphFailed,
    HookBlocked,
    NodeResult,
    describe_failure,
    failed_result,
    is_internal_key,
)
from piewfd.languages.graph.interpreter.driver import OperationFailed
from piewfd.languages.graph.interpreter.model_nodes import run_model_node
from piewfd.languages.graph.interpreter.parallel_nodes import fan_in, fan_out
from piewfd.languages.graph.interpreter.routes import split_hotkey
from piewfd.languages.graph.interpreter.traversal import Stage, TimeBudget
from piewfd.views.failures.messages import class_of_provider_error

_DETERMINISTIC_FAILURES = (
    Code.AGENT_LOOPING,
    Code.AGENT_TURN_LIMIT,
    Code.RESULT_INVALID,
    Code.RPC_LIMIT_EXCEEDED,
    Code.SHELL_FAILED,
)
_COMMAND_TIMEOUT_MS = 600_000
_MAX_REPLY_LENGTH = 12_000  # How much of the last model reply is shown with the question.
_LABEL_LENGTH = 200
_RESULT_KEYS = ("outcome", "failure_class", "failure_signature", "preferred_label")
_MAX_DELAY_MS = 60_000


class _Backoff(NamedTuple):
    attempts: int
    first_delay_ms: int = 5000
    factor: int = 2

    def delay_after(self, attempt: int) -> int:
        return int(min(self.first_delay_ms * self.factor ** min(attempt - 1, 32), _MAX_DELAY_MS))


_PRESETS: dict[RetryPolicy | None, _Backoff] = {
    "none": _Backoff(1),
    "standard": _Backoff(5),
    "aggressive": _Backoff(5, 500),
    "linear": _Backoff(3, 500, 1),
    "patient": _Backoff(3, 2000, 3),
}


async def run_with_retries(stage: Stage) -> tuple[NodeResult, int]:
    """Run the node until a retry would not help or none is left. Return its result and the number of retries."""
    node, traversal, run = stage.node, stage.traversal, stage.traversal.run
    allowed = traversal.graph.default_max_retries if node.max_retries is None else node.max_retries
    policy, retries = _PRESETS.get(node.retry_policy, _Backoff(1 + allowed)), 0
    while (result := await _run_once(stage)).failure and result.is_retryable and retries + 1 < policy.attempts:
        if traversal.time_budget.is_exhausted:
            break
        retries += 1
        message, kind = result.failure.message, result.failure.failure_class
        retrying = StageRetrying(scope=stage.site.scope, attempt=retries, message=message, failure_class=kind)
        run.driver.emit(Annotate(retrying))
        hook_input = stage.hook_input(attempt=retries, max_attempts=policy.attempts, failure_reason=message)
        await run.hooks.fire("stage_retrying", stage.site, **hook_input)
        await run.driver.call(stage.site, "wait", "back off", ms=policy.delay_after(retries), jitter=True)
    if result.wants_retry and node.allow_partial:
        result = replace(result, status="partially_succeeded", failure=None, notes="its retries ran out")
    if node.auto_status and result.status in ("failed", "partially_succeeded"):
        result = replace(result, status="succeeded", failure=None, notes=f"auto_status, for {result.status}")
    return result, retries


async def _run_once(stage: Stage) -> NodeResult:
    """Run the node once. An error that no edge could handle, such as an unknown model, is raised and fails the run."""
    node, limit = stage.node.id, stage.timeout_ms()
    try:
        return await _RUNNERS[stage.node.handler](stage)
    except OperationFailed as error:
        code, message = error.failure.code, error.failure.message
        if code == Code.AGENT_TIMEOUT or (code == Code.SHELL_FAILED and " timed out after " in message):
            stage.traversal.time_budget.note_timeout(limit)
            message = f"{node} timed out. Raise its `timeout`, or have it do less."
            return failed_result(node, message, "transient_infra", failed_at=error.path, is_retryable=True)
        if code == Code.AGENT_FAILED:
            result = failed_result(node, message, class_of_provider_error(message), failed_at=error.path)
            return replace(result, is_retryable=result.failure_class == "transient_infra")
        if code in _DETERMINISTIC_FAILURES:
            return failed_result(node, message, "deterministic", failed_at=error.path, is_retryable=True)
        raise


async def _do_nothing(stage: Stage) -> NodeResult:
    return NodeResult()


async def _wait(stage: Stage) -> NodeResult:
    await stage.call("wait", stage.node.id, ms=stage.traversal.time_budget.clamp(stage.node.duration_ms))
    return NodeResult()


async def _run_command(stage: Stage) -> NodeResult:
    node = stage.node
    if not node.script.strip():
        return failed_result(node.id, "The node has no `script`.")
    language = "python" if node.language == "python" else "bash"
    result = await stage.call("shell", node.script, language=language, timeoutMs=stage.timeout_ms(_COMMAND_TIMEOUT_MS))
    updates = {"command.output": result["stdout"], "command.stderr": result["stderr"]}
    if result["exitCode"] != 0:
        return failed_result(node.id, describe_failure(result), updates=updates)
    return NodeResult(updates=updates)


async def _ask_human(stage: Stage) -> NodeResult:
    """Ask a person to choose an outgoing edge. After a timeout, take the default choice if there is one."""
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
        message = "Nobody answered in time, and the node has no `human.default_choice`."
        return failed_result(node.id, message, "canceled", is_retryable=True, wants_retry=True, is_dead_end=True)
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


async def _run_child_graph(stage: Stage) -> NodeResult:
    """Run a manager's child graph on a copy of the context, until it ends, must stop, or runs out of time."""
    node, traversal = stage.node, stage.traversal
    if node.child is None:
        return failed_result(node.id, "The node has neither `stack.child_workflow` nor `stack.child_dot_source`.")
    condition, interval = node.stop_condition, max(node.poll_interval_ms, 1)
    # A context changes only between stages. So unless the condition holds already, no poll can cut a stage short.
    will_stop = condition is not None and traversal.context.satisfies(condition, NodeResult())
    time_budget = TimeBudget(min(interval * (1 if will_stop else node.max_cycles), stage.timeout_ms() or float("inf")))
    child, child_error, is_stopped = traversal.child(stage.site, node.id, node.child, time_budget), None, False
    try:
        while child.next and not time_budget.is_exhausted and not is_stopped:
            polls = time_budget.used_ms // interval
            await child.step()
            if condition and time_budget.used_ms // interval > polls:
                is_stopped = will_stop or child.context.satisfies(condition, child.result)
    except HookBlocked:
        raise
    except GraphFailed as error:
        child_error = error
    traversal.time_budget.used_ms += time_budget.used_ms
    traversal.commit = child.commit

    before = traversal.context.values
    changed = {key: value for key, value in child.context.values.items() if (key, value) not in before.items()}
    updates = {key: value for key, value in changed.items() if not is_internal_key(key) and key not in _RESULT_KEYS}
    if is_stopped or (will_stop and time_budget.is_exhausted):
        return NodeResult(updates=updates, notes="its stop condition was met")
    if time_budget.is_exhausted and (child.next or child_error):
        message = f"The child graph ran out of time, after {time_budget.limit_ms:.0f} ms. Raise `manager.max_cycles`."
        return failed_result(node.id, message, "deterministic", updates=updates)
    if child_error and traversal.run.is_dry:  # Every stage succeeds in a dry run, so the child may well loop forever.
        return NodeResult(updates=updates, notes=child_error.failure.message)
    if child_error:
        return failed_result(node.id, child_error.failure.message, updates=updates, failed_at=child_error.path)
    return NodeResult(updates=updates)


_RUNNERS: dict[NodeType, Callable[[Stage], Awaitable[NodeResult]]] = {
    "start": _do_nothing,
    "conditional": _do_nothing,
    "wait": _wait,
    "agent": run_model_node,
    "prompt": run_model_node,
    "command": _run_command,
    "human": _ask_human,
    "parallel": fan_out,
    "parallel.fan_in": fan_in,
    "stack.manager_loop": _run_child_graph,
}
