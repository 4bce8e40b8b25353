"""The pool of Pi hosts, with one for each combination of Pi program, folder and environment that is in use.

While that host is blocked, work goes to a further one. The oldest that can take work always gets it, so the others fall
idle and end, unless a run keeps one for its pin.

Each host runs in one cancel scope, which has no deadline while the host is leased, and the idle time otherwise. The
scope is shielded, so that agents that are cancelled along with the pool can still be aborted.
"""

import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewfd.harnesses.pi.exchange import HostBlocked, HostLost
from piewfd.harnesses.pi.executable import find_pi
from piewfd.harnesses.pi.host import ABORT_SECONDS, Host
from piewfd.harnesses.pi.process import KilledAtStart, host_tag, shared_by_shells, started
from piewfd.model.operation import Holdup
from piewfd.system.files import make_private_folder
from piewfd.system.processes import sweep

IDLE_HOSTS = 3  # Each takes 120 MB or more.

OWNER = "PIEWF_HOST_FOR"
"""Leases with this variable share a host only if its values are equal. That host ends with its last lease."""

_STARTS = 4
_CRASHES_TO_ISOLATE = 2
_CRASHES_TO_FAIL = 4
_HEALTHY_SECONDS = 120  # A crash after this long is not part of a loop.


class _HostKey(NamedTuple):
    """Leases with equal keys share a host."""

    pi: Path
    cwd: str
    env: frozenset[tuple[str, str]]
    inodes: tuple[int, int]
    """A reinstalled Pi or a recreated folder has the same path, but needs a new host."""


def _key_of(env: Mapping[str, str], cwd: str) -> _HostKey:
    """Find Pi and build the key. This can block on any file system on PATH."""
    shared = shared_by_shells(env)
    pi = find_pi(shared, cwd)
    try:
        return _HostKey(pi, cwd, frozenset(shared.items()), (pi.stat().st_ino, Path(cwd).stat().st_ino))
    except OSError as error:
        raise WorkflowError(
            Code.CONFIG_ERROR, f"Agents cannot work in {cwd}: {error.strerror}. Restore it, or launch elsewhere."
        ) from error


class _PooledHost:
    """A host's entry in the pool, from before it starts until it is gone."""

    def __init__(self, key: _HostKey) -> None:
        self.key = key
        self.is_owned = OWNER in dict(key.env)
        self.scope = anyio.CancelScope(shield=True)
        self.leases = 0
        self.retiring = False
        self.start_finished = anyio.Event()
        self.host: Host | None = None
        self.failure: Failure | None = None

    @property
    def usable(self) -> bool:
        if self.retiring or self.scope.cancel_called:
            return False
        return self.host.usable if self.host else not self.start_finished.is_set()

    async def ready(self) -> Host:
        if not self.start_finished.is_set():
            await self.start_finished.wait()
        if self.failure:
            raise WorkflowError.of(self.failure)
        if not self.host:
            raise HostLost("The Pi that hosts agents was shut down as it started.")
        return self.host

    def retire(self) -> None:
        """End the host when its last lease ends, or at the latest after the time that an abort can take."""
        self.retiring = True
        self.scope.deadline = anyio.current_time() + (ABORT_SECONDS if self.leases else 0)


