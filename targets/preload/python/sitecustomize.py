"""Loaded into an application's Python through PYTHONPATH, to tell which lines send its SQL.

It only reports, and only while the file in DEADHEAT_SQL_LOG exists. It runs on Python 3.8 and
later, without deadheat. It imports little, since gevent must be the first to import some modules.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial, wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_LOG = os.environ.get("DEADHEAT_SQL_LOG", "")
_SENDER = os.environ.get("DEADHEAT_SENDER", "")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_MOST_FRAMES, _MOST_VALUES, _LONGEST_VALUE = 150, 24, 200
#: inspect.CO_COROUTINE.
_COROUTINE = 0x80

#: The stack of the task that has handed the current work to a thread.
_handed_on: ContextVar[list[Any] | None] = ContextVar("handed_on", default=None)
#: By thread: the id of the cursor of its last SQLite statement, and the rows fetched from that.
_fetching: dict[int, list[int]] = {}
#: The threads that are inside a SQLite statement. One method may call another.
_in_sqlite: set[int] = set()


def _is_traced() -> bool:
    return os.access(_LOG, os.F_OK)


def _write(**line: Any) -> None:
    import json

    line.update(sender=_SENDER, thread=_thread.get_native_id())
    # It is never created here, so a line that comes too late is dropped.
    descriptor = os.open(_LOG, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, f"{json.dumps(line)}\n".encode())
    finally:
        os.close(descriptor)


def _frames() -> list[Any]:
    """The module, file and line of each, innermost first. Python's own modules have no file."""
    found: list[Any] = []
    frame: Any = sys._getframe()
    handed_on = _handed_on.get()
    while frame is not None and len(found) < _MOST_FRAMES:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if handed_on and module in ("asgiref.sync", "aiosqlite.core"):
            return found + handed_on
        is_pythons = file.startswith((_STANDARD_LIBRARY, "<")) and "-packages" not in file
        if frame.f_globals is not globals():
            found.append((module, "" if is_pythons else os.path.abspath(file), frame.f_lineno or 0))
        frame = frame.f_back
    return found


def _replace(owner: type, name: str, wrapper_of: Callable[[Any], Any]) -> None:
    if (original := vars(owner).get(name)) is not None:
        wrapper = wraps(original)(wrapper_of(original))
        try:
            setattr(owner, name, wrapper)
        except TypeError:
            # A type written in C refuses. A subclass would do, but the application could tell.
            gc.get_referents(vars(owner))[0][name] = wrapper


def _before(owner: type, names: str, report: Callable[..., None]) -> None:
    """While tracing, call `report` with the arguments of each of these methods, before it runs."""

    def wrapper_of(original: Any) -> Any:
        def tell(args: Any, options: Any) -> None:
            if _is_traced():
                with suppress(Exception):
                    report(*args, **options)

        def call(*args: Any, **options: Any) -> Any:
            tell(args, options)
            return original(*args, **options)

        async def call_and_await(*args: Any, **options: Any) -> Any:
            tell(args, options)
            return await original(*args, **options)

        flags = getattr(getattr(original, "__code__", None), "co_flags", 0)
        return call_and_await if flags & _COROUTINE else call

    for name in names.split():
        _replace(owner, name, wrapper_of)


def _sends(session: int, sql: Any, connection: Any = None) -> None:
    """`session` is the server's id for the connection, by which the proxy knows it too."""
    if hasattr(sql, "as_string"):
        sql = sql.as_string(connection)
    text = sql.decode(errors="replace") if isinstance(sql, (bytes, bytearray)) else str(sql)
    _write(session=session, sql=text, frames=_frames())


def _watch_psycopg(cursors: list[type], connections: list[type]) -> None:
    def send(connection: Any, sql: Any) -> None:
        _sends(connection.info.backend_pid, sql, connection)

    def execute(cursor: Any, query: Any, *_: Any, **__: Any) -> None:
        send(cursor.connection, query)

    for each in cursors:
        _before(each, "execute executemany stream", execute)
    for each in connections:
        _before(each, "commit", lambda connection: send(connection, "COMMIT"))
        _before(each, "rollback", lambda connection: send(connection, "ROLLBACK"))


def _watch_asyncpg(module: Any) -> None:
    def send(connection: Any, query: str, *_: Any, **__: Any) -> None:
        _sends(connection.get_server_pid(), query)

    runs = "execute executemany fetch fetchmany fetchrow fetchval cursor"
    _before(module.Connection, f"{runs} prepare", send)
    prepared = module.prepared_stmt.PreparedStatement
    _before(prepared, runs, lambda each, *_, **__: send(each._connection, each.get_query()))


def _watch_mysql(connection: type) -> None:
    """PyMySQL, mysqlclient and aiomysql. A cursor fills in the values, and then calls `query`."""

    def send(each: Any, sql: Any, *_: Any, **__: Any) -> None:
        _sends(each.thread_id(), sql)

    # mysqlclient inherits some of these from a class that is written in C.
    for owner in connection.__mro__[:-1]:
        _before(owner, "query" * (owner is connection), send)
        for name in ("begin", "commit", "rollback"):
            _before(owner, name, partial(send, sql=name.upper()))


def _rows(count: int) -> str:
    return f"{count} row{'s' * (count != 1)}"


def _shown(value: Any) -> str:
    if isinstance(value, (bytes, memoryview)):
        return f"\\x{value[:_LONGEST_VALUE].hex()}"[:_LONGEST_VALUE]
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(int(value))
    return str(value)[:_LONGEST_VALUE]


