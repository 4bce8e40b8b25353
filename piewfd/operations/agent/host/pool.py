"""The daemon's agent hosts: one for each Pi, project folder and environment that is in use.

A host's life is one cancel scope, and its deadline is the whole policy: none while the host is leased, the idle time
once it is not. The scope is shielded, so that agents that are cancelled along with the pool can still be aborted.
"""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewfd.operations.agent.host.environment import shared_by_shells
from piewfd.operations.agent.host.host import ABORT_SECONDS, Host, HostLost
from piewfd.operations.agent.host.pi import find_pi
from piewfd.operations.agent.host.process import host_mark, started
from piewfd.system.files import claim_folder
from piewfd.system.processes import sweep

IDLE_HOSTS = 3
"""Each holds 120 MB or more."""

OWNER = "PIEWF_HOST_FOR"
"""A lease with this variable shares a host only with those of the same owner. That host ends with the last of them."""


class _Need(NamedTuple):
    """Leases with equal needs share a host."""

    pi: Path
    cwd: str
    env: frozenset[tuple[str, str]]
    inodes: tuple[int, int]
    """A Pi that was reinstalled, or a folder that was made anew, has its old name but needs a new host."""


def _need_of(env: Mapping[str, str], cwd: str) -> _Need:
    """Blocks, for as long as the slowest file system on PATH takes."""
    shared = shared_by_shells(env)
    pi = find_pi(shared, cwd)
    try:
        return _Need(pi, cwd, frozenset(shared.items()), (pi.stat().st_ino, Path(cwd).stat().st_ino))
    except OSError as error:
        raise WorkflowError(
            Code.CONFIG_ERROR, f"Agents cannot work in {cwd}: {error.strerror}. Restore it, or launch elsewhere."
        ) from error


class _Berth:
    """The place of a host, from before it has started until it is gone."""

    def __init__(self, *, is_owned: bool) -> None:
        self.is_owned = is_owned
        self.life = anyio.CancelScope(shield=True)
        self.leases = 0
        self.retiring = False
        self.settled = anyio.Event()
        self.host: Host | None = None
        self.failure: Failure | None = None

    @property
    def usable(self) -> bool:
        if self.retiring or self.life.cancel_called:
            return False
        return self.host.usable if self.host else not self.settled.is_set()

    async def ready(self) -> Host:
        if not self.settled.is_set():
            await self.settled.wait()
        if self.failure:
            raise WorkflowError.of(self.failure)
        if not self.host:
            raise HostLost("The Pi that hosts agents was shut down as it started.")
        return self.host

    def retire(self) -> None:
        """End as soon as the last lease does, and do not wait for longer than an abort can take."""
        self.retiring = True
        self.life.deadline = anyio.current_time() + (ABORT_SECONDS if self.leases else 0)


class HostPool:
    def __init__(self, tasks: TaskGroup, folder: Path, idle_seconds: float = 300) -> None:
        """Hosts end when `tasks` is cancelled. `folder` is for their sockets: private, and with a short path."""
        self._tasks = tasks
        self._folder = folder
        self._idle_seconds = idle_seconds
        self._berths: dict[_Need, _Berth] = {}

    async def end_leftovers(self) -> None:
        """A killed daemon's host may be stuck, or slow to go, and must not write to a session that goes on here."""
        await sweep(host_mark(self._folder).__eq__)

    @asynccontextmanager
    async def lease(self, env: Mapping[str, str], cwd: str) -> AsyncIterator[Host]:
        berth = self._berth_for(await anyio.to_thread.run_sync(_need_of, env, cwd, abandon_on_cancel=True))
        berth.leases += 1
        berth.life.deadline = math.inf
        try:
            yield await berth.ready()
        finally:
            berth.leases -= 1
            if not berth.leases:
                self._rest(berth)

    def _berth_for(self, need: _Need) -> _Berth:
        """Never waits, so leases that come at once share one start."""
        berth = self._berths.get(need)
        if not berth or not berth.usable:
            berth = _Berth(is_owned=OWNER in dict(need.env))
            self._tasks.start_soon(self._keep, need, berth, name="agent host")
            self._berths[need] = berth
        return berth

    def _rest(self, berth: _Berth) -> None:
        berth.retiring |= berth.is_owned
        berth.life.deadline = anyio.current_time() + (0 if berth.retiring else self._idle_seconds)
        idle = [other for other in self._berths.values() if other.usable and not other.leases]
        for surplus in sorted(idle, key=lambda other: other.life.deadline)[:-IDLE_HOSTS]:
            surplus.retire()

    async def _keep(self, need: _Need, berth: _Berth) -> None:
        async def retire_on_cancellation() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                berth.retire()

        try:
            async with anyio.create_task_group() as watch:
                watch.start_soon(retire_on_cancellation)
                with berth.life:
                    await self._run(need, berth)
                watch.cancel_scope.cancel()
        finally:
            berth.settled.set()
            if self._berths.get(need) is berth:
                del self._berths[need]

    async def _run(self, need: _Need, berth: _Berth) -> None:
        try:
            await anyio.to_thread.run_sync(claim_folder, self._folder)  # a logout removes it
            async with started(need.pi, dict(need.env), need.cwd, self._folder) as (process, channel):
                berth.host = Host(process, channel)
                berth.settled.set()
                await berth.host.serve()
        except* WorkflowError as refusals:
            refusal = refusals.exceptions[0]
            assert isinstance(refusal, WorkflowError)
            berth.failure = refusal.failure
        except* (OSError, ValueError) as errors:  # no place for its socket, or an environment that no process can have
            berth.failure = Failure(
                Code.PI_UNAVAILABLE, f"Could not start {need.pi} as an agent host: {errors.exceptions[0]}"
            )
