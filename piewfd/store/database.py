"""A SQLite database that is only a cache. It is rebuilt if it is missing, corrupt or of another version."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import anyio
import structlog

from piewfd.system.files import open_private

Result = TypeVar("Result")
Batch = Mapping[str, Iterable[Sequence[object]]]
"""SQL statements, each with the rows of parameters to run it for."""

log = structlog.get_logger()


class Database:
    """A connection that opens on first use, and runs one statement at a time in a thread."""

    def __init__(self, path: Path, version: int, schema: str, contents: Callable[[], Batch]) -> None:
        """`contents` supplies the rows whenever the file has to be built."""
        self._path = path
        self._version = version
        self._schema = schema
        self._contents = contents
        self._connection: sqlite3.Connection | None = None
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def execute(self, statement: str, *parameters: object) -> list[Any]:
        return await self._use(lambda connection: connection.execute(statement, parameters).fetchall())

    async def write(self, batch: Batch) -> None:
        """Run a batch in one transaction."""
        await self._use(lambda connection: _commit(connection, batch))

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    async def _use(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        def use() -> Result:
            try:
                return work(self._open())
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise OSError(0, str(error), str(self._path)) from error
                log.warning("the index is damaged", cause=str(error))
                return work(self._rebuild())

        return await anyio.to_thread.run_sync(use, limiter=self._one_at_a_time)

    def _open(self) -> sqlite3.Connection:
        if self._connection is not None:
            return self._connection
        connection = self._connect()
        is_current = connection.execute("PRAGMA user_version").fetchone() == (self._version,)
        return connection if is_current else self._rebuild()

    def _connect(self) -> sqlite3.Connection:
        os.close(open_private(self._path, os.O_CREAT))  # SQLite creates its other files with this one's mode.
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        # An exclusive lock needs no shared-memory file, which could not be made on a full disk.
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
        self._connection = connection
        return connection

    def _rebuild(self) -> sqlite3.Connection:
        self.close()
        for file in self._path.parent.glob(f"{self._path.name}*"):
            file.unlink()
        connection = self._connect()
        try:
            connection.executescript(f"BEGIN; {self._schema} PRAGMA user_version = {self._version}")
            _commit(connection, self._contents())
        except BaseException:
            self.close()
            raise
        return connection


def _commit(connection: sqlite3.Connection, batch: Batch) -> None:
    with connection:
        if not connection.in_transaction:
            connection.execute("BEGIN")
        for statement, rows in batch.items():
            connection.executemany(statement, rows)
