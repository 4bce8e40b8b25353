"""Leases the Pi hosts that run the bodies of a run's functions.

A user's function may block or end its process, so it shares a host with no agent and no other run. Such a host loads
the extensions once, so later edits do not reach it.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from piewf_protocol.errors import WorkflowError
from piewf_protocol.host import BUNDLED, LoadRegistry, Project, Registered, RegistrySnapshot, RunInfo
from piewfd.harnesses.pi.catalog import PiCatalog
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.harnesses.pi.host import Host
from piewfd.harnesses.pi.pool import OWNER
from piewfd.harnesses.preparation.resolver import AgentConfigResolver


class LoadedHost(NamedTuple):
    host: Host
    project: Project
    registered: Registered


class FunctionHosts:
    """One run's leases of hosts for functions."""

    def __init__(self, run: RunInfo) -> None:
        self.run = run
        self._own: LoadedHost | None = None
        self._lease = AsyncExitStack()
        self._lock = anyio.Lock(fast_acquire=True)

    async def open(self, resolver: AgentConfigResolver, functions: list[str]) -> None:
        """Start the run's own host now, if it will need one, so that no later edit reaches it."""
        with suppress(WorkflowError, HostLost):  # The first call reports it.
            registered = (await resolver.snapshot()).registered.functions
            if any(each.name in functions and not each.file.startswith(BUNDLED) for each in registered):
                async with self.own(resolver):
                    pass

    async def close(self) -> None:
        await self._lease.aclose()

    @asynccontextmanager
    async def shared(self, resolver: AgentConfigResolver) -> AsyncIterator[LoadedHost]:
        """Lease the agents' host. This is for bundled functions, which only make calls."""
        project, snapshot = await resolver.project(), await resolver.snapshot()
        async with PiCatalog.of(resolver.catalog).host() as host:
            yield LoadedHost(host, project, snapshot.registered)

    @asynccontextmanager
    async def own(self, resolver: AgentConfigResolver) -> AsyncIterator[LoadedHost]:
        """Lease the run's own host, which lasts until the run is inactive or a resume reloads the extensions."""
        owner = (await resolver.project()).pin_id
        assert owner
        async with self._leased(resolver, owner) as host:
            async with self._lock:
                if self._own is None or self._own.host is not host:
                    loaded = await _loaded(host, resolver)
                    await self._lease.aclose()
                    await self._lease.enter_async_context(self._leased(resolver, owner))
                    self._own = loaded
            yield self._own

    @asynccontextmanager
    async def isolated(self, resolver: AgentConfigResolver, process_tag: str) -> AsyncIterator[LoadedHost]:
        """Lease a host for a single call."""
        async with self._leased(resolver, process_tag) as host:
            yield await _loaded(host, resolver)

    def _leased(self, resolver: AgentConfigResolver, owner: str) -> AbstractAsyncContextManager[Host]:
        catalog = PiCatalog.of(resolver.catalog)
        return catalog.hosts.lease({**catalog.env, OWNER: owner}, catalog.cwd)


async def _loaded(host: Host, resolver: AgentConfigResolver) -> LoadedHost:
    """Load the project's extensions, except Pi's built-in ones, which would start every MCP server again."""
    whole = await resolver.project()
    extensions = [each for each in whole.extensions if not each.startswith(BUNDLED)]
    project = replace(whole, extensions=extensions, pin_id=None)
    return LoadedHost(host, project, (await host.ask(LoadRegistry(project), RegistrySnapshot)).registered)
