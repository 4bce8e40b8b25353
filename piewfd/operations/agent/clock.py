"""An attempt's `timeoutMs`, which passes only while the agent works by itself."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class OutOfTime(Exception):
    pass


class Clock:
    def __init__(self, seconds: float | None) -> None:
        self._left = self._seconds = seconds or math.inf
        self._scope: anyio.CancelScope | None = None
        self._pauses = 0

    @contextmanager
    def running(self, *, unless: bool) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            self._scope = None if unless else scope
            self._go_on()
            try:
                yield
            finally:
                self.stop()
        if scope.cancelled_caught:
            raise OutOfTime

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._halt()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._go_on()

    @property
    def has_limit(self) -> bool:
        return self._seconds < math.inf

    def reset(self) -> None:
        """Restore the full time, for a new session."""
        self._left = self._seconds

    def stop(self) -> None:
        """For the rest of the block."""
        self._halt()
        self._scope = None

    def _halt(self) -> None:
        if self._scope and self._scope.deadline < math.inf:
            self._left, self._scope.deadline = self._scope.deadline - anyio.current_time(), math.inf

    def _go_on(self) -> None:
        if self._scope and not self._pauses:
            self._scope.deadline = anyio.current_time() + self._left
