"""A clock that runs at the real speed, and can also skip ahead.

The event loop's time and the wall clock skip together. Skipping by itself happens only while the test waits for an
answer and nothing is at work, so a timer never overtakes work that would have ended before it.
"""

import asyncio
import selectors
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02
_real_time_ns = time.time_ns


class VirtualClock:
    def __init__(self):
        self.skipped = 0.0
        self.may_skip = False
        self.client = None
        """The ID of the client process that the test waits for, if there is one."""
        self._loop = None

    def time_ns(self):
        return _real_time_ns() + round(self.skipped * 1e9)

    def time(self):
        return self.time_ns() / 1e9

    def new_loop(self):
        """Create an event loop that runs on this clock."""
        self._loop = _VirtualLoop(self)
        return self._loop

    def advance(self, seconds):
        """Skip ahead at once. Every timer that falls due meanwhile fires now."""
        self.skipped += seconds
        if self._loop:
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(lambda: None)

    @contextmanager
    def skipping(self, client=None):
        """During the block, skip to the next timer whenever nothing is at work, the process `client` included."""
        self.client, self.may_skip = client, True
        try:
            yield
        finally:
            self.may_skip = False


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock):
        self._virtual_clock = clock
        super().__init__(_SkippingSelector(clock))

    def time(self):
        return time.monotonic() + self._virtual_clock.skipped


class _SkippingSelector(selectors.DefaultSelector):
    """Skips the time for which the event loop would sleep."""

    def __init__(self, clock):
        super().__init__()
        self._clock = clock
        self._pause = _SHORTEST_PAUSE
        """The seconds between looks at the other threads. It grows while they are busy, since looking is costly."""

    def select(self, timeout=None):
        if not timeout:
            return super().select(timeout)
        due, idle_looks = time.monotonic() + timeout, 0
        while (left := due - time.monotonic()) > 0:
            if idle_looks == 2:  # one look could miss work that is passing from one thread or process to another
                if not (events := super().select(0)) and self._clock.may_skip:
                    self._clock.skipped += left
                return events
            if events := super().select(min(left, self._pause)):
                return events
            if self._clock.may_skip and _is_idle(self._clock.client):
                idle_looks, self._pause = idle_looks + 1, _SHORTEST_PAUSE
            else:
                idle_looks, self._pause = 0, min(2 * self._pause, _LONGEST_PAUSE)
        return []


def _is_idle(client):
    """Tell whether every other thread sleeps, and the engine has no child process but sleeping script workers.

    A command counts as work even while it sleeps, because it sleeps on the real clock.
    """
    own, main = threading.get_native_id(), threading.main_thread().native_id
    try:
        for thread in Path("/proc/self/task").iterdir():
            if int(thread.name) != own and not _sleeps(thread):
                return False
            if int(thread.name) != main and not all(map(_is_idle_worker, _children_of(thread))):
                return False
        return client is None or _tree_sleeps(client)
    except OSError:  # a thread or a process has just ended
        return False


def _is_idle_worker(pid):
    return b"piewfd.languages" in Path(f"/proc/{pid}/cmdline").read_bytes() and _tree_sleeps(pid)


def _tree_sleeps(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return all(_sleeps(thread) and all(map(_tree_sleeps, _children_of(thread))) for thread in threads)


def _children_of(thread):
    return (thread / "children").read_text().split()


def _sleeps(thread):
    return (thread / "stat").read_text().rpartition(") ")[2].startswith("S")
