"""The index's tables of legacy runs. They are apart from the others, so no cleanup or recovery can come upon one."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import msgspec

from piewf_protocol.base import Message
from piewf_protocol.tree import Listed
from piewfd.store.database import Batch, Database

SCHEMA = """
    CREATE TABLE legacy (id TEXT PRIMARY KEY, cwd TEXT, created_at INTEGER, session TEXT, row BLOB);
    CREATE INDEX legacy_by_age ON legacy (created_at);
    CREATE INDEX legacy_by_folder ON legacy (cwd);
    CREATE TABLE surveyed (folder TEXT PRIMARY KEY, stamp INTEGER);
"""


class Row(Message, frozen=True):
    summary: Listed
    stamp: int
    """Of its folder, when it was read."""


_decode = msgspec.json.Decoder(Row).decode


class LegacyIndex:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def starting_with(self, prefix: str, limit: int) -> list[Row]:
        return await self._select("id >= ?1 AND id < ?1 || x'7f' LIMIT ?2", prefix, limit)

    async def newest(self, folder: str | None, limit: int | None, session_id: str | None) -> list[Row]:
        """Of those launched in or below `folder`."""
        place = "(cwd = ?1 OR cwd >= ?1 || '/' AND cwd < ?1 || '0')" if folder else "?1 = ''"  # `0` follows `/`
        query = f"{place} AND (?2 IS NULL OR session = ?2) ORDER BY created_at DESC LIMIT ?3"
        return await self._select(query, (folder or "").rstrip("/"), session_id, limit or -1)

    async def stamps(self, folders: Iterable[str]) -> dict[str, int]:
        """What each had when it was last looked through."""
        query = "SELECT folder, stamp FROM surveyed WHERE folder IN (SELECT value FROM json_each(?))"
        return dict(await self._database.execute(query, msgspec.json.encode(list(folders)).decode()))

    async def unknown(self, run_ids: Iterable[str]) -> set[str]:
        """Those that the index has neither as legacy runs nor as our own."""
        query = "SELECT value FROM json_each(?) WHERE value NOT IN (SELECT id FROM legacy)"
        query += " AND value NOT IN (SELECT id FROM runs)"
        return {each for (each,) in await self._database.execute(query, msgspec.json.encode(list(run_ids)).decode())}

    async def note(self, rows: Mapping[str, Row | None], stamps: Mapping[str, int] = {}) -> None:
        """By ID, with None for a run that is gone."""
        batch: Batch = {
            "DELETE FROM legacy WHERE id = ?": [(run_id,) for run_id, row in rows.items() if row is None],
            "INSERT OR REPLACE INTO legacy VALUES (?, ?, ?, ?, ?)": [_columns(row) for row in rows.values() if row],
            "INSERT OR REPLACE INTO surveyed VALUES (?, ?)": list(stamps.items()),
        }
        if rows or stamps:
            with suppress(OSError):  # on a full disk they are read again next time
                await self._database.write(batch)

    async def _select(self, condition: str, *parameters: object) -> list[Row]:
        rows = await self._database.execute(f"SELECT row FROM legacy WHERE {condition}", *parameters)
        return [_decode(row) for (row,) in rows]


def _columns(row: Row) -> tuple[object, ...]:
    run = row.summary
    return run.run_id, run.cwd, run.created_at, run.session_id, msgspec.json.encode(row)
