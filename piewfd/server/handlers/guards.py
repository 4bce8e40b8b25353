"""Checks on a run's owner and state that several handlers share."""

from collections.abc import Iterator
from contextlib import contextmanager

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.methods import Context
from piewf_protocol.states import ENDED, RESUMABLE
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.supervisor import Supervisor
from piewfd.model.state import RunState
from piewfd.server.peer import Peer
from piewfd.views.advice import step
from piewfd.views.status.blockers import resume_step


@contextmanager
def not_found_as(code: Code) -> Iterator[None]:
    """Report an unknown run under `code`, for the methods that are documented to do so."""
    try:
        yield
    except WorkflowError as error:
        if error.code != Code.RUN_NOT_FOUND:
            raise
        raise WorkflowError(code, error.failure.message) from None


def require_owner(run: RunState, context: Context, command: str = "status") -> None:
    """Reject a Pi session that does not own the run. A caller with no session may act on any run."""
    if context.session_id not in (None, run.created.session_id):
        origin = "belongs to another session" if run.created.session_id else "was launched outside Pi"
        screen = "/subagents" if run.created.subagent else "/workflow"
        advice = f"The user can act on it in its project's {screen}, or in a terminal: piewfctl {command}"
        message = f"The run {run.short_id} {origin}. {advice} {run.short_id}"
        raise WorkflowError(Code.RUN_NOT_FOUND, message)


async def require_reader(run: RunState, context: Context, peer: Peer) -> None:
    """Reject a Pi session that neither owns the run nor is in its folder."""
    if context.session_id and (await peer.caller(context)).cwd != run.created.cwd:
        require_owner(run, context)


async def open_owned_run(run_id: str, context: Context, supervisor: Supervisor, otherwise: Code) -> StoredRun:
    """Open a run that the caller owns. An unknown run, or another session's, fails with the code `otherwise`."""
    with not_found_as(otherwise):
        run = await supervisor.open(run_id)
        require_owner(run.state, context)
    return run


def require_state(run: RunState, expected: str | None) -> None:
    """Reject the request if the caller expected the run to be in another state."""
    if expected not in (None, run.state):
        raise state_error(run, Code.RESUME_INCOMPATIBLE, f", not {expected}")


def state_error(run: RunState, code: Code, consequence: str) -> WorkflowError:
    """Build the error for a run whose state forbids a request, with advice on what to do instead."""
    failure = Failure(code.value, f"The run is {run.state}{consequence}. ")
    if run.state in ENDED:
        failure = failure.with_next_step("To run it again, reusing what it completed: ", step("retry", run))
        # Only a person may retry a run that did not fail.
        return WorkflowError.of(failure) if run.state == "failed" else WorkflowError(code, failure.message)
    if run.state in RESUMABLE:
        return WorkflowError.of(failure.with_next_step("To go on with it: ", resume_step(run)))
    return WorkflowError.of(failure.with_next_step("To follow it: ", step("wait", run)))
