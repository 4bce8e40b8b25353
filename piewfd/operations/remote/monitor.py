"""Follows one remote attempt to its end. It keeps no state that a restarted daemon could not find again.

Temporal says whether a worker is still running it. The worker's results are read from git, since Temporal may forget
them. Cancelling the monitor only stops it from polling. The worker is cancelled only by `abandon`, by a person's
restart, or by the run's limits.

The worker's events and transcripts are copied into the run's log and files. Receiving anything twice changes nothing.
An event that cannot be folded would damage the whole run, so each is validated first.
"""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import anyio
import msgspec
from msgspec.structs import asdict, replace

from piewf_protocol import events
from piewf_protocol.commands import option
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import BlockedReason, OperationCompleted, OperationFailed, Payload, Relayed
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Operation
from piewfd.operations.context import OverBudget
from piewfd.operations.local import LocalContext
from piewfd.operations.remote import wire
from piewfd.operations.remote.cluster import AttemptRefs, Cluster, git_error_line
from piewfd.operations.remote.wire import ActivityStatus, ProgressBatch, ProtocolError, Unreachable
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.store.layout import TRANSCRIPTS
from piewfd.system.capture import Output
from piewfd.system.concurrency import with_retries
from piewfd.system.files import open_private
from piewfd.system.secrets import redact

if TYPE_CHECKING:
    from piewfd.operations.remote.temporal import Temporal

Answer = TypeVar("Answer")

