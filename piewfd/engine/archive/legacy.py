"""Finds the runs that pi-extensible-workflows left in the store, and keeps the index in step with them.

Nothing is looked at until it is asked for, and a run is read again only if its folder has changed.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.states import INACTIVE
from piewf_protocol.tree import Listed
from piewfd.store import layout
from piewfd.store.legacy import files
from piewfd.store.legacy.index import LegacyIndex, Row
from piewfd.views.status import legacy as views


class ReadOnly(WorkflowError):
    """The run that was asked for is a legacy one. A method that only looks may go on with `run`."""

    def __init__(self, found: files.LegacyRun | Failure) -> None:
        words = found.message if isinstance(found, Failure) else f"To launch its script anew: {views.relaunch(found)}"
        super().__init__(Code.RESUME_INCOMPATIBLE, f"{views.READ_ONLY} {words}")
        self._found = found

    @property
    def run(self) -> files.LegacyRun:
        """Raises for one that is damaged."""
        if isinstance(self._found, Failure):
            raise WorkflowError.of(self._found)
        return self._found


class LegacyRuns:
    def __init__(self, home: Path, index: LegacyIndex) -> None:
        self._home = home
        self._index = index
        self._surveying = anyio.Lock()

    async def starting_with(self, prefix: str, limit: int, *, search: bool) -> list[Listed]:
        """With `search`, the whole store is looked through before the answer is that there is none."""
        found = await self._fresh(await self._index.starting_with(prefix, limit))
        if found or not search:
            return found
        await self._survey(everywhere=True)
        return await self.starting_with(prefix, limit, search=False)

    async def newest(self, folder: str | None, limit: int | None, session_id: str | None) -> list[Listed]:
        """With a `limit`, new runs are sought only in new sessions, and beside the runs that it lets through."""
        known = await self._index.newest(folder, limit, session_id) if limit else []
        await self._survey({Path(row.summary.run_directory).parent for row in known}, everywhere=not limit)
        return await self._fresh(await self._index.newest(folder, limit, session_id))

    async def refusal(self, run: Listed) -> ReadOnly:
        try:
            return ReadOnly(await run_sync(files.read, Path(run.run_directory)))
        except WorkflowError as damage:
            return ReadOnly(damage.failure)

    async def _fresh(self, rows: list[Row]) -> list[Listed]:
        known = {row.summary.run_id: row for row in rows}
        again = await run_sync(lambda: _read(Path(row.summary.run_directory) for row in rows if _is_stale(row)))
        await self._index.note({run_id: row for run_id, row in again.items() if row != known[run_id]})
        return [row.summary for row in (known | again).values() if row]

    async def _survey(self, also: Iterable[Path] = (), *, everywhere: bool) -> None:
        async with self._surveying:
            projects = await run_sync(lambda: list(layout.session_folders(self._home)))
            grown = await self._changed(projects)
            sessions = await run_sync(_within, projects if everywhere else grown)
            folders = await self._changed({*also, *(session / layout.RUNS for session in sessions)})
            directories = await run_sync(_within, folders)
            unknown = await self._index.unknown(each.name for each in directories)
            rows = await run_sync(_read, (each for each in directories if each.name in unknown))
            stamps = {str(folder): stamp for folder, stamp in (grown | folders).items()}
            await self._index.note({run_id: row for run_id, row in rows.items() if row}, stamps)

    async def _changed(self, folders: Iterable[Path]) -> dict[Path, int]:
        """With their stamps, which are taken before they are looked through, so that nothing slips in between."""
        stamps = await run_sync(lambda: {folder: files.stamp(folder) for folder in folders})
        known = await self._index.stamps(map(str, stamps))
        return {folder: stamp for folder, stamp in stamps.items() if stamp and stamp != known.get(str(folder))}


def _within(folders: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for folder in folders:
        with suppress(OSError):
            found += filter(layout.is_store_folder, folder.iterdir())
    return found


def _is_stale(row: Row) -> bool:
    """A run at work changes when its Pi ends, and a damaged one may be mended in place."""
    run = row.summary
    is_damaged = run.error is not None and run.error.code == Code.RUN_DAMAGED
    return is_damaged or run.state not in INACTIVE or files.stamp(Path(run.run_directory)) != row.stamp


def _read(directories: Iterable[Path]) -> dict[str, Row | None]:
    return {directory.name: _row(directory) for directory in directories}


def _row(directory: Path) -> Row | None:
    if (stamp := files.stamp(directory)) is None or not files.is_legacy(directory):
        return None
    try:
        return Row(views.summary(files.read(directory)), stamp)
    except WorkflowError as damage:
        return Row(views.damaged(directory, stamp // 1_000_000, damage.failure), stamp)
