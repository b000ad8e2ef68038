"""The explorer's gate for SQLite, which has no wire: it stands inside the actor.

Before each statement the actor asks the scheduler for its turn. Where SQLite's busy handler would
wait, it reports that and asks again; where SQLite fails at once, the error goes to the store.
"""

from __future__ import annotations

import re
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..channel import Channel
from . import waiting as sqlite_waiting

T = TypeVar("T")

#: These touch one connection's settings and nothing shared.
_LOCAL = re.compile(
    r"\s*PRAGMA\s+(busy_timeout|foreign_keys|synchronous|read_uncommitted|cache_size|temp_store"
    r"|mmap_size|query_only)\b",
    re.IGNORECASE,
)
_RETRY_SECONDS = 0.002


class Gate:
    def __init__(self, channel: Channel, file: Path) -> None:
        self.channel, self.file = channel, file
        #: Whether the actor's statements are being held, and whether it is between calls.
        self.shut = self.idle = False
        self.traced = False
        #: The id of the cursor that ran the last statement.
        self.last = 0
        self.thread = threading.get_ident()
        #: The gates of this process for the same database, this one among them.
        self.peers = [self]
        self.connections: weakref.WeakSet[Gated] = weakref.WeakSet()
        #: Whether its connections may be used from any thread, as `roll_back` needs.
        self.any_thread = False
        self._turn = threading.RLock()
        #: The id of the connection that the last statement left in a transaction.
        self._left_open = 0

    def roll_back(self) -> None:
        for connection in list(self.connections):
            with suppress(sqlite3.Error):
                connection.end_transaction()

    def report(self, *message: str) -> None:
        """Tell the scheduler of something that it cannot step."""
        with suppress(OSError):
            self.channel.send(*message)

    def run(self, db: Gated, sql: str, parameters: Any, action: Callable[[], T]) -> T:
        if not self.shut or _LOCAL.match(sql):
            if self.idle and not _LOCAL.match(sql):
                self.report("stray", sql)
            return db.call(action)
        if not self._turn.acquire(blocking=False):
            self.report("parallel")
            self._turn.acquire()
        try:
            self._await_turn(db, sql, parameters)
            try:
                result = db.call(action)
            except Exception as error:
                self._ran(db, sql, str(error), -1)
                raise
            self.last = id(result)
            self._ran(db, sql, None, getattr(result, "rowcount", -1))
            return result
        finally:
            self._turn.release()

    def run_again(self, db: Gated, sql: str, parameters: Any) -> None:
        """From within `run`: the statement has ended, and is about to run with other values."""
        self._ran(db, sql, None, -1)
        self._await_turn(db, sql, parameters)

    def wait(self, db: Gated, count: int) -> bool:
        """The busy handler. It returns whether SQLite is to try for the lock again."""
        if count == 0:
            db.gives_up_at = None
        if db.gives_up_at is None and self.shut:
            with self._turn:
                self.channel.send("busy")
                if self._is_told_to_go():
                    return True
        # Nobody is left to free the lock, or the gate was opened: wait as SQLite would.
        db.gives_up_at = db.gives_up_at or time.monotonic() + db.patience / 1000
        time.sleep(_RETRY_SECONDS)
        return time.monotonic() < db.gives_up_at

    def _await_turn(self, db: Gated, sql: str, parameters: Any) -> None:
        if self.shut:
            # Closing a connection or a cursor frees locks too, and the gate does not see that.
            alone = sum(not each.closed for each in self.connections) <= 1
            kept_its_locks = alone and self._left_open == id(db) and db.in_transaction
            self.channel.send("statement", sql, _shown(parameters), kept_its_locks)
            self._is_told_to_go()

    def _is_told_to_go(self) -> bool:
        order = self.channel.receive()[0]
        self.shut &= order in ("go", "wait")
        return bool(order == "go")

    def _ran(self, db: Gated, sql: str, error: str | None, rows: int) -> None:
        if self.shut:
            # With `autocommit=False`, a commit begins the next transaction at once.
            left_open = db.in_transaction and sql not in ("COMMIT", "ROLLBACK")
            self._left_open = id(db) * left_open
            self.channel.send("ran", error, rows, left_open)


class Gated:
    """What the gate keeps about one connection."""

    def __init__(self, connection: sqlite3.Connection, home: Gate, patience: int) -> None:
        # A strong reference would keep a connection open that the store has dropped.
        self._connection, self._home = weakref.ref(connection, self._forget), home
        # A waiting statement holds SQLite's mutex, and `sqlite3` would wait for that with the GIL.
        self._in_use = threading.RLock()
        self._handler: object = None
        #: Its busy timeout in milliseconds, and when the wait that it is in runs out.
        self.patience = patience
        self.gives_up_at: float | None = None
        self.closed = False
        home.connections.add(self)
        self._wait_at_the_gate()

    @property
    def gate(self) -> Gate:
        """A connection that two actors share is stepped as the one that is using it."""
        thread = threading.get_ident()
        return next((gate for gate in self._home.peers if gate.thread == thread), self._home)

    @property
    def in_transaction(self) -> bool:
        return not self.closed and self._itself().in_transaction

    def run(self, sql: str, parameters: Any, action: Callable[[], T]) -> T:
        if not isinstance(sql, str) or self.closed:
            return action()
        if "busy_timeout" not in sql.lower():
            return self.gate.run(self, sql, parameters, action)
        # The statement must find SQLite's own handler, and it may set another.
        if self._handler is not None:
            sqlite_waiting.set_timeout(self._itself(), self.patience)
        self.patience = 0
        try:
            return self.gate.run(self, sql, parameters, action)
        finally:
            [(self.patience,)] = sqlite3.Cursor(self._itself()).execute("PRAGMA busy_timeout")
            self._wait_at_the_gate()

    def call(self, action: Callable[[], T], retry: bool = True) -> T:
        with self._in_use:
            if retry and self.patience and not sqlite_waiting.can_set_handlers() and self.gate.shut:
                return sqlite_waiting.by_trial(self._itself(), self.patience, action, self._retry)
            return action()

    def end_transaction(self) -> None:
        """Roll back, past the gate."""
        connection = self._itself()
        if getattr(connection, "autocommit", None) is True and connection.in_transaction:
            sqlite3.Cursor(connection).execute("ROLLBACK")
        sqlite3.Connection.rollback(connection)

    def _forget(self, _: object) -> None:
        self.closed = True

    def _itself(self) -> sqlite3.Connection:
        if (connection := self._connection()) is None:
            raise sqlite3.ProgrammingError("Cannot operate on a closed database.")
        return connection

    def _retry(self, count: int) -> bool:
        self.gate.report("inexact")
        return self.gate.wait(self, count)

    def _wait_at_the_gate(self) -> None:
        if self.patience > 0 and sqlite_waiting.can_set_handlers():
            self._handler = sqlite_waiting.set_handler(
                self._itself(), lambda count: self.gate.wait(self, count)
            )


def _shown(parameters: Any) -> list[str]:
    values = parameters.values() if isinstance(parameters, dict) else parameters
    if not isinstance(parameters, dict | list | tuple):
        return []
    return ["NULL" if value is None else str(value)[:200] for value in values]
