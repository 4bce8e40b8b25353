"""The daemon's end of one exchange with a host: a request, and all the messages about it."""

from collections import deque
from collections.abc import Callable

import anyio

from piewf_protocol.host import FinalResponse, HostRequest, HostResponse


class HostLost(Exception):
    """The host's process is gone. The next lease starts another."""


class Exchange:
    """A queue of responses, which ends when the host sends a final one or is lost. Only one task may receive."""

    def __init__(self, post: Callable[[HostRequest], None]) -> None:
        self.final: FinalResponse | None = None
        self.ended = anyio.Event()
        self._post = post
        self._responses: deque[HostResponse] = deque()
        self._loss: str | None = None
        self._changed = anyio.Event()

    async def receive(self) -> HostResponse:
        """Return the next response. Those that a host sent before it was lost come before `HostLost`."""
        while not self._responses:
            if self._loss:
                raise HostLost(self._loss)
            if self.final:
                return self.final
            self._changed = anyio.Event()
            await self._changed.wait()
        return self._responses.popleft()

    def send(self, request: HostRequest) -> None:
        if not self.ended.is_set():
            self._post(request)

    def deliver(self, response: HostResponse) -> None:
        self._responses.append(response)
        self._changed.set()
        if isinstance(response, FinalResponse):
            self.final = response
            self.ended.set()

    def mark_lost(self, cause: str) -> None:
        if not self.ended.is_set():
            self._loss = cause
            self._changed.set()
            self.ended.set()
