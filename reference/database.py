"""The SQLAlchemy engine, and what differs between SQLite, PostgreSQL and MySQL."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.ext.compiler import compiles

from ..models.errors import NotInstalled, UsageError

#: How long a SQLite writer waits for the write lock.
BUSY_SECONDS = 60

_DRIVERS = {
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mysql+pymysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
#: By SQLAlchemy's name for each database: the engine's options, and what begins a transaction.
_OPTIONS: dict[str, dict[str, Any]] = {
    "sqlite": {
        "connect_args": {"timeout": BUSY_SECONDS, "check_same_thread": False},
        "paramstyle": "named",
    },
    "postgresql": {"client_encoding": "utf8", "use_native_hstore": False},
    # Under MySQL's usual REPEATABLE READ, a read that follows a lock could still be of an older
    # snapshot, and a search that finds nothing would lock the gap.
    "mysql": {
        "connect_args": {
            "charset": "utf8mb4",
            "init_command": "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        }
    },
}
_BEGIN = {
    # After a plain BEGIN on SQLite, a transaction that reads and then writes fails at once, without
    # waiting, if another connection has the write lock.
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED",
    "mysql": "BEGIN",
}
_MYSQL_DEADLOCK = 1213

T = TypeVar("T")


class Database:
    """An engine in autocommit mode, so that a single statement is one round trip."""

    def __init__(self, url: str) -> None:
        address = _parse(url)
        name = address.get_backend_name()
        self.is_sqlite, self.is_mysql = name == "sqlite", name == "mysql"
        self.kind = "postgres" if name == "postgresql" else name
        self.begin = _BEGIN[name]
        #: Builds an INSERT that can take ON CONFLICT, which MySQL lacks.
        self.insert = sqlite.insert if self.is_sqlite else postgresql.insert
        try:
            self.engine = sa.create_engine(
                address,
                isolation_level="AUTOCOMMIT",
                poolclass=sa.QueuePool,
                pool_size=0,  # no limit, so that no call waits for another's connection
                hide_parameters=True,  # errors must not quote messages
                **_OPTIONS[name],
            )
        except ModuleNotFoundError as error:
            raise NotInstalled(
                f"The driver {error.name} is not installed. Install it: "
                f"pip install 'deadheat[{self.kind}]'"
            ) from None
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _enforce_foreign_keys)

    def insert_if_new(self, table: sa.Table) -> sa.Insert:
        """An INSERT that leaves out a row whose key is taken."""
        if self.is_mysql:
            return mysql.insert(table).prefix_with("IGNORE")
        return self.insert(table).on_conflict_do_nothing()

    def execute(self, statement: sa.Executable, values: Mapping[str, Any] = {}) -> Sequence[Any]:
        """Run one statement, with no BEGIN or COMMIT, and return its rows."""
        return self._alone(statement, values, lambda it: it.all() if it.returns_rows else ())

    def write(self, statement: sa.Executable, values: Mapping[str, Any]) -> bool:
        """The same, for an INSERT, UPDATE or DELETE. Says whether it had any row to write."""
        return self._alone(statement, values, lambda result: bool(result.rowcount > 0))

    def add(self, insert: sa.Insert, row: Mapping[str, Any]) -> int:
        """The same, for one new row. Returns the id that it was given."""
        return self._alone(insert, row, lambda result: int(result.inserted_primary_key[0]))

    def _alone(
        self, statement: sa.Executable, values: Mapping[str, Any], read: Callable[[Any], T]
    ) -> T:
        while True:
            try:
                with self.engine.connect() as connection:
                    options = {"preserve_rowcount": True}
                    return read(connection.execute(statement, values, execution_options=options))
            except sa.exc.OperationalError as error:
                if not lost_a_deadlock(error):
                    raise

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Commits when the block ends, and rolls back if it raises."""
        with self.engine.begin() as tx:
            tx.exec_driver_sql(self.begin)
            yield tx

    def close(self) -> None:
        # A disposed engine would otherwise connect again on its next use.
        sa.event.listen(self.engine, "do_connect", _refuse_to_connect)
        self.engine.dispose()


def insert_together(tx: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Rows that have positions, in one INSERT. PyMySQL sees to that by itself, and SQLAlchemy does
    for the other drivers only if the INSERT has a RETURNING."""
    result = tx.execute(_insert_into(table, tx.dialect.name != "mysql"), rows)
    if result.returns_rows:
        result.all()


@cache
def _insert_into(table: sa.Table, returns: bool) -> sa.Executable:
    return table.insert().returning(table.c.position) if returns else table.insert()


def lost_a_deadlock(error: sa.exc.OperationalError) -> bool:
    """No order of locking rules these out on MySQL. Two inserts of a key that has just been deleted
    each lock it to look for a duplicate, and then wait for each other. The loser is rolled back."""
    return error.orig is not None and error.orig.args[:1] == (_MYSQL_DEADLOCK,)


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


@compiles(Now, "mysql")
def _mysql_now(*_: Any, **__: Any) -> str:
    # Not UNIX_TIMESTAMP(NOW(3)), which is ambiguous in the hour that summer time repeats.
    return "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"


def _parse(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
        address = address.set(drivername=_DRIVERS[address.drivername])
    except (sa.exc.ArgumentError, KeyError, ValueError):
        # The URL is not quoted, since it may hold a password.
        raise UsageError(
            "The database URL must look like sqlite:///FILE, postgresql://USER@HOST/NAME or "
            "mysql://USER@HOST/NAME."
        ) from None
    if address.drivername == "sqlite" and address.database in (None, "", ":memory:"):
        raise UsageError("Connections cannot share an in-memory database. Use sqlite:///FILE.")
    return address
