"""Follows which operations are writing in each of a run's worktrees, and has quick ones take turns.

Two commands that run at the same moment cannot be told apart by their files. Most tool calls take milliseconds, so a
short wait for the one before lets each agent's files be its own.
"""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from piewf_protocol import events
from piewf_protocol.events import Event
from piewfd.model.operation import Operation, OutcomeEvent
from piewfd.model.progress import READ_ONLY_TOOLS
from piewfd.model.state import RunState
from piewfd.operations.worktree.authorship import Authorship, name_in
from piewfd.system.concurrency import Locks

_TURN_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 2

_Begins = events.ShellStarted | events.OperationStarted
_Ends = (
    events.ShellExited
    | events.ShellAborted
    | events.AgentSaved
    | events.AgentWaiting
    | events.AgentReleased
    | events.OperationCancelled
    | OutcomeEvent
)


class _Turn(NamedTuple):
    operation: Operation
    deadline: float
    ended: anyio.Event


class Writers:
    """An `Authorship` for each worktree, which is fed from the log."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self.authorship: defaultdict[str, Authorship] = defaultdict(Authorship)
        self._turns: dict[str, _Turn] = {}
        self._slow: defaultdict[str, set[str]] = defaultdict(set)
        """The agents whose tool calls have outlasted their turn."""
        self._queues = Locks()
        for operation in state.unsettled.values():
            if operation.worktree and operation.may_have_edits:  # what an earlier daemon knew of those is gone
                authorship = self.authorship[operation.worktree]
                authorship.begin(operation.path)
                for file in operation.agent.written:
                    authorship.begin(operation.path, file, name_in(state.worktrees[operation.worktree], file))
                authorship.end(operation.path)

    def observe(self, event: Event) -> None:
        if not (self._state.worktrees and isinstance(event, events.OperationEvent)):
            return
        operation = self._state.operations[event.path]
        if (name := operation.worktree) is None or not operation.is_work or operation.remote:
            return
        authorship = self.authorship[name]
        match event:
            case events.ToolStarted() if event.name not in READ_ONLY_TOOLS:
                file = event.file and name_in(self._state.worktrees[name], event.file)
                authorship.begin(event.path, event.call, file)
            case events.ToolEnded():
                authorship.end(event.path, event.call, failed=event.failed)
            case _ if isinstance(event, _Begins):
                authorship.begin(event.path)
            case _ if isinstance(event, _Ends):
                if not isinstance(event, events.AgentWaiting):  # other calls of the same reply may go on
                    authorship.end(event.path)
                self._slow[name].discard(event.path)
                if (turn := self._turns.get(name)) and turn.operation is operation:
                    self._turns.pop(name).ended.set()

    @asynccontextmanager
    async def turn(self, operation: Operation, name: str) -> AsyncIterator[None]:
        """Wait briefly for the last writer, run the block, and begin the operation's turn.

        Commands do not wait for each other, since no money is at stake there. Nobody waits while an agent's slow call
        is running, since that is among the possible authors anyway.
        """
        latest = anyio.current_time() + _LONGEST_WAIT_SECONDS
        async with self._queues.on(name):
            last = self._turns.get(name)
            if last and last.operation is not operation and (operation.is_agent or last.operation.is_agent):
                with anyio.CancelScope(deadline=0 if self._slow[name] else min(last.deadline, latest)):
                    await last.ended.wait()
                if last.operation.agent.tools_running and not last.ended.is_set():
                    self._slow[name].add(last.operation.path)
            yield
            self._turns[name] = _Turn(operation, anyio.current_time() + _TURN_SECONDS, anyio.Event())
