"""Keeps the time in which the machine was suspended, or the process frozen, out of timeouts and budgets.

The kernel's monotonic clock stops during a suspend, but not during a freeze (SIGSTOP, a cgroup freezer or a paused
virtual machine). Linux does not tell a process how long it was frozen, so the only evidence is a gap between two
readings of the clock. Every timeout reads the event loop's clock, so that is the one place in which to correct it.
"""

import asyncio
import time

from piewfd.system.clock import now

_TICK_SECONDS = 1
_MIN_FREEZE_SECONDS = 2  # A shorter gap counts as ordinary time.


class FreezeAwareLoop(asyncio.SelectorEventLoop):
    """An event loop whose clock skips every gap of over two seconds between two readings.

    A callback that blocks the loop for that long is skipped too. That only lengthens the timeouts, by a time in which
    the daemon could not have served the work that they limit.
    """

    def __init__(self) -> None:
        super().__init__()
        self._last_read, self._frozen_seconds = time.monotonic(), 0.0
        self._tick()

    def time(self) -> float:
        moment = time.monotonic()
        if moment - self._last_read > _MIN_FREEZE_SECONDS:
            self._frozen_seconds += moment - self._last_read
        self._last_read = moment
        return moment - self._frozen_seconds

    def _tick(self) -> None:
        """Wake the loop every second, so that an idle loop leaves no gap."""
        self.call_later(_TICK_SECONDS, self._tick)


class SleepMeter:
    """A measure of the time spent suspended or frozen: how far the wall clock has run ahead of the loop's."""

    def __init__(self) -> None:
        self._offset: int | None = None

    def read(self) -> int:
        """Return the milliseconds of sleep since the last `take`."""
        return self._sleep_before(_clock_offset())

    def take(self) -> int:
        """Return the same as `read`, and start counting from zero again."""
        slept = self._sleep_before(offset := _clock_offset())
        self._offset = offset
        return slept

    def _sleep_before(self, offset: int) -> int:
        slept = 0 if self._offset is None else offset - self._offset
        return slept if slept > _MIN_FREEZE_SECONDS * 1000 else 0


def _clock_offset() -> int:
    return now() - round(asyncio.get_running_loop().time() * 1000)
