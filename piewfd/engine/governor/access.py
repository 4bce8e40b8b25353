"""Admits a run's agents to their providers: each one's reservation and permits, and the queue in which they wait."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import anyio
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.agents import PromptPrefix, Refused
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.governor import Delay, RefusalCause, Trouble
from piewfd.engine.governor.governor import Governor
from piewfd.engine.governor.prompt_cache import LONGEST_WAIT_SECONDS, Claim
from piewfd.engine.governor.refusals import read_refusal
from piewfd.engine.governor.scheduler import Slot
from piewfd.operations.agent.access import Deferred, Route
from piewfd.operations.context import OperationContext
from piewfd.system.clock import local_time, now
from piewfd.system.secrets import redact

Routes = tuple[Route, ...]


class WaitQueue:
    """One run's waiting agents. Each reason for waiting is reported once for the run, however many agents share it."""

    def __init__(self, governor: Governor, report: Callable[[list[Delay]], None]) -> None:
        """`report` is called with the reasons for the waits whenever they may have changed."""
        self._report = report
        self.governor = governor
        self._waits: dict[Routes, set[anyio.CancelScope]] = {}

    @contextmanager
    def waiting(self, routes: Routes, seconds: float | None) -> Iterator[anyio.CancelScope]:
        """Count an agent as waiting during the block, which is cancelled after `seconds` or when the agent is woken.

        A remote agent has no routes, and waits only for the daily cap.
        """
        accounts = routes[0].scopes if routes else ()
        governor, is_first = self.governor, routes not in self._waits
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
            self.governor.unblock(routes[0])
            self._wake(routes)

    def _review(self) -> None:
        self._report_delays()
        for routes in filter(None, self._waits):
            if self.governor.exceeds_max_wait(routes, waiting_since=0):
                self._wake(routes)

    def _wake(self, routes: Routes) -> None:
        for scope in self._waits[routes]:
            scope.cancel()

    def _report_delays(self) -> None:
        self._report(sorted(set(filter(None, map(self.governor.delay, self._waits))), key=repr))


_LINGER_SECONDS = 60  # a session stays open for a wait this short, and so keeps its extensions' state
_MESSAGE_LENGTH = 500
_MAX_BROKEN_REPLIES = 4  # each broken reply may have been paid for


