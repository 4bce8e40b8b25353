"""Finds the operations to name with `--rerun` when a plain retry would only fail again."""

import msgspec

from piewf_protocol.commands import option
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import Scope
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.advice import step

_MOST_CHECKS = 16


def with_rerun_advice(run: RunState, error: Failure, failed_scope: Scope | None) -> Failure:
    """Add the `--rerun` command to a run's error, if a check such as a test command or a checkpoint caused it.

    A nonzero exit or a rejection is a result, so a plain retry would reuse it and fail in the same way.
    """
    if error.code not in (Code.SCRIPT_ERROR, Code.GRAPH_FAILED):
        return error
    work = [operation for operation in run.operations.values() if not operation.is_internal]
    only_reused = bool(work) and all(operation.reused_from for operation in work)
    checks = _last_result(work, failed_scope) or _last_failed_checks(run, work)
    if not checks and only_reused:
        checks = [each for each in work if _is_negative(each)][-1:]
    if checks := checks[:_MOST_CHECKS]:
        titles = " and ".join(f"`{check.request.title}`" for check in checks)
        paths = [check.path for check in checks]
        retry = step("retry", run, *(option("--rerun", path) for path in paths), rerun=paths)
        return error.with_next_step(f"\nA plain retry would reuse the answer of {titles}. To ask again: ", retry)
    if only_reused:
        words = (
            "\nEvery result was reused, so the run failed in the same way. Retry with an edited script (--script), "
            "or name the operations to run again (--rerun). To list their paths: "
        )
        return error.with_next_step(words, step("plan", run, "--plan"))
    return error


def _last_result(work: list[Operation], scope: Scope | None) -> list[Operation]:
    """Return the scope's last operation, unless it failed, since a plain retry then runs it again."""
    own = [each for each in work if each.request.scope == scope and not each.request.parent]
    return [each for each in own[-1:] if each.value]


def _last_failed_checks(run: RunState, work: list[Operation]) -> list[Operation]:
    """Return the negative results after which no work was requested, in the run or in a scope that failed."""
    last_in_frame = {operation.request.place: operation for operation in work}

    def is_last(check: Operation) -> bool:
        frame = check.request.place
        latest = last_in_frame[frame] if frame in run.failed_frames else work[-1]
        return check.outcome is not None and check.outcome.seq > latest.request.seq

    return [operation for operation in work if _is_negative(operation) and is_last(operation)]


def _is_negative(operation: Operation) -> bool:
    """Tell whether it is a rejected checkpoint or a command that exited with an error."""
    if operation.request.kind == "checkpoint" and operation.value:
        return msgspec.json.encode(operation.value.value) == b'"rejected"'
    return operation.exit_code != 0