_POLL_SECONDS = 0.5
_SLOW_POLL_SECONDS = 3.0  # for work that has long been queued, of which there may be much, for hours
_RETRY_SECONDS = 1.0
_UNCLAIMED_SECONDS = 2.0
_ABANDON_SECONDS = 10.0
_MERGE_SECONDS = 60.0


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
        self._is_taken = self._is_cancelled = False

    async def run(
        self, context: LocalContext, env: dict[str, str], *, is_new: bool
    ) -> OperationCompleted | OperationFailed | None:
        """Follow the attempt and return its outcome. If it ends without one, log the reason and return None."""
        await self._run.journal.durable()
        try:
            if is_new or await self._was_never_started():
                await self._start(env)
            activity = None
            while activity is None:
                with context.until_restarted():
                    activity = await self._follow(context)
                if activity is None:
                    await self._cancel()
        except ProtocolError as fault:
            await self._cancel()
            raise WorkflowError(Code.VERSION_MISMATCH, self._describe_fault(fault)) from None
        if outcome := await self._merge_result():
            return outcome
        if activity.failure:
            raise WorkflowError.of(activity.failure)
        self._run.journal.append(events.RemoteReturned(path=self._operation.path, reason=self._reason(activity)))
        return None

    async def abandon(self) -> None:
        """Cancel the attempt, and keep what it has paid for, for a retry. It returns even if Temporal is down."""
        journal, path, activity = self._run.journal, self._operation.path, None
        with anyio.move_on_after(_ABANDON_SECONDS, shield=True), suppress(Unreachable, ProtocolError, WorkflowError):
            await (await self._temporal()).cancel(self._dispatch.id)
            self._is_cancelled = True
            activity = await self._follow(None)
        with anyio.move_on_after(_MERGE_SECONDS, shield=True):
            try:
                if activity is None:
                    await self._read_batches(keep_trying=False)
                if isinstance(outcome := await self._merge_result(), OperationCompleted):
                    journal.append(OperationCompleted(path=path, value=journal.pack(outcome.value.value)))
            except WorkflowError as error:
                self._run.warn(error.failure.message)
            except ProtocolError as fault:
                self._run.warn(self._describe_fault(fault))
        if not self._is_cancelled and not (self._batch and self._batch.outcome):
            self._run.warn(
                f"Temporal could not be told to cancel `{self._operation.request.title}`, so a worker may go on "
                f"with it. Once it answers: temporal activity cancel --activity-id {self._dispatch.id}"
            )
        if self._operation.is_remote:
            journal.append(events.RemoteReturned(path=path, reason="recalled"))

    async def _was_never_started(self) -> bool:
        """Tell whether an attempt that an earlier daemon logged was never started in Temporal."""
        if self._logged.worker or (await self._status()).state != "unknown":
            return False
        await self._read_batches()
        return self._batch is None

    async def _start(self, env: dict[str, str]) -> None:
        try:
            await with_retries(lambda: self._refs.push(self._dispatch.id, self._dispatch.commit))
        except WorkflowError as error:  # nothing is paid for yet, so a remote that stays unreachable is a failure
            message = f"The files cannot be pushed to {self._refs.remote}, the `[cluster] remote`."
            advice = f"Fix that, and retry the run.\n{git_error_line(error)}"
            raise WorkflowError(Code.WORKTREE_FAILED, f"{message} {advice}") from None
        activity_input = wire.ActivityInput(await self._refs.url(), self._refs.run_id, self._dispatch.commit, env)

        async def start(server: "Temporal") -> None:
            with self._run.grace.shield():  # or a stop's cancellation could overtake it
                seconds = self._cluster.settings().heartbeat_seconds
                await server.start(self._dispatch.id, self._dispatch.queue, activity_input, seconds)

        await self._call_temporal(start)

    async def _follow(self, context: LocalContext | None) -> ActivityStatus:
        began = anyio.current_time()
        try:
            while (activity := await self._status()).is_active:
                await self._relay_status(activity, context)
                queued_for = anyio.current_time() - began if activity.state == "queued" else 0
                if queued_for > _UNCLAIMED_SECONDS:
                    queue, address = self._dispatch.queue, self._address
                    self._log_blocked(
                        "no_worker",
                        f"No worker is free on the queue {queue}. To start one: ",
                        f"piewfctl worker {option('--address', address)} {option('--queue', queue)}",
                    )
                elif waits_for := activity.heartbeat.waits_for:
                    self._log_blocked("worker_waits", f"The worker {activity.worker} waits: {waits_for}")
                else:
                    self._log_blocked(None)
                if context and not self._is_cancelled and _is_over_limit(context):
                    await self._cancel()
                seconds = min(max(_POLL_SECONDS, queued_for / 10), _SLOW_POLL_SECONDS)
                await (await self._temporal()).wait_for_end(self._dispatch.id, seconds)
            await self._relay_status(activity, context)
            return activity
        finally:
            if context:
                context.show_output(None)

    async def _relay_status(self, activity: ActivityStatus, context: LocalContext | None) -> None:
        """Log what is new in the activity's status, fetching any batches that the worker has pushed."""
        if activity.worker and not self._is_taken:
            self._is_taken = True
            self._run.journal.append(events.RemoteTaken(path=self._operation.path, worker=activity.worker))
        if activity.failure:  # the failure may be that the remote is unreachable
            await self._read_batches(keep_trying=False)
        elif activity.heartbeat.saved > self._saved or not (activity.is_active or activity.state == "unclaimed"):
            await self._read_batches()
        heartbeat = activity.heartbeat
        _relay(self._run, self._operation, heartbeat.events, heartbeat.saved)
        if context and (heartbeat.stdout or heartbeat.stderr):
            stdout, stderr = heartbeat.stdout.encode(), heartbeat.stderr.encode()
            output = Output(bytearray(stdout), bytearray(stderr), tail=stdout or stderr, left_out=heartbeat.left_out)
            context.show_output(output)

    async def _read_batches(self, *, keep_trying: bool = True) -> None:
        """Fetch and log the new batches. They are paid for, so by default it waits for an unreachable remote."""
        if keep_trying:
            await self._collect()
        else:
            with anyio.move_on_after(_ABANDON_SECONDS), suppress(WorkflowError):
                await self._refs.collect(self._dispatch.id)
        batches, last = await self._refs.batches_after(self._dispatch.id, self._last_read)
        await _relay_batches(self._run, self._operation, batches, self._saved)
        self._saved += sum(len(each.events) for each in batches)
        self._batch, self._last_read = batches[-1] if batches else self._batch, last

    async def _collect(self) -> None:
        while True:
            try:
                return await self._refs.collect(self._dispatch.id)
            except WorkflowError as error:
                words = f"A worker's results cannot be fetched from {self._refs.remote} ({git_error_line(error)})."
                self._log_blocked("no_remote", f"{words} They are safe there, and the run goes on once git reaches it.")
                await anyio.sleep(_RETRY_SECONDS)

    async def _merge_result(self) -> OperationCompleted | OperationFailed | None:
        """Merge the last batch's files, and return its outcome. A crash before that is logged repeats this."""
        if (batch := self._batch) is None:
            return None
        await self._worktrees.receive(
            self._operation, self._dispatch.worktree, batch.files, batch.branches, batch.submodules
        )
        await self._refs.forget(self._dispatch.id)
        return batch.outcome

    def _reason(self, activity: ActivityStatus) -> Literal["lost", "unclaimed", "given_back", "recalled"]:
        """Return why there is no outcome. A worker that stops without a batch counts as lost, to bound the retries."""
        if self._is_cancelled:
            return "recalled"
        if activity.state == "unclaimed":
            return "unclaimed"
        return "given_back" if activity.state == "over" and self._batch else "lost"

    def _describe_fault(self, fault: ProtocolError) -> str:
        return (
            f"A worker on {self._dispatch.queue} sent data for `{self._operation.request.title}` that cannot be used: "
            f"{fault}. Install the same version of piewfd on every machine, and retry the run."
        )

    async def _cancel(self) -> None:
        await self._call_temporal(lambda server: server.cancel(self._dispatch.id))
        self._is_cancelled = True

    async def _status(self) -> ActivityStatus:
        return await self._call_temporal(lambda server: server.status(self._dispatch.id))

    async def _call_temporal(self, call: Callable[["Temporal"], Awaitable[Answer]]) -> Answer:
        while True:
            try:
                return await call(await self._temporal())
            except Unreachable as cause:
                logged = self._run.state.remote_blocks.get(self._operation.path)
                if not logged or logged.cause != "no_server":  # log it once, though the cause may differ on each try
                    self._log_blocked(
                        "no_server",
                        f"The Temporal server at {self._address} cannot be reached ({cause}). Nothing is lost, and the "
                        "run goes on when it can: start it, or correct `[cluster] address` in daemon.toml. "
                        "If it wants TLS or a key, set Temporal's variables for those, and pause and resume the run.",
                    )
                await anyio.sleep(_RETRY_SECONDS)

    async def _temporal(self) -> "Temporal":
        return await self._cluster.temporal(self._address, self._run.env)

    @property
    def _address(self) -> str:
        return self._cluster.settings().address or self._dispatch.address

    def _log_blocked(self, cause: BlockedReason | None, text: str = "", command: str = "") -> None:
        """Log what the attempt waits for, if that has changed. The message is `text` followed by `command`."""
        path, text, command = self._operation.path, redact(text, self._run.env), redact(command, self._run.env)
        event = events.RemoteBlocked(path=path, cause=cause, message=text + command)
        if event.message != (logged.message if (logged := self._run.state.remote_blocks.get(path)) else ""):
            self._run.journal.append(replace(event, command=command, before_command=text) if command else event)


