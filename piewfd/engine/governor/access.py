"""One agent's dealings with the governor: a seat under the ceilings while it works, and a permit for each request."""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.governor import RefusalCause, Trouble
from piewf_protocol.host import Refused
from piewfd.engine.governor import refusals
from piewfd.engine.governor.governor import Governor
from piewfd.engine.governor.scheduler import Slot
from piewfd.engine.governor.wait_queue import Routes, WaitQueue
from piewfd.operations.agent.access import Deferred, Route
from piewfd.operations.context import OperationContext
from piewfd.system.clock import local_time, now
from piewfd.system.secrets import redact

_LINGER_SECONDS = 60  # a session stays open for a wait this short, and so keeps its extensions' state
_MESSAGE_LENGTH = 500
_CUTS_TO_FAIL = 4  # each may have been paid for


class GovernedAccess:
    """It is also its slot's `Claim`, so a waiting agent holds nothing that another could use."""

    def __init__(
        self,
        context: OperationContext,
        routes: Routes,
        slot: Slot,
        governor: Governor,
        room: WaitQueue,
        run_started_at: int,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        self._context, self._agent, self._run_started_at = context, context.operation, run_started_at
        self._chain = routes
        self._slot = slot
        self._governor = governor
        self._room = room
        self._on_wait = on_wait
        current = self._agent.agent.failover.model if self._agent.agent.failover else None
        self.route = next((each for each in routes if each.model == current), routes[0])
        self._seat: Route | None = None
        self._has_permit = False
        self._epoch = 0
        """That of the circuit when its last request was allowed."""
        self._refusal: tuple[RefusalCause, str] | None = None

    # For the agent

    async def enter(self) -> None:
        self._refusal = None
        if not self._can_ask() and not self._slot.claim(self):
            await self._wait(None)
        self._follow_seat()

    async def before_turn(self) -> None:
        self._refusal = None
        if self._can_ask():
            return
        if not self._slot.claim(self):
            delay = self._governor.delay(self.key)
            self._context.emit(events.AgentDeferred(path=self._agent.path))
            if delay and (delay.until or 0) > now() + _LINGER_SECONDS * 1000:
                raise Deferred
            await self._wait(_LINGER_SECONDS)
            self._context.emit(events.AgentContinued(path=self._agent.path))
        if self._follow_seat():
            raise Deferred

    def replied(self) -> None:
        self._governor.replied(self.route.account, self._epoch)
        self.between_requests()

    def between_requests(self) -> None:
        self._return_permit()
        self._governor.agents.hand_out()

    async def refused(self, report: Refused, *, paid: bool) -> bool:
        governor, account = self._governor, self.route.account
        refusal = refusals.read(replace(report, message=redact(report.message, self._context.env)), now())
        cause, message = refusal.cause, refusal.detail[:_MESSAGE_LENGTH]
        self._context.emit(events.AgentRefused(path=self._agent.path, cause=cause, message=message, paid=paid))
        if report.status is not None:
            governor.answered(account)
        counted = self._counted_as(cause, paid=paid)
        self._refusal = counted, message
        self._return_permit()
        if counted != "fault" and counted != "request":
            governor.refused(account, self._epoch, counted, refusal)
        governor.agents.hand_out()
        await governor.durable()
        return counted not in ("fault", "request")

    def _counted_as(self, cause: RefusalCause, *, paid: bool) -> Trouble | Literal["fault", "request"]:
        """It is a fault if waiting would only cost more, or if none of the agent's providers has ever answered."""
        may_have_cost = cause == "cut_off" or (paid and cause == "rate_limit")
        if may_have_cost and self._agent.agent.broken_replies >= _CUTS_TO_FAIL:
            return "fault"
        if cause == "cut_off" or cause == "unreachable":
            has_answered = any(self._governor.circuit(each.account).heard_at for each in self._chain)
            return "unreachable" if has_answered else "fault"
        return cause

    def after_failure(self, error: WorkflowError) -> WorkflowError:
        if error.code != Code.AGENT_FAILED or self._refusal is None or self._refusal[0] == "request":
            return error
        cause, detail = self._refusal
        if cause != "fault":
            raise Deferred
        later = self._chain[self._chain.index(self.route) + 1 :]
        # One that is closed would only send the agent back here.
        if fallback := next((each for each in later if self._governor.circuit(each.account).until <= now()), None):
            self._fail_over(fallback, detail)
            raise Deferred
        if self._governor.circuit(self.route.account).heard_at:
            return error
        advice = f"Nothing has answered at {self.route.account.address} yet. Check that address, and the network."
        return WorkflowError(error.code, f"{error.failure.message}\n{advice}")

    # As a claim

    @property
    def key(self) -> Routes:
        """The route that it is on comes first."""
        return self.route, *(each for each in self._chain if each != self.route)

    def has_room(self) -> bool:
        route = self._governor.choose(self.key)
        return self._governor.takes_request(route) and self._governor.has_seat(route)

    def take(self) -> None:
        self._seat = self._governor.choose(self.key)
        self._governor.seats.update(self._seat.names)
        self._take_permit(self._seat)

    def release(self) -> None:
        self._return_permit()
        if self._seat:
            self._governor.seats.subtract(self._seat.names)
        self._seat = None

    def _can_ask(self) -> bool:
        """On the seat that it has."""
        self._return_permit()
        if self._seat == self.route and self._governor.takes_request(self.route):
            self._take_permit(self.route)
        return self._has_permit

    def _take_permit(self, route: Route) -> None:
        self._governor.requests[route.account] += 1
        self._has_permit, self._epoch = True, self._governor.circuit(route.account).epoch

    def _return_permit(self) -> None:
        if self._seat and self._has_permit:
            self._governor.requests[self._seat.account] -= 1
        self._has_permit = False

    async def _wait(self, seconds: float | None) -> None:
        self._on_wait()
        if self._agent.policy.best_effort:
            seconds = self._best_effort_wait()
        if self._governor.is_hopeless(self.key, self._agent.agent.replied_at or self._agent.request.at):
            self._probe_or_give_up()
        with self._room.waiting(self.key, seconds):
            return await self._slot.take()
        raise Deferred

    def _best_effort_wait(self) -> float:
        """A run's result is not kept waiting for its retro."""
        deadline, delay = self._agent.request.at + _LINGER_SECONDS * 1000, self._governor.delay(self.key)
        if delay and (delay.until or 0) >= deadline:
            raise WorkflowError(Code.PROVIDER_UNAVAILABLE, delay.message)
        return _LINGER_SECONDS

    def _follow_seat(self) -> bool:
        """Tells whether it was given another model than it had."""
        if self._seat is None or self._seat == self.route:
            return False
        delay = self._governor.delay([self.route])
        self._fail_over(self._seat, delay.message if delay else "")
        return True

    def _fail_over(self, route: Route, reason: str) -> None:
        previous, self.route, (model, thinking, *_) = self.route.model, route, route
        path = self._agent.path
        self._context.emit(
            events.AgentFailedOver(path=path, previous=previous, model=model, thinking=thinking, reason=reason)
        )
        self._context.warn(f"An agent went on with {model}, since {previous} was not to be had.")

    def _probe_or_give_up(self) -> None:
        """No run fails on what was heard before it began: the plan may have been upgraded since."""
        account = self._governor.choose(self.key).account
        circuit, limit = self._governor.circuit(account), self._governor.settings.max_wait_seconds
        if circuit.closed_at < self._run_started_at:
            return self._governor.hurry(account)
        raise WorkflowError(
            Code.PROVIDER_UNAVAILABLE,
            f"{account.provider} is not to be tried again until {local_time(circuit.until)} ({circuit.detail}). "
            f"That is past `max_wait_seconds` in daemon.toml, which is {limit:g}. "
            "Retry the run then, or give the agent `fallbacks`.",
        )
