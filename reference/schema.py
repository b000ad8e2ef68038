"""The tables, and opening a database that may have none of them yet, or older ones.

A later version may add tables, columns and indexes. It never drops or redefines one.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from ..models.errors import UsageError
from .database import BUSY_SECONDS, Database, Now

VERSION = 2
_CREATION_LOCK = int.from_bytes(b"deadheat")
#: On MySQL a lock's name is the whole server's, and may have 64 characters.
_CREATION_LOCK_NAME = "LEFT(CONCAT('dh ', DATABASE()), 64)"

metadata = sa.MetaData()


class _NameAsBytes(sa.types.UserDefinedType[str]):
    """MySQL's usual collations ignore case, accents or trailing spaces, and it has no exact one in
    common with MariaDB. Bytes are compared exactly on every server."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "VARBINARY(1020)"  # 255 characters of up to four bytes

    def result_processor(self, *_: Any, **__: Any) -> Callable[[Any], str | None]:
        return lambda value: value.decode() if isinstance(value, bytes) else value


def _text(name: str, *args: Any, **options: Any) -> sa.Column[str]:
    kind = sa.Text().with_variant(mysql.LONGTEXT() if name == "body" else _NameAsBytes(), "mysql")
    return sa.Column(name, kind, *args, **{"nullable": False, **options})


def _number(name: str, *args: Any, **options: Any) -> sa.Column[int]:
    # SQLite's INTEGER has 64 bits too, and is the only type for which it generates ids.
    kind = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    return sa.Column(name, kind, *args, **{"nullable": False, **options})


store = sa.Table(
    "dh_store",
    metadata,
    _number("version"),
    _number("test_clock", nullable=True),  # NULL on the real clock
)
members = sa.Table(
    "dh_member",
    metadata,
    _text("room", primary_key=True),
    _text("handle", primary_key=True),
)
messages = sa.Table(
    "dh_message",
    metadata,
    _number("id", primary_key=True),
    _text("author"),
    _text("room", nullable=True),
    _text("recipient", nullable=True),
    _text("body"),  # a JSON string
    # How often it has been won, which is the fencing token of its claim. Since version 2.
    _number("wins", server_default=sa.text("0")),
    sa.CheckConstraint("(room IS NULL) <> (recipient IS NULL)", name="dh_message_one_address"),
)
claims = sa.Table(
    "dh_claim",
    metadata,
    _number("message", sa.ForeignKey(messages.c.id), primary_key=True),
    _text("holder"),
    _number("claimed_at"),
    _number("expires_at"),
)
inboxes = sa.Table(
    "dh_inbox",
    metadata,
    _text("handle", primary_key=True),
    _number("size"),
)
receipts = sa.Table(
    "dh_receipt",
    metadata,
    _text("handle", primary_key=True),
    _number("position", primary_key=True),
    _text("kind"),
    _number("message"),
    _text("winner"),
)
chats = sa.Table(
    "dh_chat",
    metadata,
    _text("id", primary_key=True),
    _number("next_position"),
)
entries = sa.Table(
    "dh_entry",
    metadata,
    _text("chat", sa.ForeignKey(chats.c.id), primary_key=True),
    _text("id", primary_key=True),
    _number("position"),
    _text("role"),
    _text("body"),  # JSON as text: jsonb would refuse NUL and rewrite numbers
    sa.UniqueConstraint("chat", "position", name="dh_entry_position"),
)
# Since version 2.
jobs = sa.Table(
    "dh_job",
    metadata,
    _number("id", primary_key=True),
    _text("queue"),
    _text("job"),
    _text("worker", nullable=True),  # these two are of the latest attempt, unless that failed
    _text("receipt", nullable=True),
    _number("held_until", server_default=sa.text("0")),
    sa.UniqueConstraint("queue", "job", name="dh_job_unfinished"),
    sa.Index("dh_job_order", "queue", "id"),
)

for _table in metadata.tables.values():
    _table.dialect_kwargs["mysql_engine"] = "InnoDB"

