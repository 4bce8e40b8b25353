"""Counts the tool calls that an agent repeats although they fail, and nothing has happened that could change that.

A call's digest covers its tool, arguments and output. So a call with a known digest has shown nothing new.
"""

from msgspec import Struct

LOOPING_FAILURES = 3
"""From this many, the agent is told and is shown as looping."""
MOST_FAILURES = 6
_REMEMBERED_CALLS = 50


class Repeat(Struct, frozen=True):
    """One call, with the number of turns in which it has failed, and the last of those."""

    tool: str
    failures: int
    turn: int


class Repeats(Struct):
    """The calls that have failed since the agent last made progress, by their digest."""

    failed: dict[str, Repeat] = {}
    recent: list[str] = []
    """The digests of the latest calls that may have changed something. Progress does not clear them."""
    loop: Repeat | None = None
    """The call that the agent is looping on, if its latest calls include one."""

    def record(self, tool: str, digest: str | None, turn: int, *, failed: bool, may_change: bool) -> None:
        """Count a call that has ended. One without a `digest` is taken to be new."""
        if may_change and digest not in self.recent:
            self.clear()
        elif self.loop and self.loop.turn < turn:
            self.loop = None
        if digest and may_change:
            self.recent = [*self.recent, digest][-_REMEMBERED_CALLS:]
        if not (digest and failed):
            return
        before = self.failed.get(digest)
        failures = before.failures + (before.turn < turn) if before else 1  # It can only learn between turns.
        repeat = self.failed[digest] = Repeat(tool, failures, turn)
        if failures >= (self.loop.failures if self.loop else LOOPING_FAILURES):
            self.loop = repeat

    def clear(self) -> None:
        self.failed, self.loop = {}, None
