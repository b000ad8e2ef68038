"""`sqlite3`'s connection and cursor, unchanged except that each statement goes to the holder."""

from __future__ import annotations

import functools
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Self, TypeVar

from ..stepping.statements import value_text
from ..subclasses import combined_class
from .holder import ConnectionState

T = TypeVar("T")

#: `sqlite3.LEGACY_TRANSACTION_CONTROL`, which Python 3.11 lacks.
_LEGACY = -1

#: While `connect` runs, its `settings` are the holder and the busy timeout of the new connection. A
#: subclass's `__init__` may already run statements.
opening = threading.local()


def _without_our_frames(method: Callable[..., Any]) -> Callable[..., Any]:
    """Take this package's frames out of tracebacks, as `sqlite3`'s own methods have none.

    If the store kept an error, the frames would keep the cursor alive, and with it the locks of a
    closed connection.
    """

    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        try:
            return method(*args, **options)
        except BaseException as error:
            del args, options
            trace = error.__traceback__
            while trace and trace.tb_frame.f_globals.get("__package__") == __package__:
                trace = error.__traceback__ = trace.tb_next
            del trace
            raise

    return call


def _wrap_overrides(cls: type[T]) -> type[T]:
    for name, method in list(vars(cls).items()):
        if callable(method) and hasattr(cls.__base__, name):
            setattr(cls, name, _without_our_frames(method))
    return cls


@_wrap_overrides
class HeldCursor(sqlite3.Cursor):
    connection: HeldConnection

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        return self.connection.deadheat.run(
            sql, parameters, functools.partial(super().execute, sql, parameters)
        )

    def executemany(self, sql: str, rows: Iterable[Any], /) -> Self:
        db, run, rest = self.connection, super().executemany, enumerate(rows)
        # The row that is running. If the statement is retried, it starts again from this row.
        current: list[Any] = []

        def one_by_one() -> Iterator[Any]:
            yield from current[:1]
            for index, row in rest:
                current[:] = [row]
                # Outside a transaction each row commits, so others can get in between.
                if index and not db.in_transaction:
                    db.deadheat.holder.run_again(db.deadheat, sql, row)
                yield row

        first = rows[0] if isinstance(rows, list | tuple) and rows else ()
        return db.deadheat.run(sql, first, lambda: run(sql, one_by_one()))

    def executescript(self, script: str, /) -> Self:
        db, run = self.connection, super().executescript
        if not db.deadheat.holder.holding or not isinstance(script, str):
            db.deadheat.run(str(script), (), lambda: run(script))
            return self
        level, legacy = db.isolation_level, getattr(db, "autocommit", _LEGACY) == _LEGACY
        if legacy:
            db.isolation_level = None
        try:
            for statement in _split_script(script):
                # A cursor of its own, since a script leaves no rows and no row count behind.
                cursor = HeldCursor(db)
                cursor.row_factory = None
                cursor.execute(statement).fetchall()
        finally:
            if legacy and level is not None:
                db.isolation_level = level
        return self

    def fetchone(self) -> Any:
        return self._fetch(super().fetchone, lambda row: row is not None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        size = self.arraysize if size is None else size
        return self._fetch(functools.partial(super().fetchmany, size), len)

    def fetchall(self) -> list[Any]:
        return self._fetch(super().fetchall, len)

    def __next__(self) -> Any:
        # A query with no rows raises StopIteration at once, and must still be shown as "0 rows".
        self._report_rows(0)
        return self._fetch(super().__next__, lambda _: 1)

    def _fetch(self, fetch: Callable[[], T], count: Callable[[T], int]) -> T:
        fetched = self.connection.deadheat.call(fetch, retry=False)
        self._report_rows(count(fetched), fetched)
        return fetched

    def _report_rows(self, count: int, fetched: Any = None) -> None:
        """Rows are counted as the store takes them: reading ahead would end its snapshot early."""
        holder = self.connection.deadheat.holder
        is_last_query = id(self) == holder.last_cursor and self.description is not None
        if holder.holding and holder.traced and is_last_query:
            row = fetched[0] if isinstance(fetched, list) and fetched else fetched
            is_one = isinstance(row, tuple | sqlite3.Row) and len(self.description) == len(row) == 1
            value = value_text(self.description[0][0], row[0]) if is_one else ""
            holder.channel.send("rows", int(count), value)


def _split_script(script: str) -> Iterator[str]:
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            if statement.strip("; \t\r\n"):
                yield statement
            statement = ""
    if statement.strip("; \t\r\n"):
        yield statement.removesuffix(";")


@_wrap_overrides
class HeldConnection(sqlite3.Connection):
    @functools.cached_property
    def deadheat(self) -> ConnectionState:
        """Our only attribute, so that none can clash with those of a store's subclass."""
        return ConnectionState(self, *opening.settings)

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        return super().cursor(combined_class(factory, HeldCursor, sqlite3.Cursor))

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return HeldConnection.cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Any], /) -> Any:
        return HeldConnection.cursor(self).executemany(sql, rows)

    def executescript(self, script: str, /) -> Any:
        return HeldConnection.cursor(self).executescript(script)

    def commit(self) -> None:
        _end_transaction(self, "COMMIT", super().commit)

    def rollback(self) -> None:
        _end_transaction(self, "ROLLBACK", super().rollback)

    def __setattr__(self, name: str, value: Any) -> None:
        """Switching to autocommit commits the open transaction, so it is a step."""
        assign = functools.partial(super().__setattr__, name, value)
        if (name == "isolation_level" and value is None) or (
            name == "autocommit" and value is True
        ):
            _end_transaction(self, "COMMIT", assign)
        else:
            assign()

    def backup(self, *args: Any, **options: Any) -> None:
        self.deadheat.run("(a backup)", (), functools.partial(super().backup, *args, **options))

    def blobopen(self, *args: Any, **options: Any) -> Any:
        return self.deadheat.run(
            "(a blob)", (), functools.partial(super().blobopen, *args, **options)
        )

    def close(self) -> None:
        super().close()
        self.deadheat.closed = True

    def __exit__(self, kind: Any, error: Any, trace: Any, /) -> Literal[False]:
        try:
            if kind is None:
                HeldConnection.commit(self)
        except sqlite3.Error:
            HeldConnection.rollback(self)
            raise
        if kind is not None:
            HeldConnection.rollback(self)
        return False


def _end_transaction(db: HeldConnection, sql: str, action: Callable[[], None]) -> None:
    if db.in_transaction and getattr(db, "autocommit", _LEGACY) is not True:
        db.deadheat.run(sql, (), action)
    else:
        action()
