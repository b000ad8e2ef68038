"""SQLite's statement holder. There is no socket to put a proxy on, so it runs inside the actor.

Before each statement the actor asks the scheduler for its turn. Where SQLite's busy handler would
wait, it reports that and asks again; where SQLite fails at once, the error goes to the store.
"""

from __future__ import annotations

import os
import re
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..channel import Channel
from ..scratch_database import Pace, StatementHolder
from ..stepping.statements import LONGEST_VALUE
from ..stepping.unseen import PARALLEL_STATEMENTS
from . import busy_handler
from .paths import path_of

T = TypeVar("T")

#: These touch one connection's settings and nothing shared.
_LOCAL = re.compile(
    r"\s*PRAGMA\s+(busy_timeout|foreign_keys|synchronous|read_uncommitted|cache_size|temp_store"
    r"|mmap_size|query_only)\b",
    re.IGNORECASE,
)
_ATTACHES = re.compile(r"\b(attach|detach)\b", re.IGNORECASE)
_RETRY_SECONDS = 0.002
_IO_ERROR = "disk I/O error"
_RETRIED = (
    "This Python does not let deadheat be SQLite's busy handler, so a statement that had to wait "
    "was run again. With a rollback journal, it gave up its own locks meanwhile."
)


class SqliteHolder(StatementHolder):
    def __init__(self, url: str, channel: Channel, thread_name: str = "") -> None:
        self.url, self.channel, self.file = url, channel, path_of(url).resolve()
        #: Whether statements are being held, whether their rows are counted, and whether the actor
        #: is between calls.
        self.holding = self.traced = self.idle = False
        #: The id of the cursor that ran the last statement.
        self.last_cursor = 0
        #: The id of the actor's thread, where several actors share the process.
        self.thread = 0
        #: The holders of this process for the same database, this one among them.
        self.peers = [self]
        self.connections: weakref.WeakSet[ConnectionState] = weakref.WeakSet()
        #: When it last began a call or got a turn, and whether it is waiting for a turn now.
        self._moved_at, self._awaits_turn = 0, False
        self._turn = threading.RLock()
        #: The id of the connection that the last statement left in a transaction.
        self._left_open = 0
        #: Whether the held statement is to fail "before" it runs, or "after".
        self._fails = ""

    def begin_call(self, pace: Pace) -> None:
        self.thread = threading.get_ident()
        self.holding, self.traced, self.idle = pace != "free", pace == "traced", False
        self._moved_at = time.monotonic_ns()

    def borrower(self) -> SqliteHolder:
        """The actor that is using one of this one's connections, on the current thread."""
        thread = threading.get_ident()
        user = next((peer for peer in self.peers if peer.thread == thread), None)
        if user is None and (self.lends_connections or not self.holding):
            # Only one actor moves at a time, so any other thread is working for that one.
            calling = [peer for peer in self.peers if peer.holding]
            user = max(calling, key=lambda p: (not p._awaits_turn, p._moved_at), default=None)
        if user is not None and user is not self and user.holding:
            self.lends_connections = True
        return user or self

    def end_call(self) -> None:
        # Another thread may be waiting for a turn, on the channel that this one reads next.
        with self._turn if len(self.peers) > 1 else nullcontext():
            self.holding, self.idle = False, True
        self._fails = ""

    def fail_statement(self, after: bool) -> None:
        self._fails = "after" if after else "before"

    def roll_back(self) -> None:
        for connection in list(self.connections):
            with suppress(sqlite3.Error):
                connection.end_transaction()

    def report(self, *message: str) -> None:
        """Tell the scheduler of something that it cannot step."""
        with suppress(OSError):
            self.channel.send(*message)

    def run(self, db: ConnectionState, sql: str, parameters: Any, action: Callable[[], T]) -> T:
        if not self.holding or _LOCAL.match(sql):
            if self.idle and not _LOCAL.match(sql):
                self.report("stray", sql)
            return db.call(action)
        if not self._turn.acquire(blocking=False):
            self.report("gap", PARALLEL_STATEMENTS)
            self._turn.acquire()
        try:
            self._await_turn(db, sql, parameters)
            try:
                result = db.call(action)
            except Exception as error:
                self._report_result(db, sql, str(error), -1)
                raise
            if self._fails and isinstance(result, sqlite3.Cursor):
                # A statement with RETURNING commits only once its rows have been read.
                sqlite3.Cursor.fetchall(result)
            self._fail_if_due("after", db, sql)
            self.last_cursor = id(result)
            # With RETURNING, the count stays 0 until the rows have been fetched.
            has_rows = getattr(result, "description", None) is not None
            self._report_result(db, sql, None, -1 if has_rows else getattr(result, "rowcount", -1))
            return result
        finally:
            self._turn.release()

    def run_again(self, db: ConnectionState, sql: str, parameters: Any) -> None:
        """From within `run`: the statement has ended, and is about to run with other values."""
        self._fail_if_due("after", db, sql)
        self._report_result(db, sql, None, -1)
        self._await_turn(db, sql, parameters)

    def wait(self, db: ConnectionState, count: int) -> bool:
        """The busy handler. It returns whether SQLite is to try for the lock again."""
        if count == 0:
            db.gives_up_at = None
        if db.gives_up_at is None and self.holding:
            with self._turn:
                self.channel.send("busy")
                if self._await_go():
                    return True
        # Nobody is left to free the lock, or stepping has ended: wait as SQLite would.
        db.gives_up_at = db.gives_up_at or time.monotonic() + db.busy_timeout / 1000
        time.sleep(_RETRY_SECONDS)
        return time.monotonic() < db.gives_up_at

    def _await_turn(self, db: ConnectionState, sql: str, parameters: Any) -> None:
        if self.holding:
            # Closing a connection or a cursor frees locks too, and the holder does not see that.
            alone = sum(not each.closed for each in self.connections) <= 1
            kept_its_locks = alone and self._left_open == id(db) and db.in_transaction
            if db.in_transaction and any(
                p._left_open == id(db) for p in self.peers if p is not self
            ):
                self.channel.send("shared transaction")
            self.channel.send("statement", sql, _as_text(parameters), kept_its_locks)
            self._await_go()
            self._fail_if_due("before", db, sql)

    def _fail_if_due(self, moment: str, db: ConnectionState, sql: str) -> None:
        """As on a real I/O error, the open transaction is rolled back."""
        if self._fails != moment:
            return
        self._fails = ""
        db.end_transaction()
        self._report_result(db, sql, f"{_IO_ERROR}, injected {moment} it took effect", -1)
        raise _io_error()

    def _await_go(self) -> bool:
        """Whether the scheduler says "go", and not "wait" (for the lock) or "free" (run on)."""
        self._awaits_turn = True
        command = self.channel.receive()[0]
        self._moved_at, self._awaits_turn = time.monotonic_ns(), False
        self.holding &= command in ("go", "wait")
        return bool(command == "go")

    def _report_result(self, db: ConnectionState, sql: str, error: str | None, rows: int) -> None:
        if self.holding:
            for name in db.attached:
                self.report("other file", f"{name}, which `attach` opened")
            # With `autocommit=False`, a commit begins the next transaction at once.
            left_open = db.in_transaction and sql not in ("COMMIT", "ROLLBACK")
            self._left_open = id(db) * left_open
            self.channel.send("ran", error, rows, left_open)


