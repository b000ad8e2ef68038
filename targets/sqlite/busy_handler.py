"""Learning that a SQLite statement waits for a lock, at the moment that it does.

A statement that waits may hold locks of its own, and it must keep them. So the holder becomes the
connection's busy handler, which SQLite calls exactly where it would sleep. Python's `sqlite3` has
no way to set one, so that goes through ctypes.
"""

from __future__ import annotations

import _sqlite3
import ctypes
import sqlite3
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

#: It gets how often it has been called for this statement, and returns whether to try again.
Handler = Callable[[int], bool]

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_PROBE_SECONDS = 0.001


@cache
def _library() -> Any:
    """None for a Python whose build hides SQLite's functions, or whose layout we do not know."""
    known = sys.implementation.name == "cpython" and sys.version_info < (3, 15)
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    return library if known and hasattr(library, "sqlite3_busy_handler") else None


def can_set_handlers() -> bool:
    return _library() is not None


def set_handler(db: sqlite3.Connection, handler: Handler) -> object:
    """The result must be kept for as long as the connection is."""

    def callback(_: int, count: int) -> bool:
        try:
            return handler(count)
        except (OSError, SystemExit):
            # The race is over. No exception can pass through SQLite, so the statement just fails.
            return False

    kept = _CALLBACK(callback)
    _library().sqlite3_busy_handler(_handle(db), kept, None)
    return kept


def set_timeout(db: sqlite3.Connection, milliseconds: int) -> None:
    """Go back to SQLite's own handler."""
    if handle := _handle(db):
        _library().sqlite3_busy_timeout(handle, milliseconds)


def _handle(db: sqlite3.Connection) -> ctypes.c_void_p:
    """The `sqlite3 *` is the first field of CPython's connection. It is null once closed."""
    return ctypes.c_void_p.from_address(id(db) + object.__basicsize__)


def run_with_retries(
    db: sqlite3.Connection, busy_timeout: int, action: Callable[[], T], wait: Handler
) -> T:
    """For a Python that cannot set a handler: retry `action`, with a busy timeout of 1 ms.

    SQLite skips its handler where waiting could deadlock, so an error that comes in under 1 ms goes
    to the store. A busy machine can delay such an error, so only three slow ones count as a wait.
    """
    settings, count, slow = sqlite3.Cursor(db), 0, 0
    settings.execute("PRAGMA busy_timeout = 1").fetchall()
    try:
        while True:
            start = time.perf_counter()
            try:
                return action()
            except sqlite3.OperationalError as error:
                waited = time.perf_counter() - start >= _PROBE_SECONDS
                if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY or not waited:
                    raise
                if (slow := slow + 1) % 3 == 0:
                    if not wait(count):
                        raise
                    count += 1
    finally:
        settings.execute(f"PRAGMA busy_timeout = {busy_timeout:d}").fetchall()
