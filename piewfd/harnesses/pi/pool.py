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
from piewfd.harnesses.pi.environment import shared_by_shells
from piewfd.harnesses.pi.exchange import HostLost
from piewfd.harnesses.pi.host import ABORT_SECONDS, Host
from piewfd.harnesses.pi.pi import find_pi
from piewfd.harnesses.pi.process import KilledAtStart, host_mark, started
from piewfd.system.files import claim_folder
from piewfd.system.processes import sweep

IDLE_HOSTS = 3
"""Each holds 120 MB or more."""

OWNER = "PIEWF_HOST_FOR"
"""A lease with this variable shares a host only with those of the same owner. That host ends with the last of them."""

_STARTS = 4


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


class _PooledHost:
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
        self._pooled: dict[_Need, _PooledHost] = {}

    async def end_leftovers(self) -> None:
        """A killed daemon's host may be stuck, or slow to go, and must not write to a session that goes on here."""
        await sweep(host_mark(self._folder).__eq__)

    @asynccontextmanager
    async def lease(self, env: Mapping[str, str], cwd: str) -> AsyncIterator[Host]:
        pooled = self._pooled_for(await anyio.to_thread.run_sync(_need_of, env, cwd, abandon_on_cancel=True))
        pooled.leases += 1
        pooled.life.deadline = math.inf
        try:
            yield await pooled.ready()
        finally:
            pooled.leases -= 1
            if not pooled.leases:
                self._rest(pooled)

    def _pooled_for(self, need: _Need) -> _PooledHost:
        """Never waits, so leases that come at once share one start."""
        pooled = self._pooled.get(need)
        if not pooled or not pooled.usable:
            pooled = _PooledHost(is_owned=OWNER in dict(need.env))
            self._tasks.start_soon(self._keep, need, pooled, name="agent host")
            self._pooled[need] = pooled
        return pooled

    def _rest(self, pooled: _PooledHost) -> None:
        pooled.retiring |= pooled.is_owned
        pooled.life.deadline = anyio.current_time() + (0 if pooled.retiring else self._idle_seconds)
        idle = [other for other in self._pooled.values() if other.usable and not other.leases]
        for surplus in sorted(idle, key=lambda other: other.life.deadline)[:-IDLE_HOSTS]:
            surplus.retire()

    async def _keep(self, need: _Need, pooled: _PooledHost) -> None:
        async def retire_on_cancellation() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                pooled.retire()

        try:
            async with anyio.create_task_group() as watch:
                watch.start_soon(retire_on_cancellation)
                with pooled.life:
                    for _ in range(_STARTS):
                        if not isinstance(refusal := await self._run(need, pooled), KilledAtStart):
                            break
                    pooled.failure = refusal.failure if refusal else None
                watch.cancel_scope.cancel()
        finally:
            pooled.settled.set()
            if self._pooled.get(need) is pooled:
                del self._pooled[need]

    async def _run(self, need: _Need, pooled: _PooledHost) -> WorkflowError | None:
        """Gives the reason, if no host could be had."""
        refusal = None
        try:
            await anyio.to_thread.run_sync(claim_folder, self._folder)  # a logout removes it
            async with started(need.pi, dict(need.env), need.cwd, self._folder) as (process, channel):
                pooled.host = Host(process, channel)
                pooled.settled.set()
                await pooled.host.serve()
        except* WorkflowError as refusals:
            assert isinstance(refusals.exceptions[0], WorkflowError)
            refusal = refusals.exceptions[0]
        except* (OSError, ValueError) as errors:  # no place for its socket, or an environment that no process can have
            refusal = WorkflowError(
                Code.PI_UNAVAILABLE, f"Could not start {need.pi} as an agent host: {errors.exceptions[0]}"
            )
        return refusal
