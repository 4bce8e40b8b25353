"""A run's state, as a fold of its events. Live runs, recovery and every view share it. No I/O and no clock.

The fold updates in place, because a copy for each event would make it quadratic.
"""

from typing import assert_never

import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Failure
from piewf_protocol.events import Event, Payload
from piewf_protocol.scope import worktree_of
from piewf_protocol.states import ENDED, OperationState, RunState
from piewf_protocol.usage import Accounting, Usage


class Attempt(msgspec.Struct):
    """One Pi session of an agent."""

    transcript: str
    session_id: str | None = None
    spent: Accounting = Accounting()
    turns: int = 0
    error: Failure | None = None


class Operation(msgspec.Struct):
    request: events.OperationRequested
    number: int
    """Counts the run's operations of this kind from 1."""
    last_event_at: int
    state: OperationState = "queued"
    starts: int = 0
    value: Payload | None = None
    error: Failure | None = None
    prepared: events.AgentPrepared | None = None
    attempts: list[Attempt] = []
    tools_running: dict[str, str] = {}

    @property
    def path(self) -> str:
        return self.request.path

    @property
    def worktree(self) -> str | None:
        return worktree_of(self.request.scope)

    @property
    def settled(self) -> bool:
        return self.state in ("completed", "failed")

    @property
    def spent(self) -> Accounting:
        return sum((attempt.spent for attempt in self.attempts), Accounting())


class Worktree(msgspec.Struct):
    created: events.WorktreeCreated
    tip: str


class SystemPrompt(msgspec.Struct, frozen=True):
    session_id: str | None
    attempt: int
    turn: int
    text: Payload


class State(msgspec.Struct):
    created: events.RunCreated
    seq: int
    updated_at: int
    state: RunState = "queued"
    reason: str | None = None
    phase: str | None = None
    value: Payload | None = None
    error: Failure | None = None
    failed_at: str | None = None
    remarks: int = 0
    """How many things the program has said that are not calls."""
    operations: dict[str, Operation] = {}
    unsettled: dict[str, Operation] = {}
    settled: list[Operation] = []
    """In the order in which the program is handed their outcomes."""
    counts: dict[str, int] = {}
    worktrees: dict[str, Worktree] = {}
    system_prompts: list[SystemPrompt] = []
    warnings: dict[str, None] = {}
    spent: Accounting = Accounting()
    active_ms: int = 0
    launches: int = 0

    @classmethod
    def of(cls, created: events.RunCreated) -> "State":
        return cls(created, created.seq, created.at)

    @property
    def run_id(self) -> str:
        return self.created.run_id

    @property
    def short_id(self) -> str:
        return self.run_id[:8]

    def usage(self, now: int | None = None) -> Usage:
        """As of `now` for a live run, else as of the last event."""
        active_ms = self.active_ms + self._active_since_update(now or self.updated_at)
        return Usage(self.spent.tokens, self.spent.cost, active_ms, self.launches)

    def _active_since_update(self, now: int) -> int:
        return max(0, now - self.updated_at) if self.state in ("running", "pausing") else 0

    def apply(self, event: Event) -> None:
        if not isinstance(event, events.RunRecovered):  # the time before that one was spent offline
            self.active_ms += self._active_since_update(event.at)
        self.seq, self.updated_at = event.seq, event.at
        match event:
            case events.RunCreated():
                raise ValueError("a run is created once")
            case events.RunMoved():
                self._move(event.state, event.reason)
            case events.RunRecovered():
                self._halt_operations("queued")
            case events.RunCompleted():
                self.value = event.value
                self._move("completed")
            case events.RunFailed():
                self.error, self.failed_at = event.error, event.failed_at
                self._move("failed")
            case events.RunWarned():
                self.warnings[event.message] = None
            case events.ScopeEntered() | events.ScopeLeft() | events.Logged():
                self.remarks += 1
            case events.PhaseEntered():
                self.remarks += 1
                self.phase = event.name
            case events.OperationRequested():
                number = self.counts[event.kind] = self.counts.get(event.kind, 0) + 1
                self.operations[event.path] = self.unsettled[event.path] = Operation(event, number, event.at)
            case events.WorktreeCreated():
                self.worktrees[event.name] = Worktree(event, event.base)
            case events.OperationEvent():
                self._advance(self.unsettled[event.path], event)
            case _:
                assert_never(event)

    def _move(self, state: RunState, reason: str | None = None) -> None:
        self.state, self.reason = state, reason
        if state in ENDED:
            self._halt_operations("cancelled")

    def _halt_operations(self, state: OperationState) -> None:
        for operation in self.unsettled.values():
            operation.state = state
            operation.tools_running.clear()

    def _advance(self, operation: Operation, event: events.OperationEvent) -> None:
        operation.last_event_at = event.at
        match event:
            case events.OperationCompleted():
                operation.value = event.value
                self._settle(operation, "completed")
            case events.OperationFailed():
                operation.error = event.error
                self._settle(operation, "failed")
            case events.ShellStarted():
                operation.state = "running"
                operation.starts += 1
            case events.AgentPrepared():
                operation.prepared = event
            case events.AgentStarted():
                operation.state = "running"
                operation.starts += 1
                if event.attempt > len(operation.attempts):
                    operation.attempts.append(Attempt(event.transcript))
                    self.launches += 1
            case events.AgentOpened():
                operation.attempts[-1].session_id = event.session_id
            case events.AgentPrompted():
                attempt = operation.attempts[-1]
                prompt = SystemPrompt(
                    attempt.session_id, len(operation.attempts), attempt.turns + 1, event.system_prompt
                )
                self.system_prompts.append(prompt)
            case events.AgentReplied():
                operation.attempts[-1].turns += 1
            case events.AgentSpent():
                operation.attempts[-1].spent += event.spent
                self.spent += event.spent
            case events.ToolStarted():
                operation.tools_running[event.call] = event.name
            case events.ToolEnded():
                operation.tools_running.pop(event.call, None)
            case events.AgentRetrying():
                operation.state = "retrying"
                operation.attempts[-1].error = event.error
                operation.tools_running.clear()
            case events.WorktreeCommitted():
                self.worktrees[event.name].tip = event.commit

    def _settle(self, operation: Operation, state: OperationState) -> None:
        operation.state = state
        operation.tools_running.clear()
        self.settled.append(self.unsettled.pop(operation.path))
