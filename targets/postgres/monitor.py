"""What the server can say during a load test: its free connections, durability and lock waits."""

from __future__ import annotations

from contextlib import suppress

import psycopg

from ..scratch_database import Database
from ..server_source import SamplingMonitor
from .admin import connect

_DURABILITY = "SELECT current_setting('fsync'), current_setting('synchronous_commit')"
_FREE_CONNECTIONS = """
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


class ServerMonitor(SamplingMonitor):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._connection = connect(database, tcp_user_timeout=10_000)
        self._settings = self._row(_DURABILITY)

    def close(self) -> None:
        self._connection.close()

    def free_connections(self) -> int | None:
        row = self._row(_FREE_CONNECTIONS)
        return max(row[0], 0) if row else None

    def sample(self) -> None:
        self._waiting += self._row(_WAITING)

    def server_is_up(self, ask: bool = False) -> bool:
        if ask:
            self._row("SELECT 1")
        return not self._connection.closed

    def durability(self) -> str:
        if not self._settings:
            return "unknown"
        return "fsync={}, synchronous_commit={}".format(*self._settings)

    def _row(self, query: str) -> tuple[int, ...]:
        with suppress(psycopg.Error):
            return self._connection.execute(query.encode()).fetchone() or ()
        return ()
