"""The Pi sessions that are connected now, and the tool calls that wait for their answers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from piewf_protocol.methods import AnswerTool
from piewf_protocol.session import CallTool, CancelTool, Notice
from piewfd.model.state import RunState
from piewfd.system.condition import Condition

Line = Callable[[Notice], None]
"""Queues a notice for one connection."""

_RECONNECT_SECONDS = 2
_RELOAD_SECONDS = 60
_RESTART_SECONDS = 15  # a new daemon takes runs up before their sessions have found it


class Sessions:
    def __init__(self) -> None:
        self._lines: dict[str, list[Line]] = {}
        self._claims: dict[str, Line] = {}
        self._expected_by: dict[str, float] = {}
        self._answers: dict[tuple[str, str], AnswerTool | None] = {}
        self._changes = Condition()
        self._all_back_by = anyio.current_time() + _RESTART_SECONDS
        self._back: set[str] = set()

    @contextmanager
    def connected(self, session_id: str, line: Line) -> Iterator[None]:
        lines = self._lines.setdefault(session_id, [])
        lines.append(line)
        self._expected_by.pop(session_id, None)
        if anyio.current_time() < self._all_back_by:
            self._back.add(session_id)
        self._changes.notify_all()
        try:
            yield
        finally:
            lines.remove(line)
            self._claims = {run_id: claimant for run_id, claimant in self._claims.items() if claimant is not line}
            if not lines:
                del self._lines[session_id]
            self._changes.notify_all()

    def claim(self, run: RunState, line: Line | None) -> None:
        """Of a session that is open twice, the connection that has last dealt with a run hears from it."""
        if line and line in self.lines_to(run.created.session_id):
            self._claims[run.run_id] = line

    def expect(self, session_id: str) -> None:
        if session_id in self._lines:
            self._expected_by[session_id] = anyio.current_time() + _RELOAD_SECONDS

    def lines_to(self, session_id: str | None) -> list[Line]:
        """Oldest first."""
        return list(self._lines.get(session_id or "", []))

    def line_to(self, session_id: str | None, run_id: str) -> Line | None:
        return self._claims.get(run_id) or next(iter(self.lines_to(session_id)), None)

    async def until_one_leaves(self, session_id: str) -> None:
        known: set[Line] = set()

        def has_left() -> bool:
            known.update(lines := self.lines_to(session_id))
            return len(known) > len(lines)

        await self._changes.wait_for(has_left)

    async def call(self, session_id: str, call: CallTool) -> AnswerTool | None:
        """None if the session's Pi is gone."""
        key = call.run_id, call.path
        self._answers[key] = None
        try:
            while not self._answers[key] and (line := await self._reach(session_id, call.run_id)):
                await self._ask(session_id, line, call)
            return self._answers[key]
        finally:
            del self._answers[key]

    def answer(self, answer: AnswerTool) -> bool:
        """False if no call waits for it."""
        if is_awaited := (key := (answer.run_id, answer.path)) in self._answers:
            self._answers[key] = answer
            self._changes.notify_all()
        return is_awaited

    async def _reach(self, session_id: str, run_id: str) -> Line | None:
        soon = max(anyio.current_time() + _RECONNECT_SECONDS, self._expected_by.get(session_id, 0))
        with anyio.CancelScope(deadline=soon if session_id in self._back else max(self._all_back_by, soon)):
            await self._changes.wait_for(lambda: self.lines_to(session_id))
        return self.line_to(session_id, run_id)

    async def _ask(self, session_id: str, line: Line, call: CallTool) -> None:
        """The call stays with this line though another claims the run, or it would be made twice."""
        line(call)
        try:
            await self._changes.wait_for(
                lambda: self._answers[call.run_id, call.path] or line not in self.lines_to(session_id)
            )
        except anyio.get_cancelled_exc_class():
            line(CancelTool(call.run_id, call.path))
            raise
