"""Tries a stage's handler until it has an outcome that another try would not change, or the node's tries run out."""

from dataclasses import replace
from typing import NamedTuple

from piewf_protocol.errors import Code
from piewf_protocol.events import StageRetrying
from piewf_protocol.graph import RetryPolicy
from piewfd.engine.program import Noted
from piewfd.languages.graph.interpreter.driver import OperationFailed
from piewfd.languages.graph.interpreter.handlers import HANDLERS
from piewfd.languages.graph.interpreter.outcomes import Outcome, failed
from piewfd.languages.graph.interpreter.stage import Stage
from piewfd.views.failures.signatures import class_of_provider_error

_LONGEST_DELAY_MS = 60_000


class _Policy(NamedTuple):
    attempts: int
    first_delay_ms: int = 5000
    factor: int = 2

    def delay_after(self, attempt: int) -> int:
        return int(min(self.first_delay_ms * self.factor ** min(attempt - 1, 32), _LONGEST_DELAY_MS))


_PRESETS: dict[RetryPolicy | None, _Policy] = {
    "none": _Policy(1),
    "standard": _Policy(5),
    "aggressive": _Policy(5, 500),
    "linear": _Policy(3, 500, 1),
    "patient": _Policy(3, 2000, 3),
}


async def attempt(stage: Stage) -> tuple[Outcome, int]:
    """Gives the number of retries too."""
    node, walk, run = stage.node, stage.walk, stage.walk.run
    allowed = walk.graph.default_max_retries if node.max_retries is None else node.max_retries
    policy, retries = _PRESETS.get(node.retry_policy, _Policy(1 + allowed)), 0
    while (outcome := await _once(stage)).failure and outcome.is_retryable and retries + 1 < policy.attempts:
        if walk.time_budget.is_spent:
            break
        retries += 1
        message, kind = outcome.failure.message, outcome.failure.failure_class
        run.driver.say(
            Noted(StageRetrying(scope=stage.place.scope, attempt=retries, message=message, failure_class=kind))
        )
        facts = stage.facts(attempt=retries, max_attempts=policy.attempts, failure_reason=message)
        await run.hooks.fire("stage_retrying", stage.place, **facts)
        await run.driver.call(stage.place, "wait", "back off", ms=policy.delay_after(retries), jitter=True)
    if outcome.wants_retry and node.allow_partial:
        outcome = replace(outcome, status="partially_succeeded", failure=None, notes="its retries ran out")
    if node.auto_status and outcome.status in ("failed", "partially_succeeded"):
        outcome = replace(outcome, status="succeeded", failure=None, notes=f"auto_status, for {outcome.status}")
    return outcome, retries


async def _once(stage: Stage) -> Outcome:
    """An error that no edge could mend, such as a model that Pi lacks, is left to fail the run."""
    node, limit = stage.node.id, stage.timeout_ms()
    try:
        return await HANDLERS[stage.node.handler](stage)
    except OperationFailed as error:
        code, message = error.failure.code, error.failure.message
        if code == Code.AGENT_TIMEOUT or (code == Code.SHELL_FAILED and " timed out after " in message):
            stage.walk.time_budget.note_timeout(limit)
            message = f"{node} timed out. Raise its `timeout`, or have it do less."
            return failed(node, message, "transient_infra", failed_at=error.path, is_retryable=True)
        if code == Code.AGENT_FAILED:
            outcome = failed(node, message, class_of_provider_error(message), failed_at=error.path)
            return replace(outcome, is_retryable=outcome.failure_class == "transient_infra")
        if code in (Code.SHELL_FAILED, Code.RESULT_INVALID, Code.RPC_LIMIT_EXCEEDED):
            return failed(node, message, "deterministic", failed_at=error.path, is_retryable=True)
        raise
