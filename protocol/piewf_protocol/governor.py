"""What all runs share: providers' limits, the machine's ceilings and the day's spend."""

from typing import Literal

from piewf_protocol.base import Message
from piewf_protocol.usage import Accounting

Trouble = Literal["rate_limit", "unreachable", "quota", "login"]
"""Why a provider is waited for, from the lightest to the gravest."""

RefusalCause = Trouble | Literal["cut_off", "fault", "request"]
"""Or a connection was lost in mid-reply; the provider had a passing fault; or this one request is to blame."""

DelayKind = Trouble | Literal["daily_cost_usd"]


class Delay(Message, frozen=True):
    """Something outside a run that its agents wait for."""

    kind: DelayKind
    message: str
    provider: str | None = None
    until: int | None = None
    """When it is next tried, in milliseconds since the epoch."""
    resets: bool = False
    """Whether that time is known to end it, rather than being that of a probe."""


class Account(Message, frozen=True):
    """What a provider's limits apply to."""

    provider: str
    address: str
    credential: str
    """The start of a digest, which tells two keys apart and gives neither away."""
    model: str | None = None
    """Set for a fallback on the same account as the model before it, since it may have limits of its own."""


class ProviderState(Message, frozen=True):
    account: Account
    state: Trouble | Literal["ok", "unknown"]
    requests: int
    """In flight."""
    waiting: int
    """Agents."""
    window: int | None = None
    """The most requests that it is sent at once, if it has asked for fewer."""
    until: int | None = None
    resets: bool = False
    detail: str | None = None
    """Its own last words."""


class Providers(Message, frozen=True):
    providers: list[ProviderState]
    agents: int
    max_agents: int
    commands: int
    max_commands: int
    ceilings: dict[str, int]
    """On the agents of a provider or a model."""
    today_usd: float
    settings_file: str
    daily_cost_usd: float | None = None
    problem: str | None = None
    """What is wrong with that file, whose last good values stay in force; or with its `notify` command."""


class Spending(Message, frozen=True):
    key: str
    """A local day as YYYY-MM-DD, a launch folder, `provider/id`, or a run's ID."""
    spent: Accounting
    unpriced_tokens: int = 0
    """Those for which Pi knows no price. They are not in the cost, and need not have been free."""
    name: str | None = None
    """A run's."""


class UsageReport(Message, frozen=True):
    since: str
    total: Spending
    days: list[Spending]
    """The latest first. The others have the dearest first."""
    projects: list[Spending]
    models: list[Spending]
    runs: list[Spending]
    daily_cost_usd: float | None = None
