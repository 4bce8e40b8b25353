"""Finds the legacy runs in the store, and caches their summaries in the index.

They have their own table, so that no cleanup or recovery can touch one. The store is scanned only on request, and a
folder is read again only if its modification time, its `stamp`, has changed.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from anyio.to_thread import run_sync

from piewf_protocol.base import Message
from piewf_protocol.budget import Usage
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.states import INACTIVE
from piewf_protocol.tree import Listed
from piewfd.legacy import files, results
from piewfd.store.database import Batch, Database
from piewfd.store.layout import RUNS

SCHEMA = """
    CREATE TABLE legacy (id TEXT PRIMARY KEY, cwd TEXT, created_at INTEGER, session TEXT, row BLOB);
    CREATE INDEX legacy_by_age ON legacy (created_at);
    CREATE INDEX legacy_by_folder ON legacy (cwd);
    CREATE TABLE surveyed (folder TEXT PRIMARY KEY, stamp INTEGER);
"""


class ReadOnlyRunError(WorkflowError):
    """The error for a request that names a legacy run. A method that only reads can catch it, and show the run."""

    def __init__(self, directory: Path) -> None:
        """Read the run, to advise how to launch it again. This blocks."""
        self.directory = directory
        try:
            advice = f"To launch its script again: {results.relaunch_command(files.read(directory))}"
        except WorkflowError as damage:
            advice = damage.failure.message
        super().__init__(Code.RESUME_INCOMPATIBLE, f"{results.READ_ONLY} {advice}")


class _Row(Message, frozen=True):
    summary: Listed
    stamp: int


class LegacyFinder:
    """Looks up legacy runs by ID, folder or session."""

    def __init__(self, home: Path, database: Database) -> None:
        self._home = home
        self._database = database
        self._scanning = anyio.Lock()

    async def starting_with(self, prefix: str, limit: int, *, scan: bool) -> list[Listed]:
        """List the runs whose ID starts with `prefix`. With `scan`, search the whole store if the index has none."""
        found = await self._refresh(await self._select("id >= ?1 AND id < ?1 || x'7f' LIMIT ?2", prefix, limit))
        if found or not scan:
            return found
        await self._scan(everywhere=True)
        return await self.starting_with(prefix, limit, scan=False)

    async def newest(self, folder: str | None, limit: int | None, session_id: str | None) -> list[Listed]:
        """List the newest runs launched in or below `folder`.

        With a `limit`, only new sessions and those of the listed runs are scanned for runs that the index lacks.
        """
        place = "(cwd = ?1 OR cwd >= ?1 || '/' AND cwd < ?1 || '0')" if folder else "?1 = ''"  # `0` follows `/`
        query = f"{place} AND (?2 IS NULL OR session = ?2) ORDER BY created_at DESC LIMIT ?3"
        parameters = (folder or "").rstrip("/"), session_id, limit or -1
        known = await self._select(query, *parameters) if limit else []
        await self._scan({Path(row.summary.run_directory).parent for row in known}, everywhere=not limit)
        return await self._refresh(await self._select(query, *parameters))

    async def _refresh(self, rows: list[_Row]) -> list[Listed]:
        """Return the rows' summaries, after reading again the runs that may have changed."""
        known = {row.summary.run_id: row for row in rows}
        again = await run_sync(_read_rows, (Path(row.summary.run_directory) for row in rows if _is_stale(row)))
        await self._save({run_id: row for run_id, row in again.items() if row != known[run_id]}, {})
        return [row.summary for row in (known | again).values() if row]

    async def _scan(self, runs_folders: Iterable[Path] = (), *, everywhere: bool) -> None:
        """Index the new runs in `runs_folders`, and in the projects that have a new session or else `everywhere`."""
        async with self._scanning:
            projects = [each / "sessions" for each in await run_sync(_subfolders, [self._home / "projects"])]
            changed_projects = await self._changed(projects)
            sessions = await run_sync(_subfolders, projects if everywhere else changed_projects)
            changed_folders = await self._changed({*runs_folders, *(session / RUNS for session in sessions)})
            directories = {each.name: each for each in await run_sync(_subfolders, changed_folders)}
            query = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT id FROM legacy)"
            query += " AND value NOT IN (SELECT id FROM runs)"
            unknown = await self._database.execute(query, msgspec.json.encode(list(directories)).decode())
            rows = await run_sync(_read_rows, (directories[run_id] for (run_id,) in unknown))
            await self._save({run_id: row for run_id, row in rows.items() if row}, changed_projects | changed_folders)

    async def _changed(self, folders: Iterable[Path]) -> dict[Path, int]:
        """Return the changed folders with their stamps. Those are read before the scan, so no later change is lost."""
        stamps = await run_sync(lambda: {folder: _stamp(folder) for folder in folders})
        query = "SELECT folder, stamp FROM surveyed WHERE folder IN (SELECT value FROM json_each(?))"
        known = dict(await self._database.execute(query, msgspec.json.encode(list(map(str, stamps))).decode()))
        return {folder: stamp for folder, stamp in stamps.items() if stamp and stamp != known.get(str(folder))}

    async def _select(self, condition: str, *parameters: object) -> list[_Row]:
        rows = await self._database.execute(f"SELECT row FROM legacy WHERE {condition}", *parameters)
        return [msgspec.json.decode(row, type=_Row) for (row,) in rows]

    async def _save(self, rows: Mapping[str, _Row | None], stamps: Mapping[Path, int]) -> None:
        """Write rows by run ID, where None deletes one, and the stamps of the folders that were scanned."""
        batch: Batch = {
            "DELETE FROM legacy WHERE id = ?": [(run_id,) for run_id, row in rows.items() if row is None],
            "INSERT OR REPLACE INTO legacy VALUES (?, ?, ?, ?, ?)": [
                (run_id, row.summary.cwd, row.summary.created_at, row.summary.session_id, msgspec.json.encode(row))
                for run_id, row in rows.items()
                if row
            ],
            "INSERT OR REPLACE INTO surveyed VALUES (?, ?)": [(str(folder), stamp) for folder, stamp in stamps.items()],
        }
        if rows or stamps:
            with suppress(OSError):  # On a full disk, the runs are read again next time.
                await self._database.write(batch)


