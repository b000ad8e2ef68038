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
Statement = sa.SelectBase | sa.UpdateBase | sa.TextClause

#: How long a SQLite writer waits for its turn.
BUSY_SECONDS = 60

_COMMIT = sa.text("COMMIT")
_ROLLBACK = sa.text("ROLLBACK")
_ENFORCE_KEYS = sa.text("PRAGMA foreign_keys = ON")
_DRIVERS = {
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
}


class Connection:
    """One kept connection. `core` is SQLAlchemy's, for SQL that varies from call to call."""

    def __init__(self, core: sa.Connection) -> None:
        self.core = core
        self._compiled: dict[object, tuple[Any, str, dict[str, Any], bool]] = {}

    def run(self, statement: Statement, values: Mapping[str, Any] = {}) -> Sequence[Any]:
        """Run a statement that was built once, and return its rows as tuples.

        Core compiles it on first use, and from then on it goes straight to a cursor of its own.
        Going through `core.execute` each time would triple the cost of a losing claim.
        """
        try:
            cursor, sql, constants, has_rows = self._compiled[statement]
        except KeyError:
            cursor, sql, constants, has_rows = self._compile(statement, list(values))
        try:
            cursor.execute(sql, {**constants, **values})
            return cursor.fetchall() if has_rows else ()
        except self.core.dialect.loaded_dbapi.Error as error:
            base = self.core.dialect.loaded_dbapi.Error
            raise sa.exc.DBAPIError.instance(sql, None, error, base) from error

    def insert(self, statement: sa.UpdateBase, rows: list[dict[str, Any]]) -> Sequence[Any]:
        """Insert rows in one statement, which SQLAlchemy does only if it has a RETURNING."""
        if len(rows) == 1:
            return self.run(statement, rows[0])
        return self.core.execute(statement, rows).all()

    def close(self) -> None:
        # SQLite keeps a connection, and its locks, until the last of its cursors has gone.
        while self._compiled:
            self._compiled.popitem()[1][0].close()
        self.core.invalidate()

    def _compile(self, statement: Statement, keys: list[str]) -> Any:
        compiled = statement.compile(self.core, column_keys=keys)
        has_rows = len(getattr(statement, "exported_columns", ())) > 0
        entry = self.core.connection.cursor(), compiled.string, dict(compiled.params), has_rows
        self._compiled[statement] = entry
        return entry


class Database:
    """Kept connections in autocommit mode, so that a lone statement is one round trip."""

    def __init__(self, url: str) -> None:
        address = _parse(url)
        self.is_sqlite = address.drivername == "sqlite"
        options: dict[str, Any]
        if self.is_sqlite:
            waits = {"timeout": BUSY_SECONDS, "check_same_thread": False}
            options = {"connect_args": waits, "paramstyle": "named"}
            # SQLite does not wait when a transaction that has read tries to write: lock up front.
            self._begin = sa.text("BEGIN IMMEDIATE")
        else:
            options = {"use_native_hstore": False, "client_encoding": "utf8"}
            self._begin = sa.text("BEGIN ISOLATION LEVEL READ COMMITTED")
        self._engine = sa.create_engine(
            address,
            isolation_level="AUTOCOMMIT",
            poolclass=sa.NullPool,
            hide_parameters=True,
            **options,
        )
        # A pool's checkout and reset cost more than a losing claim does. A deque's append and pop
        # are atomic, so each thread or greenlet in the store has a connection to itself.
        self._idle: deque[Connection] = deque()
        self._closed = False

    def insert(self, table: sa.Table) -> Insert:
        """An INSERT that can take ON CONFLICT."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def run(self, statement: Statement, values: Mapping[str, Any] = {}) -> Sequence[Any]:
        """Run one statement as a transaction of its own."""
        connection = self._take()
        try:
            rows = connection.run(statement, values)
        except BaseException:
            self._discard(connection)
            raise
        self._give_back(connection)
        return rows

    @contextmanager
    def transaction(self, begin: sa.TextClause | None = None) -> Iterator[Connection]:
        connection, rejection = self._take(), None
        try:
            connection.run(self._begin if begin is None else begin)
            try:
                yield connection
            except ValueError as error:  # a rejection says nothing against the connection
                rejection = error
            connection.run(_ROLLBACK if rejection else _COMMIT)
        except BaseException:
            self._discard(connection)
            raise
        self._give_back(connection)
        if rejection:
            raise rejection

    def close(self) -> None:
        self._closed = True
        self._drop_idle()

    def _take(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        if self._closed:
            raise RuntimeError("the store is closed")
        connection = Connection(self._engine.connect())
        if self.is_sqlite:
            connection.run(_ENFORCE_KEYS)
        return connection

    def _give_back(self, connection: Connection) -> None:
        self._idle.append(connection)
        if self._closed:
            self._drop_idle()

    def _discard(self, connection: Connection) -> None:
        # Closing rolls back. Whatever cut this connection has probably cut the idle ones too.
        connection.close()
        self._drop_idle()

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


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
