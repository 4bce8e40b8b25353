"""Syncs the files that a run has written before the events that depend on them reach the log.

The daemon cannot know which files a command wrote, so it syncs whole file systems, which can take a second on a busy
machine. Only a barrier, an event whose work must never be repeated, waits for that. Other events' files are synced in
the background, and recovery from a power cut discards the events that no sync has covered.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.events import Event
from piewfd.system.concurrency import Condition
from piewfd.system.files import sync_files
from piewfd.system.linux import sync_file_systems

_DELAY_SECONDS = 0.2
_BACKGROUND_SHARE = 0.2  # The share of the time that background syncs may take on a slow disk.


class FileNeeds(NamedTuple):
    """How an event depends on the run's files."""

    changes_files: bool = False
    """Whether files may have been written just before the event."""
    is_barrier: bool = False
    """Whether all files that were written before it must be on disk before it is."""


class PendingSync(NamedTuple):
    """The file systems and files to sync before the queued events are written."""

    seq: int
    file_systems: Sequence[Path]
    files: Sequence[Path]

    def sync(self) -> None:
        """Sync them. This blocks."""
        sync_file_systems(*self.file_systems)
        sync_files(*dict.fromkeys([*self.files, *(file.parent for file in self.files)]))


class Writeback:
    """A record of which of a run's events have had their files synced."""

    def __init__(self, folders: Sequence[Path], needs_of: Callable[[Event], FileNeeds]) -> None:
        """`folders` lie on the file systems that the run works in."""
        self.needs_of = needs_of
        self._folders = folders
        self._files: list[Path] = []
        self._changed_seq = 0
        """The last event that changed files."""
        self._covered_seq = 0
        """The last event that a sync has covered, or that the next write of the log will sync for."""
        self._barrier_seq = 0
        """The last barrier that needs a sync."""
        self._synced_seq = 0
        """The last barrier whose sync is done."""
        self._changes = Condition()

    def note(self, seq: int, needs: FileNeeds) -> None:
        """Record the needs of an event that has just been queued."""
        if needs.changes_files:
            self._changed_seq = seq
            self._changes.notify_all()
        if needs.is_barrier and self._changed_seq > self._covered_seq:
            self._covered_seq = self._barrier_seq = seq

    def sync_first(self, file: Path) -> None:
        """Have one file synced before the next event is stored."""
        self._files.append(file)

    def due(self) -> PendingSync:
        folders = self._folders if self._barrier_seq > self._synced_seq else ()
        return PendingSync(self._barrier_seq, folders, list(self._files))

    def done(self, files: PendingSync) -> None:
        """Record that what `due` returned has been synced."""
        self._synced_seq = files.seq
        del self._files[: len(files.files)]

    async def keep_syncing(self, on_synced: Callable[[int], None]) -> None:
        """Sync changes that no barrier has followed, and report the last event that each sync covers."""
        took = 0.0
        while True:
            await self._changes.wait_for(lambda: self._changed_seq > self._covered_seq)
            await anyio.sleep(max(_DELAY_SECONDS, took / _BACKGROUND_SHARE))
            if (seq := self._changed_seq) > self._covered_seq:
                began = anyio.current_time()
                with suppress(OSError):  # The next barrier gets the same error, and reports it.
                    await anyio.to_thread.run_sync(sync_file_systems, *self._folders, abandon_on_cancel=True)
                    if seq > self._covered_seq:
                        self._covered_seq = seq
                        on_synced(seq)
                took = anyio.current_time() - began
