"""Writes a run's log.

`append` only queues, so that deciding and recording are one step that no other task can come between.
Whoever is about to act on an event, or tell anyone of it, first awaits `durable`.
All that is queued meanwhile goes to disk under one `fdatasync`, and what nobody waits for lingers a moment, so that
one operation's outcome shares a sync with the next one's start. The files that events speak of go first (`writeback`).
"""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec
import structlog

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, Payload, RunCreated, RunSynced
from piewfd.store import blobs, logfile
from piewfd.store.layout import LOG, TRANSCRIPTS, hidden
from piewfd.store.writeback import DueFiles, FileNeeds, Writeback
from piewfd.system.clock import now
from piewfd.system.condition import Condition
from piewfd.system.files import make_folder, replace_file, sync_folder
from piewfd.system.linux import sync_data
from piewfd.system.sleep import SleepMeter

Value = TypeVar("Value")

_RETRY_SECONDS = 0.5
_LINGER_SECONDS = 0.003
_WRITERS = ThreadPoolExecutor(16, "journal")
"""Every step waits for one, so they queue behind no other use of a thread, and are reached by the shortest way."""

log = structlog.get_logger()


def create(directory: Path, first: RunCreated, new_blobs: Mapping[str, bytes]) -> int:
    """Make a run directory appear whole or not at all, and return the size of its log. Blocks."""
    draft = hidden(directory)
    record = logfile.encode(first)
    try:
        make_folder(draft)
        (draft / TRANSCRIPTS).mkdir(mode=0o700)
        blobs.write(draft, new_blobs)
        replace_file(draft / LOG, record, durable=True)
        sync_folder(draft)
        draft.rename(directory)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    sync_folder(directory.parent)
    return len(record)


class Journal:
    """The one writer of a log that holds `seq` events in `size` bytes."""

    def __init__(
        self, directory: Path, seq: int, size: int, fold: Callable[[Event], None], writeback: Writeback | None = None
    ) -> None:
        """`fold` sees each event before it is queued, and may refuse it by raising."""
        self.directory = directory
        self._log = str(directory / LOG)
        self.observer: Callable[[Event], None] | None = None
        """Sees each event once it is queued, and may append more."""
        self._fold = fold
        self.writeback = writeback or Writeback([], lambda _: FileNeeds())
        self.stored_size = size
        self.trouble: str | None = None
        """Why the disk refuses what is queued. Nothing is dropped: the write is tried until it works."""
        self.progress = Condition()
        """Announced when `stored_size` or `trouble` changes."""
        self._seq = self._stored_seq = seq
        self._lines: list[bytes] = []
        self._blobs: dict[str, bytes] = {}
        self._is_due = False
        self._due = Condition()
        self._linger: asyncio.TimerHandle | None = None
        self._sleep = SleepMeter()

    def append(self, event: Event) -> None:
        event = msgspec.structs.replace(event, seq=self._seq + 1, at=now(), slept_ms=self._sleep.take())
        line = logfile.encode(event)
        needs = self.writeback.needs_of(event)
        self._fold(event)
        self._seq += 1
        self.writeback.note(self._seq, needs)
        self._lines.append(line)
        if not self._is_due and self._linger is None:
            self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._hurry)
        if self.observer:
            self.observer(event)

    def waking_time(self) -> int:
        """The present, less any sleep that no event has told of yet."""
        return now() - self._sleep.read()

    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        """A value for an event that is about to be appended. One that often `repeats` is worth a blob sooner."""
        return blobs.pack(msgspec.json.encode(value), self._blobs, 256 if repeats else blobs.INLINE_LIMIT)

    async def keep_value(self, value: object) -> Payload:
        """Like `pack`, for one of many large values: it is hashed in a thread, and is out of memory on return."""
        new: dict[str, bytes] = {}
        payload = await anyio.to_thread.run_sync(lambda: blobs.pack(msgspec.json.encode(value), new))
        self._blobs |= new
        self._hurry()
        await self.progress.wait_for(lambda: payload.blob not in self._blobs)
        return payload

    async def unpack(self, payload: Payload) -> bytes:
        return self._blobs.get(payload.blob or "") or await blobs.fetch(self.directory, payload)

    async def read(self, payload: Payload, kind: type[Value]) -> Value:
        return msgspec.json.decode(await self.unpack(payload), type=kind)

    async def keep_file(self, name: str, content: bytes) -> None:
        """Store a file that an event is about to name. As for events, a full disk is waited out."""
        while True:
            try:
                await anyio.to_thread.run_sync(partial(replace_file, self.directory / name, content, durable=True))
                self.trouble = None
                return
            except OSError as error:
                await self._wait_out(error)

    async def durable(self) -> None:
        seq = self._hurry()
        await self.progress.wait_for(lambda: self._stored_seq >= seq)

    async def durable_or_stuck(self) -> bool:
        """Like `durable`, but give False rather than wait for a disk in trouble."""
        seq = self._hurry()
        await self.progress.wait_for(lambda: self._stored_seq >= seq or self.trouble)
        return self._stored_seq >= seq

    async def acknowledge(self) -> None:
        """For a client that must be told either that its request is on disk, or why not."""
        if not await self.durable_or_stuck():
            raise WorkflowError(
                Code.STORAGE_FAILED,
                f"Cannot write to {self.directory}: {self.trouble}. Free some space, and then see `piewfctl status`.",
            )

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Keep the log written during the block. However it ends, its events are stored if the disk allows."""
        writer = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_writing, writer)
            tasks.start_soon(self.writeback.keep_syncing, lambda seq: self.append(RunSynced(through=seq)))
            try:
                yield
            finally:
                tasks.cancel_scope.cancel()  # the writer is shielded from this
                with anyio.CancelScope(shield=True):
                    await self.durable_or_stuck()
                writer.cancel()

    def _hurry(self) -> int:
        """Gives the `seq` of the last event that is queued."""
        if self._linger:
            self._linger.cancel()
        self._linger, self._is_due = None, True
        self._due.notify_all()
        return self._seq

    async def _keep_writing(self, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await self._due.wait_for(lambda: self._is_due)
                self._is_due = False
                if self._lines or self._blobs:
                    await self._write_queued()

    async def _write_queued(self) -> None:
        count, data, new_blobs = len(self._lines), b"".join(self._lines), dict(self._blobs)
        files = self.writeback.due()
        try:
            with anyio.CancelScope(shield=True):  # a write that was left to itself could cross a later one
                await asyncio.get_running_loop().run_in_executor(_WRITERS, self._write, data, new_blobs, files)
        except OSError as error:
            self._is_due = True
            await self._wait_out(error)
            return
        self.writeback.done(files)
        del self._lines[:count]
        for name in new_blobs:
            del self._blobs[name]
        self._stored_seq += count
        self.stored_size += len(data)
        self.trouble = None
        self.progress.notify_all()

    async def _wait_out(self, error: OSError) -> None:
        if not self.trouble:
            log.error("cannot write a run's files", directory=str(self.directory), cause=error.strerror)
        self.trouble = error.strerror
        self.progress.notify_all()
        await anyio.sleep(_RETRY_SECONDS)

    def _write(self, data: bytes, new_blobs: Mapping[str, bytes], files: DueFiles) -> None:
        files.sync()
        if new_blobs:
            blobs.write(self.directory, new_blobs)
        # Opened for each group, so that an idle run holds no descriptor.
        with open(self._log, "r+b") as file:
            if file.seek(0, os.SEEK_END) != self.stored_size:  # a torn record, or the start of a failed write
                file.truncate(file.seek(self.stored_size))
            file.write(data)
            file.flush()
            sync_data(file.fileno())
