"""Running the user's own SQL on SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from ..database_source import SqlError, SqlSession
from ..rows import Rows, answered
from ..scratch_database import Database
from .paths import path_of
from .rows import load_rows, read_rows


class SqliteSqlSession(SqlSession):
    def __init__(self, database: Database) -> None:
        self._path = path_of(database.url)

    def run_script(self, sql: str) -> None:
        with self._connection() as db:
            db.executescript(sql)
            db.commit()

    def read(self, query: str) -> list[tuple[Any, ...]]:
        with self._connection() as db:
            db.execute("PRAGMA query_only = ON")
            return db.execute(query).fetchall()

    def has_tables(self) -> bool:
        return bool(self.read("SELECT 1 FROM sqlite_master WHERE type = 'table'"))

    def read_rows(self) -> Rows:
        with self._connection() as db:
            db.execute("BEGIN")
            return answered(read_rows(), lambda sql: db.execute(sql).fetchall())

    def load_rows(self, rows: Rows) -> None:
        with self._connection() as db:
            load_rows(db, rows)

    def close(self) -> None:
        """Each call has a connection of its own."""

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            # Not `sqlite3.connect`, which holds statements for as long as a race lasts.
            with closing(sqlite3.Connection(self._path, isolation_level=None)) as db:
                yield db
        except (sqlite3.Error, ValueError, OverflowError) as error:
            raise SqlError(str(error)) from None
