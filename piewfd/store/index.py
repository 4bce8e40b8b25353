"""A SQLite table of run summaries, for listing and look-up. It is only a cache: delete it and it is rebuilt.

A row may lag behind its log in one direction only: it may call a run active that is at rest.
So start-up need read only the logs of active rows.
"""

import os
import sqlite3
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import anyio
import msgspec
import structlog

from piewf_protocol.base import Message
from piewf_protocol.results import Summary
from piewf_protocol.states import AT_REST, ENDED
from piewfd.system.files import private

_VERSION = 2
_SCHEMA = """
    CREATE TABLE runs (
        id TEXT PRIMARY KEY, cwd TEXT, created_at INTEGER, active INTEGER, ended INTEGER, key TEXT, needs TEXT,
        session TEXT, unheard INTEGER, unmentioned INTEGER, entry BLOB
    );
    CREATE INDEX by_activity ON runs (active) WHERE active;
    CREATE INDEX by_age ON runs (ended, created_at);
    CREATE INDEX by_need ON runs (needs) WHERE needs IS NOT NULL;
    CREATE INDEX by_key ON runs (key) WHERE key IS NOT NULL;
    CREATE INDEX by_session ON runs (session) WHERE session IS NOT NULL;
    CREATE INDEX by_attention ON runs (cwd) WHERE NOT ended OR unmentioned;
"""
_PUT = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"

log = structlog.get_logger()


class Entry(Message, frozen=True):
    summary: Summary
    idempotency_key: str | None = None
    needs: list[str] = []
    """The runs whose results or worktrees this one uses."""
    retry_of: str | None = None
    """The first run of its family."""
    unheard: bool = False
    """It has news that its session has not acknowledged."""
    unmentioned: bool = False


_decode = msgspec.json.Decoder(Entry).decode


class Index:
    def __init__(self, path: Path, scan: Callable[[], Iterable[Entry]]) -> None:
        """`scan` reads every run's log, and is called only if the table is missing or unreadable."""
        self._path = path
        self._scan = scan
        self._database: sqlite3.Connection | None = None
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def put(self, entry: Entry) -> None:
        await self._execute(_PUT, *_row(entry))

    async def remove(self, run_id: str) -> None:
        await self._execute("DELETE FROM runs WHERE id = ?", run_id)

    async def starting_with(self, prefix: str, limit: int) -> list[Entry]:
        return await self._select("id >= ?1 AND id < ?1 || x'7f' LIMIT ?2", prefix, limit)

    async def with_key(self, idempotency_key: str) -> list[Entry]:
        return await self._select("key = ?", idempotency_key)

    async def needing(self, run_id: str) -> list[Entry]:
        return await self._select("needs IS NOT NULL AND instr(needs, ?)", run_id)

    async def active(self) -> list[Entry]:
        return await self._select("active")

    async def open_in_session(self, session_id: str) -> list[Entry]:
        return await self._select("session = ? AND (NOT ended OR unheard) ORDER BY created_at", session_id)

    async def open_in_folder(self, folder: str) -> list[Entry]:
        return await self._select("cwd = ? AND (NOT ended OR unmentioned) ORDER BY created_at", folder)

    async def newest(self, folder: str | None, limit: int | None, session_id: str | None = None) -> list[Entry]:
        """Runs launched in or below `folder`: all that have not ended, and the newest `limit` that have."""
        of_session = "session = ?1" if session_id else "?1 IS NULL"
        query = f"{of_session} AND instr(cwd || '/', ?2) = 1 AND ended = ?3 ORDER BY created_at DESC LIMIT ?4"
        select = partial(self._select, query, session_id, (folder or "").rstrip("/") + "/")
        found = await select(False, -1) + await select(True, limit or -1)
        return sorted(found, key=lambda entry: -entry.summary.created_at)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    async def _select(self, condition: str, *parameters: object) -> list[Entry]:
        rows = await self._execute(f"SELECT entry FROM runs WHERE {condition}", *parameters)
        return [_decode(entry) for (entry,) in rows]

    async def _execute(self, statement: str, *parameters: object) -> list[tuple[bytes]]:
        def execute() -> list[tuple[bytes]]:
            try:
                return self._open().execute(statement, parameters).fetchall()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise OSError(0, str(error), str(self._path)) from error
                log.warning("the index is damaged", cause=str(error))
                return self._rebuild().execute(statement, parameters).fetchall()

        return await anyio.to_thread.run_sync(execute, limiter=self._one_at_a_time)

    def _open(self) -> sqlite3.Connection:
        if self._database is not None:
            return self._database
        database = self._connect()
        return database if database.execute("PRAGMA user_version").fetchone() == (_VERSION,) else self._rebuild()

    def _connect(self) -> sqlite3.Connection:
        os.close(private(self._path, os.O_CREAT))  # SQLite gives its other files this one's mode
        database = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        # An exclusive lock spares the shared-memory file, which a full disk would refuse.
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
        self._database = database
        return database

    def _rebuild(self) -> sqlite3.Connection:
        self.close()
        for file in self._path.parent.glob(f"{self._path.name}*"):
            file.unlink()
        database = self._connect()
        try:
            database.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {_VERSION}")
            database.executemany(_PUT, map(_row, self._scan()))
            database.execute("COMMIT")
        except BaseException:
            self.close()
            raise
        return database


def _row(entry: Entry) -> tuple[object, ...]:
    run = entry.summary
    active, ended = run.state not in AT_REST, run.state in ENDED
    key, needs = entry.idempotency_key, " ".join(entry.needs) or None
    news = run.session_id, entry.unheard, entry.unmentioned
    return run.run_id, run.cwd, run.created_at, active, ended, key, needs, *news, msgspec.json.encode(entry)
