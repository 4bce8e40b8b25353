"""One remote attempt as its worker sees it: check out the files, run the operation, and send back what was done.

Progress goes to the daemon at once in heartbeats, and durably in batches through git.
"""

from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import anyio
import msgspec
import structlog
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import Event, Relayed
from piewf_protocol.host import RunInfo
from piewfd.engine.launch.context import Caller, LaunchContext, launch_context
from piewfd.engine.services import Services
from piewfd.languages.table import LANGUAGES
from piewfd.model.operation import Operation
from piewfd.operations.executor import failure_event, with_slot
from piewfd.operations.remote import wire
from piewfd.operations.remote.cluster import git_error_line
from piewfd.operations.remote.wire import Heartbeat, ProgressBatch, TaskSpec, TranscriptChunk
from piewfd.operations.worktree.checkouts import repeat_setup
from piewfd.store.layout import TRANSCRIPTS
from piewfd.system.concurrency import Condition, race
from piewfd.system.processes import sweep
from piewfd.system.secrets import redact, redact_failure
from piewfd.worker.checkout import Checkout, WorkerFolders, check_out
from piewfd.worker.context import RemoteContext, operation_of

_HEARTBEAT_BYTES = 64 * 1024
_SAVE_SECONDS = 1.0
_SAVE_SHARE = 0.2  # Where a save is slow, saving takes at most this share of the time.
_WIND_DOWN_SECONDS = 30
_OUTPUT_BYTES = 4096
_MACHINE_FAULTS = (Code.UNKNOWN_MODEL, Code.UNKNOWN_TOOL, Code.PI_UNAVAILABLE, Code.INVALID_SETTINGS, Code.CONFIG_ERROR)

log = structlog.get_logger()


class Outbox:
    """Collects an attempt's events, warnings and outcome until they are pushed."""

    def __init__(self, commit: str, checkout: Checkout, folder: Path, operation: Operation) -> None:
        self.outcome: events.OperationCompleted | events.OperationFailed | None = None
        self._checkout, self._folder, self._operation = checkout, folder, operation
        self._last, self._files = commit, checkout.worktree.tip
        self._branches: dict[str, str] = {}
        self._submodules: dict[str, str] = {}
        self._saved = 0
        self._unsaved: list[tuple[Relayed, int]] = []
        """The events that are not pushed yet, each with its size in bytes."""
        self._unpushed = 0
        self._warnings: list[str] = []
        first = checkout.task.transcript
        self._transcripts = {first.name: first.content} if first else {}
        self._is_due = False
        self._changes = Condition()

    def add(self, event: Event) -> None:
        if isinstance(event, events.RunWarned):
            self._warnings.append(event.message)
        elif isinstance(event, events.OperationCompleted | events.OperationFailed):
            self.outcome = event
        elif isinstance(event, Relayed):
            self._unsaved.append((self._portable(event), len(msgspec.json.encode(event))))
            is_step = isinstance(event, events.AgentReplied | events.ToolEnded)
            self._is_due = self._is_due or is_step or sum(size for _, size in self._unsaved) > _HEARTBEAT_BYTES
            self._changes.notify_all()

    def heartbeat(self) -> Heartbeat:
        """Return as many of the unpushed events as fit in a heartbeat."""
        included, bytes_left = [], _HEARTBEAT_BYTES
        for event, size in self._unsaved:
            if (bytes_left := bytes_left - size) < 0:
                break
            included.append(event)
        return Heartbeat(self._saved, included)

    async def until_due(self) -> None:
        """Wait until there is progress that is worth a batch."""
        await self._changes.wait_for(lambda: self._is_due)

    async def commit_batch(self, *, with_files: bool = True) -> None:
        """Commit a batch locally. Transcripts are read before files, so that they describe no edit that is missing."""
        self._is_due = False
        included, outcome = [event for event, _ in self._unsaved[self._unpushed :]], self.outcome
        transcripts = await anyio.to_thread.run_sync(self._read_transcripts)
        chunks = [self._chunk(name, text) for name, text in transcripts.items() if text != self._transcripts.get(name)]
        if with_files:
            self._files, self._branches = await self._checkout.files(), await self._checkout.branches()
            self._submodules = await self._checkout.submodule_commits(self._files, self._warnings.append)
        batch = ProgressBatch(self._files, included, chunks, self._warnings, outcome, self._branches, self._submodules)
        kept = (*batch.branches.values(), *batch.submodules.values())
        self._last = await self._checkout.attempt_refs.wrap(batch, self._last, *kept, batch.files)
        self._transcripts, self._unpushed = transcripts, self._unpushed + len(included)

    async def push(self) -> None:
        await self._checkout.attempt_refs.push(self._checkout.attempt_id, self._last)
        del self._unsaved[: self._unpushed]
        self._saved, self._unpushed = self._saved + self._unpushed, 0

    def _portable(self, event: Relayed) -> Relayed:
        root = self._checkout.worktree.root
        if isinstance(event, events.ToolStarted) and event.file and Path(event.file).is_relative_to(root):
            return replace(event, file=str(Path(event.file).relative_to(root)))
        if isinstance(event, events.ShellExited):
            return replace(event, ran_ms=self._operation.command.ran_ms)
        return event

    def _read_transcripts(self) -> dict[str, bytes]:
        """Read each transcript up to its last complete line."""
        files = self._folder.glob(f"{TRANSCRIPTS}/*.jsonl")
        found = {f"{TRANSCRIPTS}/{file.name}": file.read_bytes() for file in files}
        return {name: text[: text.rfind(b"\n") + 1] for name, text in found.items()}

    def _chunk(self, name: str, text: bytes) -> TranscriptChunk:
        sent = self._transcripts.get(name, b"")
        offset = len(sent) if text.startswith(sent) else 0
        return TranscriptChunk(name, offset, text[offset:])