class GovernedAccess:
    """The governor's implementation of `ModelAccess`. It is also the `Reservation` that is granted with its slot."""

    def __init__(
        self,
        context: OperationContext,
        routes: Routes,
        slot: Slot,
        wait_queue: WaitQueue,
        run_started_at: int,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        self._context, self._agent, self._run_started_at = context, context.operation, run_started_at
        self._routes = routes
        self._slot = slot
        self._governor = wait_queue.governor
        self._wait_queue = wait_queue
        self._on_wait = on_wait
        current = self._agent.agent.failover.model if self._agent.agent.failover else None
        self.route = next((each for each in routes if each.model == current), routes[0])
        self._held_route: Route | None = None
        self._has_permit = False
        self._permit = self._governor.permit_for(self.route)
        """The permit for the agent's last request, even once it is returned."""
        self._cache_claim: Claim | None = None
        self._refusal: tuple[RefusalCause, str] | None = None

    # The `ModelAccess` interface

    async def enter(self) -> None:
        """Wait until the agent may open its session. Raise `Deferred` if it should be queued again."""
        self._refusal = None
        if not self._try_take_permit() and not self._slot.try_reserve(self):
            await self._wait(None)
        self._switch_to_held_route()

    async def before_turn(self, prefixes: Sequence[PromptPrefix]) -> None:
        await self._wait_for_permit()
        deadline = anyio.current_time() + LONGEST_WAIT_SECONDS
        while True:
            claim = Claim(self._governor.prompt_cache, self.route.account, prefixes)
            if claim.earlier is None or anyio.current_time() >= deadline:
                self._cache_claim = claim
                return
            self.between_requests()  # A request that is held must not count as one that the provider has accepted.
            self._cache_claim = claim
            self._context.emit(events.AgentDeferred(path=self._agent.path, for_cache=True))
            with anyio.CancelScope(deadline=deadline):
                await claim.earlier.ended.wait()
            self._context.emit(events.AgentContinued(path=self._agent.path))
            await self._wait_for_permit()

    def responding(self) -> None:
        if self._cache_claim:
            self._cache_claim.fulfil()

    def replied(self) -> None:
        self._governor.replied(self._permit)
        self.between_requests()

    def between_requests(self) -> None:
        self._return_permit()
        self._governor.agents.grant_slots()

    async def refused(self, report: Refused, *, paid: bool) -> bool:
        """Log a failed request and report it to the governor. Return whether waiting can cure it."""
        governor, account = self._governor, self.route.account
        refusal = read_refusal(replace(report, message=redact(report.message, self._context.env)), now())
        cause, message = refusal.cause, refusal.detail[:_MESSAGE_LENGTH]
        self._context.emit(events.AgentRefused(path=self._agent.path, cause=cause, message=message, paid=paid))
        if report.status is not None:
            governor.answered(account)
        counted = self._classify(cause, paid=paid)
        self._refusal = counted, message
        self._return_permit()
        if counted != "fault" and counted != "request":
            governor.refused(self._permit, counted, refusal)
        governor.agents.grant_slots()
        await governor.durable()
        return counted not in ("fault", "request")

    def _classify(self, cause: RefusalCause, *, paid: bool) -> Trouble | Literal["fault", "request"]:
        """Classify a refusal. It is a fault if waiting would only cost more, or if no provider has ever answered."""
        may_have_cost = cause == "cut_off" or (paid and cause == "rate_limit")
        if may_have_cost and self._agent.agent.broken_replies >= _MAX_BROKEN_REPLIES:
            return "fault"
        if cause == "cut_off" or cause == "unreachable":
            has_answered = any(self._governor.circuit(each.account).answered_at for each in self._routes)
            return "unreachable" if has_answered else "fault"
        return cause

    def after_failure(self, error: WorkflowError) -> WorkflowError:
        """Return the error that ends the attempt, or raise `Deferred` if the agent can wait or fail over instead."""
        if error.code != Code.AGENT_FAILED or self._refusal is None or self._refusal[0] == "request":
            return error
        cause, detail = self._refusal
        if cause != "fault":
            raise Deferred
        later = self._routes[self._routes.index(self.route) + 1 :]
        # A blocked fallback would only send the agent back here.
        if fallback := next((each for each in later if self._governor.blocked_until(each) <= now()), None):
            self._fail_over(fallback, detail)
            raise Deferred
        if self._governor.circuit(self.route.account).answered_at:
            return error
        advice = f"Nothing has answered at {self.route.account.address} yet. Check that address, and the network."
        return WorkflowError(error.code, f"{error.failure.message}\n{advice}")

    # The `Reservation` interface

    @property
    def key(self) -> Routes:
        """The agent's routes, with the current one first."""
        return self.route, *(each for each in self._routes if each != self.route)

    def is_available(self) -> bool:
        route = self._governor.choose(self.key)
        return self._governor.allows_request(route) and self._governor.is_below_ceilings(route)

    def acquire(self) -> None:
        self._held_route = self._governor.choose(self.key)
        self._governor.working_agents.update(self._held_route.names)
        self._take_permit(self._held_route)

    def release(self) -> None:
        self._return_permit()
        if self._held_route:
            self._governor.working_agents.subtract(self._held_route.names)
        self._held_route = None

    def _try_take_permit(self) -> bool:
        """Take a permit on the route that the agent already holds, and return whether that was possible."""
        self._return_permit()
        if self._held_route == self.route and self._governor.allows_request(self.route):
            self._take_permit(self.route)
        return self._has_permit

    def _take_permit(self, route: Route) -> None:
        self._has_permit, self._permit = True, self._governor.take_permit(route)

    def _return_permit(self) -> None:
        if self._has_permit:
            self._governor.return_permit(self._permit)
        self._has_permit = False
        if self._cache_claim:
            self._cache_claim.release()
        self._cache_claim = None

    async def _wait_for_permit(self) -> None:
        """Wait for a permit. Raise `Deferred` to close the session if the wait is long or the model changes."""
        self._refusal = None
        if self._try_take_permit():
            return
        if not self._slot.try_reserve(self):
            delay = self._governor.delay(self.key)
            self._context.emit(events.AgentDeferred(path=self._agent.path))
            if delay and (delay.until or 0) > now() + _LINGER_SECONDS * 1000:
                raise Deferred
            await self._wait(_LINGER_SECONDS)
            self._context.emit(events.AgentContinued(path=self._agent.path))
        if self._switch_to_held_route():
            raise Deferred

    async def _wait(self, seconds: float | None) -> None:
        self._on_wait()
        if self._agent.policy.best_effort:
            seconds = self._best_effort_wait()
        if self._governor.exceeds_max_wait(self.key, self._agent.agent.replied_at or self._agent.request.at):
            self._probe_or_give_up()
        with self._wait_queue.waiting(self.key, seconds):
            return await self._slot.take()
        raise Deferred

    def _best_effort_wait(self) -> float:
        """Return how long a best-effort agent may wait. Fail at once if its provider is blocked for longer."""
        deadline, delay = self._agent.request.at + _LINGER_SECONDS * 1000, self._governor.delay(self.key)
        if delay and (delay.until or 0) >= deadline:
            raise WorkflowError(Code.PROVIDER_UNAVAILABLE, delay.message)
        return _LINGER_SECONDS

    def _switch_to_held_route(self) -> bool:
        """Fail over if the governor granted another route than the current one, and return whether it did."""
        if self._held_route is None or self._held_route == self.route:
            return False
        delay = self._governor.delay([self.route])
        self._fail_over(self._held_route, delay.message if delay else "")
        return True

    def _fail_over(self, route: Route, reason: str) -> None:
        previous, self.route, (model, thinking, *_) = self.route.model, route, route
        path = self._agent.path
        self._context.emit(
            events.AgentFailedOver(path=path, previous=previous, model=model, thinking=thinking, reason=reason)
        )
        self._context.warn(f"An agent switched to {model}, because {previous} was unavailable.")

    def _probe_or_give_up(self) -> None:
        """Fail the agent, unless the block predates its run: the plan may have been upgraded, so try once more."""
        route = self._governor.choose(self.key)
        scope = self._governor.limiting_scope(route)
        circuit, limit = self._governor.circuit(scope), self._governor.settings.max_wait_seconds
        if circuit.blocked_at < self._run_started_at:
            return self._governor.unblock(route)
        raise WorkflowError(
            Code.PROVIDER_UNAVAILABLE,
            f"{scope.name} is unavailable until {local_time(circuit.until)} ({circuit.detail}). "
            f"That is past `max_wait_seconds` in daemon.toml, which is {limit:g}. "
            "Retry the run then, or give the agent `fallbacks`.",
        )
