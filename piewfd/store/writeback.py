"""Gets the files that a log speaks of to disk before the log does.

Nobody knows which files a command wrote, so whole file systems are synced, which can take a second on a busy machine.
An event that must never be repeated waits for that. The others do not wait: their files are synced in the background,
and a recovery drops those that it cannot vouch for.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.events import Event
from piewfd.system.condition import Condition
from piewfd.system.files import sync_files
from piewfd.system.linux import sync_file_systems

_DELAY_SECONDS = 0.2
_BACKGROUND_SHARE = 0.2  # of the time, on a disk where a sync is slow


class FileNeeds(NamedTuple):
    changes_files: bool = False
    """Whether files may have been written just before the event."""
    is_barrier: bool = False
    """Whether all files that were written before it must be on disk before it is."""


class DueFiles(NamedTuple):
    """What must be synced before the events that are queued."""

    seq: int
    file_systems: Sequence[Path]
    files: Sequence[Path]

    def sync(self) -> None:
        """Blocks."""
        sync_file_systems(*self.file_systems)
        sync_files(*dict.fromkeys([*self.files, *(file.parent for file in self.files)]))


class Writeback:
    def __init__(self, folders: Sequence[Path], needs_of: Callable[[Event], FileNeeds]) -> None:
        """`folders` lie on the file systems that the run works in."""
        self.needs_of = needs_of
        self._folders = folders
        self._files: list[Path] = []
        self._changed = 0
        """The last event that changed files."""
        self._covered = 0
        """The last event that a sync has covered, or that the next write of the log will sync for."""
        self._wanted = 0
        """The last barrier that needs a sync."""
        self._synced = 0
        """The last barrier that has had it."""
        self._changes = Condition()

    def note(self, seq: int, needs: FileNeeds) -> None:
        """Take note of an event that has just been queued."""
        if needs.changes_files:
            self._changed = seq
            self._changes.notify_all()
        if needs.is_barrier and self._changed > self._covered:
            self._covered = self._wanted = seq

    def sync_first(self, file: Path) -> None:
        """Have one file synced before the next event is stored."""
        self._files.append(file)

    def due(self) -> DueFiles:
        return DueFiles(self._wanted, self._folders if self._wanted > self._synced else (), list(self._files))

    def done(self, files: DueFiles) -> None:
        self._synced = files.seq
        del self._files[: len(files.files)]

    async def keep_syncing(self, on_synced: Callable[[int], None]) -> None:
        """Sync changes that no barrier has followed, and report the last event that each sync covers."""
        took = 0.0
        while True:
            await self._changes.wait_for(lambda: self._changed > self._covered)
            await anyio.sleep(max(_DELAY_SECONDS, took / _BACKGROUND_SHARE))
            if (seq := self._changed) > self._covered:
                began = anyio.current_time()
                with suppress(OSError):  # the next barrier meets it too, and reports it
                    await anyio.to_thread.run_sync(sync_file_systems, *self._folders, abandon_on_cancel=True)
                    if seq > self._covered:
                        self._covered = seq
                        on_synced(seq)
                took = anyio.current_time() - began
