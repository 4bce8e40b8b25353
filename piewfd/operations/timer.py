"""Timers: a script's `setTimeout`, and a graph's waits. They are operations so that a replay sees the same times."""

import random

from piewf_protocol.base import Json, Message
from piewf_protocol.events import WaitStarted
from piewfd.operations.context import OperationContext
from piewfd.operations.handler import Handler
from piewfd.settings.options import read_options
from piewfd.system.clock import now, sleep_until


class TimerRequest(Message, frozen=True):
    ms: float
    jitter: bool = False
    """Whether to wait for a random time between half and one and a half times `ms`."""


class TimerHandler(Handler[TimerRequest, OperationContext]):
    """Waits, and returns the time at which the wait ended. The time that a daemon is down counts towards it."""

    pool = None

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> TimerRequest:
        return read_options("setTimeout", options, TimerRequest)

    async def run(self) -> int:
        factor = random.uniform(0.5, 1.5) if self.request.jitter else 1
        until = self.context.operation.wait_until or now() + round(self.request.ms * factor)
        self.context.emit(WaitStarted(path=self.context.path, until=until))
        await sleep_until(until)
        return until

    async def simulate(self) -> int:
        return now()
