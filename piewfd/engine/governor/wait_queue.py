"""One run's agents that wait for the governor. Why they wait is logged once for the run, however many they are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from piewf_protocol.governor import Delay
from piewfd.engine.governor.governor import Governor
from piewfd.operations.agent.access import Route

Routes = tuple[Route, ...]


class WaitQueue:
    def __init__(self, governor: Governor, report: Callable[[list[Delay]], None]) -> None:
        """`report` is told the reasons for the waits whenever they may have changed."""
        self._report = report
        self._governor = governor
        self._waits: dict[Routes, set[anyio.CancelScope]] = {}

    @contextmanager
    def waiting(self, routes: Routes, seconds: float | None) -> Iterator[anyio.CancelScope]:
        """A block that is cut short after so long, or when its agent has reason to think again.

        A remote agent has no routes, and waits only for the day's cap.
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

    def hurry(self) -> None:
        """The run has been resumed, perhaps with another key or other fallbacks."""
        for routes in filter(None, self._waits):
            self._governor.hurry(routes[0].account)
            self._rouse(routes)

    def _review(self) -> None:
        self._report_delays()
        for routes in filter(None, self._waits):
            if self._governor.is_hopeless(routes, waiting_since=0):
                self._rouse(routes)

    def _rouse(self, routes: Routes) -> None:
        for scope in self._waits[routes]:
            scope.cancel()

    def _report_delays(self) -> None:
        self._report(sorted(set(filter(None, map(self._governor.delay, self._waits))), key=repr))
