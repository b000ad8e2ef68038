"""The explorer's gate for SQLite, which has no wire: it stands inside the actor, at `connect`.

Before each statement the actor asks the scheduler for its turn. Where SQLite's busy handler would
wait, it reports that and asks again; where SQLite fails at once, the error goes to the store.
"""

from __future__ import annotations

import os
import re
import sqlite3
import sqlite3.dbapi2
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import unquote

from .channel import Channel

T = TypeVar("T")

_real_connect = sqlite3.connect
#: By the folder of the database, as it was spelt for that actor.
_gates: dict[Path, Gate] = {}
_PROBE_SECONDS = 0.001
#: These touch one connection's settings and nothing shared.
_LOCAL = re.compile(
    r"\s*PRAGMA\s+(busy_timeout|foreign_keys|synchronous|read_uncommitted|cache_size|temp_store"
    r"|mmap_size|query_only)\b",
    re.IGNORECASE,
)


class Gate:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        #: Whether the actor's statements are being held at all.
        self.shut = False
        self.traced = False
        self.last = 0
        self.thread = threading.get_ident()
        self.connections: weakref.WeakSet[GatedConnection] | None = None
        self._turn = threading.RLock()

    def keep_track(self) -> None:
        """From now on, open connections so that another thread can `roll_back` all of them."""
        self.connections = weakref.WeakSet()

    def roll_back(self) -> None:
        for connection in list(self.connections or ()):
            with suppress(sqlite3.ProgrammingError):
                sqlite3.Connection.rollback(connection)

    def run(self, db: GatedConnection, sql: str, parameters: Any, action: Callable[[], T]) -> T:
        if not self.shut or _LOCAL.match(sql):
            return action()
        with self._turn:
            values = parameters.values() if isinstance(parameters, dict) else parameters
            self.channel.send("statement", sql, [_shown(value) for value in values])
            while (order := self.channel.receive())[0] == "go":
                try:
                    result = _without_waiting(db, action)
                except _WouldWait:
                    self.channel.send("busy")
                    continue
                except sqlite3.Error as error:
                    self.channel.send("ran", str(error), -1, db.in_transaction)
                    raise
                self.last = id(result)
                self.channel.send("ran", None, getattr(result, "rowcount", -1), db.in_transaction)
                return result
            # Nobody is left to free the lock, or the gate was opened: behave as SQLite would.
            if order[0] != "wait":
                self.shut = False
            return action()


class _WouldWait(Exception):
    pass


def _without_waiting(db: sqlite3.Connection, action: Callable[[], T]) -> T:
    """SQLite skips its busy handler where waiting could deadlock, and does not say when it has.

    So give it a millisecond: if the error comes sooner than that, it did not wait.
    """
    settings = sqlite3.Cursor(db)
    settings.row_factory = None
    (patience,) = settings.execute("PRAGMA busy_timeout").fetchone()
    if not patience:
        return action()
    settings.execute("PRAGMA busy_timeout = 1").fetchall()
    try:
        # In a transaction it may go either way, and one slow answer may be just a busy machine.
        for _ in range(3 if db.in_transaction else 1):
            start = time.perf_counter()
            try:
                return action()
            except sqlite3.OperationalError as error:
                waited = time.perf_counter() - start >= _PROBE_SECONDS
                code = getattr(error, "sqlite_errorcode", None)
                if code != sqlite3.SQLITE_BUSY or not waited:
                    raise
        raise _WouldWait
    finally:
        settings.execute(f"PRAGMA busy_timeout = {patience:d}").fetchall()


def _shown(value: Any) -> str:
    return "NULL" if value is None else str(value)[:200]


class GatedCursor(sqlite3.Cursor):
    connection: GatedConnection
    _total: int | None = None

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        self._total = None
        run = super().execute
        return self.connection.gate.run(
            self.connection, sql, parameters, lambda: run(sql, parameters)
        )

    def executemany(self, sql: str, rows: Iterable[Any], /) -> Self:
        db, rows = self.connection, list(rows)
        run = super().executemany
        self._total = None
        if db.in_transaction or not db.commits_each_statement or len(rows) < 2:
            return db.gate.run(db, sql, rows[0] if rows else (), lambda: run(sql, rows))
        # Each row is a transaction of its own, so others can get in between.
        total = sum(self.executemany(sql, [row]).rowcount for row in rows)
        self._total = total
        return self

    def executescript(self, script: str, /) -> Self:
        db = self.connection
        if not db.gate.shut:
            super().executescript(script)
            return self
        level = db.isolation_level
        if getattr(db, "autocommit", -1) == -1:
            db.commit()
            db.isolation_level = None
        try:
            for statement in _statements(script):
                self.execute(statement).fetchall()
        finally:
            if level is not None:
                db.isolation_level = level
        return self

    def fetchone(self) -> Any:
        row = super().fetchone()
        self._fetched(row is not None)
        return row

    def fetchmany(self, size: int | None = None) -> list[Any]:
        rows = super().fetchmany(self.arraysize if size is None else size)
        self._fetched(len(rows))
        return rows

    def fetchall(self) -> list[Any]:
        rows = super().fetchall()
        self._fetched(len(rows))
        return rows

    def __next__(self) -> Any:
        if (row := GatedCursor.fetchone(self)) is None:
            raise StopIteration
        return row

    def _fetched(self, count: int) -> None:
        """Rows are counted as the store takes them: reading ahead would end its snapshot early."""
        gate = self.connection.gate
        if gate.shut and gate.traced and id(self) == gate.last and self.description is not None:
            gate.channel.send("rows", int(count))

    @property
    def rowcount(self) -> int:
        return super().rowcount if self._total is None else self._total


