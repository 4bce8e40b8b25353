"""Tracks the agents that wait for the governor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from piewf_protocol.governor import Delay
from piewfd.engine.governor.governor import Governor
from piewfd.operations.agent.access import Route

Routes = tuple[Route, ...]


class WaitQueue:
    """One run's waiting agents. Each reason for waiting is reported once for the run, however many agents share it."""

    def __init__(self, governor: Governor, report: Callable[[list[Delay]], None]) -> None:
        """`report` is called with the reasons for the waits whenever they may have changed."""
        self._report = report
        self._governor = governor
        self._waits: dict[Routes, set[anyio.CancelScope]] = {}

    @contextmanager
    def waiting(self, routes: Routes, seconds: float | None) -> Iterator[anyio.CancelScope]:
        """Count an agent as waiting during the block, which is cancelled after `seconds` or when the agent is woken.

        A remote agent has no routes, and waits only for the daily cap.
        """
        accounts = [route.account for route in routes[:1]]
        governor, is_first = self._governor, routes not in self._waits
        with anyio.move_on_after(seconds) as scope:
            self._waits.setdefault(routes, set()).add(scope)
            governor.waiting.update(accounts)
            if is_first:
                governor.watchers.add(self._review)
                self._report_delays()
            try:
                yield scope
            finally:
                governor.waiting.subtract(accounts)
                self._waits[routes].remove(scope)
                if not self._waits[routes]:
                    del self._waits[routes]
                    self._report_delays()
                if not self._waits:
                    governor.watchers.discard(self._review)

    def unblock_all(self) -> None:
        """Unblock and wake every waiting agent, since a resume may have brought another key or other fallbacks."""
        for routes in filter(None, self._waits):
            self._governor.unblock(routes[0].account)
            self._wake(routes)

    def _review(self) -> None:
        self._report_delays()
        for routes in filter(None, self._waits):
            if self._governor.exceeds_max_wait(routes, waiting_since=0):
                self._wake(routes)

    def _wake(self, routes: Routes) -> None:
        for scope in self._waits[routes]:
            scope.cancel()

    def _report_delays(self) -> None:
        self._report(sorted(set(filter(None, map(self._governor.delay, self._waits))), key=repr))
