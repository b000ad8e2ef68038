"""Running the user's own SQL on MySQL."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pymysql

from ..database_source import SqlError, SqlSession
from ..rows import Rows
from ..scratch_database import Database
from .admin import Admin, message_of
from .other_databases import OtherDatabases
from .rows import load_rows, read_rows

#: The proxy stands still meanwhile, so a lock that the service holds would never be freed.
_SETTINGS = """
SET lock_wait_timeout = 5, innodb_lock_wait_timeout = 5
    /*M! , max_statement_time = 120 */ /*!80003 , max_execution_time = 120000 */
"""


class MysqlSqlSession(SqlSession):
    def __init__(self, database: Database) -> None:
        self._database, self._reader = database, Admin(database)
        self._reader.ask(_SETTINGS)
        self._reader.ask("SET SESSION TRANSACTION READ ONLY")
        self._others = OtherDatabases(database, self._reader)
        self.sessions = [self._reader.pid]

    def run_script(self, sql: str) -> None:
        """In a session of its own, since a dump changes settings and may leave tables locked."""
        if not sql.strip():
            return
        # A dump may begin with USE and the name of the database that it was made from.
        for name in self._others.named_in(sql):
            raise SqlError(f"it names the database {name}, and may use only the scratch one")
        with _as_sql_error(), Admin(self._database, scripts=True) as session:
            self.sessions = [*self.sessions, session.pid]
            for text in (_SETTINGS, sql, "COMMIT"):
                session.ask(text)

    def read(self, query: str) -> list[tuple[Any, ...]]:
        with _as_sql_error():
            return list(self._reader.ask(query))

    def has_tables(self) -> bool:
        return bool(self.read("SHOW TABLES"))

    def read_rows(self) -> Rows:
        with _as_sql_error():
            self._reader.ask("START TRANSACTION")
            try:
                return read_rows(self._reader.ask)
            finally:
                self._reader.ask("ROLLBACK")

    def load_rows(self, rows: Rows) -> None:
        with _as_sql_error():
            # A session of its own could still be ending later, and pass for a stranger's.
            self._reader.ask("SET SESSION TRANSACTION READ WRITE")
            [(mode, zone)] = self._reader.ask("SELECT @@sql_mode, @@time_zone")
            try:
                load_rows(self._reader.ask, rows)
            finally:
                self._reader.ask("SET sql_mode = %s, time_zone = %s", mode, zone)
                self._reader.ask("SET SESSION TRANSACTION READ ONLY")

    def close(self) -> None:
        self._reader.close()


@contextmanager
def _as_sql_error() -> Iterator[None]:
    try:
        yield
    except pymysql.MySQLError as error:
        raise SqlError(message_of(error)) from None
