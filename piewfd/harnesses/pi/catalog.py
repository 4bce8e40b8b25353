"""What the launcher's Pi offers in the launch folder. It is asked once, and only if an answer is needed."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

import anyio
import msgspec
from anyio.lowlevel import checkpoint

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.governor import Account
from piewf_protocol.host import Discover, Discovered, Done, Identify, Keep, Opening, Project, RunFacts, Survey, Surveyed
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.harnesses.pi.host import Answer, Host
from piewfd.harnesses.pi.pool import HostPool

Result = TypeVar("Result")

_TRIES = 3


class Catalog:
    def __init__(
        self, hosts: HostPool, cwd: str, env: Mapping[str, str], trusted: bool | None, brought: Sequence[str] = ()
    ) -> None:
        """`brought` is a caller's own `extensions`."""
        self.cwd = cwd
        self.env = env
        self._hosts = hosts
        self._trusted = trusted
        self._brought = list(brought)
        self._discovered: Discovered | None = None
        self._surveys: dict[tuple[str, ...], Surveyed] = {}
        self._accounts: dict[str, Account] = {}
        self._asking = anyio.Lock(fast_acquire=True)
        self._kept_for: tuple[RunFacts, AsyncExitStack] | None = None
        self._has_functions = False
        self._kept: Project | None = None
        self._keepers: set[Host] = set()

    async def discover(self) -> Discovered:
        async with self._asking:
            if self._discovered is None:
                self._discovered = await self.ask(Discover(self.cwd, self._trusted, self._brought), Discovered)
            return self._discovered

    @property
    def is_read(self) -> bool:
        return bool(self._surveys)

    def keep(self, run: RunFacts, until: AsyncExitStack, *, has_functions: bool) -> None:
        """Have hosts serve the run from one reading of its extensions, however they change before the stack closes."""
        self._kept_for, self._has_functions = (run, until), has_functions

    async def project(self, extensions: list[str]) -> Project:
        """The one that serves the run, which must always be given the same extensions."""
        if self._kept_for and not self._kept and await self._is_worth_keeping(extensions):
            found = await self.discover()
            self._kept = self._kept or Project(self.cwd, found.trusted, extensions, uuid.uuid4().hex, found.unasked)
            await self._try(lambda _: checkpoint())
        return await self._project(extensions)

    async def survey(self, extensions: list[str]) -> Surveyed:
        project, key = await self._project(extensions), tuple(extensions)
        async with self._asking:
            if key not in self._surveys:
                self._surveys[key] = await self.ask(Survey(project), Surveyed)
            return self._surveys[key]

    async def account(self, project: Project, model: str) -> Account:
        async with self._asking:
            if model not in self._accounts:
                self._accounts[model] = msgspec.convert((await self.ask(Identify(project, model), Done)).value, Account)
            return self._accounts[model]

    @asynccontextmanager
    async def host(self, env: Mapping[str, str] | None = None) -> AsyncIterator[Host]:
        async with self._hosts.lease(env or self.env, self.cwd) as host:
            if self._kept and self._kept_for and host not in self._keepers:
                run, until = self._kept_for
                self._keepers.add(host)
                await until.enter_async_context(host.exchange(Keep(self._kept, run)))
                await until.enter_async_context(self._hosts.lease(env or self.env, self.cwd))
            yield host

    async def ask(self, order: Opening, kind: type[Answer]) -> Answer:
        """For an order that does no harm if it is carried out twice."""
        return await self._try(lambda host: host.ask(order, kind))

    async def _is_worth_keeping(self, extensions: list[str]) -> bool:
        """To keep a reading holds a host for as long as the run lives."""
        registered = (await self.survey(extensions)).registered
        return self._has_functions or registered.custom or any(not each.startswith("builtin:") for each in extensions)

    async def _project(self, extensions: list[str]) -> Project:
        found = await self.discover()
        return Project(self.cwd, found.trusted, extensions, self._kept.keeper if self._kept else None, found.unasked)

    async def _try(self, request: Callable[[Host], Awaitable[Result]]) -> Result:
        for _ in range(_TRIES):
            try:
                async with self.host() as host:
                    return await request(host)
            except HostLost as lost:
                cause = str(lost)
        raise WorkflowError(
            Code.AGENT_FAILED,
            f"Pi could not load this project's extensions. "
            f"Turn the faulty one off in `pi config`, or with an `extensions` selector in the settings. {cause}",
        )
