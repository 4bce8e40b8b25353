"""The models that an agent may use, and the interface through which the governor admits its requests."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from piewf_protocol.agents import PromptPrefix, Refused
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import AgentPrepared
from piewf_protocol.governor import Account
from piewfd.harnesses.options import AgentOptions
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.settings import models


class Deferred(Exception):
    """The agent must close its session and queue again, to resume later. The operation stays pending."""


class Route(NamedTuple):
    """A model, and the provider account that its requests use."""

    model: str
    thinking: str
    account: Account
    is_fallback: bool = False
    shares_account: bool = False
    """Whether it is a fallback for a model of the same account."""

    @property
    def scopes(self) -> tuple[Account, Account]:
        """The whole account and its one model, each of which has limits."""
        return self.account, replace(self.account, model=self.model)

    @property
    def names(self) -> tuple[str, str]:
        """The provider's and the model's names, on which the settings can put a ceiling."""
        return self.account.provider.lower(), self.model.lower()


class ModelAccess(Protocol):
    """Admits one agent's model requests. Its waits raise `Deferred`, or PROVIDER_UNAVAILABLE if they are too long."""

    @property
    def route(self) -> Route: ...

    async def enter(self) -> None:
        """Wait until a session may be opened on `route` and make its first request."""

    async def before_turn(self, prefixes: Sequence[PromptPrefix]) -> None:
        """Wait until the open session may make its next request, and no other is writing its prefix to the cache."""

    def responding(self) -> None:
        """Record that the response has begun, so that others can read its prompt from the cache."""

    def replied(self) -> None:
        """Record that a request has succeeded."""

    def between_requests(self) -> None:
        """Record that the agent has no request in flight, as while it runs tools."""

    async def refused(self, report: Refused, *, paid: bool) -> bool:
        """Record a failed request. Return True if the governor schedules the retry, and False if the harness does."""

    def after_failure(self, error: WorkflowError) -> WorkflowError:
        """Return the error to fail the attempt with, or raise `Deferred` if a wait or a fallback can help."""


async def routes_of(prepared: AgentPrepared, options: AgentOptions, resolver: AgentConfigResolver) -> tuple[Route, ...]:
    """Return the routes of an agent's model and its fallbacks. These are not logged, so a resume can add some."""
    fallbacks = options.fallbacks
    if fallbacks is None:
        fallbacks = models.fallbacks_of([prepared.named, prepared.model], resolver.settings)
    chain = {prepared.model: prepared.thinking}
    for reference in fallbacks:
        chain.setdefault(*await resolver.fallback(reference, prepared.thinking))
    routes: list[Route] = []
    for model, thinking in chain.items():
        account = await resolver.catalog.account(await resolver.project(), model)
        is_shared = any(each.account == account for each in routes)
        routes.append(Route(model, thinking, account, bool(routes), is_shared))
    return tuple(routes)
