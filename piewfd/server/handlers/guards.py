"""Checks that several methods share."""

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Context
from piewf_protocol.states import ENDED
from piewfd.views.state import State


def require_owner(run: State, context: Context) -> None:
    """A Pi session acts only on its own runs. A caller with no session is the user, who may act on all."""
    if context.session_id not in (None, run.created.session_id):
        raise WorkflowError(
            Code.RUN_NOT_FOUND, f"The run {run.short_id} is another session's. `piewfctl` can reach it."
        )


def require_expected(run: State, expected: str | None) -> None:
    if expected not in (None, run.state):
        raise wrong_state(run, Code.RESUME_INCOMPATIBLE, f", not {expected}")


def wrong_state(run: State, code: Code, so: str) -> WorkflowError:
    """Says what can be done with a run in this state instead."""
    if run.state in ENDED:
        advice = "To run it again, reusing what it completed: piewfctl retry"
    elif run.state in ("budget_exhausted", "interrupted", "paused", "pausing"):
        advice = "To go on with it: piewfctl resume"
    else:
        advice = "To follow it: piewfctl wait"
    return WorkflowError(code, f"The run is {run.state}{so}. {advice} {run.short_id}")
