"""What the `notify` command is told: that a run has ended, or has come to need a person."""

from pathlib import Path

from piewf_protocol.base import Json
from piewf_protocol.results import Obstacle
from piewf_protocol.states import ENDED
from piewfd.model.state import RunState
from piewfd.views.status.attention import needs_person
from piewfd.views.status.obstacles import obstacles

_PROBED = ("login", "quota")
"""These are out of sight during each probe."""


class Notices:
    """Remembers what has been told of one run, so that each thing is told once."""

    def __init__(self, run: RunState) -> None:
        """The questions that it has asked already are no news."""
        self._told = {_identity(each) for each in obstacles(run) if each.name}
        self._spent = run.spent

    def fresh(self, run: RunState, directory: Path) -> dict[str, Json] | None:
        # A pause is no news to the person who asked for it.
        waits = {_identity(each): each for each in obstacles(run) if needs_person(each) and each.kind != "pause"}
        if run.spent != self._spent:  # a reply has come, so a quota or a login that is waited for now is another
            self._told = {each for each in self._told if each[0] not in _PROBED}
        news = [each for identity, each in waits.items() if identity not in self._told]
        self._told, self._spent = set(waits) | {each for each in self._told if each[0] in _PROBED}, run.spent
        if run.state in ENDED:
            event, words = "ended", f"{run.state}. {run.error or ''}".strip()
        elif news:
            event, words = "waiting", f"waits. {news[0].message}"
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
            "waitingOn": news,
        }


def _identity(obstacle: Obstacle) -> tuple[str, str | None]:
    return obstacle.kind, obstacle.name or obstacle.proposal_id or obstacle.provider
