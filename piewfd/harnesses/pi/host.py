"""Talking to one agent host.

Every exchange ends: the host closes it, or the host is lost. Leaving one early aborts it and waits for that end,
so once a conversation's block is left, nothing writes its session file.
"""

import itertools
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Protocol, TypeVar

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import Oversized, frame
from piewf_protocol.host import (
    Abort,
    Answered,
    Closing,
    Converse,
    Failed,
    Keep,
    Opening,
    Order,
    OrderEnvelope,
    Project,
    Report,
    ReportEnvelope,
    Survey,
    Surveyed,
)
from piewfd.harnesses.pi.exchange import Exchange, HostLost, error_of
from piewfd.system.channel import PEER_GONE, Channel
from piewfd.system.processes import PROCESS_TAG, sweep

ABORT_SECONDS = 8.0
"""A host gives up on a session by itself in half of this, so one that takes longer has a stuck event loop."""

LOAD_SECONDS = 300.0
"""Generous, because Pi installs a project's missing packages while it loads them."""

_decode = msgspec.json.Decoder(ReportEnvelope).decode

Answer = TypeVar("Answer", bound=Closing)


class Process(Protocol):
    def kill(self) -> None: ...

    async def cause_of_exit(self) -> str:
        """How a process that has hung up ended. It is dead when this returns."""


class Conversation:
    """An agent's exchange, as the one task that follows it sees it."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange

    @property
    def closing(self) -> Answered | Failed | None:
        """How the host ended it, whether or not that has been received."""
        closing = self.exchange.closing
        assert closing is None or isinstance(closing, Answered | Failed)
        return closing

    async def receive(self) -> Report:
        """The next report. Those that a host sent before it was lost still come first."""
        return await self.exchange.receive()

    def send(self, order: Order) -> None:
        """Does nothing once the conversation is over: `receive` tells how it ended."""
        self.exchange.send(order)


class Host:
    def __init__(self, process: Process, channel: Channel) -> None:
        self.usable = True
        self.keeping: dict[str | None, Keep] = {}
        """The open `Keep` orders, by keeper."""
        self._process = process
        self._channel = channel
        self._numbers = itertools.count(1)
        self._exchanges: dict[int, Exchange] = {}
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](math.inf)
        self._connected = anyio.CancelScope()
        self._killed_for: str | None = None
        self._loss: str | None = None

    async def survey(self, project: Project) -> Surveyed:
        return await self.ask(Survey(project), Surveyed)

    @asynccontextmanager
    async def converse(self, order: Converse) -> AsyncIterator[Conversation]:
        exchange = None
        try:
            async with self.exchange(order) as exchange:
                yield Conversation(exchange)
        finally:
            if exchange and not exchange.closing and PROCESS_TAG in order.env:
                # Each command has a process group of its own, and outlives a host that was killed.
                await sweep(lambda mark: mark == order.env[PROCESS_TAG])

    async def serve(self) -> None:
        """Carry orders and reports until the process is gone."""
        fate = "was shut down."
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._send_orders)
                await self._receive_reports()
                self.usable = False
                tasks.cancel_scope.cancel()
            cause_of_exit = await self._process.cause_of_exit()
            fate = self._killed_for or cause_of_exit
        finally:
            self.usable = False
            if self._exchanges:
                self._process.kill()
            self._loss = f"The Pi that hosts agents {fate}"
            for exchange in self._exchanges.values():
                exchange.lose(self._loss)
            self._outbox.close()
            self._unsent.close()

    async def ask(self, order: Opening, kind: type[Answer]) -> Answer:
        """For an order that has one answer, and nothing before it."""
        async with self.exchange(order) as exchange:
            with anyio.move_on_after(LOAD_SECONDS):
                report = await exchange.receive()
                if isinstance(report, Failed):
                    raise error_of(report)
                assert isinstance(report, kind)
                return report
        raise WorkflowError(
            Code.CONFIG_ERROR,
            f"Pi's packages and extensions did not load in {LOAD_SECONDS:g} seconds. "
            "Start `pi` in this folder to see which one hangs, and leave it out with the `extensions` setting.",
        )

    @asynccontextmanager
    async def exchange(self, order: Opening) -> AsyncIterator[Exchange]:
        if self._loss:
            raise HostLost(self._loss)
        number = next(self._numbers)
        self._post(number, order)
        exchange = self._exchanges[number] = Exchange(partial(self._post, number))
        if isinstance(order, Keep):
            self.keeping[order.project.keeper] = order
        try:
            yield exchange
        finally:
            if isinstance(order, Keep):
                self.keeping.pop(order.project.keeper, None)
            if not exchange.over.is_set():
                exchange.send(Abort())
                with anyio.move_on_after(ABORT_SECONDS, shield=True):
                    await exchange.over.wait()
            if not exchange.over.is_set():
                self._kill("stopped responding, and was killed. An extension may be stuck in a loop.")
                with anyio.CancelScope(shield=True):
                    await exchange.over.wait()
            del self._exchanges[number]

    def _post(self, number: int, order: Order) -> None:
        self._outbox.send_nowait(frame(OrderEnvelope(number, order)))

    def _kill(self, reason: str) -> None:
        self.usable = False
        self._killed_for = reason
        self._process.kill()
        self._connected.cancel()

    async def _send_orders(self) -> None:
        """Orders of one tick go in one write, so an abort that is right behind its order prevents the request."""
        with suppress(*PEER_GONE):
            async for first in self._unsent:
                rest = [self._unsent.receive_nowait() for _ in range(self._unsent.statistics().current_buffer_used)]
                await self._channel.send(b"".join([first, *rest]))

    async def _receive_reports(self) -> None:
        with self._connected, suppress(*PEER_GONE):
            while envelope := _read(await self._channel.receive()):
                if exchange := self._exchanges.get(envelope.exchange):
                    exchange.deliver(envelope.report)
            self._kill("sent a report that could not be read, and was killed.")


def _read(line: bytes | Oversized) -> ReportEnvelope | None:
    try:
        return _decode(line) if isinstance(line, bytes) else None
    except msgspec.DecodeError:
        return None
