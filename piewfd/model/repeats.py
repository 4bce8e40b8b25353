"""Counts the tool calls that an agent repeats although they fail, and nothing has happened that could change that."""

from msgspec import Struct

LOOPING_FAILURES = 3
"""From this many, the agent is told and is shown as looping."""
MOST_FAILURES = 6


class Repeat(Struct, frozen=True):
    """One call, with the number of turns in which it has failed, and the last of those."""

    tool: str
    failures: int
    turn: int


class Repeats(Struct):
    """The calls that have failed since anything last changed, by the digest of their tool and arguments."""

    failed: dict[str, Repeat] = {}
    loop: Repeat | None = None
    """The call that the agent is looping on, if its latest calls include one."""

    def record(self, tool: str, digest: str | None, turn: int, *, may_change: bool) -> None:
        """Count a call that has ended. Only one that failed has a `digest`."""
        before = self.failed.get(digest or "")
        if may_change:
            self.clear()
        elif self.loop and self.loop.turn < turn:
            self.loop = None
        if digest is None:
            return
        failures = before.failures + (before.turn < turn) if before else 1  # It can only learn between turns.
        repeat = self.failed[digest] = Repeat(tool, failures, turn)
        if failures >= (self.loop.failures if self.loop else LOOPING_FAILURES):
            self.loop = repeat

    def clear(self) -> None:
        self.failed, self.loop = {}, None