class HostPool:
    """Starts hosts on demand, and ends them when they are idle or `tasks` is cancelled."""

    def __init__(self, tasks: TaskGroup, folder: Path, idle_seconds: float = 300, host_cwd: str | None = None) -> None:
        """`folder` holds the sockets, so it must be private and short. With `host_cwd`, all projects share hosts."""
        self._tasks, self._folder, self._idle_seconds, self._host_cwd = tasks, folder, idle_seconds, host_cwd
        self._pooled: list[_PooledHost] = []

    async def end_leftovers(self) -> None:
        """End the hosts of a killed daemon, which may be stuck or slow to exit."""
        await sweep(host_tag(self._folder).__eq__)

    def holdups(self, run_id: str) -> list[Holdup]:
        return [holdup for each in self._pooled if each.host for holdup in each.host.holdups(run_id)]

    @asynccontextmanager
    async def lease(self, env: Mapping[str, str], cwd: str) -> AsyncIterator[Host]:
        """Use a host during the block, and start one if there is none for this environment and folder."""
        key = await anyio.to_thread.run_sync(_key_of, env, self._host_cwd or cwd, abandon_on_cancel=True)
        with self._leased(pooled := self._pooled_for(key)):
            yield await pooled.ready()

    def keep(self, host: Host) -> AbstractContextManager[None]:
        """Hold a further lease on a host that is leased."""
        return next((self._leased(each) for each in self._pooled if each.host is host), nullcontext())

    @contextmanager
    def _leased(self, pooled: _PooledHost) -> Iterator[None]:
        pooled.leases += 1
        pooled.scope.deadline = math.inf
        try:
            yield
        finally:
            pooled.leases -= 1
            if not pooled.leases:
                self._release(pooled)

    def _pooled_for(self, key: _HostKey) -> _PooledHost:
        """Find or start the host for a key. This never waits, so simultaneous leases share one start."""
        for pooled in self._pooled:
            if pooled.key == key and pooled.usable and not (pooled.host and pooled.host.is_blocked):
                return pooled
        pooled = _PooledHost(key)
        self._tasks.start_soon(self._supervise, pooled, name="agent host")
        self._pooled.append(pooled)
        return pooled

    def _release(self, pooled: _PooledHost) -> None:
        pooled.retiring |= pooled.is_owned
        pooled.scope.deadline = anyio.current_time() + (0 if pooled.retiring else self._idle_seconds)
        idle = [other for other in self._pooled if other.usable and not other.leases]
        for surplus in sorted(idle, key=lambda other: other.scope.deadline)[:-IDLE_HOSTS]:
            surplus.retire()

    async def _supervise(self, pooled: _PooledHost) -> None:
        async def retire_on_cancellation() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                pooled.retire()

        try:
            async with anyio.create_task_group() as watch:
                watch.start_soon(retire_on_cancellation)
                with pooled.scope:
                    for _ in range(_STARTS):
                        if not isinstance(error := await self._run(pooled), KilledAtStart):
                            break
                    pooled.failure = error.failure if error else None
                watch.cancel_scope.cancel()
        finally:
            pooled.start_finished.set()
            self._pooled.remove(pooled)

    async def _run(self, pooled: _PooledHost) -> WorkflowError | None:
        """Start a host and serve it until it ends. Return the error if it could not start."""
        key, error = pooled.key, None
        try:
            await anyio.to_thread.run_sync(make_private_folder, self._folder)  # A logout removes it.
            async with started(key.pi, dict(key.env), key.cwd, self._folder) as (process, channel, status):
                pooled.host = Host(process, channel, status, is_shared=not pooled.is_owned)
                pooled.start_finished.set()
                await pooled.host.serve()
        except* WorkflowError as failures:
            assert isinstance(failures.exceptions[0], WorkflowError)
            error = failures.exceptions[0]
        except* (OSError, ValueError) as errors:  # The socket cannot be made, or the environment is invalid.
            error = WorkflowError(
                Code.PI_UNAVAILABLE, f"Could not start {key.pi} as an agent host: {errors.exceptions[0]}"
            )
        return error


class CrashCounter:
    """Counts the crashes in a row under one piece of work, to tell their cause from work that shared its host."""

    def __init__(self, in_a_row: int = 0) -> None:
        self.in_a_row = in_a_row
        self.begin()

    @property
    def is_exhausted(self) -> bool:
        return self.in_a_row >= _CRASHES_TO_FAIL

    @property
    def needs_isolation(self) -> bool:
        """Whether the next try should get a host of its own."""
        return self.in_a_row >= _CRASHES_TO_ISOLATE

    def begin(self) -> None:
        """Note the time at which a try begins."""
        self._began = anyio.current_time()

    def record(self, loss: HostLost, *, made_progress: bool = False) -> None:
        """Count a crash, unless other work caused it. The count restarts if the try made progress or lasted long."""
        if not isinstance(loss, HostBlocked):
            was_healthy = made_progress or anyio.current_time() - self._began > _HEALTHY_SECONDS
            self.in_a_row = 1 if was_healthy else self.in_a_row + 1
        if loss.is_cut_off:  # A tool that blocks is likely to be called again.
            self.in_a_row = max(self.in_a_row, _CRASHES_TO_ISOLATE)
