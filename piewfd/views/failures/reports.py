"""Builds the reports of what failed: a failed run's diagnostics, and the failures that became `null`."""

from collections import Counter
from pathlib import Path

import msgspec

from piewf_protocol.errors import Failure
from piewf_protocol.events import Nulled
from piewf_protocol.formats import count
from piewf_protocol.results import AgentReference, Artifacts, FailureReport, NullFailure, Nulls, RetryAdvice
from piewf_protocol.scope import BRANCHES
from piewf_protocol.states import ENDED
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.store.layout import LOG
from piewfd.views.advice import needs_edit, retry_edited_advice, step
from piewfd.views.failures.messages import brief

_LIST_LIMIT = 16
_SIZE_LIMIT = 3584
_MESSAGE_LENGTH = 500
_WARNING = "Completed operations are not repeated. What an unfinished one did outside the run may happen again."


def failure_report(run: RunState, error: Failure, directory: Path) -> FailureReport:
    """Build a failed run's diagnostics, with their lists shortened until they fit a model's context."""
    before = error.before_command
    if before and len(before) > _MESSAGE_LENGTH:
        before = f"{before[:_MESSAGE_LENGTH]}… "
    error = msgspec.structs.replace(error, message=error.message[:_MESSAGE_LENGTH], before_command=before)
    for most in (_LIST_LIMIT, 8, 4, 1, 0):
        report = _report(run, error, directory, most)
        if len(msgspec.json.encode(report)) <= _SIZE_LIMIT:
            break
    return report


def _report(run: RunState, error: Failure, directory: Path, most: int) -> FailureReport:
    work = [each for each in run.operations.values() if not each.is_internal and each is not run.retro]
    completed = [operation for operation in work if operation.value]
    failed = run.operations.get(run.failed_at or "")
    siblings = [each for each in completed if failed and _fan_out_scope(each) == _fan_out_scope(failed)]
    return FailureReport(
        run_id=run.run_id,
        workflow_name=run.created.name,
        state=run.state,
        failed_at=run.failed_at,
        error=error,
        failed_agent=_agent_reference(run, failed, directory) if failed and failed.request.kind == "agent" else None,
        completed_sibling_agents=[_agent_reference(run, each) for each in siblings if each.is_agent][:most],
        completed_sibling_paths=[each.path for each in siblings[:most]],
        retry=RetryAdvice(
            source_run_id=run.run_id,
            action=f"piewfctl retry {run.short_id}",
            completed_paths=[each.path for each in completed[:most]],
            incomplete_paths=[each.path for each in work if not each.value][:most],
            named_worktrees=list(run.worktrees)[:most],
            warning=_WARNING,
            needs_edit=needs_edit(run) and not error.next_step,
        ),
        artifacts=Artifacts(str(directory), str(directory / LOG)),
    )


def _fan_out_scope(operation: Operation) -> object:
    """Return the scope of the innermost `parallel` or `pipeline` around the operation."""
    scope = operation.request.scope
    return scope[: max((depth for depth, frame in enumerate(scope) if frame.kind in BRANCHES), default=0)]


def _agent_reference(run: RunState, agent: Operation, directory: Path | None = None) -> AgentReference:
    last = agent.agent.attempts[-1] if directory and agent.agent.attempts else None
    return AgentReference(
        id=run.agent_id(agent),
        structural_path=agent.structural_path,
        label=agent.label,
        role=agent.role,
        attempt=len(agent.agent.attempts) or None,
        transcript=f"{directory}/{last.transcript}" if last else None,
        transport=last.transport if last else None,
        session=last.session if last else None,
    )


def nulls(run: RunState) -> Nulls | None:
    """Report the failures for which the script received `null`. It ignores them, so people must be told."""
    if not run.nulls:
        return None
    message, first = nulls_sentence(run), [_null_failure(run, each) for each in run.nulls[:_LIST_LIMIT]]
    if run.state in ENDED and any(each.failed_at for each in run.nulls):
        retry, before = step("retry", run), f"{message} To run only what failed again: "
        return Nulls(len(run.nulls), _null_codes(run), first, before + retry.command, retry, before)
    if run.state in ENDED:
        message += f" After you fix the script: {retry_edited_advice(run).command}"
    return Nulls(len(run.nulls), _null_codes(run), first, message)


def nulls_sentence(run: RunState) -> str:
    """Say how many failures became `null`, by error code."""
    tally = ", ".join(f"{number:,} {code}" for code, number in _null_codes(run).items())
    return f"{count(len(run.nulls), 'failure')} became null: {tally}."


def _null_codes(run: RunState) -> dict[str, int]:
    return dict(Counter(each.error.code for each in run.nulls).most_common())


def _null_failure(run: RunState, nulled: Nulled) -> NullFailure:
    operation = run.operations.get(nulled.failed_at or "")
    title = operation.caption if operation else nulled.item
    return NullFailure(brief(nulled.error) or nulled.error, nulled.failed_at, title)
