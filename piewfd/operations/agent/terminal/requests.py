"""Terminals' requests to attach to a run's agents. Each lasts as long as its client's call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from piewf_protocol.errors import Failure
from piewf_protocol.locations import Environment
from piewf_protocol.terminal import Open, Release
from piewfd.system.concurrency import Condition


class AttachRequested(Exception):
    """Closes a session that runs in the background, because a terminal has asked for its agent."""


@dataclass
class AttachRequest:
    """One terminal's request. The agent logs an event with each change to it, so the client need only watch the log."""

    env: Environment = field(repr=False)
    socket_folder: Path
    to_open: Open | None = None
    """The program that the client should start next."""
    released: Release | None = None
    error: Failure | None = None
    scope: anyio.CancelScope | None = None
    """Surrounds the agent's time in the terminal, once that has begun."""


class AttachRequests:
    """A run's attach requests, by the agent's path."""

    def __init__(self) -> None:
        self._requests: dict[str, AttachRequest] = {}
        self._added = Condition()

    def get(self, path: str) -> AttachRequest | None:
        """Return the request for an agent, unless that has been released."""
        request = self._requests.get(path)
        return None if request is None or request.released else request

    async def wait_for(self, path: str, seconds: float) -> bool:
        """Wait for a request for the agent, and tell whether one came in time."""
        with anyio.move_on_after(seconds):
            await self._added.wait_for(lambda: self.get(path))
        return self.get(path) is not None

    @contextmanager
    def registered(self, path: str, request: AttachRequest) -> Iterator[None]:
        """Keep a request open during the block, and afterwards take the agent out of its terminal."""
        assert not self.get(path)
        self._requests[path] = request
        self._added.notify_all()
        try:
            yield
        finally:
            if self._requests.get(path) is request:
                del self._requests[path]
            if request.scope:
                request.scope.cancel()
