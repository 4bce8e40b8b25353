"""Messages about what all runs share: providers' limits, the machine's ceilings and the day's spending."""

from typing import Literal

from piewf_protocol.base import Message
from piewf_protocol.budget import Accounting

Trouble = Literal["rate_limit", "unreachable", "quota", "login"]
"""Why requests to a provider must wait, from the least serious cause to the most."""

RefusalCause = Trouble | Literal["cut_off", "fault", "request"]
"""Why a request failed: a `Trouble`, a connection lost in mid-reply, a temporary fault, or the request itself."""

DelayKind = Trouble | Literal["daily_cost_usd"]


class Delay(Message, frozen=True):
    """Something outside a run that its agents wait for."""

    kind: DelayKind
    message: str
    provider: str | None = None
    until: int | None = None
    """When it is next tried, in milliseconds since the epoch."""
    resets: bool = False
    """Whether the delay is known to end at that time. Otherwise the daemon only probes then."""
    model: str | None = None
    """The `provider/id` that is limited, unless the whole account is."""


class Account(Message, frozen=True):
    """A provider, address and key, or one model under them. Each has limits of its own."""

    provider: str
    address: str
    credential: str
    """The start of the key's digest, which tells two keys apart without revealing them."""
    model: str | None = None
    """A `provider/id`. Rate limits and quotas apply to one model, and a login, an outage and credit to all."""

    @property
    def name(self) -> str:
        """What messages call it: the model if it is one, and else the provider."""
        return self.model or self.provider


class ProviderState(Message, frozen=True):
    """The present load and health of one account, or of a model that is limited."""

    account: Account
    state: Trouble | Literal["ok", "unknown"]
    requests: int
    """How many requests are in flight."""
    waiting: int
    """How many agents wait for it."""
    window: int | None = None
    """The most requests that it is sent at once, if it has asked for fewer."""
    until: int | None = None
    resets: bool = False
    detail: str | None = None
    """The provider's last error message."""


class Providers(Message, frozen=True):
    """The result of `providers`: each account's state, and the machine's ceilings."""

    providers: list[ProviderState]
    agents: int
    max_agents: int
    commands: int
    max_commands: int
    ceilings: dict[str, int]
    """The most agents at once, by provider or model."""
    today_usd: float
    settings_file: str
    daily_cost_usd: float | None = None
    problem: str | None = None
    """An error in the settings file, whose last valid values stay in force, or in its `notify` command."""


class Spending(Message, frozen=True):
    """The tokens and cost of one day, project, model or run."""

    key: str
    """A local day as YYYY-MM-DD, a launch folder, `provider/id`, or a run's ID."""
    spent: Accounting
    unpriced_tokens: int = 0
    """Tokens for which Pi knows no price. The cost leaves them out, but they need not have been free."""
    name: str | None = None
    """For a run, its name."""


class UsageReport(Message, frozen=True):
    """The result of `usage`: spending since a day, in total and by day, project, model and run."""

    since: str
    total: Spending
    days: list[Spending]
    """The latest first. The other lists have the most expensive first."""
    projects: list[Spending]
    models: list[Spending]
    runs: list[Spending]
    daily_cost_usd: float | None = None
