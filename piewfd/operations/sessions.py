"""Tracks the Pi sessions that are connected to the daemon, and forwards workflows' tool calls to them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from piewf_protocol.methods import AnswerTool
from piewf_protocol.session import CallTool, CancelTool, Notice
from piewfd.model.state import RunState
from piewfd.system.concurrency import Condition

SessionSink = Callable[[Notice], None]
"""A connection, as the function that queues a notification for it."""

_RECONNECT_SECONDS = 2
_RELOAD_SECONDS = 60
_RESTART_SECONDS = 15  # a new daemon recovers runs before their sessions have reconnected


class Sessions:
    """The connections of each session, which has several if it is open twice, and the unanswered tool calls."""

    def __init__(self) -> None:
        self._connections: dict[str, list[SessionSink]] = {}
        self._claims: dict[str, SessionSink] = {}
        self._expected_by: dict[str, float] = {}
        self._answers: dict[tuple[str, str], AnswerTool | None] = {}
        self._changes = Condition()
        self._restart_deadline = anyio.current_time() + _RESTART_SECONDS
        self._reconnected: set[str] = set()

    @contextmanager
    def connected(self, session_id: str, connection: SessionSink) -> Iterator[None]:
        """Register a session's connection during the block."""
        connections = self._connections.setdefault(session_id, [])
        connections.append(connection)
        self._expected_by.pop(session_id, None)
        if anyio.current_time() < self._restart_deadline:
            self._reconnected.add(session_id)
        self._changes.notify_all()
        try:
            yield
        finally:
            connections.remove(connection)
            self._claims = {run_id: claimant for run_id, claimant in self._claims.items() if claimant is not connection}
            if not connections:
                del self._connections[session_id]
            self._changes.notify_all()

    def claim(self, run: RunState, connection: SessionSink | None) -> None:
        """Send the run's notifications to this connection from now on, if it belongs to the run's session."""
        if connection and connection in self.connections_of(run.created.session_id):
            self._claims[run.run_id] = connection

    def expect(self, session_id: str) -> None:
        """Note that the session is about to reload, so that tool calls wait longer for it to reconnect."""
        if session_id in self._connections:
            self._expected_by[session_id] = anyio.current_time() + _RELOAD_SECONDS

    def connections_of(self, session_id: str | None) -> list[SessionSink]:
        """List the session's connections, oldest first."""
        return list(self._connections.get(session_id or "", []))

    def connection_for(self, session_id: str | None, run_id: str) -> SessionSink | None:
        """Return the connection that has claimed the run, or else the session's oldest."""
        return self._claims.get(run_id) or next(iter(self.connections_of(session_id)), None)

    async def until_one_leaves(self, session_id: str) -> None:
        """Wait until one of the session's connections closes."""
        known: set[SessionSink] = set()

        def has_left() -> bool:
            known.update(connections := self.connections_of(session_id))
            return len(known) > len(connections)

        await self._changes.wait_for(has_left)

    async def call(self, session_id: str, call: CallTool) -> AnswerTool | None:
        """Ask the session to call a tool, and return its answer, or None if the session does not reconnect in time."""
        key = call.run_id, call.path
        self._answers[key] = None
        try:
            while not self._answers[key] and (connection := await self._wait_for_connection(session_id, call.run_id)):
                await self._ask(session_id, connection, call)
            return self._answers[key]
        finally:
            del self._answers[key]

    def answer(self, answer: AnswerTool) -> bool:
        """Deliver a tool call's answer, and return whether any call was waiting for it."""
        if is_awaited := (key := (answer.run_id, answer.path)) in self._answers:
            self._answers[key] = answer
            self._changes.notify_all()
        return is_awaited

    async def _wait_for_connection(self, session_id: str, run_id: str) -> SessionSink | None:
        soon = max(anyio.current_time() + _RECONNECT_SECONDS, self._expected_by.get(session_id, 0))
        with anyio.CancelScope(deadline=soon if session_id in self._reconnected else max(self._restart_deadline, soon)):
            await self._changes.wait_for(lambda: self.connections_of(session_id))
        return self.connection_for(session_id, run_id)

    async def _ask(self, session_id: str, connection: SessionSink, call: CallTool) -> None:
        """Send the call and wait. It stays on this connection even if another claims the run, or it would run twice."""
        connection(call)
        try:
            await self._changes.wait_for(
                lambda: self._answers[call.run_id, call.path] or connection not in self.connections_of(session_id)
            )
        except anyio.get_cancelled_exc_class():
            connection(CancelTool(call.run_id, call.path))
            raise
