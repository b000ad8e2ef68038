"""Hooks in Python's `sqlite3`, for the requests that tests make in process."""

from __future__ import annotations

import json
import os
import re
import sqlite3
import weakref
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ..database_copy import CopyError
from ..recording.drivers import Drivers, Inherited, Origin, Sent
from ..rows import answered
from ..subclasses import combined_class
from . import install
from .paths import path_of
from .rows import read_rows

_KIND = "sqlite"
_SETS_A_PRAGMA = re.compile(r"\s*pragma\s+(?!journal_mode|user_version)\w+\s*=", re.IGNORECASE)
#: A query changes no row, whichever functions it calls.
_QUERY = re.compile(r"\s*(select|pragma)\b", re.IGNORECASE)
#: What a connection that takes the place of an inherited one is given from it.
_ATTRIBUTES = ("isolation_level", "row_factory", "text_factory")


class SqliteDrivers(Drivers):
    def __init__(self) -> None:
        super().__init__()
        self._open: weakref.WeakSet[_Connection] = weakref.WeakSet()
        _Connection.drivers = self
        install.connect_through(self._connect)

    def _connect(self, database: Any, *args: Any, **options: Any) -> sqlite3.Connection:
        options.update(zip(install.POSITIONAL, args, strict=False))
        name = _name_of(database)
        if url := self.watcher.url_for(_KIND, name):
            # Whichever thread has opened it, the instance's own ends its transaction.
            options |= {"uri": False, "check_same_thread": False}
            return install.held_connect(path_of(url), **options)
        theirs = options.get("factory", sqlite3.Connection)
        factory = combined_class(theirs, _Connection, sqlite3.Connection)
        connection = install.held_connect(database, **options | {"factory": factory})
        if isinstance(connection, _Connection):
            connection.deadheat_opening = Origin(_KIND, name, _KIND), database, options
            self._open.add(connection)
        return connection

    def open_connections(self) -> list[object]:
        return list(self._open)

    def take_over(self, inherited: Inherited) -> None:
        for each in inherited.of(_Connection):
            if hasattr(each, "deadheat_opening"):
                _replacements[id(each)] = _Replacement(each, self._connect)
                each.__class__ = _Replaced

    @staticmethod
    def save_schema(origin: Origin, schema: str, file: Path) -> None:
        try:
            with closing(sqlite3.Connection(file, isolation_level=None)) as db:
                db.execute("PRAGMA synchronous = OFF")
                for statement in json.loads(schema):
                    db.execute(statement)
        except sqlite3.Error as error:
            raise CopyError(f"SQLite could not make its tables again ({error})") from None


def _name_of(database: Any) -> str:
    text = os.fsdecode(database)
    is_in_memory = not text or ":memory:" in text or "mode=memory" in text
    return text if is_in_memory else os.path.realpath(install.path_in(database))


class _Cursor(sqlite3.Cursor):
    connection: _Connection

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self._watched(sql, partial(super().execute, sql, parameters))

    def executemany(self, sql: str, rows: Any, /) -> Any:
        return self._watched(sql, partial(super().executemany, sql, rows))

    def executescript(self, script: str, /) -> Any:
        return self._watched(script, partial(super().executescript, script))

    def _watched(self, sql: str, run: Callable[[], Any]) -> Any:
        db, watcher = self.connection, _Connection.drivers.watcher
        if id(db) in _replacements:
            raise sqlite3.ProgrammingError("This cursor was opened before the test's request.")
        if not isinstance(sql, str):
            return run()
        if _SETS_A_PRAGMA.match(sql):
            db.deadheat_pragmas = (*(each for each in db.deadheat_pragmas if each != sql), sql)
        if not (watcher.is_watching and hasattr(db, "deadheat_opening")):
            return run()
        if queries := watcher.before(Sent(sql, db, lambda: db.deadheat_opening[0], read_rows)):
            answered(queries, partial(_plain_rows, db))
        result = run()
        # With RETURNING, the count is known only once the rows have been fetched.
        watcher.after(bool(_QUERY.match(sql)) or (self.rowcount == 0 and not self.description))
        return result


def _plain_rows(db: sqlite3.Connection, sql: str) -> list[Any]:
    theirs, db.text_factory = db.text_factory, str
    try:
        with closing(sqlite3.Cursor(db)) as cursor:
            return cursor.execute(sql).fetchall()
    finally:
        db.text_factory = theirs


class _Connection(sqlite3.Connection):
    drivers: ClassVar[SqliteDrivers]
    #: Its database, and the arguments of `connect`.
    deadheat_opening: tuple[Origin, Any, dict[str, Any]]
    deadheat_pragmas: tuple[str, ...] = ()

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        return super().cursor(combined_class(factory, _Cursor, sqlite3.Cursor))

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return _Connection.cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, rows: Any, /) -> Any:
        return _Connection.cursor(self).executemany(sql, rows)

    def executescript(self, script: str, /) -> Any:
        return _Connection.cursor(self).executescript(script)


class _Replacement:
    """Opens a connection like an inherited one, when it is first needed."""

    def __init__(self, old: _Connection, connect: Callable[..., sqlite3.Connection]) -> None:
        _, database, options = old.deadheat_opening
        self._connect, self._pragmas = partial(connect, database, **options), old.deadheat_pragmas
        members = (vars(sqlite3.Connection)[name] for name in _ATTRIBUTES)
        try:
            self._attributes = {each.__name__: each.__get__(old) for each in members}
        except sqlite3.ProgrammingError:
            self._attributes = {}
        self._new: sqlite3.Connection | None = None

    def get(self) -> Any:
        if self._new is None:
            self._new = self._connect()
            for name, value in self._attributes.items():
                setattr(self._new, name, value)
            for pragma in self._pragmas:
                self._new.execute(pragma)
        return self._new


#: By the id of each inherited connection. Those are never freed, so no id is used twice.
_replacements: dict[int, _Replacement] = {}


class _Replaced(sqlite3.Connection):
    """The class of an inherited connection, which must never again touch the parent's database."""

    def __getattribute__(self, name: str) -> Any:
        return getattr(_replacements[id(self)].get(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_replacements[id(self)].get(), name, value)

    def __enter__(self) -> Any:
        return _replacements[id(self)].get().__enter__()

    def __exit__(self, *error: Any) -> Any:
        return _replacements[id(self)].get().__exit__(*error)


DRIVERS = SqliteDrivers
