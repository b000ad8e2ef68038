"""Connections and transactions, and what differs between SQLite and PostgreSQL."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles

from ..models.errors import UsageError

Insert = postgresql.Insert | sqlite.Insert

#: How long a SQLite writer waits for its turn.
BUSY_SECONDS = 60

_DRIVERS = {
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
}


class Database:
    """Kept connections in autocommit mode: a lone statement is one round trip."""

    def __init__(self, url: str) -> None:
        address = _parse(url)
        self.is_sqlite = address.drivername == "sqlite"
        options: dict[str, Any] = (
            {"connect_args": {"timeout": BUSY_SECONDS, "check_same_thread": False}}
            if self.is_sqlite
            else {"use_native_hstore": False, "client_encoding": "utf8"}
        )
        self._engine = sa.create_engine(
            address,
            isolation_level="AUTOCOMMIT",
            poolclass=sa.NullPool,
            hide_parameters=True,
            **options,
        )
        # A pool's checkout and reset cost more than a losing claim does. A deque's append and pop
        # are atomic, so each thread or greenlet in the store has a connection to itself.
        self._idle: deque[sa.Connection] = deque()
        self._closed = False

    def insert(self, table: sa.Table) -> Insert:
        """An INSERT that can take ON CONFLICT."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def run(self, statement: sa.Executable, values: Mapping[str, Any]) -> Sequence[Any]:
        """Run one statement as a transaction of its own, and return its rows, if any."""
        with self.connection() as connection:
            result = connection.execute(statement, values)
            return result.all() if result.returns_rows else ()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        # SQLite does not wait when a transaction that has read tries to write, so lock up front.
        begin = "BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN ISOLATION LEVEL READ COMMITTED"
        with self.connection() as connection:
            connection.exec_driver_sql(begin)
            try:
                yield connection
            except ValueError:
                connection.exec_driver_sql("ROLLBACK")
                raise
            connection.exec_driver_sql("COMMIT")

    @contextmanager
    def connection(self) -> Iterator[sa.Connection]:
        connection = self._take()
        try:
            yield connection
        except ValueError:  # a rejection, which says nothing against the connection
            self._give_back(connection)
            raise
        except BaseException:
            self._discard(connection)
            raise
        self._give_back(connection)

    def close(self) -> None:
        self._closed = True
        self._drop_idle()

    def _take(self) -> sa.Connection:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        if self._closed:
            raise RuntimeError("the store is closed")
        connection = self._engine.connect()
        if self.is_sqlite:
            connection.exec_driver_sql("PRAGMA foreign_keys = ON")
        return connection

    def _give_back(self, connection: sa.Connection) -> None:
        self._idle.append(connection)
        if self._closed:
            self._drop_idle()

    def _discard(self, connection: sa.Connection) -> None:
        # Closing rolls back. Whatever cut this connection has probably cut the idle ones too.
        connection.invalidate()
        self._drop_idle()

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().invalidate()


class Now(sa.FunctionElement[int]):
    """The database's own clock in epoch milliseconds, on which all hosts agree."""

    type = sa.BigInteger()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"


@compiles(Now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    # Not now(), which stands still for the length of a transaction.
    return "floor(date_part('epoch', clock_timestamp()) * 1000)::bigint"


def _parse(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
        address = address.set(drivername=_DRIVERS[address.drivername])
    except (sa.exc.ArgumentError, KeyError, ValueError):
        # The URL is not quoted, since it may hold a password.
        raise UsageError(
            "The database URL must look like sqlite:///FILE or postgresql://USER@HOST/NAME."
        ) from None
    if address.drivername == "sqlite" and address.database in (None, "", ":memory:"):
        raise UsageError("Connections cannot share an in-memory database. Use sqlite:///FILE.")
    return address
