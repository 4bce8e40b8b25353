"""What an agent needs of its run in order to have children. They are operations, so the layer above sees to them."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Protocol

from piewf_protocol.host import SPAWN_TOOL
from piewfd.harnesses.pi.host import Conversation
from piewfd.operations.agent.clock import Clock
from piewfd.operations.remote.wire import not_remote


class ChildAgents(Protocol):
    """One agent's children."""

    def check_tools(self, tools: Iterable[str]) -> None:
        """Refuse the tools for children, if the agent can have none."""

    async def resume(self) -> None:
        """Set those going again that a crash or an exhausted budget cut off."""

    def attending(self, conversation: Conversation, clock: Clock) -> AbstractAsyncContextManager[Conversation]:
        """The same conversation, with the calls of the child tools answered and left out."""

    async def come_back(self) -> None:
        """Queue for a slot again, if the agent gave its own up to wait."""

    async def cancel(self) -> None:
        """Cancel all that is unfinished below the agent."""


class NoChildren:
    """Stands in on a remote worker, where an agent cannot start children."""

    def check_tools(self, tools: Iterable[str]) -> None:
        refuse_children(tools)

    async def resume(self) -> None:
        pass

    def attending(self, conversation: Conversation, clock: Clock) -> AbstractAsyncContextManager[Conversation]:
        return nullcontext(conversation)

    async def come_back(self) -> None:
        pass

    async def cancel(self) -> None:
        pass


def refuse_children(tools: Iterable[str]) -> None:
    """Refuse the tool that starts children, for an agent that is to run on a remote worker."""
    if SPAWN_TOOL in tools:
        raise not_remote(f"Starting child agents, with the tool `{SPAWN_TOOL}`,", "Start them from the script")
