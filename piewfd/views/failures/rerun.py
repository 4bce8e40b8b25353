"""Advice for a run that a plain retry would only fail again: what to name with `--rerun`."""

import msgspec

from piewf_protocol.commands import option
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import Scope
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.next_step import step

_MOST_GATES = 16


def with_rerun_advice(run: RunState, error: Failure, blamed: Scope | None) -> Failure:
    """A nonzero exit or a rejection is a result, so a plain retry would reuse it and fail in the same way."""
    if error.code not in (Code.SCRIPT_ERROR, Code.GRAPH_FAILED):
        return error
    work = [operation for operation in run.operations.values() if not operation.is_internal]
    only_reused = bool(work) and all(operation.reused_from for operation in work)
    gates = _last_answer(work, blamed) or _last_gates(run, work)
    if not gates and only_reused:
        gates = [each for each in work if _said_no(each)][-1:]
    if gates := gates[:_MOST_GATES]:
        titles = " and ".join(f"`{gate.request.title}`" for gate in gates)
        paths = [gate.path for gate in gates]
        retry = step("retry", run, *(option("--rerun", path) for path in paths), rerun=paths)
        return error.advising(f"\nA plain retry would reuse the answer of {titles}. To ask again: ", retry)
    if only_reused:
        words = "\nNothing ran anew. Give an edited script with --script, or name what to rerun; to see the paths: "
        return error.advising(words, step("plan", run, "--plan"))
    return error


def _last_answer(work: list[Operation], scope: Scope | None) -> list[Operation]:
    """Empty if the scope's last operation failed, since a plain retry runs that again."""
    own = [each for each in work if each.request.scope == scope and not each.request.parent]
    return [each for each in own[-1:] if each.value]


def _last_gates(run: RunState, work: list[Operation]) -> list[Operation]:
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
