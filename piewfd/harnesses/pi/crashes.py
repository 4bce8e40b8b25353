"""Counts a host's crashes under one piece of work, to tell the work that causes them from work that shared the host."""

import anyio

_TO_ISOLATE = 2
_TO_FAIL = 4
_HEALTHY_SECONDS = 120  # A crash after this long is not part of a loop.


class Crashes:
    """The number of crashes in a row."""

    def __init__(self, in_a_row: int = 0) -> None:
        self.in_a_row = in_a_row
        self.begin()

    @property
    def are_too_many(self) -> bool:
        return self.in_a_row >= _TO_FAIL

    @property
    def call_for_isolation(self) -> bool:
        """Whether the next try should get a host of its own."""
        return self.in_a_row >= _TO_ISOLATE

    def begin(self) -> None:
        """Note the time at which a try begins."""
        self._began = anyio.current_time()

    def note(self, *, made_progress: bool = False) -> None:
        """Count a crash. The count starts again if the try made progress or lasted long."""
        was_healthy = made_progress or anyio.current_time() - self._began > _HEALTHY_SECONDS
        self.in_a_row = 1 if was_healthy else self.in_a_row + 1
