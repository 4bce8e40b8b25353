"""Follows one logged dispatch to its end. It keeps nothing that a new daemon could not find again.

Temporal says whether a worker is still at it. What the worker has done is read from git, which Temporal may forget.
To be cancelled is to stop looking, and no more: only `abandon` and the run's own limits call a worker off.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, TypeVar

import anyio

from piewf_protocol.commands import option
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import (
    BlockedReason,
    OperationCompleted,
    OperationFailed,
    RemoteBlocked,
    RemoteReturned,
    RemoteTaken,
)
from piewfd.model.operation import Operation
from piewfd.operations.job import Job, OverBudget, Site
from piewfd.operations.remote.cluster import Cluster
from piewfd.operations.remote.refs import AttemptRefs, complaint
from piewfd.operations.remote.relay import relay_batches, relay_heartbeat
from piewfd.operations.remote.status import ActivityStatus, Unreachable
from piewfd.operations.remote.wire import ActivityInput, ProgressBatch, ProtocolError
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.system.secrets import redact

if TYPE_CHECKING:
    from piewfd.operations.remote.temporal import Temporal

Answer = TypeVar("Answer")

_LOOK_SECONDS = 0.5
_SLOW_LOOK_SECONDS = 3.0  # for work that has long been queued, of which there may be much, for hours
_AGAIN_SECONDS = 1.0
_UNCLAIMED_SECONDS = 2.0
_ABANDON_SECONDS = 10.0
_LAND_SECONDS = 60.0
_PUSHES = 3


def refs_for(job: Job, remote: str) -> AttemptRefs:
    return AttemptRefs(job.site.git_in(job.site.state.created.cwd), remote, job.site.state.run_id)


async def cancel_remote(site: Site, operations: Iterable[Operation], cluster: Cluster, worktrees: Worktrees) -> None:
    async with anyio.create_task_group() as tasks:
        for operation in [each for each in operations if each.is_remote]:
            tasks.start_soon(RemoteMonitor(Job(site, operation, "", {}), cluster, worktrees).abandon)


class RemoteMonitor:
    def __init__(self, job: Job, cluster: Cluster, worktrees: Worktrees) -> None:
        assert job.operation.remote
        self._job, self._site, self._cluster, self._worktrees = job, job.site, cluster, worktrees
        self._logged, self._dispatch = job.operation.remote, job.operation.remote.dispatch
        self._refs = refs_for(job, self._dispatch.remote)
        self._last_read = self._dispatch.commit
        self._batch: ProgressBatch | None = None
        self._saved = 0
        self._is_taken = self._is_recalled = False

    async def make(self, *, is_new: bool) -> OperationCompleted | OperationFailed | None:
        """Gives the outcome, or else logs that there was none."""
        await self._site.journal.durable()
        try:
            if is_new or await self._never_left():
                await self._leave()
            seen = None
            while seen is None:
                with self._site.restarts.until_asked(self._job.path):
                    seen = await self._follow()
                if seen is None:
                    await self._recall()
        except ProtocolError as fault:
            await self._recall()
            raise WorkflowError(Code.VERSION_MISMATCH, self._blame(fault)) from None
        if outcome := await self._land():
            return outcome
        if seen.failure:
            raise WorkflowError.of(seen.failure)
        self._site.journal.append(RemoteReturned(path=self._job.path, reason=self._reason(seen)))
        return None

    async def abandon(self) -> None:
        """The run has no more use for it. What was paid for is kept for a retry, whoever fails to answer."""
        journal, path, seen = self._site.journal, self._job.path, None
        with anyio.move_on_after(_ABANDON_SECONDS, shield=True), suppress(Unreachable, ProtocolError, WorkflowError):
            await (await self._temporal()).cancel(self._dispatch.id)
            self._is_recalled = True
            seen = await self._follow()
        with anyio.move_on_after(_LAND_SECONDS, shield=True):
            try:
                if seen is None:
                    await self._read_batches(is_patient=False)
                if isinstance(outcome := await self._land(), OperationCompleted):
                    journal.append(OperationCompleted(path=path, value=journal.pack(outcome.value.value)))
            except WorkflowError as error:
                self._site.warn(error.failure.message)
            except ProtocolError as fault:
                self._site.warn(self._blame(fault))
        if not self._is_recalled and not (self._batch and self._batch.outcome):
            self._site.warn(
                f"Temporal could not be told to cancel `{self._job.operation.request.title}`, so a worker may go on "
                f"with it. Once it answers: temporal activity cancel --activity-id {self._dispatch.id}"
            )
        if self._job.operation.is_remote:
            journal.append(RemoteReturned(path=path, reason="recalled"))

    async def _never_left(self) -> bool:
        """For a trip that an earlier daemon logged."""
        if self._logged.worker or (await self._look()).state != "unknown":
            return False
        await self._read_batches()
        return self._batch is None

    async def _leave(self) -> None:
        await self._push_order()
        env = self._job.options.get("env", {}) if self._job.operation.request.kind == "shell" else {}
        activity_input = ActivityInput(await self._refs.url(), self._refs.run_id, self._dispatch.commit, env)

        async def start(server: "Temporal") -> None:
            with self._site.grace.to_finish():  # or a stop's cancellation could overtake it
                seconds = self._cluster.settings().heartbeat_seconds
                await server.start(self._dispatch.id, self._dispatch.queue, activity_input, seconds)

        await self._ask(start)

    async def _push_order(self) -> None:
        """Nothing is paid for yet, so a remote that stays out of reach is a failure."""
        for left in reversed(range(_PUSHES)):
            try:
                return await self._refs.push(self._dispatch.id, self._dispatch.commit)
            except WorkflowError as error:
                said = complaint(error)
                await anyio.sleep(_AGAIN_SECONDS if left else 0)
        raise WorkflowError(
            Code.WORKTREE_FAILED,
            f"The files cannot be pushed to {self._refs.remote}, the `[cluster] remote`. "
            f"Mend that, and retry the run.\n{said}",
        )

    async def _follow(self) -> ActivityStatus:
        began = anyio.current_time()
        try:
            while (seen := await self._look()).is_going:
                await self._hear(seen)
                queued_for = anyio.current_time() - began if seen.state == "queued" else 0
                if queued_for > _UNCLAIMED_SECONDS:
                    queue, address = self._dispatch.queue, self._address
                    self._hindered(
                        "no_worker",
                        f"No worker is free on the queue {queue}. The work waits; to start one: "
                        f"piewfctl worker {option('--address', address)} {option('--queue', queue)}",
                    )
                elif seen.heartbeat.waits_for:
                    self._hindered("worker_waits", f"The worker {seen.worker} waits: {seen.heartbeat.waits_for}")
                else:
                    self._hindered(None)
                if not self._is_recalled and self._is_over_limit():
                    await self._recall()
                seconds = min(max(_LOOK_SECONDS, queued_for / 10), _SLOW_LOOK_SECONDS)
                await (await self._temporal()).pause(self._dispatch.id, seconds)
            await self._hear(seen)
            return seen
        finally:
            self._site.outputs.pop(self._job.path, None)

    async def _hear(self, seen: ActivityStatus) -> None:
        if seen.worker and not self._is_taken:
            self._is_taken = True
            self._site.journal.append(RemoteTaken(path=self._job.path, worker=seen.worker))
        if seen.failure:  # it may be that nobody can reach the remote
            await self._read_batches(is_patient=False)
        elif seen.heartbeat.saved > self._saved or not (seen.is_going or seen.state == "unclaimed"):
            await self._read_batches()
        relay_heartbeat(self._job, seen.heartbeat)

    async def _read_batches(self, *, is_patient: bool = True) -> None:
        """They are paid for, so as a rule the remote is waited for."""
        if is_patient:
            await self._collect()
        else:
            with anyio.move_on_after(_ABANDON_SECONDS), suppress(WorkflowError):
                await self._refs.collect(self._dispatch.id)
        batches, last = await self._refs.batches_after(self._dispatch.id, self._last_read)
        await relay_batches(self._job, batches, self._saved)
        self._saved += sum(len(each.events) for each in batches)
        self._batch, self._last_read = batches[-1] if batches else self._batch, last

    async def _collect(self) -> None:
        while True:
            try:
                return await self._refs.collect(self._dispatch.id)
            except WorkflowError as error:
                words = f"A worker's results cannot be fetched from {self._refs.remote} ({complaint(error)})."
                self._hindered("no_remote", f"{words} They are safe there, and the run goes on once git reaches it.")
                await anyio.sleep(_AGAIN_SECONDS)

    async def _land(self) -> OperationCompleted | OperationFailed | None:
        """A trip that has an outcome stays open until that is logged, so a crash in between only reads it again."""
        if (batch := self._batch) is None:
            return None
        await self._worktrees.receive(self._job, self._dispatch.worktree, batch.files, batch.branches, batch.submodules)
        await self._refs.forget(self._dispatch.id)
        return batch.outcome

    def _reason(self, seen: ActivityStatus) -> Literal["lost", "unclaimed", "given_back", "recalled"]:
        """A worker that hands work back says so in a parcel. One that does not must not be tried without end."""
        if self._is_recalled:
            return "recalled"
        if seen.state == "unclaimed":
            return "unclaimed"
        return "given_back" if seen.state == "over" and self._batch else "lost"

    def _blame(self, fault: ProtocolError) -> str:
        return (
            f"What a worker on {self._dispatch.queue} sent of `{self._job.operation.request.title}` cannot be used: "
            f"{fault}. Install the same version of piewfd on every machine, and retry the run."
        )

    def _is_over_limit(self) -> bool:
        """A worker keeps to the budget as it was at the dispatch, but knows nothing of what others have spent since."""
        if self._job.operation.request.kind != "agent":
            return False
        with suppress(OverBudget):
            self._site.admission.allow_model_work(launch=False)
            return self._site.admission.is_over_cap
        return True

    async def _recall(self) -> None:
        await self._ask(lambda server: server.cancel(self._dispatch.id))
        self._is_recalled = True

    async def _look(self) -> ActivityStatus:
        return await self._ask(lambda server: server.look(self._dispatch.id))

    async def _ask(self, question: Callable[["Temporal"], Awaitable[Answer]]) -> Answer:
        while True:
            try:
                return await question(await self._temporal())
            except Unreachable as cause:
                if self._hindrance != "no_server":  # its words may change with each try
                    self._hindered(
                        "no_server",
                        f"The Temporal server at {self._address} cannot be reached ({cause}). Nothing is lost, and the "
                        "run goes on when it can: start it, or mend `[cluster] address` in daemon.toml. "
                        "If it wants TLS or a key, set Temporal's variables for those, and pause and resume the run.",
                    )
                await anyio.sleep(_AGAIN_SECONDS)

    async def _temporal(self) -> "Temporal":
        return await self._cluster.temporal(self._address, self._site.env)

    @property
    def _address(self) -> str:
        return self._cluster.settings().address or self._dispatch.address

    @property
    def _hindrance(self) -> BlockedReason | None:
        logged = self._site.state.remote_blocks.get(self._job.path)
        return logged.cause if logged else None

    def _hindered(self, cause: BlockedReason | None, message: str = "") -> None:
        logged, message = self._site.state.remote_blocks.get(self._job.path), redact(message, self._site.env)
        if message != (logged.message if logged else ""):
            self._site.journal.append(RemoteBlocked(path=self._job.path, cause=cause, message=message))
