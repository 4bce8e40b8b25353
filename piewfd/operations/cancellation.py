"""The two exceptions to "stopping a run cancels all its work": work cut short alone, and work that is let finish."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

_GRACE_SECONDS = 5


class Restarts:
    def __init__(self) -> None:
        self._scopes: dict[str, anyio.CancelScope] = {}

    @contextmanager
    def until_asked(self, path: str) -> Iterator[None]:
        """A block that is cut short when a restart of that operation is asked for."""
        with anyio.CancelScope() as self._scopes[path]:
            try:
                yield
            finally:
                del self._scopes[path]

    def ask(self, path: str) -> None:
        if scope := self._scopes.get(path):
            scope.cancel()


class Grace:
    def __init__(self) -> None:
        self._shields: set[anyio.CancelScope] = set()
        self._deadline = math.inf

    @contextmanager
    def to_finish(self) -> Iterator[None]:
        """A block that a stop or a shutdown lets finish, unless it hangs."""
        with anyio.CancelScope(shield=True, deadline=self._deadline) as shield:
            self._shields.add(shield)
            try:
                yield
            finally:
                self._shields.remove(shield)

    def count_down(self) -> None:
        """The run's work is being cancelled."""
        self._deadline = anyio.current_time() + _GRACE_SECONDS
        for shield in self._shields:
            shield.deadline = self._deadline
