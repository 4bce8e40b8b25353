"""A SQLite table of run summaries, for listing and look-up. It is only a cache: delete it and it is rebuilt.

A row can be stale in one way only: it may show an inactive run as active. So start-up needs to read only the logs of
the rows that are active.
"""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import msgspec

from piewf_protocol.base import Message
from piewf_protocol.results import Summary
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.store.database import Database

_VERSION = 5
_SCHEMA = """
    CREATE TABLE runs (
        id TEXT PRIMARY KEY, cwd TEXT, created_at INTEGER, active INTEGER, ended INTEGER, key TEXT, needs TEXT,
        session TEXT, unacknowledged INTEGER, unmentioned INTEGER, entry BLOB
    );
    CREATE INDEX by_activity ON runs (active) WHERE active;
    CREATE INDEX by_age ON runs (ended, created_at);
    CREATE INDEX by_need ON runs (needs) WHERE needs IS NOT NULL;
    CREATE INDEX by_key ON runs (key) WHERE key IS NOT NULL;
    CREATE INDEX by_session ON runs (session) WHERE session IS NOT NULL;
    CREATE INDEX by_attention ON runs (cwd) WHERE NOT ended OR unmentioned;
"""
_PUT = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


class Entry(Message, frozen=True):
    """One run's row in the index."""

    summary: Summary
    idempotency_key: str | None = None
    needs: list[str] = []
    """The runs whose results or worktrees this one uses."""
    retry_of: str | None = None
    """For a retry, the first run of its chain of retries."""
    unacknowledged: bool = False
    """Whether it has an outcome or a question that its Pi session has not acknowledged."""
    unmentioned: bool = False
    """Whether it has ended, and neither its own session nor another has told the user."""


_decode = msgspec.json.Decoder(Entry).decode


class Index:
    def __init__(self, path: Path, scan: Callable[[], Iterable[Entry]], other_tables: str) -> None:
        """`scan` reads every run's log, if the file has to be built. `other_tables` is the SQL that adds to it."""
        self.database = Database(path, _VERSION, _SCHEMA + other_tables, lambda: {_PUT: map(_row, scan())})

    async def put(self, entry: Entry) -> None:
        await self.database.execute(_PUT, *_row(entry))

    async def remove(self, run_id: str) -> None:
        await self.database.execute("DELETE FROM runs WHERE id = ?", run_id)

    async def starting_with(self, prefix: str, limit: int) -> list[Entry]:
        """List the runs whose ID starts with `prefix`."""
        return await self._select("id >= ?1 AND id < ?1 || x'7f' LIMIT ?2", prefix, limit)

    async def with_key(self, idempotency_key: str) -> list[Entry]:
        return await self._select("key = ?", idempotency_key)

    async def dependents_of(self, run_id: str) -> list[Entry]:
        """List the runs that use the results or the worktrees of a run."""
        return await self._select("needs IS NOT NULL AND instr(needs, ?)", run_id)

    async def active(self) -> list[Entry]:
        return await self._select("active")

    async def open_in_session(self, session_id: str) -> list[Entry]:
        """List a session's runs that have not ended or are `unacknowledged`, oldest first."""
        return await self._select("session = ? AND (NOT ended OR unacknowledged) ORDER BY created_at", session_id)

    async def open_in_folder(self, folder: str) -> list[Entry]:
        """List the runs launched in `folder` that have not ended or are `unmentioned`, oldest first."""
        return await self._select("cwd = ? AND (NOT ended OR unmentioned) ORDER BY created_at", folder)

    async def newest(self, folder: str | None, limit: int | None, session_id: str | None = None) -> list[Entry]:
        """List the runs launched in or below `folder`: all that have not ended, and the newest `limit` that have."""
        of_session = "session = ?1" if session_id else "?1 IS NULL"
        query = f"{of_session} AND instr(cwd || '/', ?2) = 1 AND ended = ?3 ORDER BY created_at DESC LIMIT ?4"
        select = partial(self._select, query, session_id, (folder or "").rstrip("/") + "/")
        found = await select(False, -1) + await select(True, limit or -1)
        return sorted(found, key=lambda entry: -entry.summary.created_at)

    async def _select(self, condition: str, *parameters: object) -> list[Entry]:
        rows = await self.database.execute(f"SELECT entry FROM runs WHERE {condition}", *parameters)
        return [_decode(entry) for (entry,) in rows]


def _row(entry: Entry) -> tuple[object, ...]:
    run = entry.summary
    active, ended = run.state not in INACTIVE, run.state in ENDED
    key, needs = entry.idempotency_key, " ".join(entry.needs) or None
    delivery = run.session_id, entry.unacknowledged, entry.unmentioned
    return run.run_id, run.cwd, run.created_at, active, ended, key, needs, *delivery, msgspec.json.encode(entry)
