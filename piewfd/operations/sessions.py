"""The Pi sessions that are connected now, and the tool calls that wait for their answers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from piewf_protocol.methods import AnswerTool
from piewf_protocol.session import CallTool, CancelTool, Notice
from piewfd.system.changes import Changes

Line = Callable[[Notice], None]
"""Queues a notice for one connection."""

_RECONNECT_SECONDS = 2
_RESTART_SECONDS = 15  # a new daemon takes runs up before their sessions have found it


class Sessions:
    def __init__(self) -> None:
        self._lines: dict[str, list[Line]] = {}
        self._answers: dict[tuple[str, str], AnswerTool | None] = {}
        self._changes = Changes()
        self._all_back_by = anyio.current_time() + _RESTART_SECONDS
        self._back: set[str] = set()

    @contextmanager
    def connected(self, session_id: str, line: Line) -> Iterator[None]:
        lines = self._lines.setdefault(session_id, [])
        lines.append(line)
        if anyio.current_time() < self._all_back_by:
            self._back.add(session_id)
        self._changes.announce()
        try:
            yield
        finally:
            lines.remove(line)
            if not lines:
                del self._lines[session_id]
            self._changes.announce()

    def line_to(self, session_id: str | None) -> Line | None:
        """Of a session that is open twice, the older connection."""
        return next(iter(self._lines.get(session_id or "", [])), None)

    async def until_first(self, session_id: str, line: Line) -> None:
        await self._changes.until(lambda: self.line_to(session_id) is line)

    async def call(self, session_id: str, call: CallTool) -> AnswerTool | None:
        """None if the session's Pi is gone."""
        key = call.run_id, call.path
        self._answers[key] = None
        try:
            while not self._answers[key] and (line := await self._reach(session_id)):
                await self._ask(session_id, line, call)
            return self._answers[key]
        finally:
            del self._answers[key]

    def answer(self, answer: AnswerTool) -> bool:
        """False if no call waits for it."""
        if is_awaited := (key := (answer.run_id, answer.path)) in self._answers:
            self._answers[key] = answer
            self._changes.announce()
        return is_awaited

    async def _reach(self, session_id: str) -> Line | None:
        soon = anyio.current_time() + _RECONNECT_SECONDS
        with anyio.CancelScope(deadline=soon if session_id in self._back else max(self._all_back_by, soon)):
            await self._changes.until(lambda: self.line_to(session_id))
        return self.line_to(session_id)

    async def _ask(self, session_id: str, line: Line, call: CallTool) -> None:
        line(call)
        try:
            await self._changes.until(
                lambda: self._answers[call.run_id, call.path] or self.line_to(session_id) is not line
            )
        except anyio.get_cancelled_exc_class():
            line(CancelTool(call.run_id, call.path))
            raise
