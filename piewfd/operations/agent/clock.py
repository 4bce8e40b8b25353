"""An attempt's `timeoutMs`, which passes only while the agent works by itself."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class OutOfTime(Exception):
    pass


class Clock:
    def __init__(self, seconds: float | None) -> None:
        self._left = seconds or math.inf
        self._scope: anyio.CancelScope | None = None

    @contextmanager
    def running(self, *, unless: bool) -> Iterator[None]:
        with anyio.move_on_after(None if unless else self._left) as self._scope:
            try:
                yield
            finally:
                self.stop()
        if self._scope.cancelled_caught:
            raise OutOfTime

    def stop(self) -> None:
        """For the rest of the block."""
        if self._scope and self._scope.deadline < math.inf:
            self._left, self._scope.deadline = self._scope.deadline - anyio.current_time(), math.inf
