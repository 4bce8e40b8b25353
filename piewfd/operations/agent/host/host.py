"""Talking to one agent host.

Every exchange ends: the host closes it, or the host is lost. Leaving one early aborts it and waits for that end,
so once a conversation's block is left, nothing writes its session file.
"""

import itertools
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import anyio
import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.framing import Oversized, frame
from piewf_protocol.host import (
    Abort,
    Answered,
    Converse,
    Discover,
    Discovered,
    Failed,
    Order,
    OrderEnvelope,
    Proceed,
    Project,
    Report,
    ReportEnvelope,
    Steer,
    Survey,
    Surveyed,
    Verdict,
)
from piewfd.operations.agent.host.process import PiProcess
from piewfd.system.channel import PEER_GONE, Channel
from piewfd.system.processes import MARK, sweep

ABORT_SECONDS = 8.0
"""A host gives up on a session by itself in half of this, so one that takes longer has a stuck event loop."""

LOAD_SECONDS = 300.0
"""Generous, because Pi installs a project's missing packages while it loads them."""

_decode = msgspec.json.Decoder(ReportEnvelope).decode

Answer = TypeVar("Answer", Discovered, Surveyed)


class HostLost(Exception):
    """The host's process is gone. The next lease starts another, where a session can be continued."""


class Conversation:
    """One exchange. Only one task may receive."""

    def __init__(self, post: Callable[[Order], None]) -> None:
        self.closing: Answered | Failed | None = None
        self._post = post
        self._reports: deque[Report] = deque()
        self._loss: str | None = None
        self._news = anyio.Event()
        self._over = anyio.Event()

    async def receive(self) -> Report:
        """The next report. Those that a host sent before it was lost still come first."""
        while not self._reports:
            if self._loss:
                raise HostLost(self._loss)
            if self.closing:
                return self.closing
            self._news = anyio.Event()
            await self._news.wait()
        return self._reports.popleft()

    def send(self, order: Proceed | Verdict | Steer) -> None:
        """Does nothing once the exchange is over: `receive` tells how it ended."""
        if not self._over.is_set():
            self._post(order)

    def _deliver(self, report: Report) -> None:
        self._reports.append(report)
        self._news.set()
        if isinstance(report, Answered | Failed):
            self.closing = report
        if isinstance(report, Answered | Failed | Discovered | Surveyed):
            self._over.set()

    def _lose(self, how: str) -> None:
        if not self._over.is_set():
            self._loss = how
            self._news.set()
            self._over.set()


class Host:
    def __init__(self, process: PiProcess, channel: Channel) -> None:
        self.usable = True
        self._process = process
        self._channel = channel
        self._numbers = itertools.count(1)
        self._exchanges: dict[int, Conversation] = {}
        self._outbox, self._unsent = anyio.create_memory_object_stream[bytes](math.inf)
        self._connected = anyio.CancelScope()
        self._killed_for: str | None = None
        self._loss: str | None = None

    async def discover(self, cwd: str, trusted: bool | None) -> Discovered:
        return await self._ask(Discover(cwd, trusted), Discovered)

    async def survey(self, project: Project) -> Surveyed:
        return await self._ask(Survey(project), Surveyed)

    @asynccontextmanager
    async def converse(self, order: Converse) -> AsyncIterator[Conversation]:
        conversation = None
        try:
            async with self._exchange(order) as conversation:
                yield conversation
        finally:
            if conversation and not conversation.closing and MARK in order.env:
                # Each command has a process group of its own, and outlives a host that was killed.
                await sweep(lambda mark: mark == order.env[MARK])

    async def serve(self) -> None:
        """Carry orders and reports until the process is gone."""
        fate = "was shut down."
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._send_orders)
                await self._receive_reports()
                self.usable = False
                tasks.cancel_scope.cancel()
            obituary = await self._process.obituary()
            fate = self._killed_for or obituary
        finally:
            self.usable = False
            if self._exchanges:
                self._process.kill()
            self._loss = f"The Pi that hosts agents {fate}"
            for exchange in self._exchanges.values():
                exchange._lose(self._loss)
            self._outbox.close()
            self._unsent.close()

    async def _ask(self, order: Discover | Survey, kind: type[Answer]) -> Answer:
        async with self._exchange(order) as exchange:
            with anyio.move_on_after(LOAD_SECONDS):
                report = await exchange.receive()
                if isinstance(report, Failed):
                    raise WorkflowError.of(report.failure)
                assert isinstance(report, kind)
                return report
        raise WorkflowError(
            Code.CONFIG_ERROR,
            f"Pi's packages and extensions did not load in {LOAD_SECONDS:g} seconds. "
            "Start `pi` in this folder to see which one hangs, and leave it out with the `extensions` setting.",
        )

    @asynccontextmanager
    async def _exchange(self, order: Discover | Survey | Converse) -> AsyncIterator[Conversation]:
        if self._loss:
            raise HostLost(self._loss)
        number = next(self._numbers)
        self._post(number, order)
        exchange = self._exchanges[number] = Conversation(partial(self._post, number))
        try:
            yield exchange
        finally:
            if not exchange._over.is_set():
                self._post(number, Abort())
                with anyio.move_on_after(ABORT_SECONDS, shield=True):
                    await exchange._over.wait()
            if not exchange._over.is_set():
                self._kill("stopped responding, and was killed. An extension may be stuck in a loop.")
                with anyio.CancelScope(shield=True):
                    await exchange._over.wait()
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
                    exchange._deliver(envelope.report)
            self._kill("sent a report that could not be read, and was killed.")


def _read(line: bytes | Oversized) -> ReportEnvelope | None:
    try:
        return _decode(line) if isinstance(line, bytes) else None
    except msgspec.DecodeError:
        return None
