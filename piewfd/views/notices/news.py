"""What a run's Pi session must hear. A piece of news is named by the `seq` of the event that it tells of."""

from piewf_protocol.results import Delivery
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.model.state import RunState


def outcome_news(run: RunState) -> int | None:
    """An interruption is none: the session resumes such a run by itself."""
    return run.moved_seq if run.state in ENDED or run.state == "budget_exhausted" else None


def unheard(run: RunState) -> list[int]:
    if run.created.session_id is None:
        return []
    outcome = outcome_news(run)
    news = [outcome] if outcome else [question.seq for question in run.questions.values()]
    return [seq for seq in news if seq not in run.acknowledged]


def is_unmentioned(run: RunState) -> bool:
    """It has ended, and nobody has been told."""
    return run.state in ENDED and bool(unheard(run)) and run.moved_seq not in run.mentioned


def delivery(run: RunState, *, attended: bool) -> Delivery | None:
    if run.created.session_id is None:
        return None
    mode = run.config.launch_mode
    if outcome_news(run) in run.acknowledged:
        return Delivery(mode, "delivered")
    return Delivery(mode, "attached" if attended and mode == "foreground" and run.state not in INACTIVE else "pending")
