"""Decides whether a model request may be made now, from the ceilings, the circuits and the day's spend. No I/O."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from piewf_protocol.governor import Account, Delay, ProviderState, Trouble
from piewfd.engine.governor import circuit as policy
from piewfd.engine.governor.circuit import Circuit
from piewfd.engine.governor.daily_spend import DailySpend
from piewfd.engine.governor.prompt_cache import PromptCache
from piewfd.engine.governor.refusals import Refusal
from piewfd.engine.governor.scheduler import Scheduler
from piewfd.model.state import RunState
from piewfd.operations.agent.access import Route
from piewfd.settings.daemon import DaemonSettings
from piewfd.system.capture import room_for_commands
from piewfd.system.clock import midnight_after, now
from piewfd.system.concurrency import Condition

_SESSION_AGENTS = 16
_UNTRIED = Circuit()
_DESCRIPTIONS: dict[Trouble, str] = {
    "rate_limit": "is limiting requests",
    "unreachable": "cannot be reached",
    "quota": "has no quota left",
    "login": "refuses the login",
}


class Grant(NamedTuple):
    """One circuit's consent to a request, and the epoch in which it gave that."""

    scope: Account
    epoch: int


class Permit(NamedTuple):
    """What has allowed one request."""

    model: Grant
    account: Grant | None = None
    """None for a fallback that its account's lack of credit does not hold."""

    @property
    def grants(self) -> list[Grant]:
        return [self.account, self.model] if self.account else [self.model]


