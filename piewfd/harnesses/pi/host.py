"""The connection to one Pi host.

Every exchange ends with a final response or with the loss of the host. Leaving one early aborts it and waits for that
end, so nothing writes an agent's session file once its block is left.
"""

import itertools
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Protocol, cast

import anyio
import msgspec

from piewf_protocol import host as wire
from piewf_protocol.agents import Failed
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import Oversized, frame
from piewfd.harnesses.catalog import Response
from piewfd.harnesses.harness import AgentSession, error_of
from piewfd.system.concurrency import Condition
from piewfd.system.processes import PROCESS_TAG, sweep
from piewfd.system.streams import PEER_GONE, Channel

ABORT_SECONDS = 8.0
"""How long an abort may take. A host gives up on a session in half of this, unless its event loop is stuck."""

LOAD_SECONDS = 300.0
"""How long extensions may take to load. Pi installs a project's missing packages during that time."""

_decode = msgspec.json.Decoder(wire.ResponseEnvelope).decode


class HostLost(Exception):
    """The host's process is gone. The next lease starts another."""


class Exchange:
    """One request and the messages about it, until the host sends a final one or is lost. Only one task may receive.

    The exchange for a `RunAgent` is its `AgentSession`, since the host sends the session's events as they are.
    """

    def __init__(self, post: Callable[[wire.HostRequest], None], *, has_setup: bool) -> None:
        self.has_setup = has_setup
        self.outcome: wire.FinalResponse | None = None
        self.ended = anyio.Event()
        self._post = post
        self._responses: deque[wire.HostResponse] = deque()
        self._loss: str | None = None
        self._changed = Condition()

    async def receive(self) -> wire.HostResponse:
        """Return the next response. Those that a host sent before it was lost come before `HostLost`."""
        await self._changed.wait_for(lambda: self._responses or self.ended.is_set())
        if self._responses:
            return self._responses.popleft()
        if self.outcome:
            return self.outcome
        raise HostLost(self._loss)

    def send(self, request: wire.HostRequest) -> None:
        if not self.ended.is_set():
            self._post(request)

    def deliver(self, response: wire.HostResponse) -> None:
        self._responses.append(response)
        self._changed.notify_all()
        if isinstance(response, wire.FinalResponse):
            self.outcome = response
            self.ended.set()

    def mark_lost(self, cause: str) -> None:
        if not self.ended.is_set():
            self._loss = cause
            self._changed.notify_all()
            self.ended.set()


class HostProcess(Protocol):
    def kill(self) -> None: ...

    async def cause_of_exit(self) -> str:
        """Wait until a process that has disconnected is dead, and describe how it ended."""


class Host:
    """Carries many exchanges over the socket of one Pi process."""

    def __init__(self, process: HostProcess, channel: Channel) -> None:
        self.usable = True
        self._process = process
        self._channel = channel
        self._numbers = itertools.count(1)
        self._exchanges: dict[int, Exchange] = {}
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](math.inf)
        self._connected = anyio.CancelScope()
        self._killed_for: str | None = None
        self._loss: str | None = None

    async def serve(self) -> None:
        """Send requests and deliver responses until the process is gone."""
        cause = "was shut down."
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._send_requests)
                await self._receive_responses()
                self.usable = False
                tasks.cancel_scope.cancel()
            cause_of_exit = await self._process.cause_of_exit()
            cause = self._killed_for or cause_of_exit
        finally:
            self.usable = False
            if self._exchanges:
                self._process.kill()
            self._loss = f"The Pi that hosts agents {cause}"
            for exchange in self._exchanges.values():
                exchange.mark_lost(self._loss)
            self._outbox.close()
            self._unsent.close()

    @asynccontextmanager
    async def session(self, request: wire.RunAgent) -> AsyncIterator[AgentSession]:
        """Run an agent during the block. If the host is lost, end the agent's commands, which would outlive it."""
        exchange = None
        try:
            async with self.exchange(request) as exchange:
                yield cast(AgentSession, exchange)
        finally:
            if exchange and not exchange.outcome and PROCESS_TAG in request.env:
                await sweep(request.env[PROCESS_TAG].__eq__)

    async def ask(self, request: wire.OpeningRequest, kind: type[Response]) -> Response:
        """Send a request that has a single response, and return that."""
        async with self.exchange(request) as exchange:
            with anyio.move_on_after(LOAD_SECONDS):
                response = await exchange.receive()
                if isinstance(response, Failed):
                    raise error_of(response)
                assert isinstance(response, kind)
                return response
        raise WorkflowError(
            Code.CONFIG_ERROR,
            f"Pi's packages and extensions did not load in {LOAD_SECONDS:g} seconds. "
            "Start `pi` in this folder to see which one hangs, and leave it out with the `extensions` setting.",
        )

    @asynccontextmanager
    async def exchange(self, request: wire.OpeningRequest) -> AsyncIterator[Exchange]:
        """Open an exchange for the block. Abort it afterwards if need be, and kill a host that ignores the abort."""
        if self._loss:
            raise HostLost(self._loss)
        number = next(self._numbers)
        self._post(number, request)
        has_setup = isinstance(request, wire.RunAgent) and request.call is not None
        exchange = self._exchanges[number] = Exchange(partial(self._post, number), has_setup=has_setup)
        try:
            yield exchange
        finally:
            if not exchange.ended.is_set():
                exchange.send(wire.Abort())
                with anyio.move_on_after(ABORT_SECONDS, shield=True):
                    await exchange.ended.wait()
            if not exchange.ended.is_set():
                self._kill("stopped responding, and was killed. An extension may be stuck in a loop.")
                with anyio.CancelScope(shield=True):
                    await exchange.ended.wait()
            del self._exchanges[number]

    def _post(self, number: int, request: wire.HostRequest) -> None:
        self._outbox.send_nowait(frame(wire.RequestEnvelope(number, request)))

    def _kill(self, reason: str) -> None:
        self.usable = False
        self._killed_for = reason
        self._process.kill()
        self._connected.cancel()

    async def _send_requests(self) -> None:
        """Write all queued requests at once, so that an abort right behind its request prevents the model call."""
        with suppress(*PEER_GONE):
            async for first in self._unsent:
                rest = [self._unsent.receive_nowait() for _ in range(self._unsent.statistics().current_buffer_used)]
                await self._channel.send(b"".join([first, *rest]))

    async def _receive_responses(self) -> None:
        with self._connected, suppress(*PEER_GONE):
            while envelope := _parse(await self._channel.receive()):
                if exchange := self._exchanges.get(envelope.exchange):
                    exchange.deliver(envelope.response)
            self._kill("sent a message that could not be read, and was killed.")


def _parse(line: bytes | Oversized) -> wire.ResponseEnvelope | None:
    try:
        return _decode(line) if isinstance(line, bytes) else None
    except msgspec.DecodeError:
        return None
