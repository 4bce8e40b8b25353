"""What to tell of a failed run, so that the next step is plain."""

import shlex
from pathlib import Path

import msgspec

from piewf_protocol.errors import Code, Failure
from piewf_protocol.results import AgentReference, Artifacts, Postmortem, RetryAdvice
from piewf_protocol.scope import BRANCHES
from piewfd.store.layout import LOG
from piewfd.views.operation import Operation
from piewfd.views.state import State
from piewfd.views.steps import step

_LIST_LIMIT = 16
_SIZE_LIMIT = 3584
_WARNING = "Completed operations are not repeated. What an unfinished one did outside the run may happen again."


def postmortem(run: State, error: Failure, directory: Path) -> Postmortem:
    for most in (_LIST_LIMIT, 8, 4, 1, 0):
        report = _postmortem(run, msgspec.structs.replace(error, message=error.message[:500]), directory, most)
        if len(msgspec.json.encode(report)) <= _SIZE_LIMIT:
            break
    return report


def _postmortem(run: State, error: Failure, directory: Path, most: int) -> Postmortem:
    work = [each for each in run.operations.values() if not each.is_bookkeeping and each is not run.retro]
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
        ),
        artifacts=Artifacts(str(directory), str(directory / LOG)),
    )


def _fan_out(operation: Operation) -> object:
    """The innermost `parallel` or `pipeline` around it."""
    scope = operation.request.scope
    return scope[: max((depth for depth, frame in enumerate(scope) if frame.kind in BRANCHES), default=0)]


def _reference(run: State, agent: Operation, directory: Path | None = None) -> AgentReference:
    last = agent.attempts[-1] if directory and agent.attempts else None
    return AgentReference(
        id=f"{run.run_id}:{agent.number}",
        structural_path=agent.structural_path,
        label=agent.label,
        role=agent.role,
        attempt=len(agent.attempts) or None,
        transcript=f"{directory}/{last.transcript}" if last else None,
        transport=last.transport if last else None,
        session=last.session if last else None,
    )


def with_rerun_advice(run: State, error: Failure) -> Failure:
    """A nonzero exit or a rejection is a result, so a plain retry would reuse it and fail in the same way."""
    if error.code not in (Code.SCRIPT_ERROR, Code.GRAPH_FAILED):
        return error
    work = [operation for operation in run.operations.values() if not operation.is_bookkeeping]
    only_reused = bool(work) and all(operation.reused_from for operation in work)
    gates = _last_gates(run, work) or ([each for each in work if _said_no(each)][-1:] if only_reused else [])
    if gates := gates[:_LIST_LIMIT]:
        titles = " and ".join(f"`{gate.request.title}`" for gate in gates)
        paths = [gate.path for gate in gates]
        retry = step("retry", run, *(f"--rerun {shlex.quote(path)}" for path in paths), rerun=paths)
        return error.advising(f"\nA plain retry would reuse the answer of {titles}. To ask again: ", retry)
    if only_reused:
        words = "\nNothing ran anew. Edit the script, or name what to rerun; to see the paths: "
        return error.advising(words, step("plan", run, "--plan"))
    return error


def _last_gates(run: State, work: list[Operation]) -> list[Operation]:
    """Those that said no with no work asked for after them: in the whole run, or in a scope that failed."""
    last_in_frame = {operation.request.place: operation for operation in work}

    def is_last(gate: Operation) -> bool:
        frame = gate.request.place
        latest = last_in_frame[frame] if frame in run.failed_frames else work[-1]
        return gate.outcome is not None and gate.outcome.seq > latest.request.seq

    return [operation for operation in work if _said_no(operation) and is_last(operation)]


def _said_no(operation: Operation) -> bool:
    if operation.request.kind == "checkpoint" and operation.value:
        return msgspec.json.encode(operation.value.value) == b'"rejected"'
    return operation.exit_code != 0
