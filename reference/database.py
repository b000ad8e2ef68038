"""The SQLAlchemy engine, and what differs between SQLite and PostgreSQL."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles

from ..models.errors import UsageError

#: How long a SQLite writer waits for the write lock.
BUSY_SECONDS = 60

_DRIVERS = {
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
}
_SQLITE = {
    "connect_args": {"timeout": BUSY_SECONDS, "check_same_thread": False},
    "paramstyle": "named",
}
_POSTGRES = {"client_encoding": "utf8", "use_native_hstore": False}


class Database:
    """An engine in autocommit mode, so that a single statement is one round trip."""

    def __init__(self, url: str) -> None:
        address = _parse(url)
        self.is_sqlite = address.drivername == "sqlite"
        #: Builds an INSERT that can take ON CONFLICT.
        self.insert = sqlite.insert if self.is_sqlite else postgresql.insert
        self.engine = sa.create_engine(
            address,
            isolation_level="AUTOCOMMIT",
            poolclass=sa.QueuePool,
            pool_size=0,  # no limit, so that no call waits for another's connection
            hide_parameters=True,  # errors must not quote messages
            **(_SQLITE if self.is_sqlite else _POSTGRES),
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _enforce_foreign_keys)

    def execute(self, statement: sa.Executable, values: Mapping[str, Any] = {}) -> Sequence[Any]:
        """Run one statement, with no BEGIN or COMMIT, and return its rows."""
        with self.engine.connect() as connection:
            result = connection.execute(statement, values)
            return result.all() if result.returns_rows else ()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Commits when the block ends, and rolls back if it raises."""
        # After a plain BEGIN on SQLite, a transaction that reads and then writes fails at once,
        # without waiting, if another connection has the write lock.
        begin = "BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN ISOLATION LEVEL READ COMMITTED"
        with self.engine.begin() as tx:
            tx.exec_driver_sql(begin)
            yield tx

    def close(self) -> None:
        # A disposed engine would otherwise connect again on its next use.
        sa.event.listen(self.engine, "do_connect", _refuse_to_connect)
        self.engine.dispose()


def _enforce_foreign_keys(driver_connection: Any, _: object) -> None:
    driver_connection.execute("PRAGMA foreign_keys = ON")


def _refuse_to_connect(*_: object) -> NoReturn:
    raise RuntimeError("the store is closed")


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
