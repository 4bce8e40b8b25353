"""Time in which the daemon could not run is held against nobody: it counts towards no timeout and no budget."""

import asyncio
import time

from piewfd.system.clock import now

_TICK_SECONDS = 1
_SLEEP_SECONDS = 2  # a longer gap is no mere delay


class WakingLoop(asyncio.SelectorEventLoop):
    """Its clock stands still while the process is frozen, as the kernel's does only while the machine is suspended."""

    def __init__(self) -> None:
        super().__init__()
        self._read_at, self._slept = time.monotonic(), 0.0
        self._tick()

    def time(self) -> float:
        moment = time.monotonic()
        if moment - self._read_at > _SLEEP_SECONDS:
            self._slept += moment - self._read_at
        self._read_at = moment
        return moment - self._slept

    def _tick(self) -> None:
        """So that being idle leaves no gap."""
        self.call_later(_TICK_SECONDS, self._tick)


class SleepMeter:
    """How far the wall clock has run ahead of the event loop's."""

    def __init__(self) -> None:
        self._lead: int | None = None

    def read(self) -> int:
        """The milliseconds of sleep since the last `take`."""
        return self._since(_lead())

    def take(self) -> int:
        slept = self._since(lead := _lead())
        self._lead = lead
        return slept

    def _since(self, lead: int) -> int:
        slept = 0 if self._lead is None else lead - self._lead
        return slept if slept > _SLEEP_SECONDS * 1000 else 0


def _lead() -> int:
    return now() - round(asyncio.get_running_loop().time() * 1000)
