"""The terminals that have asked for a run's agents. A visit lasts as long as its client's request."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from piewf_protocol.errors import Failure
from piewf_protocol.locations import Environment
from piewf_protocol.terminal import Open, Release
from piewfd.system.condition import Condition


@dataclass
class AttachRequest:
    """The agent logs an event with each change that it makes here, so the client's handler need only watch the log."""

    env: Environment = field(repr=False)
    folder: Path
    """For the socket of its Pi."""
    to_open: Open | None = None
    released: Release | None = None
    error: Failure | None = None
    presence: anyio.CancelScope | None = None
    """Around the agent's time in the terminal, once that has begun."""


class AttachRequests:
    def __init__(self) -> None:
        self._visits: dict[str, AttachRequest] = {}
        self._arrivals = Condition()

    def to(self, path: str) -> AttachRequest | None:
        visit = self._visits.get(path)
        return None if visit is None or visit.released else visit

    async def arrival(self, path: str, seconds: float) -> bool:
        with anyio.move_on_after(seconds):
            await self._arrivals.wait_for(lambda: self.to(path))
        return self.to(path) is not None

    @contextmanager
    def receive(self, path: str, visit: AttachRequest) -> Iterator[None]:
        assert not self.to(path)
        self._visits[path] = visit
        self._arrivals.notify_all()
        try:
            yield
        finally:
            if self._visits.get(path) is visit:
                del self._visits[path]
            if visit.presence:
                visit.presence.cancel()
