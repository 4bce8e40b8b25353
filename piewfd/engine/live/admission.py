"""Decides when a run's operations may go ahead, and logs the changes of status that follow from what they do.

Four things hold an operation back: a question that was asked before it, a pause, the budget, and the governor.
"""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.events import Event
from piewf_protocol.governor import Delay
from piewf_protocol.scope import branches_of
from piewf_protocol.states import RunStatus
from piewfd.engine import budget
from piewfd.engine.governor.access import GovernedAccess, Routes, WaitQueue
from piewfd.engine.governor.scheduler import RunQueue, Scheduler, Slot
from piewfd.engine.services import Services
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.context import OperationContext, OverBudget, Pool
from piewfd.settings.files import MAX_CONCURRENCY
from piewfd.store.journal import Journal
from piewfd.system.capture import room_for_commands
from piewfd.system.concurrency import Condition

_RUN_COMMANDS = 128


class RunAdmission:
    """One run's concurrency slots, budget checks and waits for the governor."""

    def __init__(self, state: RunState, journal: Journal, services: Services) -> None:
        group = state.created.session_id or state.run_id
        self._state = state
        self._journal = journal
        self._agents = RunQueue(services.governor.agents, group)
        # Remote agents take the run's concurrency, but nothing of this machine's.
        self._remote_agents = RunQueue(Scheduler(MAX_CONCURRENCY), group)
        self._agents.shares_limit_with, self._remote_agents.shares_limit_with = self._remote_agents, self._agents
        self._commands = RunQueue(services.governor.commands, group)
        self._governor = services.governor
        self._wait_queue = WaitQueue(services.governor, self._log_delays)
        self.slots: dict[str, Slot] = {}
        """The slot of each admitted operation. A parent releases its own while it waits for a child."""
        self._answers = Condition()
        self._budgets = Condition()
        self.activity = Condition()
        """Notified when the run starts or stops working."""
        self._was_working = state.is_working
        self._open_questions = len(state.questions)
        self._apply_limits()

    @asynccontextmanager
    async def slot(self, operation: Operation, pool: Pool, *, is_remote: bool = False) -> AsyncIterator[None]:
        """Wait for the questions before the operation and then for a slot, and hold that during the block."""
        await self._answers.wait_for(lambda: not self._held_by_question(operation))
        agents = self._remote_agents if is_remote else self._agents
        queue = agents if pool == "agents" else self._commands
        async with queue.slot(rank=operation.request.seq) as slot:
            self.slots[operation.path] = slot
            try:
                yield
            finally:
                del self.slots[operation.path]

    @property
    def lacks_descriptors(self) -> bool:
        """Whether another command would be queued only because of the limit on file descriptors."""
        own, shared, wanted = self._commands, self._governor.commands, self._governor.settings.max_commands
        return 0 < own.limit <= own.active < _RUN_COMMANDS or shared.capacity <= shared.active < wanted

    def model_access(self, context: OperationContext, routes: Routes) -> GovernedAccess:
        slot = self.slots[context.path]
        return GovernedAccess(context, routes, slot, self._wait_queue, self._state.created.at, self._update_status)

    async def wait_out_daily_cap(self) -> None:
        while self._governor.is_over_cap:
            with self._wait_queue.waiting((), None):
                await self._governor.changes.wait_for(lambda: not self._governor.is_over_cap)

    def check_budget(self, *, launch: bool) -> list[str]:
        """Raise `OverBudget`, or return the notes that an agent should have been given by now."""
        if not (limits := self._state.budget.limits):
            return []
        usage = self._state.usage(self._journal.awake_time())
        usage = replace(usage, agent_launches=usage.agent_launches + len(self._state.launching))
        if dimensions := budget.blocking(limits, usage, launch=launch):
            raise OverBudget(dimensions)
        self._note_soft_limits()
        return [budget.WRAP_UP] if "soft" in self._state.budget.crossings else []

    async def wait_for_budget(self, operation: Operation) -> None:
        await self._budgets.wait_for(lambda: operation.state != "paused")

    def observe(self, event: Event) -> None:
        """Wake the waiters that a newly logged event concerns, and log what follows from it."""
        state = self._state
        if isinstance(event, (events.RunMoved, events.RunResumed)):
            self._apply_limits()
        if isinstance(event, (events.BudgetChanged, events.RunResumed)):
            self._budgets.notify_all()
        if isinstance(event, events.RunResumed):
            self._wait_queue.unblock_all()
        if isinstance(event, events.AgentSpent):
            self._governor.spent(state)
            self._note_soft_limits()
            self._note_missing_price(event)
        if len(state.questions) != self._open_questions:
            self._open_questions = len(state.questions)
            self._answers.notify_all()
        if state.is_working != self._was_working:
            self._was_working = state.is_working
            self.activity.notify_all()
        self._update_status()

    def _update_status(self) -> None:
        held = self._agents.active + self._remote_agents.active + self._commands.active
        if status := _next_status(self._state, holds_slots=held > 0):
            self._journal.append(events.RunMoved(state=status))

    def _log_delays(self, delays: list[Delay]) -> None:
        if delays != self._state.delays:
            self._journal.append(events.RunDelayed(delays=delays))

    def _apply_limits(self) -> None:
        is_paused = self._state.state in ("pausing", "paused")
        for queue in (self._agents, self._remote_agents):
            queue.allow(0 if is_paused else self._state.config.settings.concurrency)
        self._commands.allow(0 if is_paused else min(_RUN_COMMANDS, math.ceil(room_for_commands() / 2)))

    def _held_by_question(self, operation: Operation) -> bool:
        """Tell whether an open question was asked before the operation. A branch that was answered since goes on."""
        state, request = self._state, operation.request
        if not state.questions:
            return False
        released = max(state.answered.get(branch, 0) for branch in branches_of(request.scope))
        return any(
            question.seq > released and state.operations[question.path].request.seq < request.seq
            for question in state.questions.values()
        )

    def _note_missing_price(self, event: events.AgentSpent) -> None:
        state, cap = self._state, self._governor.settings.daily_cost_usd
        if event.spent.cost or (cap is None and "costUsd" not in state.budget.limits):
            return
        model = state.operations[event.path].model_name
        if (warning := f"Pi has no price for {model}, so no limit on cost can count it.") not in state.warnings:
            self._journal.append(events.RunWarned(message=warning))

    def _note_soft_limits(self) -> None:
        state = self._state
        if state.budget.limits and "soft" not in state.budget.crossings:
            usage = state.usage(self._journal.awake_time())
            if dimensions := budget.reached(state.budget.limits, "soft", usage):
                self._journal.append(events.BudgetCrossed(crossing="soft", dimensions=dimensions, usage=usage))


def _next_status(state: RunState, *, holds_slots: bool) -> RunStatus | None:
    """Return the status that a live run moves to by itself, if any."""
    if state.state == "running" and state.questions:
        return "awaiting_input"
    if state.state == "awaiting_input" and not state.questions:
        return "running"
    return "paused" if state.state == "pausing" and not holds_slots else None
