"""What the launcher's Pi offers in the launch folder. Each answer is fetched on first use, and cached."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

import anyio
import msgspec
from anyio.lowlevel import checkpoint

from piewf_protocol import host as wire
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.governor import Account
from piewf_protocol.locations import Environment
from piewfd.harnesses.catalog import Catalog, Response
from piewfd.harnesses.harness import PauseTimeout
from piewfd.harnesses.pi.exchange import HostBlocked, HostLost, Requester
from piewfd.harnesses.pi.host import Host
from piewfd.harnesses.pi.pool import OWNER, HostPool

Result = TypeVar("Result")

_TRIES = 3


class PiCatalog(Catalog):
    """Asks a Pi host about one launch folder, and leases hosts that have the run's extensions pinned."""

    def __init__(
        self, hosts: HostPool, cwd: str, env: Environment, trusted: bool | None, extensions: Sequence[str]
    ) -> None:
        self.hosts, self.cwd, self.env = hosts, cwd, env
        self.pin: wire.Pin | None = None
        self._discover = wire.Discover(cwd, trusted, list(extensions))
        self._discovered: wire.Discovered | None = None
        self._snapshots: dict[tuple[str, ...], wire.RegistrySnapshot] = {}
        self._accounts: dict[str, Account] = {}
        self._lock = anyio.Lock(fast_acquire=True)
        self._run: wire.RunInfo | None = None
        self._pins = AsyncExitStack()
        self._has_functions = False
        self._pinned_hosts: set[Host] = set()
        self._kept_host: Host | None = None

    @staticmethod
    def of(catalog: Catalog) -> "PiCatalog":
        """Narrow the type of a catalog that lists functions or actions, which only Pi's extensions can register."""
        assert isinstance(catalog, PiCatalog)
        return catalog

    async def discover(self) -> wire.Discovered:
        async with self._lock:
            if self._discovered is None:
                self._discovered = await self.ask(self._discover, wire.Discovered)
            return self._discovered

    async def snapshot(self, extensions: list[str]) -> wire.RegistrySnapshot:
        project, key = await self._project(extensions), tuple(extensions)
        async with self._lock:
            if key not in self._snapshots:
                self._snapshots[key] = await self.ask(wire.LoadRegistry(project), wire.RegistrySnapshot)
                self.is_loaded = True
            return self._snapshots[key]

    async def account(self, project: wire.Project, model: str) -> Account:
        async with self._lock:
            if model not in self._accounts:
                done = await self.ask(wire.GetAccount(project, model), wire.Done)
                self._accounts[model] = msgspec.convert(done.value, Account)
            return self._accounts[model]

    async def project(self, extensions: list[str]) -> wire.Project:
        if self._run and not self.pin and await self._needs_pin(extensions):
            project = msgspec.structs.replace(await super().project(extensions), pin_id=uuid.uuid4().hex)
            self.pin = self.pin or wire.Pin(project, self._run)
            await self._on_a_host(lambda _: checkpoint())  # Leasing a host sends it the pin.
        return await self._project(extensions)

    def pin_for(self, run: wire.RunInfo, until: AsyncExitStack, *, has_functions: bool) -> None:
        self._run, self._pins, self._has_functions = run, until, has_functions

    async def ask(self, request: wire.OpeningRequest, kind: type[Response]) -> Response:
        return await self._on_a_host(lambda host: host.ask(request, kind, self.requester("the preparation")))

    def requester(self, work: str, pause_timeout: PauseTimeout | None = None) -> Requester:
        """Name a piece of the run's work, or of its launch, for when it blocks a host or is held up in one."""
        if not (run := self._run):
            return Requester(f"{work} of a launch in {self.cwd}")
        return Requester(f"{work} of the run {run.run_id[:8]} ({run.name})", run.run_id, pause_timeout)

    @asynccontextmanager
    async def host(self, env: Environment | None = None) -> AsyncIterator[Host]:
        """Lease a host. If the run has a pin, the host gets it, and one shared host stays leased while it lasts."""
        env = env or self.env
        async with self.hosts.lease(env, self.cwd) as host:
            if self.pin and host not in self._pinned_hosts:
                self._pinned_hosts.add(host)
                await self._pins.enter_async_context(host.exchange(self.pin))
            if self.pin and OWNER not in env and not (self._kept_host and self._kept_host.usable):
                self._kept_host = host
                self._pins.enter_context(self.hosts.keep(host))
            yield host

    async def _needs_pin(self, extensions: list[str]) -> bool:
        """Tell whether the run uses code that can change. Others get no pin, since one keeps a host running."""
        registered = (await self.snapshot(extensions)).registered
        return self._has_functions or registered.custom or any(not each.startswith(wire.BUNDLED) for each in extensions)

    async def _project(self, extensions: list[str]) -> wire.Project:
        project = await super().project(extensions)
        return msgspec.structs.replace(project, pin_id=self.pin.project.pin_id) if self.pin else project

    async def _on_a_host(self, work: Callable[[Host], Awaitable[Result]]) -> Result:
        """Do the work on a leased host, and repeat it on another if that one is lost."""
        crashes = 0
        while crashes < _TRIES:
            try:
                async with self.host() as host:
                    return await work(host)
            except HostLost as lost:
                cause, crashes = str(lost), crashes + (not isinstance(lost, HostBlocked))
        raise WorkflowError(
            Code.AGENT_FAILED,
            f"Pi could not load this project's extensions. "
            f"Turn the faulty one off in `pi config`, or with an `extensions` selector in the settings. {cause}",
        )
