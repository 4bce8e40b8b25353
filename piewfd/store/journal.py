"""Writes a run's event log.

`append` only queues an event, so no other task can run between a decision and its record. Code that is about to act on
an event, or report it, first awaits `durable`. All queued events are written with one `fdatasync`. Events that nobody
awaits are held for a few milliseconds, so that one operation's outcome shares a sync with the next one's start. The
files that events refer to are synced first (see `writeback`).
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
from piewfd.store.layout import LOG, TRANSCRIPTS, temporary_path
from piewfd.store.writeback import FileNeeds, PendingSync, Writeback
from piewfd.system.clock import now
from piewfd.system.concurrency import Condition
from piewfd.system.files import make_folder, replace_file, sync_folder
from piewfd.system.linux import sync_data
from piewfd.system.sleep import SleepMeter

Value = TypeVar("Value")

_RETRY_SECONDS = 0.5
_BATCH_SECONDS = 0.003
_WRITERS = ThreadPoolExecutor(16, "journal")
"""Every step of a run waits for a log write, so these threads are not shared with any other work."""

log = structlog.get_logger()


def create(directory: Path, first: RunCreated, new_blobs: Mapping[str, bytes]) -> int:
    """Create a run's directory and first event atomically, and return the size of its log. This blocks."""
    temporary = temporary_path(directory)
    record = logfile.encode(first)
    try:
        make_folder(temporary)
        (temporary / TRANSCRIPTS).mkdir(mode=0o700)
        blobs.write(temporary, new_blobs)
        replace_file(temporary / LOG, record, durable=True)
        sync_folder(temporary)
        temporary.rename(directory)
    except OSError:
        shutil.rmtree(temporary, ignore_errors=True)
        raise
    sync_folder(directory.parent)
    return len(record)


