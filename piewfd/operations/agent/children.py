"""What an agent needs of its run in order to have children. They are operations, so the layer above sees to them."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from piewfd.harnesses.pi.host import Conversation
from piewfd.operations.agent.clock import Clock


class ChildAgents(Protocol):
    """One agent's children."""

    async def resume(self) -> None:
        """Set those going again that a crash or an exhausted budget cut off."""

    def attending(self, conversation: Conversation, clock: Clock) -> AbstractAsyncContextManager[Conversation]:
        """The same conversation, with the calls of the child tools answered and left out."""

    async def come_back(self) -> None:
        """Queue for a slot again, if the agent gave its own up to wait."""

    async def cancel(self) -> None:
        """Cancel all that is unfinished below the agent."""
