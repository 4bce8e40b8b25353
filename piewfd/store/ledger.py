"""A SQLite record of what runs have spent, by day and model. It is not a cache: it outlives deleted runs."""

import os
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import anyio
from msgspec.structs import astuple

from piewf_protocol.budget import Accounting
from piewf_protocol.governor import Spending
from piewfd.system.files import open_private

Result = TypeVar("Result")
Column = Literal["day", "project", "model", "run", "'total'"]

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS spending (
        run TEXT, day TEXT, model TEXT, project TEXT, name TEXT,
        input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER, cost REAL, reasoning INTEGER,
        unpriced INTEGER, PRIMARY KEY (run, day, model)
    );
    CREATE INDEX IF NOT EXISTS by_day ON spending (day);
"""
_SUMS = "sum(input), sum(output), sum(cache_read), sum(cache_write), round(sum(cost), 12), sum(reasoning)"


class Row(NamedTuple):
    """What one run spent on one model in one day. `name` is the workflow's."""

    day: str
    model: str
    project: str
    name: str
    spent: Accounting
    unpriced: int


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def put(self, rows_by_run: Mapping[str, list[Row]]) -> None:
        """Replace all the rows of those runs, so that repeating a call is harmless."""

        def put(database: sqlite3.Connection) -> None:
            for run, rows in rows_by_run.items():
                database.execute("DELETE FROM spending WHERE run = ?", [run])
                values = [(run, *row[:4], *astuple(row.spent), row.unpriced) for row in rows]
                database.executemany(f"INSERT INTO spending VALUES (?{', ?' * 11})", values)

        await self._transact(put)

    async def sums(self, by: Column, since: str) -> list[Spending]:
        """Sum the spending from the day `since` on, grouped by a column: the latest day or highest cost first."""
        order = "day" if by == "day" else "sum(cost)"
        name = "max(name)" if by == "run" else "NULL"
        query = f"SELECT {by}, {name}, sum(unpriced), {_SUMS} FROM spending WHERE day >= ? GROUP BY 1"
        rows = await self._transact(lambda it: it.execute(f"{query} ORDER BY {order} DESC, 1", [since]).fetchall())
        return [Spending(key, Accounting(*sums), unpriced, name) for key, name, unpriced, *sums in rows]

    async def _transact(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        def transact() -> Result:
            os.close(open_private(self._path, os.O_CREAT))
            try:
                with closing(sqlite3.connect(self._path)) as database, database:
                    database.executescript(_SCHEMA)
                    return work(database)
            except sqlite3.DatabaseError as error:
                raise OSError(0, str(error), str(self._path)) from error

        return await anyio.to_thread.run_sync(transact, limiter=self._one_at_a_time)