def _sqlite_statement(sql_of: Callable[..., Any], original: Any) -> Any:
    """SQLite has no proxy to see the statement, so its values and its result are told too."""

    def call(*args: Any, **options: Any) -> Any:
        if not _is_traced():
            _fetching.clear()
            return original(*args, **options)
        if (thread := _thread.get_native_id()) in _in_sqlite:
            return original(*args, **options)
        _fetching.pop(thread, None)
        result = None
        with suppress(Exception):
            sql, values = sql_of(*args)
            if sql:
                values = list(values.values() if isinstance(values, dict) else values)
                _write(sql=sql, values=[*map(_shown, values[:_MOST_VALUES])], frames=_frames())
                result = ""
        if result is None:
            return original(*args, **options)
        _in_sqlite.add(thread)
        try:
            cursor = original(*args, **options)
            if getattr(cursor, "description", None):
                _fetching[thread] = [id(cursor), 0]
            elif getattr(cursor, "rowcount", -1) >= 0:
                result = _rows(cursor.rowcount)
            return cursor
        except Exception as error:
            result = f"error {error}"
            raise
        finally:
            _in_sqlite.discard(thread)
            with suppress(Exception):
                _write(result=result)

    return call


def _sqlite_fetch(original: Any) -> Any:
    def call(cursor: Any, *args: Any, **options: Any) -> Any:
        got = original(cursor, *args, **options)
        last = _fetching.get(_thread.get_native_id()) if _fetching else None
        if last and last[0] == id(cursor):
            with suppress(Exception):
                rows = [got] * (got is not None) if original.__name__ == "fetchone" else got
                if rows or not last[1]:
                    last[1] += len(rows)
                    _write(result=_rows(last[1]), cell=_only_cell(cursor, rows, last[1]))
        return got

    return call


def _only_cell(cursor: Any, rows: list[Any], count: int) -> dict[str, Any]:
    # A row factory may make anything of a row.
    if count != 1 or len(cursor.description) != 1 or type(rows[0]).__name__ not in ("tuple", "Row"):
        return {}
    value = rows[0][0]
    is_plain = value is None or type(value) in (int, str)
    return {cursor.description[0][0]: value} if is_plain else {}


def _watch_sqlite(module: Any) -> None:
    def ends(sql: str) -> Callable[..., Any]:
        def sql_of(connection: Any, error: Any = None, *_: Any) -> Any:
            return connection.in_transaction and ("ROLLBACK" if error else sql), ()

        return sql_of

    statements: dict[str, Callable[..., Any]] = {
        "execute": lambda _, sql, values=(): (sql, values),
        # Its values may be an iterator, which must not be used up.
        "executemany": lambda _, sql, values: (sql, ()),
        "executescript": lambda _, sql: (sql, ()),
        "commit": ends("COMMIT"),
        "rollback": ends("ROLLBACK"),
        "__exit__": ends("COMMIT"),
    }
    for name, sql_of in statements.items():
        for owner in (module.Connection, module.Cursor):
            _replace(owner, name, partial(_sqlite_statement, sql_of))
    for name in ("fetchone", "fetchmany", "fetchall"):
        _replace(module.Cursor, name, _sqlite_fetch)


@contextmanager
def _handing_on() -> Iterator[None]:
    token = _handed_on.set(_frames())
    try:
        yield
    finally:
        with suppress(ValueError):
            _handed_on.reset(token)


def _to_aiosqlites_thread(original: Any) -> Any:
    async def call(connection: Any, function: Any, *args: Any, **options: Any) -> Any:
        if _is_traced():
            with _handing_on():
                function = partial(copy_context().run, function)
        return await original(connection, function, *args, **options)

    return call


def _to_asgirefs_thread(original: Any) -> Any:
    """Django's asynchronous queries run there."""

    async def call(*args: Any, **options: Any) -> Any:
        if not _is_traced():
            return await original(*args, **options)
        with _handing_on():
            return await original(*args, **options)

    return call


_WATCHERS: dict[str, Callable[[Any], None]] = {
    "psycopg": lambda it: _watch_psycopg(
        [it.Cursor, it.AsyncCursor], [it.Connection, it.AsyncConnection]
    ),
    "psycopg2.extensions": lambda it: _watch_psycopg([it.cursor], [it.connection]),
    "asyncpg": _watch_asyncpg,
    "pymysql.connections": lambda it: _watch_mysql(it.Connection),
    "MySQLdb.connections": lambda it: _watch_mysql(it.Connection),
    "aiomysql.connection": lambda it: _watch_mysql(it.Connection),
    "sqlite3.dbapi2": _watch_sqlite,
    "aiosqlite.core": lambda it: _replace(it.Connection, "_execute", _to_aiosqlites_thread),
    "asgiref.sync": lambda it: _replace(it.SyncToAsync, "__call__", _to_asgirefs_thread),
}


class _AfterImport:
    """A finder that lets the others find a driver, and watches it once it has been loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _WATCHERS:
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (it.find_spec(name, path, target) for it in finders if hasattr(it, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        with suppress(AttributeError):
            spec.loader.exec_module = partial(self._load, spec.loader.exec_module)
        return spec

    def _load(self, exec_module: Callable[[Any], None], module: Any) -> None:
        exec_module(module)
        # A version that is built otherwise gets no source lines, and runs all the same.
        with suppress(Exception):
            _WATCHERS.pop(module.__name__)(module)


def _make_way() -> None:
    """Leave `sys.path` as it would have been, and load the sitecustomize that this one hides."""
    here = os.path.dirname(__file__)
    sys.path[:] = [each for each in sys.path if each != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    if _LOG:
        sys.meta_path.insert(0, _AfterImport())
    _make_way()
