"""The interface through which an agent manages its children. They are operations, so the engine implements it."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext

from piewf_protocol.agents import SPAWN_TOOL
from piewfd.harnesses.harness import AgentSession
from piewfd.operations.agent.timeout import PausableTimeout
from piewfd.operations.remote.wire import not_remote


class ChildAgents:
    """One agent's children. The defaults are those of a remote worker, where an agent cannot start any."""

    def check_tools(self, tools: Iterable[str]) -> None:
        """Refuse the tools for children, if the agent can have none."""
        refuse_children(tools)

    async def resume(self) -> None:
        """Restart the children that a crash or an exhausted budget interrupted."""

    def serving(self, session: AgentSession, time_limit: PausableTimeout) -> AbstractAsyncContextManager[AgentSession]:
        """Wrap a session so that its requests about children are answered, and its other events pass through."""
        return nullcontext(session)

    async def reacquire_slot(self) -> None:
        """Queue for a slot again, if the agent gave its own up to wait."""

    async def cancel(self) -> None:
        """Cancel the agent's unfinished descendants."""


def refuse_children(tools: Iterable[str]) -> None:
    """Refuse the tool that starts children, for an agent that is to run on a remote worker."""
    if SPAWN_TOOL in tools:
        raise not_remote(f"Starting child agents, with the tool `{SPAWN_TOOL}`,", "Start them from the script")