def _statements(script: str) -> Iterator[str]:
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            if statement.strip("; \t\r\n"):
                yield statement
            statement = ""
    if statement.strip("; \t\r\n"):
        yield statement


class GatedConnection(sqlite3.Connection):
    gate: Gate

    @property
    def commits_each_statement(self) -> bool:
        mode = getattr(self, "autocommit", -1)
        return mode is True or (mode == -1 and self.isolation_level is None)

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        return super().cursor(_mixed(factory, GatedCursor, sqlite3.Cursor))

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return GatedConnection.cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Any], /) -> Any:
        return GatedConnection.cursor(self).executemany(sql, rows)

    def executescript(self, script: str, /) -> Any:
        return GatedConnection.cursor(self).executescript(script)

    def commit(self) -> None:
        if self.in_transaction:
            self.gate.run(self, "COMMIT", (), super().commit)

    def rollback(self) -> None:
        if self.in_transaction:
            self.gate.run(self, "ROLLBACK", (), super().rollback)

    def __exit__(self, kind: Any, error: Any, trace: Any, /) -> Literal[False]:
        try:
            if kind is None:
                GatedConnection.commit(self)
        except sqlite3.Error:
            GatedConnection.rollback(self)
            raise
        if kind is not None:
            GatedConnection.rollback(self)
        return False


def _mixed(theirs: Any, ours: type, base: type) -> Any:
    """A store's own subclass, with ours between it and sqlite3's."""
    if theirs is base:
        return ours
    return type(theirs.__name__, (theirs, ours), {}) if isinstance(theirs, type) else theirs


def _gate_for(path: str) -> Gate | None:
    path = unquote(path[5:].partition("?")[0]) if path.startswith("file:") else path
    if path in ("", ":memory:"):
        return None
    folder = Path(re.sub("^/+", "/", path)).parent
    if folder in _gates:
        return _gates[folder]
    same = [gate for spelt, gate in _gates.items() if spelt.resolve() == folder.resolve()]
    mine = [gate for gate in same if len(same) == 1 or gate.thread == threading.get_ident()]
    return mine[0] if mine else None


def _connect(database: Any, *args: Any, **options: Any) -> sqlite3.Connection:
    gate = _gate_for(os.fsdecode(database))
    if gate is None:
        return _real_connect(database, *args, **options)  # type: ignore[no-any-return]
    names = ("timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
    options.update(zip((*names, "cached_statements", "uri"), args, strict=False))
    options["factory"] = _mixed(
        options.get("factory", sqlite3.Connection), GatedConnection, sqlite3.Connection
    )
    # Set on the class too, since a subclass's __init__ may run statements.
    GatedConnection.gate = gate
    if gate.connections is not None:
        options["check_same_thread"] = False
    connection: GatedConnection = _real_connect(database, **options)
    connection.gate = gate
    if gate.connections is not None:
        gate.connections.add(connection)
    return connection


def install(url: str, channel: Channel) -> Gate:
    """Gate every connection that this process opens to the database at `url`."""
    gate = _gates[Path(url.removeprefix("sqlite:///")).parent] = Gate(channel)
    if sqlite3.connect is not _connect:
        _rebind(_real_connect, _connect)
    return gate


def uninstall(url: str) -> None:
    gate = _gates.pop(Path(url.removeprefix("sqlite:///")).parent)
    gate.shut = False
    if not _gates:
        _rebind(_connect, _real_connect)


def _rebind(old: object, new: object) -> None:
    """In sqlite3, and in each module that has already done `from sqlite3 import connect`."""
    sqlite3.connect = sqlite3.dbapi2.connect = new  # type: ignore[assignment]
    for name, module in list(sys.modules.items()):
        # Asking a lazily loaded module for anything would load it.
        if type(module) is type(sys) and name != "_sqlite3" and vars(module).get("connect") is old:
            vars(module)["connect"] = new