#: The store's time, in epoch milliseconds.
CLOCK = sa.select(sa.func.coalesce(store.c.test_clock, Now()).label("now"))
_SETTINGS = sa.select(store.c.version, store.c.test_clock)


def prepare(db: Database, test_clock: bool) -> None:
    """Create or migrate the tables, and refuse a database that this store would misread."""
    if db.is_sqlite:
        _use_wal(db)
    create = _create_tables_on_mysql if db.is_mysql else _create_tables
    version, clock = (_read_settings(db) or create(db, test_clock))[0]
    if version > VERSION:
        raise UsageError(
            f"The database has schema version {version}, and this deadheat knows versions "
            f"up to {VERSION}. Upgrade deadheat."
        )
    if test_clock != (clock is not None):
        made, remedy = ("the real", "without") if test_clock else ("a test", "with")
        raise UsageError(
            f"The database was made with {made} clock, and its claims expire by that one. "
            f"Open it {remedy} the test clock, or use a new database."
        )
    if version < VERSION:
        _migrate(db)


def _read_settings(db: Database) -> Sequence[Any]:
    try:
        return db.execute(_SETTINGS)
    except (sa.exc.OperationalError, sa.exc.ProgrammingError) as error:
        if error.statement is None:  # it could not connect
            raise
        # Most likely there is no such table. Any other trouble will recur in _create_tables.
        return ()


@contextmanager
def _changing_the_schema(db: Database) -> Iterator[sa.Connection]:
    """A transaction that waits for any other of its kind. SQLite and PostgreSQL roll DDL back."""
    with db.transaction() as tx:
        if not db.is_sqlite:
            # Even with IF NOT EXISTS, concurrent CREATE TABLEs collide in the system catalogue.
            tx.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        yield tx


def _create_tables(db: Database, test_clock: bool) -> Sequence[Any]:
    with _changing_the_schema(db) as tx:
        if not sa.inspect(tx).has_table(store.name):
            metadata.create_all(tx, checkfirst=False)
            clock = Now() if test_clock else None
            tx.execute(store.insert().values(version=VERSION, test_clock=clock))
        return tx.execute(_SETTINGS).all()


def _create_tables_on_mysql(db: Database, test_clock: bool) -> Sequence[Any]:
    """Each CREATE commits, so a store that dies here leaves some of the tables. The row of settings
    comes last, and until it is there, the next store creates what is missing."""
    with db.engine.connect() as session:
        if not session.scalar(sa.text(f"SELECT GET_LOCK({_CREATION_LOCK_NAME}, {BUSY_SECONDS})")):
            raise UsageError("Another store has been creating the tables for a minute. Stop it.")
        try:
            for table in metadata.sorted_tables:
                session.execute(sa.schema.CreateTable(table, if_not_exists=True))
                for index in table.indexes:
                    index.create(session, checkfirst=True)
            if not session.execute(_SETTINGS).all():
                clock = Now() if test_clock else None
                session.execute(store.insert().values(version=VERSION, test_clock=clock))
            return session.execute(_SETTINGS).all()
        finally:
            if not session.invalidated:
                session.execute(sa.text(f"DO RELEASE_LOCK({_CREATION_LOCK_NAME})"))


def _migrate(db: Database) -> None:
    """No database on MySQL is older than version 2."""
    with _changing_the_schema(db) as tx:
        # Read again, since another process may have migrated it while this one waited.
        if tx.scalar(sa.select(store.c.version)) == 1:
            wins = sa.schema.CreateColumn(messages.c.wins).compile(tx)
            tx.exec_driver_sql(f"ALTER TABLE {messages.name} ADD COLUMN {wins}")
            jobs.create(tx)
            tx.execute(store.update().values(version=2))


def _use_wal(db: Database) -> None:
    # SQLite ignores the busy timeout when it changes the journal mode, so this has to retry while
    # another process is opening the same new file.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute(sa.text("PRAGMA journal_mode = WAL"))
            return
        except sa.exc.OperationalError as error:
            code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
            if code != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
