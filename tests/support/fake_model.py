"""The scripted model without its server: it obeys the same directives, in the engine's event loop and on its clock."""

import asyncio
import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from piewfctl.demo.model import Script, ScriptedModel


class ProviderError(Exception):
    """A failed request. It has no status if the connection failed."""

    def __init__(self, message, status=None, headers=None):
        super().__init__(message if status in (None, 200) else f"{status}: {message}")
        self.status, self.headers = status, headers or {}


@dataclass
class Reply:
    text: str
    calls: list
    tokens_in: int
    tokens_out: int


@dataclass
class _Record:
    """All that `reset` forgets."""

    requests: list = field(default_factory=list)
    in_flight: int = 0
    peak: int = 0
    asked: Counter = field(default_factory=Counter)
    dropped: set = field(default_factory=set)
    released: set = field(default_factory=set)


class FakeModel:
    url = "http://127.0.0.1:9/v1"
    """For Pi's settings only. Nothing connects to it."""

    configure = ScriptedModel.configure

    def __init__(self):
        self.direct = lambda task: task
        self.refuse = lambda request, in_flight: None
        self._record = _Record()
        self._is_offline = False
        self._held = {}
        """The event loop of each held request, by the event that wakes it."""

    @property
    def requests(self):
        return list(self._record.requests)

    @property
    def peak(self):
        return self._record.peak

    def release(self, name):
        self._record.released.add(name)
        self._wake_held()

    def reset(self):
        self._record = _Record()
        self._wake_held()

    @contextmanager
    def offline(self):
        self._is_offline = True
        try:
            yield
        finally:
            self._is_offline = False

    async def reply(self, request, url):
        """Answer a request that was sent to `url`, or raise `ProviderError`."""
        if self._is_offline or url != self.url:
            raise ProviderError("Connection error. connect ECONNREFUSED")
        record, script = self._record, Script.parse(self.direct(request.task))
        turn = script.turn_for(request)
        assert turn.fault in (None, "drop"), f"Only the real Pi handles @{turn.fault}."
        record.requests.append(request)
        if refusal := self.refuse(request, record.in_flight):
            raise ProviderError(json.dumps(json.loads(refusal.body)["error"]), refusal.status, refusal.headers)
        record.asked[request.task] += 1
        record.peak = max(record.peak, record.in_flight + 1)
        if record.asked[request.task] <= script.failures:
            message = json.dumps({"message": f"scripted failure {script.failure_status}"})
            raise ProviderError(message, script.failure_status)
        record.in_flight += 1
        try:
            await self._hold(turn.hold, record)
            await anyio.sleep(turn.seconds)
        finally:
            record.in_flight -= 1
        if turn.fault and (request.task, request.turn) not in record.dropped:
            record.dropped.add((request.task, request.turn))
            raise ProviderError("terminated", 200)
        return Reply(turn.text, turn.calls, script.tokens_in, script.tokens_out)

    async def _hold(self, name, record):
        while name:
            self._held[woken := asyncio.Event()] = asyncio.get_running_loop()
            try:
                if name in record.released or record is not self._record:
                    return
                await woken.wait()
            finally:
                del self._held[woken]

    def _wake_held(self):
        for woken, loop in self._held.copy().items():
            loop.call_soon_threadsafe(woken.set)
