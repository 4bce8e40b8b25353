"""The hosts in which a run's functions' bodies run.

A user's body may block its process, or end it, so it shares one with no agent and with no other run. Such a host reads
the extensions once, and so keeps them as they were when it started.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from piewf_protocol.errors import WorkflowError
from piewf_protocol.host import BUNDLED, Project, Registered, RunFacts
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.harnesses.pi.host import Host
from piewfd.harnesses.pi.pool import OWNER, HostPool
from piewfd.harnesses.preparation.resolver import AgentConfigResolver


class LoadedHost(NamedTuple):
    host: Host
    project: Project
    registered: Registered


class FunctionHosts:
    def __init__(self, hosts: HostPool, run: RunFacts) -> None:
        self.run = run
        self._hosts = hosts
        self._own: LoadedHost | None = None
        self._lease = AsyncExitStack()
        self._changing = anyio.Lock(fast_acquire=True)

    async def open(self, resolver: AgentConfigResolver, functions: list[str]) -> None:
        """Start the run's own host now, if it will need one, so that no later edit reaches it."""
        with suppress(WorkflowError, HostLost):  # a call will report it
            registered = (await resolver.survey()).registered.functions
            if any(each.name in functions and not each.file.startswith(BUNDLED) for each in registered):
                async with self.own(resolver):
                    pass

    async def close(self) -> None:
        await self._lease.aclose()

    @asynccontextmanager
    async def shared(self, resolver: AgentConfigResolver) -> AsyncIterator[LoadedHost]:
        """The agents' host, for a bundled function, which does nothing but ask for operations."""
        project, survey = await resolver.project(), await resolver.survey()
        async with resolver.catalog.host() as host:
            yield LoadedHost(host, project, survey.registered)

    @asynccontextmanager
    async def own(self, resolver: AgentConfigResolver) -> AsyncIterator[LoadedHost]:
        """The run's. It lasts until the run rests, or a resume has brought another reading of the extensions."""
        owner = (await resolver.project()).keeper
        assert owner
        async with self._leased(resolver, owner) as host:
            async with self._changing:
                if self._own is None or self._own.host is not host:
                    loaded = await _loaded(host, resolver)
                    await self._lease.aclose()
                    await self._lease.enter_async_context(self._leased(resolver, owner))
                    self._own = loaded
            yield self._own

    @asynccontextmanager
    async def apart(self, resolver: AgentConfigResolver, mark: str) -> AsyncIterator[LoadedHost]:
        """One for a single call."""
        async with self._leased(resolver, mark) as host:
            yield await _loaded(host, resolver)

    def _leased(self, resolver: AgentConfigResolver, owner: str) -> AbstractAsyncContextManager[Host]:
        return self._hosts.lease({**resolver.catalog.env, OWNER: owner}, resolver.catalog.cwd)


async def _loaded(host: Host, resolver: AgentConfigResolver) -> LoadedHost:
    """Without Pi's built-in extensions, which serve only agents, and would start every MCP server again."""
    whole = await resolver.project()
    extensions = [each for each in whole.extensions if not each.startswith(BUNDLED)]
    project = replace(whole, extensions=extensions, keeper=None)
    return LoadedHost(host, project, (await host.survey(project)).registered)