def _is_over_limit(context: LocalContext) -> bool:
    """Tell whether a remote agent must stop. Its worker does not know what others have spent since the dispatch."""
    if not context.operation.is_agent:
        return False
    with suppress(OverBudget):
        context.check_budget(launch=False)
        return context.is_over_daily_cap
    return True


async def _relay_batches(run: RunContext, operation: Operation, batches: Sequence[ProgressBatch], first: int) -> None:
    """Store the batches' transcripts, events and warnings. `first` is the number of events in earlier batches."""
    transcripts: dict[str, list[wire.TranscriptChunk]] = {}
    for chunk in (chunk for batch in batches for chunk in batch.transcripts):
        if not _owns_transcript(run, operation, chunk.name):
            raise ProtocolError(f"{chunk.name} is the transcript of another operation")
        transcripts.setdefault(chunk.name, []).append(chunk)
    for name, chunks in transcripts.items():
        await anyio.to_thread.run_sync(_write_chunks, run.journal.directory / name, chunks)
    _relay(run, operation, [event for batch in batches for event in batch.events], first)
    for batch in batches:
        if isinstance(batch.outcome, events.OperationCompleted) and operation.state == "retrying":
            raise ProtocolError("its result comes from no attempt")
        for warning in batch.warnings:
            run.warn(warning)


def _relay(run: RunContext, operation: Operation, received: Sequence[Relayed], first: int) -> None:
    attempt, journal = operation.remote, run.journal
    assert attempt
    for event in received[attempt.relayed - first :] if first <= attempt.relayed else ():
        if not _is_valid(run, operation, event):
            raise ProtocolError(f"its `{event.__struct_config__.tag}` does not fit the operation")
        repeats = isinstance(event, events.AgentPrepared | events.AgentPrompted)
        values = {name: each.value for name, each in asdict(event).items() if isinstance(each, Payload)}
        packed = {name: journal.pack(value, repeats=repeats) for name, value in values.items()}
        event = replace(event, path=operation.path, **packed)
        if isinstance(event, events.ToolStarted) and event.file:  # only files in the checkout have a local counterpart
            root = run.state.worktrees[attempt.dispatch.worktree].root
            file = Path(os.path.normpath(Path(root, event.file)))
            event = replace(event, file=str(file) if file.is_relative_to(root) else None)
        journal.append(event)


def _is_valid(run: RunContext, operation: Operation, event: Relayed) -> bool:
    match event:
        case events.ShellStarted() | events.ShellExited() | events.ShellAborted():
            return True
        case events.AgentPrepared():
            try:
                msgspec.convert(event.resources.value, AgentResources)
            except msgspec.ValidationError:
                return False
            return operation.is_agent
        case events.AgentStarted():
            return operation.agent.prepared is not None and _owns_transcript(run, operation, event.transcript)
        case events.AgentTurnEnded():
            end = event.position
            return end.run_id == run.state.run_id and _owns_transcript(run, operation, end.transcript)
        case events.AgentDeferred() | events.AgentContinued() | events.AgentFailedOver():
            return operation.is_agent
        case _:
            return bool(operation.agent.attempts)


def _owns_transcript(run: RunContext, operation: Operation, transcript: str) -> bool:
    """Tell whether the operation may write that transcript. A handle's turn may continue the previous turn's."""
    after = operation.agent.starts_from
    if after and (after.run_id, after.transcript) == (run.state.run_id, transcript):
        return True
    pattern = rf"{TRANSCRIPTS}/{operation.number}-\d{{1,9}}\.jsonl"
    return operation.is_agent and bool(re.fullmatch(pattern, transcript))


def _write_chunks(transcript: Path, chunks: Sequence[wire.TranscriptChunk]) -> None:
    """Write all the chunks in one go, since reading an attempt again begins by truncating its transcript."""
    with open(transcript, "ab", opener=open_private) as file:
        for chunk in chunks:
            file.truncate(chunk.offset)
            file.write(chunk.content)
        file.flush()
        os.fsync(file.fileno())