class Assignment:
    """Runs one operation on this worker. However that ends, its events and files are pushed for the daemon."""

    def __init__(self, attempt_id: str, input: wire.ActivityInput, folders: WorkerFolders, services: Services) -> None:
        self.done = anyio.Event()
        self.result: wire.ActivityResult = None
        self._attempt_id, self._input, self._folders, self._services = attempt_id, input, folders, services
        self._log = log.bind(run=input.run_id, attempt=attempt_id)
        self._lifetime, self._cancelled = anyio.CancelScope(), anyio.Event()
        self._context: RemoteContext | None = None
        self._outbox: Outbox | None = None
        self._push_error: str | None = None

    def cancel(self) -> None:
        """Stop the operation, and allow a little time to push what it has done."""
        self._cancelled.set()
        self._lifetime.deadline = min(self._lifetime.deadline, anyio.current_time() + _WIND_DOWN_SECONDS)

    def heartbeat(self) -> Heartbeat:
        """Return the events that are not pushed yet, what the operation waits for, and the end of its output."""
        heartbeat = replace(self._outbox.heartbeat() if self._outbox else Heartbeat(), waits_for=self._push_error)
        if (context := self._context) is None:
            return heartbeat
        if context.delays and not self._push_error:
            heartbeat = replace(heartbeat, waits_for=context.delays[0].message)
        if output := context.output:
            ends = (each[-_OUTPUT_BYTES:].decode(errors="replace") for each in (output.stdout, output.stderr))
            stdout, stderr = (redact(each, context.env) for each in ends)
            left_out = sum(max(len(each) - _OUTPUT_BYTES, 0) for each in (output.stdout, output.stderr))
            heartbeat = replace(heartbeat, stdout=stdout, stderr=stderr, left_out=left_out)
        return heartbeat

    async def run(self) -> None:
        """Do the work, and set `done`. It never raises, so that one failure cannot end the worker's other work."""
        try:
            with self._lifetime:
                async with self._folders.workspace() as workspace:
                    await self._run_in(workspace)
        except WorkflowError as error:
            self._log.error("cannot carry out an operation", cause=redact(str(error), self._folders.env))
            self.result = self._naming_worker(error.failure)
        except Exception:
            self._log.exception("an operation hit a fault in the worker")
            fault = Failure(Code.INTERNAL_ERROR, "piewfd hit an internal error. See the worker's log.")
            self.result = self._naming_worker(fault)
        finally:
            self.done.set()

    async def _run_in(self, workspace: Path) -> None:
        checkout = await check_out(self._attempt_id, self._input, workspace, self._folders)
        operation, directory = operation_of(checkout.task), workspace / "run"
        await anyio.to_thread.run_sync(_write_transcript, directory, checkout.task)
        outbox = self._outbox = Outbox(self._input.commit, checkout, directory, operation)
        self._log.info("taken", operation=operation.path)
        if not self._cancelled.is_set():
            execute = partial(self._execute, operation, checkout, directory)
            await race(execute, self._cancelled.wait, partial(self._keep_saving, outbox))
        # Even a server that it meant to leave running is about to lose its folder.
        await sweep(self._folders.process_tag(self._attempt_id).__eq__)
        if isinstance(outcome := outbox.outcome, events.OperationFailed) and outcome.error.code in _MACHINE_FAULTS:
            outbox.outcome = replace(outcome, error=self._naming_worker(outcome.error))
        await self._commit_last_batch(operation, outbox)
        while not await self._push(outbox):  # noqa: ASYNC110 - it retries, and waits for nothing
            await anyio.sleep(_SAVE_SECONDS)
        self._log.info("done" if outbox.outcome else "given back", operation=operation.path)

    async def _execute(self, operation: Operation, checkout: Checkout, directory: Path) -> None:
        caller, services = Caller(checkout.worktree.cwd, self._folders.env), self._services
        try:
            launch = await launch_context(caller, checkout.task.choices, services, has_agents=operation.is_agent)
        except WorkflowError as error:
            failure = redact_failure(error.failure, caller.env)
            return self._send(events.OperationFailed(path=operation.path, error=failure))
        context = RemoteContext(operation, checkout, directory, launch, self._folders, services.governor, self._send)
        self._context = context
        try:
            value = await self._run_handler(context, checkout, launch)
        except WorkflowError as error:
            return context.emit(await failure_event(context, error))
        return context.emit(events.OperationCompleted(path=operation.path, value=context.pack(value)))

    async def _run_handler(self, context: RemoteContext, checkout: Checkout, launch: LaunchContext) -> object:
        task = checkout.task
        language, kind = LANGUAGES[task.language], task.request.kind
        options = task.options | ({"env": self._input.env} if self._input.env else {})
        options = await language.options_on_worker(kind, options, launch)
        await repeat_setup(context, checkout.repository, checkout.worktree)
        for warning in launch.warnings:
            context.warn(warning)
        handler = language.spec_type.handlers()[kind](task.subject, options, context)
        assert handler.pool
        async with AsyncExitStack() as stack:
            facts = RunInfo(context.run_id, "", task.workflow, None, msgspec.Raw(b"null"))
            launch.catalog.pin_for(facts, stack, has_functions=False)
            await handler.start()
            return await with_slot(handler.run, partial(context.slot, handler.pool), context)

    def _send(self, event: Event) -> None:
        assert self._outbox
        self._outbox.add(event)
        if isinstance(event, events.AgentPaused):  # only the daemon can raise the budget
            self.cancel()

    async def _keep_saving(self, outbox: Outbox) -> NoReturn:
        """Push progress as it is made, so that a killed worker loses little. A quick agent is saved only at its end."""
        took = 0.0
        while True:
            await outbox.until_due()
            await anyio.sleep(max(_SAVE_SECONDS, took / _SAVE_SHARE))
            began = anyio.current_time()
            with suppress(WorkflowError):  # the agent's own git may be in the way, and the next save makes up for it
                await outbox.commit_batch()
                await self._push(outbox)
            took = anyio.current_time() - began

    async def _commit_last_batch(self, operation: Operation, outbox: Outbox) -> None:
        """Commit what is left to send. If the files cannot be committed, the events and transcripts still are."""
        try:
            await outbox.commit_batch()
        except WorkflowError as error:
            message = (
                "The last edits are lost, since git cannot commit the checkout. "
                f"Make sure that the operation does not remove its folder, and retry the run.\n{git_error_line(error)}"
            )
            cause = Failure(error.code, message) if error.code == Code.WORKTREE_FAILED else error.failure
            outbox.outcome = events.OperationFailed(path=operation.path, error=self._naming_worker(cause))
            await outbox.commit_batch(with_files=False)

    async def _push(self, outbox: Outbox) -> bool:
        """Push the committed batches, and return whether that worked."""
        try:
            await outbox.push()
            self._push_error = None
        except WorkflowError as error:
            if not self._push_error:
                message = f"It cannot push to the git remote ({git_error_line(error)})."
                self._push_error = redact(message, self._folders.env)
                self._log.error("cannot push, and will keep trying", cause=self._push_error)
        return self._push_error is None

    def _naming_worker(self, failure: Failure) -> Failure:
        named = replace(failure, message=f"On the worker {self._folders.worker_name}: {failure.message}")
        return redact_failure(named, self._folders.env)


def _write_transcript(directory: Path, task: TaskSpec) -> None:
    (directory / TRANSCRIPTS).mkdir(parents=True)
    if task.transcript:
        (directory / task.transcript.name).write_bytes(task.transcript.content)
