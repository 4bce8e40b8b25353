"""What an agent needs of the governor, and the models that it may ask."""

from typing import NamedTuple, Protocol

from piewf_protocol.errors import WorkflowError
from piewf_protocol.governor import Account
from piewf_protocol.host import Refused


class Deferred(Exception):
    """No outcome: the agent leaves its session, queues again, and goes on from there."""


class Route(NamedTuple):
    model: str
    thinking: str
    account: Account
    is_fallback: bool = False

    @property
    def names(self) -> tuple[str, str]:
        """Those that a ceiling may be set on."""
        return self.account.provider.lower(), self.model.lower()


class ModelAccess(Protocol):
    """Its waits raise `Deferred`, or PROVIDER_UNAVAILABLE if they would be too long."""

    @property
    def route(self) -> Route: ...

    async def enter(self) -> None:
        """Wait until a session may be opened on `route`, and make its first request."""

    async def before_turn(self) -> None:
        """Wait until the open session may make its next."""

    def replied(self) -> None: ...

    def between_requests(self) -> None:
        """The agent works by itself for now."""

    async def refused(self, report: Refused, *, paid: bool) -> bool:
        """Tells whether the governor sees to the next try. If not, Pi's own retries apply."""

    def after_failure(self, error: WorkflowError) -> WorkflowError:
        """The error to fail the attempt with, unless waiting or a fallback will mend it."""
