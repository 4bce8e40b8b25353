"""Decides which outcomes and questions a run's Pi session still has to be sent. Each is known by its event's `seq`."""

from piewf_protocol.results import Delivery
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.model.state import RunState


def outcome_seq(run: RunState) -> int | None:
    """Return the `seq` of the run's outcome. An interrupted run has none, since its session resumes it."""
    return run.moved_seq if run.state in ENDED or run.state == "budget_exhausted" else None


def unacknowledged(run: RunState) -> list[int]:
    """List the `seq` of the outcome, or of each open question, that the session has not acknowledged."""
    if run.created.session_id is None:
        return []
    outcome = outcome_seq(run)
    due = [outcome] if outcome else [question.seq for question in run.questions.values()]
    return [seq for seq in due if seq not in run.acknowledged]


def is_unmentioned(run: RunState) -> bool:
    """Tell whether the run has ended without any session being told."""
    return run.state in ENDED and bool(unacknowledged(run)) and run.moved_seq not in run.mentioned


def delivery(run: RunState, *, attended: bool) -> Delivery | None:
    """Report how the session gets the run's result. `attended` means that the session is connected."""
    if run.created.session_id is None:
        return None
    mode = run.config.launch_mode
    if outcome_seq(run) in run.acknowledged:
        return Delivery(mode, "delivered")
    return Delivery(mode, "attached" if attended and mode == "foreground" and run.state not in INACTIVE else "pending")
