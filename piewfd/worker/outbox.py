"""What a trip has to tell its daemon: at once in heartbeats, and for good in parcels."""

from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.events import Event, Relayed
from piewfd.model.operation import Operation
from piewfd.operations.remote.wire import Heartbeat, ProgressBatch, TranscriptChunk
from piewfd.store.layout import TRANSCRIPTS
from piewfd.system.condition import Condition
from piewfd.worker.checkout import Checkout

_BEAT_BYTES = 64 * 1024


class Outbox:
    def __init__(self, commit: str, checkout: Checkout, folder: Path, operation: Operation) -> None:
        self.outcome: events.OperationCompleted | events.OperationFailed | None = None
        self._checkout, self._folder, self._operation = checkout, folder, operation
        self._last, self._files = commit, checkout.worktree.tip
        self._branches: dict[str, str] = {}
        self._submodules: dict[str, str] = {}
        self._saved = 0
        self._unsaved: list[tuple[Relayed, int]] = []
        """Each with its size."""
        self._unpushed = 0
        self._warnings: list[str] = []
        first = checkout.task.transcript
        self._transcripts = {first.name: first.content} if first else {}
        self._is_due = False
        self._news = Condition()

    def add(self, event: Event) -> None:
        if isinstance(event, events.RunWarned):
            self._warnings.append(event.message)
        elif isinstance(event, events.OperationCompleted | events.OperationFailed):
            self.outcome = event
        elif isinstance(event, Relayed):
            self._unsaved.append((self._portable(event), len(msgspec.json.encode(event))))
            is_step = isinstance(event, events.AgentReplied | events.ToolEnded)
            self._is_due = self._is_due or is_step or sum(size for _, size in self._unsaved) > _BEAT_BYTES
            self._news.notify_all()

    def heartbeat(self) -> Heartbeat:
        told, room = [], _BEAT_BYTES
        for event, size in self._unsaved:
            if (room := room - size) < 0:
                break
            told.append(event)
        return Heartbeat(self._saved, told)

    async def until_due(self) -> None:
        await self._news.wait_for(lambda: self._is_due)

    async def commit_batch(self, *, with_files: bool = True) -> None:
        """The transcripts are read before the files, so that they never tell of an edit which those lack."""
        self._is_due = False
        told, outcome = [event for event, _ in self._unsaved[self._unpushed :]], self.outcome
        transcripts = await anyio.to_thread.run_sync(self._read_transcripts)
        pieces = [self._piece(name, text) for name, text in transcripts.items() if text != self._transcripts.get(name)]
        if with_files:
            self._files, self._branches = await self._checkout.files(), await self._checkout.branches()
            self._submodules = await self._checkout.submodule_commits(self._files, self._warnings.append)
        batch = ProgressBatch(self._files, told, pieces, self._warnings, outcome, self._branches, self._submodules)
        kept = (*batch.branches.values(), *batch.submodules.values())
        self._last = await self._checkout.attempt_refs.wrap(batch, self._last, *kept, batch.files)
        self._transcripts, self._unpushed = transcripts, self._unpushed + len(told)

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
        """Up to their last whole lines."""
        found = {
            f"{TRANSCRIPTS}/{file.name}": file.read_bytes() for file in self._folder.glob(f"{TRANSCRIPTS}/*.jsonl")
        }
        return {name: text[: text.rfind(b"\n") + 1] for name, text in found.items()}

    def _piece(self, name: str, text: bytes) -> TranscriptChunk:
        sent = self._transcripts.get(name, b"")
        offset = len(sent) if text.startswith(sent) else 0
        return TranscriptChunk(name, offset, text[offset:])
