"""The runs on disk: creating, finding and reading one, and keeping its view files and its index row up to date."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec
import structlog

from piewf_protocol.budget import Usage
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import RunCreated
from piewf_protocol.results import Summary
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.engine.archive.record import StoredRun, read_record
from piewfd.legacy import finder
from piewfd.model.state import RunState
from piewfd.store import blobs, journal, layout
from piewfd.store.index import Entry, Index
from piewfd.system.clock import now
from piewfd.system.files import remove_tree, replace_file
from piewfd.views import files
from piewfd.views.notices import delivery
from piewfd.views.status.run import summary

_RECENT_RUNS = 1000
_WRITEBACK_MS = 60_000  # Linux writes dirty files to disk within about 30 seconds.

log = structlog.get_logger()


class Archive:
    """The store of all runs, with its index."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self.index = Index(home / "index.sqlite", self._scan, finder.SCHEMA)
        self.legacy = finder.LegacyFinder(home, self.index.database)

    def directory_for(self, created: RunCreated) -> Path:
        return layout.run_directory(self._home, created.cwd, created.session_id, created.run_id)

    async def create(self, created: RunCreated, new_blobs: Mapping[str, bytes]) -> StoredRun:
        """Make a new run's folder and log."""
        directory = self.directory_for(created)
        created = msgspec.structs.replace(created, seq=1, at=now(), directory=str(directory))
        state = RunState.of(created)
        # The row comes first: one without a run is noticed and dropped, but a run without one would be lost.
        await self.index.put(_entry(state, directory))
        try:
            size = await anyio.to_thread.run_sync(journal.create, directory, created, new_blobs)
        except OSError:
            await self.index.remove(created.run_id)
            raise
        record = StoredRun(directory, state, size)
        await self._write_views(record, files.at_launch)
        return record

    async def find(self, prefix: str) -> Entry:
        """Find a run by a prefix of its ID. A legacy run raises `ReadOnlyRunError`, so that nothing acts on one."""
        own = await self.index.starting_with(prefix, limit=4) if prefix else []
        if own and own[0].summary.run_id == prefix:
            return own[0]
        legacy = await self.legacy.starting_with(prefix, limit=4, scan=not own) if prefix else []
        found = [*(entry.summary for entry in own), *legacy]
        if len(found) == 1 and own:
            return own[0]
        if len(found) == 1 or (legacy and legacy[0].run_id == prefix):
            raise await anyio.to_thread.run_sync(finder.ReadOnlyRunError, Path(legacy[0].run_directory))
        if not found:
            raise WorkflowError(Code.RUN_NOT_FOUND, f"No run has the ID {prefix!r}. `piewfctl list --all` shows them.")
        some = ", ".join(run.run_id[:13] for run in found)
        raise WorkflowError(Code.RUN_NOT_FOUND, f"Several runs start with {prefix!r} ({some}). Give more of the ID.")

    async def read(self, found: Entry) -> StoredRun:
        """Fold a run's log. A damaged run is marked so in the index, and one whose folder is gone is dropped."""
        run = found.summary
        directory = Path(run.run_directory)
        try:
            return await anyio.to_thread.run_sync(read_record, directory)
        except WorkflowError as error:
            if not await anyio.Path(directory).exists():
                await self._forget(run)
                raise WorkflowError(Code.RUN_NOT_FOUND, f"The run's folder, {directory}, is gone.") from None
            if error.code == Code.RUN_DAMAGED:
                damaged = msgspec.structs.replace(run, state="failed", error=error.failure)
                await self.index.put(msgspec.structs.replace(found, summary=damaged))
            raise

    async def update_index(self, record: StoredRun, *, active: bool = False) -> None:
        """Write the run's row. One that is about to be resumed is marked `active` first, so a crash cannot hide it."""
        entry = _entry(record.state, record.directory)
        if active:
            entry = msgspec.structs.replace(entry, summary=msgspec.structs.replace(entry.summary, state="running"))
        await self.index.put(entry)

    async def remove(self, run: Summary) -> None:
        """Delete a run. Its folder is first renamed out of sight, so that it goes in one step."""
        await anyio.Path(run.run_directory).rename(layout.temporary_path(Path(run.run_directory)))
        await self._forget(run)

    async def _forget(self, run: Summary) -> None:
        """Remove a hidden run's files, and then its row, which on a full disk cannot go sooner."""
        remains = layout.temporary_path(Path(run.run_directory))
        await anyio.to_thread.run_sync(remove_tree, remains)
        with suppress(OSError):  # a row without a run is dropped when it is next used
            await self.index.remove(run.run_id)

    async def save_views(self, record: StoredRun) -> None:
        """Write an inactive run's view files, and then its row, so that after a crash both are done again."""
        if await self._write_views(record, files.when_inactive):
            try:
                await self.update_index(record)
            except OSError as error:
                log.warning("cannot update the index", cause=error.strerror)

    async def restore_views(self, record: StoredRun) -> None:
        """Write again the view files that a run has from its launch."""
        await self._write_views(record, files.at_launch)

    async def rewrite_recent_views(self) -> None:
        """Write the views of the runs that ended just before a power cut. They are not synced, so may be empty."""
        inactive = [each for each in await self.index.newest(None, _RECENT_RUNS) if each.summary.state in INACTIVE]
        latest = max((each.summary.updated_at for each in inactive if each.summary.state in ENDED), default=0)
        for entry in inactive:
            if entry.summary.updated_at > latest - _WRITEBACK_MS:
                with suppress(WorkflowError):
                    record = await self.read(entry)
                    await self._write_views(record, files.at_launch)
                    await self._write_views(record, files.when_inactive)

    async def _write_views(self, record: StoredRun, view: Callable[[RunState, files.Unpack], dict[str, bytes]]) -> bool:
        """Write some view files, and return whether that worked. A failure does the run no harm."""

        def write() -> None:
            for name, content in view(record.state, partial(blobs.read, record.directory)).items():
                replace_file(record.directory / name, content)

        try:
            await anyio.to_thread.run_sync(write)
        except (OSError, WorkflowError) as error:
            log.warning("cannot write a run's views", run=record.state.run_id, cause=str(error))
            return False
        return True

    def _scan(self) -> Iterator[Entry]:
        for directory in layout.run_directories(self._home):
            try:
                yield _entry(read_record(directory).state, directory)
            except WorkflowError as error:
                at, place = int(directory.stat().st_mtime * 1000), str(directory)
                yield Entry(
                    Summary(directory.name, "(damaged)", "failed", "/", place, at, at, Usage(), error=error.failure)
                )


def _entry(state: RunState, directory: Path) -> Entry:
    created = state.created
    ancestors, family = (created.ancestry.runs, created.ancestry.family) if created.ancestry else ([], [])
    needs = {*ancestors, *filter(None, [created.parent_run_id]), *(worktree.owner for worktree in created.borrowed)}
    needs.discard(created.run_id)
    return Entry(
        summary(state, directory),
        created.idempotency_key,
        sorted(needs),
        retry_of=family[0] if family else None,
        unacknowledged=bool(delivery.unacknowledged(state)),
        unmentioned=delivery.is_unmentioned(state),
    )
