"""The connection to one Pi host.

Every exchange ends with a final response or with the loss of the host. Leaving one early aborts it and waits for that
end, so nothing writes an agent's session file once its block is left. A host that other work has blocked cannot end an
exchange, so the `Watchdog` revokes it, to the same effect.
"""

import itertools
import math
from collections.abc import AsyncIterator, Iterable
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
from piewfd.harnesses.pi.exchange import Exchange, HostLost, Requester
from piewfd.harnesses.pi.status_file import HostStatus
from piewfd.harnesses.pi.watchdog import Watchdog
from piewfd.model.operation import Holdup
from piewfd.system.processes import sweep
from piewfd.system.streams import PEER_GONE, Channel

ABORT_SECONDS = 8.0
"""How long an abort may take. A host gives up on a session in half of this, unless its event loop is stuck."""

LOAD_SECONDS = 300.0
"""How long extensions may take to load. Pi installs a project's missing packages during that time."""

_PINGS = 0  # The exchange number of every ping.
_STOPPED_RESPONDING = "stopped responding, and was killed. An extension may be stuck in a loop."
_ANYONE = Requester()
_decode = msgspec.json.Decoder(wire.ResponseEnvelope).decode


class HostProcess(Protocol):
    def kill(self) -> None: ...

    async def cause_of_exit(self) -> str:
        """Wait until a process that has disconnected is dead, and describe how it ended."""


class Host:
    """Carries many exchanges over the socket of one Pi process."""

    def __init__(
        self, process: HostProcess, channel: Channel, status: HostStatus | None = None, *, is_shared: bool = False
    ) -> None:
        """Without a `status` it is not watched, as suits a Pi that a person may suspend."""
        self.usable = True
        self._process = process
        self._channel = channel
        self._numbers, self._lines = itertools.count(1), itertools.count(1)
        self._exchanges: dict[int, Exchange] = {}
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](math.inf)
        self._connected = anyio.CancelScope()
        self._killed_for: str | None = None
        self._loss: str | None = None
        ping, kill = partial(self._post, _PINGS, wire.Ping()), partial(self._kill, _STOPPED_RESPONDING)
        self._watchdog = Watchdog(status, self._exchanges, ping, kill, is_shared=is_shared) if status else None

    @property
    def is_blocked(self) -> bool:
        """Whether new work should go to another host for now."""
        return self._watchdog is not None and self._watchdog.turns_work_away

    def holdups(self, run_id: str) -> Iterable[Holdup]:
        return self._watchdog.holdups(run_id) if self._watchdog else ()

    async def serve(self) -> None:
        """Send requests and deliver responses until the process is gone."""
        cause = "was shut down."
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._send_requests)
                if self._watchdog:
                    tasks.start_soon(self._watchdog.run)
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
            losses = {each: self._loss_for(each, self._loss) for each in self._exchanges.values()}
            for exchange, loss in losses.items():
                exchange.mark_lost(loss)
            self._outbox.close()
            self._unsent.close()

    @asynccontextmanager
    async def session(self, request: wire.RunAgent, requester: Requester = _ANYONE) -> AsyncIterator[AgentSession]:
        """Run an agent during the block. If the host is lost, end the agent's commands, which would outlive it."""
        exchange = None
        try:
            async with self.exchange(request, requester) as exchange:
                yield cast(AgentSession, exchange)
        finally:
            has_moved_at_rest = exchange and exchange.is_at_rest and self.usable  # It keeps its background processes.
            if exchange and not (exchange.outcome or has_moved_at_rest) and exchange.process_tag:
                await sweep(exchange.process_tag.__eq__)

    async def ask(self, request: wire.OpeningRequest, kind: type[Response], requester: Requester = _ANYONE) -> Response:
        """Send a request that has a single response, and return that."""
        async with self.exchange(request, requester) as exchange:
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
    async def exchange(self, request: wire.OpeningRequest, requester: Requester = _ANYONE) -> AsyncIterator[Exchange]:
        """Open an exchange for the block. Abort it afterwards if need be, and kill a host that ignores the abort."""
        if self._loss:
            raise HostLost(self._loss)
        number = next(self._numbers)
        exchange = self._exchanges[number] = Exchange(request, requester, partial(self._post, number))
        try:
            yield exchange
        finally:
            if not exchange.ended.is_set():
                exchange.send(wire.Abort())
                with anyio.move_on_after(ABORT_SECONDS, shield=True):
                    await exchange.ended.wait()
            if not exchange.ended.is_set() and not (self._watchdog and self._watchdog.dismiss(number)):
                self._kill(_STOPPED_RESPONDING)
                with anyio.CancelScope(shield=True):
                    await exchange.ended.wait()
            del self._exchanges[number]

    def _loss_for(self, exchange: Exchange, cause: str) -> HostLost:
        return self._watchdog.loss_for(exchange, cause) if self._watchdog else HostLost(cause)

    def _post(self, number: int, request: wire.HostRequest) -> int:
        self._outbox.send_nowait(frame(wire.RequestEnvelope(number, request)))
        if self._watchdog:
            self._watchdog.has_new_work.notify_all()
        return next(self._lines)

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
                elif self._watchdog and envelope.exchange == _PINGS:
                    self._watchdog.on_answer()
            self._kill("sent a message that could not be read, and was killed.")


def _parse(line: bytes | Oversized) -> wire.ResponseEnvelope | None:
    try:
        return _decode(line) if isinstance(line, bytes) else None
    except msgspec.DecodeError:
        return None
