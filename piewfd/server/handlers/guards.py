"""Checks that several methods share."""

from collections.abc import Iterator
from contextlib import contextmanager

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.methods import Context
from piewf_protocol.states import ENDED, RESUMABLE
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.supervisor import Supervisor
from piewfd.model.state import RunState
from piewfd.views.next_step import step
from piewfd.views.status.obstacles import resuming


@contextmanager
def not_found_as(code: Code) -> Iterator[None]:
    """For the methods whose contract reports an unknown run under a code of their own."""
    try:
        yield
    except WorkflowError as error:
        if error.code != Code.RUN_NOT_FOUND:
            raise
        raise WorkflowError(code, error.failure.message) from None


def require_owner(run: RunState, context: Context, command: str = "status") -> None:
    """A Pi session acts only on its own runs. A caller with no session is the user, who may act on all."""
    if context.session_id not in (None, run.created.session_id):
        whose = "is another session's. Go back to that with /resume, or use"
        whose = whose if run.created.session_id else "was launched outside Pi. Use"
        message = f"The run {run.short_id} {whose} a terminal: piewfctl {command} {run.short_id}"
        raise WorkflowError(Code.RUN_NOT_FOUND, message)


async def open_own(run_id: str, context: Context, supervisor: Supervisor, *, otherwise: Code) -> StoredRun:
    with not_found_as(otherwise):
        run = await supervisor.open(run_id)
        require_owner(run.state, context)
    return run


def require_expected(run: RunState, expected: str | None) -> None:
    if expected not in (None, run.state):
        raise wrong_state(run, Code.RESUME_INCOMPATIBLE, f", not {expected}")


def wrong_state(run: RunState, code: Code, so: str) -> WorkflowError:
    """Says what can be done with a run in this state instead."""
    refusal = Failure(code.value, f"The run is {run.state}{so}. ")
    if run.state in ENDED:
        refusal = refusal.advising("To run it again, reusing what it completed: ", step("retry", run))
        # Only a person may retry a run that did not fail.
        return WorkflowError.of(refusal) if run.state == "failed" else WorkflowError(code, refusal.message)
    if run.state in RESUMABLE:
        return WorkflowError.of(refusal.advising("To go on with it: ", resuming(run)))
    return WorkflowError.of(refusal.advising("To follow it: ", step("wait", run)))