class Journal:
    """The only writer of a run's log, which starts with `seq` events in `size` bytes."""

    def __init__(
        self, directory: Path, seq: int, size: int, fold: Callable[[Event], None], writeback: Writeback | None = None
    ) -> None:
        """`fold` applies each event to the run's state before it is queued, and may reject it by raising."""
        self.directory = directory
        self._log = str(directory / LOG)
        self.observer: Callable[[Event], None] | None = None
        """Called with each event once it is queued. It may append more events."""
        self._fold = fold
        self.writeback = writeback or Writeback([], lambda _: FileNeeds())
        self.stored_size = size
        self.disk_error: str | None = None
        """The error of the last write, if it failed. Nothing is dropped: the write is retried until it works."""
        self.progress = Condition()
        """Notified when `stored_size` or `disk_error` changes."""
        self._seq = self._stored_seq = seq
        self._lines: list[bytes] = []
        self._blobs: dict[str, bytes] = {}
        self._is_write_due = False
        self._write_due = Condition()
        self._write_timer: asyncio.TimerHandle | None = None
        self._sleep = SleepMeter()

    def append(self, event: Event) -> None:
        """Number and timestamp an event, apply it to the run's state, and queue it for writing."""
        event = msgspec.structs.replace(event, seq=self._seq + 1, at=now(), slept_ms=self._sleep.take())
        line = logfile.encode(event)
        needs = self.writeback.needs_of(event)
        self._fold(event)
        self._seq += 1
        self.writeback.note(self._seq, needs)
        self._lines.append(line)
        if not self._is_write_due and self._write_timer is None:
            self._write_timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._request_write)
        if self.observer:
            self.observer(event)

    def awake_time(self) -> int:
        """Return the current time, minus any time that the machine has slept since the last event."""
        return now() - self._sleep.read()

    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        """Encode a value for an event that is about to be appended. One that `repeats` becomes a blob sooner."""
        return blobs.pack(msgspec.json.encode(value), self._blobs, 256 if repeats else blobs.INLINE_LIMIT)

    async def store_value(self, value: object) -> Payload:
        """Like `pack`, for many large values: hash it in a thread, and return once its blob is on disk."""
        new: dict[str, bytes] = {}
        payload = await anyio.to_thread.run_sync(lambda: blobs.pack(msgspec.json.encode(value), new))
        self._blobs |= new
        self._request_write()
        await self.progress.wait_for(lambda: payload.blob not in self._blobs)
        return payload

    async def unpack(self, payload: Payload) -> bytes:
        """Return a payload's JSON, whether or not its blob has been written yet."""
        return self._blobs.get(payload.blob or "") or await blobs.fetch(self.directory, payload)

    async def read(self, payload: Payload, kind: type[Value]) -> Value:
        return msgspec.json.decode(await self.unpack(payload), type=kind)

    async def store_file(self, name: str, content: bytes) -> None:
        """Write a file that an event is about to refer to. On a full disk, retry until it works."""
        while True:
            try:
                await anyio.to_thread.run_sync(partial(replace_file, self.directory / name, content, durable=True))
                self.disk_error = None
                return
            except OSError as error:
                await self._pause_after_error(error)

    async def durable(self) -> None:
        """Wait until all the events appended so far are on disk."""
        seq = self._request_write()
        await self.progress.wait_for(lambda: self._stored_seq >= seq)

    async def try_durable(self) -> bool:
        """Like `durable`, but return False as soon as a write fails."""
        seq = self._request_write()
        await self.progress.wait_for(lambda: self._stored_seq >= seq or self.disk_error)
        return self._stored_seq >= seq

    async def require_durable(self) -> None:
        """Like `durable`, but raise STORAGE_FAILED if a write fails, so that a client gets an answer."""
        if not await self.try_durable():
            raise WorkflowError(
                Code.STORAGE_FAILED,
                f"Cannot write to {self.directory}: {self.disk_error}. Free some space, then see `piewfctl status`.",
            )

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Run the writer during the block. However the block ends, queued events are written if the disk allows."""
        writer = anyio.CancelScope(shield=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_writing, writer)
            tasks.start_soon(self.writeback.keep_syncing, lambda seq: self.append(RunSynced(through=seq)))
            try:
                yield
            finally:
                tasks.cancel_scope.cancel()  # The writer is shielded from this.
                with anyio.CancelScope(shield=True):
                    await self.try_durable()
                writer.cancel()

    def _request_write(self) -> int:
        """Wake the writer now, and return the `seq` of the last queued event."""
        if self._write_timer:
            self._write_timer.cancel()
        self._write_timer, self._is_write_due = None, True
        self._write_due.notify_all()
        return self._seq

    async def _keep_writing(self, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await self._write_due.wait_for(lambda: self._is_write_due)
                self._is_write_due = False
                if self._lines or self._blobs:
                    await self._write_queued()

    async def _write_queued(self) -> None:
        count, data, new_blobs = len(self._lines), b"".join(self._lines), dict(self._blobs)
        files = self.writeback.due()
        try:
            with anyio.CancelScope(shield=True):  # An abandoned write could overlap a later one.
                await asyncio.get_running_loop().run_in_executor(_WRITERS, self._write, data, new_blobs, files)
        except OSError as error:
            self._is_write_due = True
            await self._pause_after_error(error)
            return
        self.writeback.done(files)
        del self._lines[:count]
        for name in new_blobs:
            del self._blobs[name]
        self._stored_seq += count
        self.stored_size += len(data)
        self.disk_error = None
        self.progress.notify_all()

    async def _pause_after_error(self, error: OSError) -> None:
        if not self.disk_error:
            log.error("cannot write a run's files", directory=str(self.directory), cause=error.strerror)
        self.disk_error = error.strerror
        self.progress.notify_all()
        await anyio.sleep(_RETRY_SECONDS)

    def _write(self, data: bytes, new_blobs: Mapping[str, bytes], files: PendingSync) -> None:
        files.sync()
        if new_blobs:
            blobs.write(self.directory, new_blobs)
        # The file is opened for each write, so that an idle run holds no descriptor.
        with open(self._log, "r+b") as file:
            if file.seek(0, os.SEEK_END) != self.stored_size:  # A crash or a failed write left a partial record.
                file.truncate(file.seek(self.stored_size))
            file.write(data)
            file.flush()
            sync_data(file.fileno())
