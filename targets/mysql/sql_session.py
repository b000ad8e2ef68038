"""Running the user's own SQL on MySQL."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pymysql

from ..database_source import SqlError, SqlSession
from ..scratch_database import Database
from .admin import Admin, message_of
from .other_databases import OtherDatabases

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

    def close(self) -> None:
        self._reader.close()


@contextmanager
def _as_sql_error() -> Iterator[None]:
    try:
        yield
    except pymysql.MySQLError as error:
        raise SqlError(message_of(error)) from None
