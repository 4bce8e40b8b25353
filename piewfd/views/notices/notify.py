"""Decides when the `notify` command runs, and what it is told: that a run has ended, or now needs a person."""

from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.results import Blocker
from piewf_protocol.states import ENDED
from piewfd.model.state import RunState
from piewfd.views.status.blockers import blockers, needs_person

_PROBED = ("login", "quota")
"""These blockers vanish during each probe of the provider, and must not be reported again when they return."""


class NotifyTracker:
    """Remembers what has been reported of one run, so that each thing is reported once."""

    def __init__(self, run: RunState) -> None:
        """Count the questions that the run has asked so far as reported."""
        self._reported = {_identity(each) for each in blockers(run) if each.name}
        self._spent = run.spent

    def fresh(self, run: RunState, directory: Path) -> dict[str, Json] | None:
        """Return the command's input if the run has ended or has a new need of a person, and otherwise None."""
        # The person who paused the run knows of that already.
        waits = {_identity(each): each for each in blockers(run) if needs_person(each) and each.kind != "pause"}
        if run.spent != self._spent:  # a reply came, so any later wait for a quota or a login is a new one
            self._reported = {each for each in self._reported if each[0] not in _PROBED}
        new = [each for identity, each in waits.items() if identity not in self._reported]
        self._reported, self._spent = set(waits) | {each for each in self._reported if each[0] in _PROBED}, run.spent
        if run.state in ENDED:
            event, words = "ended", f"{run.state}. {run.error or ''}".strip()
        elif new:
            event, words = "waiting", f"waits. {new[0].message}"
        else:
            return None
        return {
            "event": event,
            "message": f"{run.created.name} {words}",
            "runId": run.run_id,
            "workflowName": run.created.name,
            "state": run.state,
            "cwd": run.created.cwd,
            "runDirectory": str(directory),
            "usage": run.usage(),
            "error": run.error,
            "waitingOn": new,
        }


def _identity(blocker: Blocker) -> tuple[str, str | None]:
    return blocker.kind, blocker.name or blocker.proposal_id or blocker.provider
