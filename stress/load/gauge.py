"""What the database itself can say about a step: its room, its durability and its lock waits."""

from __future__ import annotations

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

import psycopg

from ...models.load import LockWaits
from ...targets.databases import Database
from ...targets.server import connect

_DURABILITY = "SELECT current_setting('fsync'), current_setting('synchronous_commit')"
_ROOM = """
SELECT least(
    current_setting('max_connections')::int
        - (SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL AND usename IS NOT NULL)
        - CASE WHEN rolsuper THEN 0 ELSE current_setting('superuser_reserved_connections')::int END,
    CASE WHEN rolconnlimit >= 0 AND NOT rolsuper THEN
        rolconnlimit - (SELECT count(*) FROM pg_stat_activity WHERE usename = current_user) END)
FROM pg_roles WHERE rolname = current_user
"""
_WAITING = (
    "SELECT count(*) FROM pg_stat_activity"
    " WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


class Gauge:
    """It has nothing to say of a service's database, and little of a SQLite file."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: psycopg.Connection[tuple[int, ...]] | None = None
        self._samples = self._total = self._most = 0

    def __enter__(self) -> Self:
        if self._database.kind == "postgres" and self._database.url:
            self._connection = connect(self._database, tcp_user_timeout=10_000)
            self._settings = self._row(_DURABILITY)
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection is not None:
            self._connection.close()

    def free_connections(self) -> int | None:
        row = self._row(_ROOM)
        return max(row[0], 0) if row else None

    def sample(self) -> None:
        for waiting in self._row(_WAITING):
            self._samples, self._total = self._samples + 1, self._total + waiting
            self._most = max(self._most, waiting)

    def server_is_up(self, ask: bool = False) -> bool:
        if ask:
            self._row("SELECT 1")
        return self._connection is None or not self._connection.closed

    def lock_waits(self) -> LockWaits | None:
        if not self._samples:
            return None
        return LockWaits(self._samples, round(self._total / self._samples, 2), self._most)

    def durability(self) -> str:
        if self._connection is not None and self._settings:
            return "fsync={}, synchronous_commit={}".format(*self._settings)
        if self._database.kind != "sqlite" or not self._database.url:
            return "as the service has it"
        path, mode = Path(self._database.url.removeprefix("sqlite:///")), "unknown"
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=1, uri=True)) as file,
        ):
            # Only WAL is kept in the file. The other modes are each connection's own affair.
            wal = file.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            mode = "WAL" if wal else "rollback"
        return f"{mode} journal, synchronous as the store sets it"

    def _row(self, query: str) -> tuple[int, ...]:
        if self._connection is not None:
            with suppress(psycopg.Error):
                return self._connection.execute(query.encode()).fetchone() or ()
        return ()
