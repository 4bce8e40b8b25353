"""An attempt's `timeoutMs`, which counts only the time in which the agent itself works."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class TimedOut(Exception):
    """The block of `PausableTimeout.running` has used up its time."""


class PausableTimeout:
    """A time limit that is shared by successive blocks, and that can be paused inside them."""

    def __init__(self, seconds: float | None) -> None:
        self._left = self._seconds = seconds or math.inf
        self.has_limit = self._seconds < math.inf
        self._scope: anyio.CancelScope | None = None
        self._pauses = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count down during the block. If the time runs out, cancel the block and raise `TimedOut`."""
        with anyio.CancelScope() as self._scope:
            scope = self._scope
            self._set_deadline()
            try:
                yield
            finally:
                self.stop()
        if scope.cancelled_caught:
            raise TimedOut

    @contextmanager
    def paused(self, refund: float = 0) -> Iterator[None]:
        """Do not count the block, nor the `refund` seconds before it, for a wait that was noticed late."""
        is_counting = self._scope is not None and not self._pauses
        self._clear_deadline()
        if is_counting:
            self._left = min(self._left + refund, self._seconds)
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._set_deadline()

    def reset(self) -> None:
        """Restore the full time, for a new session."""
        self._left = self._seconds

    def stop(self) -> None:
        """Stop counting for the rest of the running block."""
        self._clear_deadline()
        self._scope = None

    def _clear_deadline(self) -> None:
        if self._scope and self._scope.deadline < math.inf:
            self._left, self._scope.deadline = self._scope.deadline - anyio.current_time(), math.inf

    def _set_deadline(self) -> None:
        if self._scope and not self._pauses:
            self._scope.deadline = anyio.current_time() + self._left
