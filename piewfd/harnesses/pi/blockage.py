"""Decides, from samples of a host that does not answer, whether it is blocked, by what, and for how long. No I/O."""

from collections import defaultdict

import psutil

from piewf_protocol.host import RunningCode

BLOCKED_SECONDS = 3.0
"""After this long a host gets no new work, and loses the work that is at rest."""

PATIENCE_SECONDS = 30.0
"""After this long it also loses the work whose request or tool call is then wasted."""

_NOBODY = RunningCode(0)


class Blockage:
    """One stretch of time in which a host has not answered.

    Time is counted for each exchange apart, so a host that is only behind with the work of many is not blocked. Code
    that cannot be traced to an exchange is counted apart for each request that the host has got as far as reading.
    """

    def __init__(self) -> None:
        self.running_code = _NOBODY
        self._state: str = psutil.STATUS_RUNNING
        self._seconds = defaultdict[tuple[int, int], float](float)

    def record(self, running_code: RunningCode, state: str, seconds: float) -> None:
        """Add a sample. `seconds` is the time since the last, without any in which the host waited for a processor."""
        self.running_code, self._state = _NOBODY if state == psutil.STATUS_STOPPED else running_code, state
        self._seconds[self._key] += seconds

    @property
    def seconds(self) -> float:
        return self._seconds[self._key]

    @property
    def is_noticeable(self) -> bool:
        return self.seconds >= BLOCKED_SECONDS

    @property
    def is_certain(self) -> bool:
        """Whether other work is better off elsewhere. Another host would load or swap as slowly."""
        is_slow = self.running_code.is_loading or self._state == psutil.STATUS_DISK_SLEEP
        return self.is_lasting if is_slow else self.is_noticeable

    @property
    def is_lasting(self) -> bool:
        return self.seconds >= PATIENCE_SECONDS

    def describe(self, owner: str | None) -> str:
        """Name the cause. `owner` names the work that is running, unless that has ended."""
        if self._state == psutil.STATUS_STOPPED:
            return "a signal that stopped its process"
        extension, part = self.running_code.extension, self.running_code.part
        code = extension and (f"{part} of {extension}" if part else f"the extension {extension}")
        return ", in ".join(filter(None, [code, owner])) or "code that cannot be traced to an agent"

    @property
    def _key(self) -> tuple[int, int]:
        code = self.running_code
        return code.exchange, 0 if code.exchange else code.requests_read
