"""Tells work that keeps crashing its host from work that was only unlucky."""

import anyio

_TO_ISOLATE = 2
_TO_FAIL = 4
_HEALTHY_SECONDS = 120  # a crash after so long is no sign of a loop


class Crashes:
    def __init__(self) -> None:
        self.in_a_row = 0
        self._began = anyio.current_time()

    @property
    def are_too_many(self) -> bool:
        return self.in_a_row >= _TO_FAIL

    @property
    def call_for_isolation(self) -> bool:
        """A host to itself tells the work that crashes hosts from that which only shared one with it."""
        return self.in_a_row >= _TO_ISOLATE

    def begin(self) -> None:
        self._began = anyio.current_time()

    def note(self, *, made_progress: bool = False) -> None:
        was_healthy = made_progress or anyio.current_time() - self._began > _HEALTHY_SECONDS
        self.in_a_row = 1 if was_healthy else self.in_a_row + 1
