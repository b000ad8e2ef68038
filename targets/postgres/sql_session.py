"""Running the user's own SQL on PostgreSQL."""

from __future__ import annotations

from functools import partial
from typing import Any

import psycopg

from ..database_source import SqlError, SqlSession
from ..rows import Rows, answered
from ..scratch_database import Database
from .admin import connect
from .rows import load_rows, read_rows, rows_of

#: The proxy stands still meanwhile, so a lock that the service holds would never be freed.
_SETTINGS = "SET lock_timeout = '5s'; SET statement_timeout = '120s'"
_TABLES = "SELECT oid FROM pg_class WHERE oid >= 16384 AND relkind = 'r'"


class PostgresSqlSession(SqlSession):
    def __init__(self, database: Database) -> None:
        self._db = connect(database, prepare_threshold=None, client_encoding="utf8")
        self._db.execute(_SETTINGS)
        self._db.read_only = True
        self.sessions = [self._db.info.backend_pid]
        self._tables_of_template = set(self.read(_TABLES))

    def run_script(self, sql: str) -> None:
        try:
            self._db.execute(sql)
            # A dump sets the search path, and a script may leave a transaction open.
            self._db.execute(f"COMMIT; RESET ALL; {_SETTINGS}")
        except psycopg.Error as error:
            self._db.rollback()
            raise SqlError(str(error).partition("\n")[0]) from None

    def read(self, query: str) -> list[tuple[Any, ...]]:
        try:
            with self._db.transaction():
                return self._db.execute(query).fetchall()
        except psycopg.Error as error:
            raise SqlError(str(error).partition("\n")[0]) from None

    def has_tables(self) -> bool:
        return not self._tables_of_template.issuperset(self.read(_TABLES))

    def read_rows(self) -> Rows:
        try:
            return answered(read_rows(in_a_transaction=False), partial(rows_of, self._db))
        except psycopg.Error as error:
            raise SqlError(str(error).partition("\n")[0]) from None

    def load_rows(self, rows: Rows) -> None:
        try:
            self._db.execute("BEGIN")
            load_rows(self._db, rows)
            self._db.execute("COMMIT")
        except psycopg.Error as error:
            self._db.rollback()
            raise SqlError(str(error).partition("\n")[0]) from None

    def close(self) -> None:
        self._db.close()
