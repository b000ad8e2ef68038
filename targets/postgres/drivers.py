"""Hooks in psycopg, psycopg2 and asyncpg, for the requests that tests make in process."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import tuple_row

from ..database_copy import CopyError
from ..recording.drivers import Drivers, Inherited, Origin, Sent, installed
from ..rows import Queries, answered, answered_async
from ..scratch_database import Database
from ..subclasses import combined_class
from .admin import connect, url_of
from .database_copy import PostgresCopy
from .rows import read_rows, read_schema
from .rows import rows_of as rows_of_ours
from .settings import settings_for_psql

_KIND = "postgres"
#: libpq's status of a session that is in no transaction.
_IDLE = 0
#: The proxy speaks no TLS, whatever the application asks of its own server.
_PLAIN = {"sslmode": "disable", "gssencmode": "disable", "channel_binding": "disable"}
_TLS = ("sslmode", "sslcert", "sslkey", "sslrootcert")
_QUERY_METHODS = ("execute", "executemany", "fetch", "fetchmany", "fetchrow", "fetchval")


class PostgresDrivers(Drivers):
    def __init__(self) -> None:
        super().__init__()
        self._hook_psycopg()
        if psycopg2 := installed("psycopg2"):
            self._hook_psycopg2(psycopg2)
        if asyncpg := installed("asyncpg"):
            self._hook_asyncpg(asyncpg)

    def _redirection(self, conninfo: str, options: dict[str, Any]) -> dict[str, str]:
        """The parameters to put in place of the given ones."""
        if not self.watcher.redirects:
            return {}
        given = conninfo_to_dict(conninfo) | {key: it for key, it in options.items() if it}
        name = given.get("dbname") or os.environ.get("PGDATABASE") or given.get("user")
        url = self.watcher.url_for(_KIND, str(name)) or ""
        ours = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        ours.pop("options", None)
        return ours and _PLAIN | ours | {"hostaddr": ours["host"]}

    def _before(self, query: Any, db: Any) -> Queries[None] | None:
        """For a connection of psycopg or psycopg2."""
        info = db.info
        is_in_a_transaction = not db.autocommit or info.transaction_status != _IDLE

        def origin() -> Origin:
            given = getattr(info, "dsn_parameters", None) or info.get_parameters()
            tls = {key: value for key, value in given.items() if key in _TLS and value}
            return _origin(info.dbname, info.host, info.port, info.user, info.password, **tls)

        sql = query.as_string(db) if hasattr(query, "as_string") else query
        text = sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql)
        return self.watcher.before(Sent(text, db, origin, lambda: read_rows(is_in_a_transaction)))

    def _hook_psycopg(self) -> None:
        plain, plain_async = psycopg.Cursor.execute, psycopg.AsyncCursor.execute

        def rows_of(db: Any, sql: Any) -> Any:
            with psycopg.Cursor(db, row_factory=tuple_row) as cursor:
                return cursor.fetchall() if plain(cursor, sql, prepare=False).description else []

        async def rows_of_async(db: Any, sql: Any) -> Any:
            async with psycopg.AsyncCursor(db, row_factory=tuple_row) as cursor:
                await plain_async(cursor, sql, prepare=False)
                return await cursor.fetchall() if cursor.description else []

        def watched_async(method: Any) -> Any:
            @functools.wraps(method)
            async def call(cursor: Any, query: Any, *args: Any, **options: Any) -> Any:
                if self.watcher.is_watching and (queries := self._before(query, cursor.connection)):
                    await answered_async(
                        queries, functools.partial(rows_of_async, cursor.connection)
                    )
                result = await method(cursor, query, *args, **options)
                self.watcher.after(cursor.rowcount == 0)
                return result

            return call

        def redirecting(begin: Any) -> Any:
            @functools.wraps(begin)
            def call(kind: type, conninfo: str = "", **options: Any) -> Any:
                return begin(kind, conninfo, **options | self._redirection(conninfo, options))

            return call

        for name in ("execute", "executemany"):
            setattr(psycopg.Cursor, name, self._watched(getattr(psycopg.Cursor, name), rows_of))
            setattr(psycopg.AsyncCursor, name, watched_async(getattr(psycopg.AsyncCursor, name)))
        kind: Any
        for kind in (psycopg.Connection, psycopg.AsyncConnection):
            kind.connect = classmethod(redirecting(kind.connect.__func__))
        vars(psycopg)["connect"] = psycopg.Connection.connect

    def _watched(self, method: Any, rows_of: Callable[[Any, str], Any]) -> Any:
        @functools.wraps(method)
        def call(cursor: Any, query: Any, *args: Any, **options: Any) -> Any:
            if self.watcher.is_watching and (queries := self._before(query, cursor.connection)):
                answered(queries, functools.partial(rows_of, cursor.connection))
            result = method(cursor, query, *args, **options)
            self.watcher.after(cursor.rowcount == 0)
            return result

        return call

    def _hook_psycopg2(self, psycopg2: Any) -> None:
        """Its classes are written in C, and can only be subclassed."""
        connection, cursor = psycopg2.extensions.connection, psycopg2.extensions.cursor

        def rows_of(db: Any, sql: str) -> Any:
            with cursor(db) as plain:
                plain.execute(sql)
                return plain.fetchall() if plain.description else []

        def open_cursor(db: Any, name: Any = None, cursor_factory: Any = None, **more: Any) -> Any:
            factory = combined_class(cursor_factory or db.cursor_factory or cursor, watched, cursor)
            return connection.cursor(db, name, factory, **more)

        methods = {
            it: self._watched(getattr(cursor, it), rows_of) for it in ("execute", "executemany")
        }
        watched = type("cursor", (cursor,), methods)
        ours, begin = type("connection", (connection,), {"cursor": open_cursor}), psycopg2._connect

        def connect_to(dsn: str, connection_factory: Any = None, **options: Any) -> Any:
            factory = combined_class(connection_factory or connection, ours, connection)
            if changes := self._redirection(dsn, {}):
                dsn = make_conninfo(dsn, **changes)
            return begin(dsn, connection_factory=factory, **options)

        psycopg2._connect = connect_to

    def _hook_asyncpg(self, asyncpg: Any) -> None:
        fetch, begin = asyncpg.Connection.fetch, asyncpg.connect_utils._connect_addr
        statement = asyncpg.prepared_stmt.PreparedStatement

        def origin(db: Any) -> Origin:
            # The address of a Unix socket is its path, which ends in the port.
            is_path = isinstance(db._addr, str)
            host, port = db._addr.split("/.s.PGSQL.") if is_path else db._addr[:2]
            given = db._params
            return _origin(given.database, host, port, given.user, given.password)

        def watched(method: Any, is_prepared: bool) -> Any:
            @functools.wraps(method)
            async def call(it: Any, *args: Any, **options: Any) -> Any:
                if not self.watcher.is_watching:
                    return await method(it, *args, **options)
                db = it._connection if is_prepared else it
                sql = it._query if is_prepared else str(args[0] if args else options.get("query"))
                rows = functools.partial(read_rows, db.is_in_transaction())
                if queries := self.watcher.before(Sent(sql, db, lambda: origin(db), rows)):
                    await answered_async(queries, functools.partial(fetch, db))
                result = await method(it, *args, **options)
                status = it.get_statusmsg() if is_prepared else result
                self.watcher.after(isinstance(status, str) and status.endswith(" 0"))
                return result

            return call

        async def connect_to(*, addr: Any, params: Any, **options: Any) -> Any:
            if url := self.watcher.url_for(_KIND, params.database):
                ours = conninfo_to_dict(url)
                addr, login = (ours["host"], int(ours["port"] or 0)), ours.get("password")
                params = params._replace(
                    database=ours["dbname"], user=ours["user"], password=login, ssl=None
                )._replace(sslmode=asyncpg.connect_utils.SSLMode.disable)
            return await begin(addr=addr, params=params, **options)

        for kind in (asyncpg.Connection, statement):
            for name in (each for each in _QUERY_METHODS if each in vars(kind)):
                setattr(kind, name, watched(getattr(kind, name), kind is statement))
        asyncpg.connect_utils._connect_addr = connect_to

    def take_over(self, inherited: Inherited) -> None:
        """A pool's threads, tasks and sockets are gone, so it opens a connection for each use."""
        if pools := sys.modules.get("psycopg_pool"):
            pools.ConnectionPool.getconn = pools.AsyncConnectionPool.getconn = _new_connection
            pools.ConnectionPool.putconn = pools.AsyncConnectionPool.putconn = _close
        if pools := sys.modules.get("psycopg2.pool"):
            for pool in inherited.of(pools.AbstractConnectionPool):
                pool._pool, pool._used, pool._rused = [], {}, {}
        if pools := sys.modules.get("asyncpg.pool"):
            for pool in inherited.of(pools.Pool):
                pool._loop = None
            pools.Pool._acquire = lambda pool, timeout: pool._get_new_connection()
            pools.Pool.release = lambda pool, db, timeout=None: db.close()

    @staticmethod
    def save_schema(origin: Origin, schema: str, file: Path) -> None:
        parts = {key: str(value) for key, value in conninfo_to_dict(origin.server).items()}
        url = url_of(**parts | {"dbname": origin.name})
        with closing(connect(Database(_KIND, url))) as db:
            if answered(read_schema(), functools.partial(rows_of_ours, db)) != schema:
                raise CopyError(
                    "the test has made or changed tables in a transaction that is still open, "
                    "where pg_dump cannot see them"
                )
            settings = settings_for_psql(db)
        PostgresCopy({"DATABASE_URL": url}).save_schema(file)
        with file.open("a", encoding="utf-8") as dump:
            dump.write(settings)


def _origin(name: str, host: str, port: Any, user: str, password: Any, **tls: str) -> Origin:
    """The server is reached by the database `postgres`, so the tests can still drop their own."""
    secret = password if isinstance(password, str) else ""
    return Origin(_KIND, name, url_of(user, "postgres", secret, host=host, port=str(port), **tls))


def _new_connection(pool: Any, timeout: float | None = None) -> Any:
    return pool._connect()


def _close(pool: Any, db: Any) -> Any:
    db._pool = None
    return db.close()


DRIVERS = PostgresDrivers
