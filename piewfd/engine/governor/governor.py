"""Decides whether a model request may be made now, from the ceilings, the circuits and the day's spend. No I/O."""

from collections import Counter
from collections.abc import Callable, Sequence

from piewf_protocol.governor import Account, Delay, ProviderState, Trouble
from piewfd.engine.governor import circuit as policy
from piewfd.engine.governor.circuit import Circuit, Refusal
from piewfd.engine.governor.daily_spend import DailySpend
from piewfd.engine.governor.scheduler import Scheduler
from piewfd.model.state import RunState
from piewfd.operations.agent.access import Route
from piewfd.settings.daemon import DaemonSettings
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


class Governor:
    """The limits that all runs share, and the counts of what is in use under them."""

    def __init__(self, daily_spend: DailySpend) -> None:
        self.daily_spend = daily_spend
        self.settings = DaemonSettings()
        self.circuits: dict[Account, Circuit] = {}
        # They admit nothing until the settings are read, and what recovered runs have spent is known.
        self.agents = Scheduler(0, _SESSION_AGENTS)
        self.commands = Scheduler(0)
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
        self.commands.resize(settings.max_commands)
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

    @property
    def is_over_cap(self) -> bool:
        cap = self.settings.daily_cost_usd
        return cap is not None and self.daily_spend.today_usd >= cap

    def choose(self, routes: Sequence[Route]) -> Route:
        """Pick the first unblocked route, else the one that is unblocked soonest. A bad login causes no failover."""
        moment, first = now(), routes[0]
        if not first.is_fallback and self.circuit(first.account).trouble == "login":
            return first
        return min(routes, key=lambda route: max(self.circuit(route.account).until, moment))

    def allows_request(self, route: Route) -> bool:
        """Tell whether the route's account and the daily cap allow one more request."""
        limit = policy.request_limit(self.circuit(route.account), now())
        return self.requests[route.account] < limit and not self.is_over_cap

    def is_below_ceilings(self, route: Route) -> bool:
        return all(self.working_agents[name] < self._ceilings[name] for name in route.names if name in self._ceilings)

    def exceeds_max_wait(self, routes: Sequence[Route], waiting_since: int) -> bool:
        limit_ms = self.settings.max_wait_seconds * 1000
        circuit = self.circuit(self.choose(routes).account)
        return not self.is_over_cap and policy.exceeds_max_wait(circuit, waiting_since, limit_ms, now())

    def delay(self, routes: Sequence[Route]) -> Delay | None:
        """Return why an agent must wait, or None if nothing but a concurrency ceiling could hold it."""
        if self.is_over_cap:
            message = f"Today's spend has reached daily_cost_usd, which is ${self.settings.daily_cost_usd:,g}."
            return Delay("daily_cost_usd", message, until=midnight_after(now()), resets=True)
        if not routes:
            return None
        account = self.choose(routes).account
        circuit = self.circuit(account)
        if circuit.trouble:
            place = f" at {account.address}" if circuit.trouble == "unreachable" else ""
            message = f"{account.provider} {_DESCRIPTIONS[circuit.trouble]}{place} ({circuit.detail})."
            return Delay(circuit.trouble, message, account.provider, circuit.until, circuit.resets)
        if circuit.window and self.requests[account] >= circuit.window:
            return Delay("rate_limit", f"{account.provider} {_DESCRIPTIONS['rate_limit']}.", account.provider)
        return None

    def next_unblock_at(self) -> int | None:
        """Return when the next block ends or the daily cap resets."""
        moment = now()
        times = [each.until for each in self.circuits.values() if each.until > moment]
        return min([*times, *([midnight_after(moment)] if self.is_over_cap else [])], default=None)

    def providers(self) -> list[ProviderState]:
        """Describe each account that has a circuit, a request in flight or a waiting agent."""
        states = []
        for account in sorted({*self.circuits, *+self.requests, *+self.waiting}, key=repr):
            it, counts = self.circuit(account), (self.requests[account], self.waiting[account])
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

    def replied(self, account: Account, epoch: int) -> None:
        self._update_circuit(account, policy.replied(self.circuit(account), epoch, now()))

    def refused(self, account: Account, epoch: int, trouble: Trouble, refusal: Refusal) -> None:
        # `now` rounds down, which would end a wait a little before the time that the provider stated.
        facts = {"epoch": epoch, "in_flight": self.requests[account], "now": now() + 1}
        circuit = policy.refused(self.circuit(account), trouble, refusal.detail, refusal.wait_ms, **facts)
        self._update_circuit(account, circuit)

    def unblock(self, account: Account) -> None:
        if account in self.circuits:
            self._update_circuit(account, policy.unblocked(self.circuits[account], now()))

    def _update_circuit(self, account: Account, circuit: Circuit) -> None:
        before, self.circuits[account] = self.circuit(account), circuit
        if _saved_fields(before) != _saved_fields(circuit):
            self.note_change()


def _saved_fields(circuit: Circuit) -> object:
    """Return the parts of a circuit whose change is worth saving."""
    return circuit.trouble, circuit.until, circuit.window is None, circuit.answered_at // 86_400_000
