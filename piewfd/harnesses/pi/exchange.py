"""The daemon's end of one exchange with a host, which is over once the host has closed it or is lost."""

from collections import deque
from collections.abc import Callable

import anyio

from piewf_protocol.errors import WorkflowError
from piewf_protocol.host import Closing, Failed, Order, Report


class HostLost(Exception):
    """The host's process is gone. The next lease starts another, where a session can be continued."""


class HookFailed(WorkflowError):
    """A setup hook threw, or overreached. Another attempt would meet the same hook."""


def error_of(report: Failed) -> WorkflowError:
    return (HookFailed if report.hook else WorkflowError).of(report.failure)


class Exchange:
    """Only one task may receive."""

    def __init__(self, post: Callable[[Order], None]) -> None:
        self.closing: Closing | None = None
        self.over = anyio.Event()
        self._post = post
        self._reports: deque[Report] = deque()
        self._loss: str | None = None
        self._news = anyio.Event()

    async def receive(self) -> Report:
        while not self._reports:
            if self._loss:
                raise HostLost(self._loss)
            if self.closing:
                return self.closing
            self._news = anyio.Event()
            await self._news.wait()
        return self._reports.popleft()

    def send(self, order: Order) -> None:
        if not self.over.is_set():
            self._post(order)

    def deliver(self, report: Report) -> None:
        self._reports.append(report)
        self._news.set()
        if isinstance(report, Closing):
            self.closing = report
            self.over.set()

    def lose(self, how: str) -> None:
        if not self.over.is_set():
            self._loss = how
            self._news.set()
            self.over.set()