def _subfolders(folders: Iterable[Path]) -> list[Path]:
    """List the projects, sessions or runs in some folders, without temporary ones."""
    found: list[Path] = []
    for folder in folders:
        with suppress(OSError):
            found += folder.iterdir()
    return [each for each in found if each.name.isascii() and not (each.name.endswith(".tmp") or each.match("runs/.*"))]


def _stamp(folder: Path) -> int | None:
    """Return a folder's modification time, if it exists. A run's files are replaced by rename, which changes it."""
    with suppress(OSError):
        return folder.stat().st_mtime_ns
    return None


def _is_stale(row: _Row) -> bool:
    """Tell whether to read a run again. An active one changes when its Pi ends, and a damaged one may be repaired."""
    run = row.summary
    is_damaged = run.error is not None and run.error.code == Code.RUN_DAMAGED
    return is_damaged or run.state not in INACTIVE or _stamp(Path(run.run_directory)) != row.stamp


def _read_rows(directories: Iterable[Path]) -> dict[str, _Row | None]:
    return {directory.name: _read_row(directory) for directory in directories}


def _read_row(directory: Path) -> _Row | None:
    if (stamp := _stamp(directory)) is None or not files.is_legacy(directory):
        return None
    try:
        return _Row(results.summary(files.read(directory)), stamp)
    except WorkflowError as damage:
        name, at, error = directory.name, stamp // 1_000_000, damage.failure
        return _Row(
            Listed(name, "(damaged)", "failed", "/", str(directory), at, at, Usage(), error=error, legacy=True), stamp
        )
