"""Follows one logged dispatch to its end. It keeps nothing that a new daemon could not find again.

Temporal says whether a worker is still at it. What the worker has done is read from git, which Temporal may forget.
To be cancelled is to stop looking, and no more: only `abandon` and the run's own limits call a worker off.
"""

from collections.abc import Awaitable, Callable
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
from piewfd.operations.context import OverBudget
from piewfd.operations.local import LocalContext
from piewfd.operations.remote.cluster import Cluster
from piewfd.operations.remote.refs import AttemptRefs, complaint
from piewfd.operations.remote.relay import relay_batches, relay_heartbeat
from piewfd.operations.remote.status import ActivityStatus, Unreachable
from piewfd.operations.remote.wire import ActivityInput, ProgressBatch, ProtocolError
from piewfd.operations.run_context import RunContext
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


def refs_for(run: RunContext, remote: str) -> AttemptRefs:
    return AttemptRefs(run.git_in(run.state.created.cwd), remote, run.state.run_id)


class RemoteMonitor:
    """Starts, follows or cancels an operation's latest remote attempt, and logs what its worker reports."""

    def __init__(self, run: RunContext, operation: Operation, cluster: Cluster, worktrees: Worktrees) -> None:
        assert operation.remote
        self._run, self._operation, self._cluster, self._worktrees = run, operation, cluster, worktrees
        self._logged, self._dispatch = operation.remote, operation.remote.dispatch
        self._refs = refs_for(run, self._dispatch.remote)
        self._last_read = self._dispatch.commit
        self._batch: ProgressBatch | None = None
        self._saved = 0
        self._is_taken = self._is_recalled = False

    async def run(
        self, context: LocalContext, env: dict[str, str], *, is_new: bool
    ) -> OperationCompleted | OperationFailed | None:
        """Gives the outcome, or else logs that there was none."""
        await self._run.journal.durable()
        try:
            if is_new or await self._never_left():
                await self._leave(env)
            seen = None
            while seen is None:
                with context.until_restarted():
                    seen = await self._follow(context)
                if seen is None:
                    await self._recall()
        except ProtocolError as fault:
            await self._recall()
            raise WorkflowError(Code.VERSION_MISMATCH, self._blame(fault)) from None
        if outcome := await self._land():
            return outcome
        if seen.failure:
            raise WorkflowError.of(seen.failure)
        self._run.journal.append(RemoteReturned(path=self._operation.path, reason=self._reason(seen)))
        return None

    async def abandon(self) -> None:
        """The run has no more use for it. What was paid for is kept for a retry, whoever fails to answer."""
        journal, path, seen = self._run.journal, self._operation.path, None
        with anyio.move_on_after(_ABANDON_SECONDS, shield=True), suppress(Unreachable, ProtocolError, WorkflowError):
            await (await self._temporal()).cancel(self._dispatch.id)
            self._is_recalled = True
            seen = await self._follow(None)
        with anyio.move_on_after(_LAND_SECONDS, shield=True):
            try:
                if seen is None:
                    await self._read_batches(is_patient=False)
                if isinstance(outcome := await self._land(), OperationCompleted):
                    journal.append(OperationCompleted(path=path, value=journal.pack(outcome.value.value)))
            except WorkflowError as error:
                self._run.warn(error.failure.message)
            except ProtocolError as fault:
                self._run.warn(self._blame(fault))
        if not self._is_recalled and not (self._batch and self._batch.outcome):
            self._run.warn(
                f"Temporal could not be told to cancel `{self._operation.request.title}`, so a worker may go on "
                f"with it. Once it answers: temporal activity cancel --activity-id {self._dispatch.id}"
            )
        if self._operation.is_remote:
            journal.append(RemoteReturned(path=path, reason="recalled"))

    async def _never_left(self) -> bool:
        """For a trip that an earlier daemon logged."""
        if self._logged.worker or (await self._look()).state != "unknown":
            return False
        await self._read_batches()
        return self._batch is None

    async def _leave(self, env: dict[str, str]) -> None:
        await self._push_order()
        activity_input = ActivityInput(await self._refs.url(), self._refs.run_id, self._dispatch.commit, env)

        async def start(server: "Temporal") -> None:
            with self._run.grace.shield():  # or a stop's cancellation could overtake it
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

    async def _follow(self, context: LocalContext | None) -> ActivityStatus:
        began = anyio.current_time()
        try:
            while (seen := await self._look()).is_going:
                await self._hear(seen, context)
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
                if context and not self._is_recalled and _is_over_limit(context):
                    await self._recall()
                seconds = min(max(_LOOK_SECONDS, queued_for / 10), _SLOW_LOOK_SECONDS)
                await (await self._temporal()).pause(self._dispatch.id, seconds)
            await self._hear(seen, context)
            return seen
        finally:
            if context:
                context.show_output(None)

    async def _hear(self, seen: ActivityStatus, context: LocalContext | None) -> None:
        if seen.worker and not self._is_taken:
            self._is_taken = True
            self._run.journal.append(RemoteTaken(path=self._operation.path, worker=seen.worker))
        if seen.failure:  # it may be that nobody can reach the remote
            await self._read_batches(is_patient=False)
        elif seen.heartbeat.saved > self._saved or not (seen.is_going or seen.state == "unclaimed"):
            await self._read_batches()
        if (output := relay_heartbeat(self._run, self._operation, seen.heartbeat)) and context:
            context.show_output(output)

    async def _read_batches(self, *, is_patient: bool = True) -> None:
        """They are paid for, so as a rule the remote is waited for."""
        if is_patient:
            await self._collect()
        else:
            with anyio.move_on_after(_ABANDON_SECONDS), suppress(WorkflowError):
                await self._refs.collect(self._dispatch.id)
        batches, last = await self._refs.batches_after(self._dispatch.id, self._last_read)
        await relay_batches(self._run, self._operation, batches, self._saved)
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
        await self._worktrees.receive(
            self._operation, self._dispatch.worktree, batch.files, batch.branches, batch.submodules
        )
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
            f"What a worker on {self._dispatch.queue} sent of `{self._operation.request.title}` cannot be used: "
            f"{fault}. Install the same version of piewfd on every machine, and retry the run."
        )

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
        return await self._cluster.temporal(self._address, self._run.env)

    @property
    def _address(self) -> str:
        return self._cluster.settings().address or self._dispatch.address

    @property
    def _hindrance(self) -> BlockedReason | None:
        logged = self._run.state.remote_blocks.get(self._operation.path)
        return logged.cause if logged else None

    def _hindered(self, cause: BlockedReason | None, message: str = "") -> None:
        logged, message = self._run.state.remote_blocks.get(self._operation.path), redact(message, self._run.env)
        if message != (logged.message if logged else ""):
            self._run.journal.append(RemoteBlocked(path=self._operation.path, cause=cause, message=message))


def _is_over_limit(context: LocalContext) -> bool:
    """Tell whether a remote agent must stop. Its worker does not know what others have spent since the dispatch."""
    if not context.operation.is_agent:
        return False
    with suppress(OverBudget):
        context.check_budget(launch=False)
        return context.is_over_daily_cap
    return True
