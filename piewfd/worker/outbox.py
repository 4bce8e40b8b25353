"""Sends a remote attempt's progress to the daemon: at once in heartbeats, and durably in batches through git."""

from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.events import Event, Relayed
from piewfd.model.operation import Operation
from piewfd.operations.remote.wire import Heartbeat, ProgressBatch, TranscriptChunk
from piewfd.store.layout import TRANSCRIPTS
from piewfd.system.concurrency import Condition
from piewfd.worker.checkout import Checkout

_HEARTBEAT_BYTES = 64 * 1024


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
