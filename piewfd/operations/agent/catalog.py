"""What the launcher's Pi offers in the launch folder. It is asked once, and only if an answer is needed."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.host import Discovered, Project, Surveyed
from piewfd.operations.agent.host.host import Host, HostLost
from piewfd.operations.agent.host.pool import HostPool

Answer = TypeVar("Answer")

_TRIES = 3


class Catalog:
    def __init__(self, hosts: HostPool, cwd: str, env: Mapping[str, str], trusted: bool | None) -> None:
        self.hosts = hosts
        self.cwd = cwd
        self.env = env
        self._trusted = trusted
        self._discovered: Discovered | None = None
        self._surveys: dict[tuple[str, ...], Surveyed] = {}
        self._asking = anyio.Lock(fast_acquire=True)

    async def discover(self) -> Discovered:
        async with self._asking:
            if self._discovered is None:
                self._discovered = await self._ask(lambda host: host.discover(self.cwd, self._trusted))
            return self._discovered

    async def project(self, extensions: list[str]) -> Project:
        return Project(self.cwd, (await self.discover()).trusted, extensions)

    async def survey(self, extensions: list[str]) -> Surveyed:
        project, key = await self.project(extensions), tuple(extensions)
        async with self._asking:
            if key not in self._surveys:
                self._surveys[key] = await self._ask(lambda host: host.survey(project))
            return self._surveys[key]

    async def _ask(self, question: Callable[[Host], Awaitable[Answer]]) -> Answer:
        for _ in range(_TRIES):
            try:
                async with self.hosts.lease(self.env, self.cwd) as host:
                    return await question(host)
            except HostLost as lost:
                cause = str(lost)
        raise WorkflowError(
            Code.AGENT_FAILED,
            f"Pi could not load this project's extensions. "
            f"Turn the faulty one off with an `extensions` selector in the workflow settings. {cause}",
        )