class ConnectionState:
    """What the holder keeps about one connection."""

    def __init__(
        self, connection: sqlite3.Connection, owner: SqliteHolder, busy_timeout: int
    ) -> None:
        # A strong reference would keep a connection open that the store has dropped.
        self._connection, self._owner = weakref.ref(connection, self._forget), owner
        # A waiting statement holds SQLite's mutex. Another thread would wait for that mutex without
        # releasing the GIL, and freeze the process, so it waits for this lock instead.
        self._in_use = threading.RLock()
        self._handler: object = None
        #: Its busy timeout in milliseconds, and when the wait that it is in runs out.
        self.busy_timeout = busy_timeout
        self.gives_up_at: float | None = None
        self.closed = False
        #: The names of the other files that are attached to it. No snapshot covers those.
        self.attached: list[str] = []
        owner.connections.add(self)
        self._set_busy_handler()

    @property
    def holder(self) -> SqliteHolder:
        """A connection that two actors share is stepped as the one that is using it."""
        return self._owner.borrower()

    @property
    def in_transaction(self) -> bool:
        return not self.closed and self._sqlite().in_transaction

    def run(self, sql: str, parameters: Any, action: Callable[[], T]) -> T:
        if not isinstance(sql, str) or self.closed:
            return action()
        if _ATTACHES.search(sql):
            action = partial(self._run_and_list_files, action)
        if "busy_timeout" not in sql.lower():
            return self.holder.run(self, sql, parameters, action)
        # The pragma reads and replaces SQLite's own handler, so put that back while it runs.
        if self._handler is not None:
            busy_handler.set_timeout(self._sqlite(), self.busy_timeout)
        self.busy_timeout = 0
        try:
            return self.holder.run(self, sql, parameters, action)
        finally:
            [(self.busy_timeout,)] = sqlite3.Cursor(self._sqlite()).execute("PRAGMA busy_timeout")
            self._set_busy_handler()

    def call(self, action: Callable[[], T], retry: bool = True) -> T:
        with self._in_use:
            has_no_handler = self.busy_timeout and not busy_handler.can_set_handlers()
            if retry and has_no_handler and self.holder.holding:
                db, timeout = self._sqlite(), self.busy_timeout
                return busy_handler.run_with_retries(db, timeout, action, self._retry)
            return action()

    def end_transaction(self) -> None:
        """Roll back, without waiting for the scheduler."""
        connection = self._sqlite()
        if getattr(connection, "autocommit", None) is True and connection.in_transaction:
            sqlite3.Cursor(connection).execute("ROLLBACK")
        sqlite3.Connection.rollback(connection)

    def _run_and_list_files(self, action: Callable[[], T]) -> T:
        """SQLite is asked, since a file's name may be a parameter or any expression."""
        try:
            return action()
        finally:
            try:
                listed = sqlite3.Cursor(self._sqlite()).execute("PRAGMA database_list").fetchall()
                files = [Path(os.fsdecode(file)) for number, _, file in listed if number and file]
                self.attached = [each.name for each in files if each.resolve() != self._owner.file]
            except (sqlite3.Error, TypeError):
                # The store's own authorizer or text factory is in the way.
                self.attached = ["of unknown name"]

    def _forget(self, _: object) -> None:
        self.closed = True

    def _sqlite(self) -> sqlite3.Connection:
        if (connection := self._connection()) is None:
            raise sqlite3.ProgrammingError("Cannot operate on a closed database.")
        return connection

    def _retry(self, count: int) -> bool:
        self.holder.report("gap", _RETRIED)
        return self.holder.wait(self, count)

    def _set_busy_handler(self) -> None:
        if self.busy_timeout > 0 and busy_handler.can_set_handlers():
            self._handler = busy_handler.set_handler(
                self._sqlite(), lambda count: self.holder.wait(self, count)
            )


def _io_error() -> sqlite3.OperationalError:
    error = sqlite3.OperationalError(_IO_ERROR)
    error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_IOERR, "SQLITE_IOERR"
    return error


def _as_text(parameters: Any) -> list[str]:
    if not isinstance(parameters, dict | list | tuple):
        return []
    values = parameters.values() if isinstance(parameters, dict) else parameters
    return ["NULL" if value is None else str(value)[:LONGEST_VALUE] for value in values]
