"""One request to a Pi host, the messages about it, and the ways in which it can lose its host."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import anyio

from piewf_protocol import host as wire
from piewf_protocol.agents import Gate, Proceed
from piewfd.harnesses.harness import PauseTimeout
from piewfd.system.concurrency import Condition
from piewfd.system.processes import PROCESS_TAG


class HostLost(Exception):
    """The host's process is gone, or no longer serves the exchange. The next lease gets another."""

    def __init__(self, message: str, *, is_cut_off: bool = False) -> None:
        super().__init__(message)
        self.is_cut_off = is_cut_off
        """Whether a block of the host has wasted a request or a tool call of this work."""


class HostBlocked(HostLost):
    """Other work has blocked the host, so the loss says nothing against this work."""


class Requester(NamedTuple):
    """Whose work an exchange is."""

    name: str = "a request to Pi"
    run_id: str | None = None
    pause_timeout: PauseTimeout | None = None


class Exchange:
    """One request and the messages about it, until the host sends a final one or is lost. Only one task may receive.

    The exchange for a `RunAgent` is its `AgentSession`, since the host sends the session's events as they are.
    """

    def __init__(
        self, request: wire.OpeningRequest, requester: Requester, post: Callable[[wire.HostRequest], int]
    ) -> None:
        """Send the request. `post` sends a line, and returns how many the host has been sent."""
        self.requester = requester
        self.has_setup = isinstance(request, wire.RunAgent) and request.call is not None
        self.is_pin = isinstance(request, wire.Pin)
        self.process_tag = request.env.get(PROCESS_TAG) if isinstance(request, wire.RunAgent) else None
        self.outcome: wire.FinalResponse | None = None
        self.ended = anyio.Event()
        self.is_aborted = False
        self.is_at_rest = True
        """Whether it could go on in another host with nothing lost: no request, tool or install is under way."""
        self.is_held_up = False
        self._rest_ends_at = math.inf
        """The number of the line that ends the rest once the host has read it."""
        self._is_agent = isinstance(request, wire.RunAgent)
        self._pause = ExitStack()
        self._post = post
        self._responses: deque[wire.HostResponse] = deque()
        self._loss: HostLost | None = None
        self._changed = Condition()
        self.send(request)

    async def receive(self) -> wire.HostResponse:
        """Return the next response. Those that a host sent before it was lost come before `HostLost`."""
        await self._changed.wait_for(lambda: self._responses or self.ended.is_set())
        if self._responses:
            return self._responses.popleft()
        if self.outcome:
            return self.outcome
        assert self._loss
        raise self._loss

    def send(self, request: wire.HostRequest) -> None:
        if not self.ended.is_set():
            self.is_aborted |= isinstance(request, wire.Abort)
            line = self._post(request)
            if isinstance(request, Proceed | wire.Discover | wire.RunAction):
                self._rest_ends_at = line

    def deliver(self, response: wire.HostResponse) -> None:
        if self.ended.is_set():
            return
        if self._is_agent:
            self.is_at_rest = isinstance(response, Gate) and response.before == "turn"
            self._rest_ends_at = math.inf
        self._responses.append(response)
        self._changed.notify_all()
        if isinstance(response, wire.FinalResponse):
            self.outcome = response
            self._end()

    def note_lines_read(self, count: int) -> None:
        self.is_at_rest &= count < self._rest_ends_at

    def hold_up(self, seconds_so_far: float) -> None:
        """Note that the host is busy with other work, and stop the requester's timeout until `release`."""
        if not self.is_held_up and self.requester.pause_timeout:
            self._pause.enter_context(self.requester.pause_timeout(seconds_so_far))
        self.is_held_up = True

    def release(self) -> None:
        self.is_held_up = False
        self._pause.close()

    def mark_lost(self, loss: HostLost) -> None:
        if not self.ended.is_set():
            self._loss = loss
            self._changed.notify_all()
            self._end()

    def _end(self) -> None:
        self.release()
        self.ended.set()
