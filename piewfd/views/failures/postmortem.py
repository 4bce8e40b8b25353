"""What to tell of a failed run, so that the next step is plain."""

from pathlib import Path

import msgspec

from piewf_protocol.errors import Failure
from piewf_protocol.results import AgentReference, Artifacts, Postmortem, RetryAdvice
from piewf_protocol.scope import BRANCHES
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.store.layout import LOG
from piewfd.views.failures.blame import needs_edit

_LIST_LIMIT = 16
_SIZE_LIMIT = 3584
_WARNING = "Completed operations are not repeated. What an unfinished one did outside the run may happen again."


def postmortem(run: RunState, error: Failure, directory: Path) -> Postmortem:
    for most in (_LIST_LIMIT, 8, 4, 1, 0):
        report = _postmortem(run, msgspec.structs.replace(error, message=error.message[:500]), directory, most)
        if len(msgspec.json.encode(report)) <= _SIZE_LIMIT:
            break
    return report


def _postmortem(run: RunState, error: Failure, directory: Path, most: int) -> Postmortem:
    work = [each for each in run.operations.values() if not each.is_internal and each is not run.retro]
    completed = [operation for operation in work if operation.value]
    failed = run.operations.get(run.failed_at or "")
    siblings = [each for each in completed if failed and _fan_out(each) == _fan_out(failed)]
    return Postmortem(
        run_id=run.run_id,
        workflow_name=run.created.name,
        state=run.state,
        failed_at=run.failed_at,
        error=error,
        failed_agent=_reference(run, failed, directory) if failed and failed.request.kind == "agent" else None,
        completed_sibling_agents=[_reference(run, each) for each in siblings if each.request.kind == "agent"][:most],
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


def _fan_out(operation: Operation) -> object:
    """The innermost `parallel` or `pipeline` around it."""
    scope = operation.request.scope
    return scope[: max((depth for depth, frame in enumerate(scope) if frame.kind in BRANCHES), default=0)]


def _reference(run: RunState, agent: Operation, directory: Path | None = None) -> AgentReference:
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
