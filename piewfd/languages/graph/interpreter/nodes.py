"""Run a node according to its type, and retry it according to its retry policy."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from piewf_protocol.errors import Code
from piewf_protocol.events import StageRetrying
from piewf_protocol.graph import Handler, RetryPolicy
from piewfd.engine.program import Noted
from piewfd.languages.graph.interpreter.driver import OperationFailed
from piewfd.languages.graph.interpreter.handlers import human, manager, models, parallel
from piewfd.languages.graph.interpreter.results import NodeResult, describe_failure, failed_result
from piewfd.languages.graph.interpreter.state import Stage
from piewfd.views.failures.signatures import class_of_provider_error

_COMMAND_TIMEOUT_MS = 600_000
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
        run.driver.emit(
            Noted(StageRetrying(scope=stage.site.scope, attempt=retries, message=message, failure_class=kind))
        )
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
        if code in (Code.SHELL_FAILED, Code.RESULT_INVALID, Code.RPC_LIMIT_EXCEEDED):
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


_RUNNERS: dict[Handler, Callable[[Stage], Awaitable[NodeResult]]] = {
    "start": _do_nothing,
    "conditional": _do_nothing,
    "wait": _wait,
    "agent": models.run_model_node,
    "prompt": models.run_model_node,
    "command": _run_command,
    "human": human.ask,
    "parallel": parallel.fan_out,
    "parallel.fan_in": parallel.fan_in,
    "stack.manager_loop": manager.run_child_graph,
}
