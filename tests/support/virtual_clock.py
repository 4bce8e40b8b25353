"""A clock that runs at the real speed, and can also skip ahead.

The event loop's time and the wall clock skip together. Skipping by itself happens only while the test waits for an
answer and nothing is at work, so a timer never overtakes work that would have ended before it.
"""

import asyncio
import re
import selectors
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02
_THREADS = Path("/proc/self/task")
_real_time_ns = time.time_ns


class VirtualClock:
    def __init__(self):
        self.skipped = 0.0
        self.may_skip = False
        self.client = None
        """The ID of the client process that the test waits for, if there is one."""
        self.earlier_threads = {thread.name for thread in _THREADS.iterdir()}
        """The threads that earlier tests have left. What they do is not the engine's work."""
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
        due, before = time.monotonic() + timeout, None
        while (left := due - time.monotonic()) > 0:
            if events := super().select(min(left, self._pause)):
                return events
            now = _sleep_counts(self._clock) if self._clock.may_skip else None
            # One look could miss work that passes between threads. Equal counts prove that none has run since the last.
            if now is not None and now == before:
                if not (events := super().select(0)) and self._clock.may_skip:
                    self._clock.skipped += max(0, due - time.monotonic())
                return events
            self._pause = min(2 * self._pause, _LONGEST_PAUSE) if now is None else _SHORTEST_PAUSE
            before = now
        return []


class _Busy(Exception):
    """A thread or a process is at work."""


def _sleep_counts(clock):
    """Count how often each other thread has gone to sleep, in this process and in the client.

    Return None if any is at work. A command counts as work even while it sleeps, because it sleeps on the real clock.
    """
    own, main = str(threading.get_native_id()), str(threading.main_thread().native_id)
    try:
        counts = {main: _sleep_count(_THREADS / main)}
        if clock.client:
            counts |= _counts_in_tree(clock.client)
        for thread in _THREADS.iterdir():
            if thread.name in clock.earlier_threads:
                continue
            if thread.name != own:
                counts[thread.name] = _sleep_count(thread)
            if _children_of(thread):
                return None
        return counts
    except (_Busy, OSError):  # An OSError means that a thread or a process has just ended.
        return None


def _counts_in_tree(pid):
    counts = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        counts[thread.name] = _sleep_count(thread)
        for child in _children_of(thread):
            counts |= _counts_in_tree(child)
    return counts


def _children_of(thread):
    return (thread / "children").read_text().split()


def _sleep_count(thread):
    """Raise `_Busy` if the thread runs, or is in `time.sleep` and so will go on by itself."""
    status = (thread / "status").read_text()
    if "\nState:\tS" not in status or "nanosleep" in (thread / "wchan").read_text():
        raise _Busy
    return re.search(r"^voluntary_ctxt_switches:\s+(\d+)", status, re.MULTILINE)[1]