class Governor:
    """The limits that all runs share, and the counts of what is in use under them."""

    def __init__(self, daily_spend: DailySpend) -> None:
        self.daily_spend = daily_spend
        self.settings = DaemonSettings()
        self.circuits: dict[Account, Circuit] = {}
        # They admit nothing until the settings are read, and what recovered runs have spent is known.
        self.agents = Scheduler(0, _SESSION_AGENTS)
        self.commands = Scheduler(0)
        self.prompt_cache = PromptCache()
        self.requests: Counter[Account] = Counter()
        self.waiting: Counter[Account] = Counter()
        self.working_agents: Counter[str] = Counter()
        """The number of working agents for each provider and each model."""
        self.watchers: set[Callable[[], None]] = set()
        """The callbacks of the runs that have waiting agents. They are called after each published change."""

        self.revision = 0
        """Counts the changes that must be saved and then published."""
        self.published = 0
        self.changes = Condition()
        self._ceilings: dict[str, int] = {}

    def configure(self, settings: DaemonSettings) -> None:
        self.settings, self._ceilings = settings, {name.lower(): most for name, most in settings.ceilings.items()}
        self.agents.resize(settings.max_agents)
        self.commands.resize(min(settings.max_commands, room_for_commands()))
        self.note_change()

    def note_change(self) -> None:
        """Request that the state be saved and published."""
        self.revision += 1
        self.changes.notify_all()

    def publish(self, revision: int) -> None:
        """Tell the waiting agents about the changes up to `revision`, which are now on disk."""
        self.published = revision
        self.agents.grant_slots()
        for watcher in list(self.watchers):
            watcher()
        self.changes.notify_all()

    async def durable(self) -> None:
        """Wait until all changes so far are saved and published."""
        revision = self.revision
        await self.changes.wait_for(lambda: self.published >= revision)

    # Queries

    def circuit(self, account: Account) -> Circuit:
        return self.circuits.get(account, _UNTRIED)

    def scopes(self, route: Route) -> tuple[Account, ...]:
        """Return whose limits apply to a route. A fallback may be free, so its account's credit does not hold it."""
        is_exempt = route.shares_account and self.circuit(route.account).trouble == "quota"
        return route.scopes[1:] if is_exempt else route.scopes

    def permit_for(self, route: Route) -> Permit:
        """Return the permit that a request on the route would take now."""
        account, model = (Grant(scope, self.circuit(scope).epoch) for scope in route.scopes)
        return Permit(model, account if account.scope in self.scopes(route) else None)

    def limiting_scope(self, route: Route) -> Account:
        """Return the route's account or its model, whichever is blocked until later."""
        return max(self.scopes(route), key=lambda scope: self.circuit(scope).until)

    def blocked_until(self, route: Route) -> int:
        return self.circuit(self.limiting_scope(route)).until

    @property
    def is_over_cap(self) -> bool:
        cap = self.settings.daily_cost_usd
        return cap is not None and self.daily_spend.today_usd >= cap

    def choose(self, routes: Sequence[Route]) -> Route:
        """Pick the first unblocked route, else the one that is unblocked soonest. A bad login causes no failover."""
        moment, first = now(), routes[0]
        if not first.is_fallback and self.circuit(first.account).trouble == "login":
            return first
        return min(routes, key=lambda route: max(self.blocked_until(route), moment))

    def allows_request(self, route: Route) -> bool:
        """Tell whether the route's account, its model and the daily cap allow one more request."""
        limits = ((scope, policy.request_limit(self.circuit(scope), now())) for scope in self.scopes(route))
        return all(self.requests[scope] < limit for scope, limit in limits) and not self.is_over_cap

    def is_below_ceilings(self, route: Route) -> bool:
        return all(self.working_agents[name] < self._ceilings[name] for name in route.names if name in self._ceilings)

    def exceeds_max_wait(self, routes: Sequence[Route], waiting_since: int) -> bool:
        limit_ms = self.settings.max_wait_seconds * 1000
        circuit = self.circuit(self.limiting_scope(self.choose(routes)))
        return not self.is_over_cap and policy.exceeds_max_wait(circuit, waiting_since, limit_ms, now())

    def delay(self, routes: Sequence[Route]) -> Delay | None:
        """Return why an agent must wait, or None if nothing but a concurrency ceiling could hold it."""
        if self.is_over_cap:
            message = f"Today's spend has reached daily_cost_usd, which is ${self.settings.daily_cost_usd:,g}."
            return Delay("daily_cost_usd", message, until=midnight_after(now()), resets=True)
        if not routes:
            return None
        route = self.choose(routes)
        scope = self.limiting_scope(route)
        circuit = self.circuit(scope)
        if circuit.trouble:
            place = f" at {scope.address}" if circuit.trouble == "unreachable" else ""
            message = f"{scope.name} {_DESCRIPTIONS[circuit.trouble]}{place} ({circuit.detail})."
            return Delay(circuit.trouble, message, scope.provider, circuit.until, circuit.resets, scope.model)
        for scope in self.scopes(route):
            if (window := self.circuit(scope).window) and self.requests[scope] >= window:
                message = f"{scope.name} {_DESCRIPTIONS['rate_limit']}."
                return Delay("rate_limit", message, scope.provider, model=scope.model)
        return None

    def next_unblock_at(self) -> int | None:
        """Return when the next block ends or the daily cap resets."""
        moment = now()
        times = [each.until for each in self.circuits.values() if each.until > moment]
        return min([*times, *([midnight_after(moment)] if self.is_over_cap else [])], default=None)

    def providers(self) -> list[ProviderState]:
        """Describe each account that has a circuit, a request in flight or a waiting agent, and its limited models."""
        states = []
        known = {*self.circuits, *+self.requests, *+self.waiting}
        for account in sorted(known, key=lambda each: (each.provider, each.address, each.credential, each.model or "")):
            it, counts = self.circuit(account), (self.requests[account], self.waiting[account])
            if account.model and not it.trouble and not it.window:
                continue
            status, until = it.trouble or ("ok" if it.answered_at else "unknown"), it.until or None
            states.append(ProviderState(account, status, *counts, it.window, until, it.resets, it.detail or None))
        return states

    # Updates

    def spent(self, run: RunState) -> None:
        """Count the run's spend towards the daily cap."""
        was_over = self.is_over_cap
        self.daily_spend.note(run)
        if self.is_over_cap and not was_over:
            self.note_change()

    def answered(self, account: Account) -> None:
        self._update_circuit(account, policy.answered(self.circuit(account), now()))

    def take_permit(self, route: Route) -> Permit:
        self.requests.update(self.scopes(route))
        return self.permit_for(route)

    def return_permit(self, permit: Permit) -> None:
        self.requests.subtract(grant.scope for grant in permit.grants)

    def replied(self, permit: Permit) -> None:
        for scope, epoch in permit.grants:
            if scope.model is None or scope in self.circuits:  # A model gets a circuit when it is first refused.
                self._update_circuit(scope, policy.replied(self.circuit(scope), epoch, now()))

    def refused(self, permit: Permit, trouble: Trouble, refusal: Refusal) -> None:
        """Record a refusal against the account or the model. Its permit must have been returned."""
        account = permit.account
        scope, epoch = account if account and refusal.is_account_wide else permit.model
        if account and not refusal.is_account_wide:  # To learn of a model's limit, it has reached the provider.
            self._update_circuit(account.scope, policy.passed(self.circuit(account.scope), account.epoch, now()))
        # `now` rounds down, which would end a wait a little before the time that the provider stated.
        facts = {"epoch": epoch, "in_flight": self.requests[scope], "now": now() + 1}
        circuit = policy.refused(self.circuit(scope), trouble, refusal.detail, refusal.wait_ms, **facts)
        self._update_circuit(scope, circuit)

    def unblock(self, route: Route) -> None:
        for scope in self.scopes(route):
            if scope in self.circuits:
                self._update_circuit(scope, policy.unblocked(self.circuits[scope], now()))

    def _update_circuit(self, account: Account, circuit: Circuit) -> None:
        before, self.circuits[account] = self.circuit(account), circuit
        if _saved_fields(before) != _saved_fields(circuit):
            self.note_change()


def _saved_fields(circuit: Circuit) -> object:
    """Return the parts of a circuit whose change is worth saving."""
    return circuit.trouble, circuit.until, circuit.window is None, circuit.answered_at // 86_400_000
