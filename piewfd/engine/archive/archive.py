"""The runs on disk: making one, finding and reading one, and keeping its views and its index row in step."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec
import structlog

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import RunCreated
from piewf_protocol.results import Summary
from piewf_protocol.states import ENDED, INACTIVE
from piewf_protocol.usage import Usage
from piewfd.engine.archive.legacy import LegacyRuns
from piewfd.engine.archive.record import StoredRun, read_record
from piewfd.model.state import RunState
from piewfd.store import blobs, journal, layout
from piewfd.store.index import Entry, Index
from piewfd.system.clock import now
from piewfd.system.files import remove_tree, replace_file
from piewfd.views import files
from piewfd.views.notices import news
from piewfd.views.status.run import summary

_RECENT_RUNS = 1000
_WRITEBACK_MS = 60_000  # Linux writes a file out after half of this

log = structlog.get_logger()


class Archive:
    def __init__(self, home: Path) -> None:
        self._home = home
        self.index = Index(home / "index.sqlite", self._scan)
        self.legacy = LegacyRuns(home, self.index.legacy)

    def directory_for(self, created: RunCreated) -> Path:
        return layout.run_directory(self._home, created.cwd, created.session_id, created.run_id)

    async def create(self, created: RunCreated, new_blobs: Mapping[str, bytes]) -> StoredRun:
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
        """Raises `ReadOnly` for a legacy run, so that nothing can act on one by mistake."""
        own = await self.index.starting_with(prefix, limit=4) if prefix else []
        if own and own[0].summary.run_id == prefix:
            return own[0]
        legacy = await self.legacy.starting_with(prefix, limit=4, search=not own) if prefix else []
        found = [*(entry.summary for entry in own), *legacy]
        if len(found) == 1 and own:
            return own[0]
        if len(found) == 1 or (legacy and legacy[0].run_id == prefix):
            raise await self.legacy.refusal(legacy[0])
        if not found:
            raise WorkflowError(Code.RUN_NOT_FOUND, f"No run has the ID {prefix!r}. `piewfctl list --all` shows them.")
        some = ", ".join(run.run_id[:13] for run in found)
        raise WorkflowError(Code.RUN_NOT_FOUND, f"Several runs start with {prefix!r} ({some}). Give more of the ID.")

    async def read(self, found: Entry) -> StoredRun:
        """A damaged run is set aside in the index; one whose folder is gone is dropped from it."""
        run = found.summary
        directory = Path(run.run_directory)
        try:
            return await anyio.to_thread.run_sync(read_record, directory)
        except WorkflowError as error:
            if not await anyio.Path(directory).exists():
                await self._forget(run)
                raise WorkflowError(Code.RUN_NOT_FOUND, f"The run's folder, {directory}, is gone.") from None
            if error.code == Code.RUN_DAMAGED:
                aside = msgspec.structs.replace(run, state="failed", error=error.failure)
                await self.index.put(msgspec.structs.replace(found, summary=aside))
            raise

    async def note(self, record: StoredRun, *, active: bool = False) -> None:
        """A run that is about to be woken is noted as `active` first, so that a crash cannot hide it."""
        entry = _entry(record.state, record.directory)
        if active:
            entry = msgspec.structs.replace(entry, summary=msgspec.structs.replace(entry.summary, state="running"))
        await self.index.put(entry)

    async def remove(self, run: Summary) -> None:
        """The run goes in one step, by being hidden."""
        await anyio.Path(run.run_directory).rename(layout.hidden(Path(run.run_directory)))
        await self._forget(run)

    async def _forget(self, run: Summary) -> None:
        """The row goes last, since on a full disk it cannot go sooner."""
        remains = layout.hidden(Path(run.run_directory))
        await anyio.to_thread.run_sync(remove_tree, remains)
        with suppress(OSError):  # a row without a run is dropped when it is next used
            await self.index.remove(run.run_id)

    async def shelve(self, record: StoredRun) -> None:
        """For a run that has come to rest. The row goes last, so that after a crash this is done again."""
        if await self._write_views(record, files.at_rest):
            try:
                await self.note(record)
            except OSError as error:
                log.warning("cannot update the index", cause=error.strerror)

    async def restore_views(self, record: StoredRun) -> None:
        await self._write_views(record, files.at_launch)

    async def rewrite_recent_views(self) -> None:
        """Views are not synced, so a power cut can empty those of the runs that came to rest just before it."""
        resting = [each for each in await self.index.newest(None, _RECENT_RUNS) if each.summary.state in INACTIVE]
        latest = max((each.summary.updated_at for each in resting if each.summary.state in ENDED), default=0)
        for entry in resting:
            if entry.summary.updated_at > latest - _WRITEBACK_MS:
                with suppress(WorkflowError):
                    record = await self.read(entry)
                    await self._write_views(record, files.at_launch)
                    await self._write_views(record, files.at_rest)

    async def _write_views(self, record: StoredRun, view: Callable[[RunState, files.Unpack], dict[str, bytes]]) -> bool:
        """A view that cannot be written costs the run nothing."""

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
                yield _damaged_entry(directory, error.failure)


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
        unheard=bool(news.unheard(state)),
        unmentioned=news.is_unmentioned(state),
    )


def _damaged_entry(directory: Path, damage: Failure) -> Entry:
    at = int(directory.stat().st_mtime * 1000)
    return Entry(Summary(directory.name, "(damaged)", "failed", "/", str(directory), at, at, Usage(), error=damage))
