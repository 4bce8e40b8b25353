"""Decides when an agent has gone on too long, by its `maxTurns` or by repeating a failing call, and what it is told.

Everything here is read from the logged attempt, so a crash or a wait changes nothing.
"""

from typing import NamedTuple

from piewf_protocol.agents import RESULT_TOOL
from piewf_protocol.errors import Code, WorkflowError
from piewfd.model.progress import Attempt
from piewfd.model.repeats import MOST_FAILURES

_LAST_TURN = (
    f"This is your last turn. Call {RESULT_TOOL} now, by itself, with the best result that you have. "
    "If the task is unfinished, say so there if you can."
)


class TurnLimits(NamedTuple):
    """The limits on one attempt. Turns under a person's control do not count."""

    attempt: Attempt
    max_turns: int | None

    def notes(self) -> list[str]:
        """Return what the model should read before its next turn."""
        notes, carried = [], self.attempt.carried
        if carried and (self.max_turns or carried.out_of_turns):  # An earlier run may have told it to finish.
            turns = f"{self.max_turns} more turns" if self.max_turns else "as many turns as you need"
            notes.append(f"After {carried.spent.tokens:,} tokens, you are given {turns} for the task.")
        if loop := self.attempt.repeats.loop:
            notes.append(
                f"By turn {loop.turn}, the same `{loop.tool}` call has failed {loop.failures} times, and nothing has "
                f"changed in between. You will be stopped if it fails {MOST_FAILURES} times. Try another way, or "
                "report what blocks you in your result. To wait for something, wait inside one command."
            )
        return [*notes, _LAST_TURN] if self.max_turns == self.attempt.own_turns + 1 else notes

    def error(self, *, needs_turn: bool = True) -> WorkflowError | None:
        """Return the error that ends the attempt, if it has reached a limit. Its last turn's tools may still run."""
        if (loop := self.attempt.repeats.loop) and loop.failures >= MOST_FAILURES:
            return WorkflowError(
                Code.AGENT_LOOPING,
                f"The agent made the same failing `{loop.tool}` call {loop.failures} times, though it was told to "
                "stop. Its transcript has the call's error. Fix that or change the prompt, and retry the run.",
            )
        if self.max_turns and self.attempt.own_turns + needs_turn > self.max_turns:
            return WorkflowError(
                Code.AGENT_TURN_LIMIT,
                f"The agent had no result within its `maxTurns` of {self.max_turns}. "
                "Retry the run, and it goes on from there for as many again.",
            )
        return None
