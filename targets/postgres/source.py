"""Scratch databases on a PostgreSQL server. We write to no database that we did not create."""

from __future__ import annotations

import select
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self
from urllib.parse import quote, urlencode

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from ...models.errors import UsageError
from .. import cores
from ..database_source import DatabaseSource
from ..private_server import PrivateServer
from ..scratch_database import Database
from ..secrets import hide, remember
from ..server_source import SCRATCH_NAME, ServerSource, check_login_in, invalid_url
from .admin import connect, loopback_environment, parameters_of, set_deadlock_timeout, url_of
from .database_copy import PostgresCopy
from .monitor import ServerMonitor
from .private_server import DURABLE, FAST, private_server
from .proxy import PostgresProxy
from .settings import copy_settings
from .snapshot import PostgresSnapshot
from .sql_session import PostgresSqlSession
from .upstream import open_relay

_CREATE = sql.SQL("CREATE DATABASE {} TEMPLATE {}")
_DEADLOCK_MS = 20


class PostgresSource(ServerSource):
    kind, title = "postgres", "PostgreSQL"
    interceptor = PostgresProxy
    snapshot = PostgresSnapshot
    sql_session = PostgresSqlSession
    copy = PostgresCopy
    monitor = ServerMonitor
    error_attributes = ("sqlstate", "pgcode")

    def __init__(self, url: str, private: PrivateServer | None = None) -> None:
        super().__init__(private)
        url = "postgresql://" + url.split("://", 1)[1]
        try:
            check_login_in(url)
            self._parts = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, ValueError):
            raise invalid_url("postgresql") from None
        remember(self._parts.get("password"))
        remember(self._parts.get("sslpassword"))
        self._url = url

    @property
    def _given(self) -> Database:
        """The database in the URL. We connect to it only to create and drop others."""
        return self._database(self._url)

    def _database(self, url: str) -> Database:
        if self.private is None:
            return Database("postgres", url, relay=open_relay)
        return Database("postgres", url, loopback_environment())

    def __enter__(self) -> Self:
        # Other runs drop our scratch databases unless they see a session with our run's name.
        self._idle_session = connect(self._given, application_name=self._run_name)
        self._parameters = parameters_of(self._idle_session)
        self._parameters.pop("service", None)
        self._parts.setdefault("user", self._idle_session.info.user)
        with suppress(psycopg.Error):
            self._drop_abandoned(self._idle_session)
        return self

    def __exit__(self, *_: object) -> None:
        self._idle_session.close()
        if self.private is None:
            with suppress(psycopg.Error, UsageError), connect(self._given) as admin:
                # A worker that was stopped may have left its CREATE DATABASE running.
                admin.execute(
                    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                    " WHERE application_name = %s",
                    [self._run_name],
                )
                self._drop_abandoned(admin)

    @contextmanager
    def scratch(self, template: str | None = None) -> Iterator[Database]:
        name = self._new_name()
        with connect(self._given, application_name=self._run_name) as admin:
            self._create(admin, name, template)
        try:
            if template is not None:
                with connect(self._given) as admin:
                    copy_settings(admin, template, name)
            # The URL is built anew, so that no part of the user's can lead to their own database.
            yield self._database(url_of(**self._parts | {"dbname": name}))
        finally:
            with suppress(psycopg.Error, UsageError), connect(self._given) as admin:
                _drop(admin, name)

    def parts_of(self, url: str) -> dict[str, str]:
        given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        host, port, name = given["host"], given["port"], given["dbname"]
        login = {"user": given["user"], "password": given.get("password", "")}
        query = urlencode(
            login | {k: given[k] for k in given.keys() & {"options"}}, quote_via=quote
        )
        jdbc = f"jdbc:postgresql://{host}:{port}/{name}?{query}"
        return {"host": host, "port": port, "name": name, **login, "url": url, "jdbc": jdbc}

    def error_code(self, error: BaseException) -> str:
        return str(getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or "")

    def is_invalid_sql(self, error: BaseException) -> bool:
        # Class 42 is "syntax error or access rule violation".
        return self.error_code(error).startswith("42")

    def prepare_for_contention(self, database: Database) -> None:
        set_deadlock_timeout(database, _DEADLOCK_MS)

    def keep_on(self, core: int, database: Database) -> None:
        for pid in self._sessions_of(database) if self.is_ours else ():
            cores.keep_on(core, pid)

    def _sessions_of(self, database: Database) -> list[int]:
        with connect(database) as admin:
            others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
            return [pid for (pid,) in admin.execute(f"{others} AND pid <> pg_backend_pid()")]

    def _why_session_ended(self) -> str | None:
        """A crash of any backend ends all sessions, and makes our idle one's socket readable."""
        try:
            if select.select([self._idle_session], [], [], 0)[0]:
                self._idle_session.execute("SELECT")
        except psycopg.Error as error:
            return hide(str(error).partition("\n")[0])
        return None

    def _connect_once(self) -> None:
        # While race() runs, the variables that the first connection had are hidden.
        connect(self._database(""), **self._parameters).close()

    def _create(self, admin: psycopg.Connection[Any], name: str, template: str | None) -> None:
        try:
            if template is None:
                _create_new(admin, name)
            else:
                admin.execute(_CREATE.format(sql.Identifier(name), sql.Identifier(template)))
        except psycopg.errors.InsufficientPrivilege:
            role = sql.Identifier(admin.info.user).as_string(admin)
            raise UsageError(
                f"The role {role} may not create the scratch database that deadheat works in. "
                f"Have a superuser grant that: ALTER ROLE {role} CREATEDB;"
            ) from None
        except psycopg.errors.ObjectInUse:
            raise UsageError(
                f"Cannot copy the database {template or 'template1'} while something is connected "
                "to it. Close the connections that other threads and programs have open, and name "
                "another database in the server's URL."
            ) from None
        except psycopg.Error as error:
            raise UsageError(
                f"Cannot create a scratch database: {hide(str(error))}. Use a server that takes "
                "writes, reached directly and not through a pooler."
            ) from None

    def _drop_abandoned(self, admin: psycopg.Connection[Any]) -> None:
        """Drop this role's scratch databases whose run has ended, even if it was killed."""
        names = admin.execute(
            "SELECT datname FROM pg_database WHERE pg_get_userbyid(datdba) = current_user"
        ).fetchall()
        live = {row[0] for row in admin.execute("SELECT application_name FROM pg_stat_activity")}
        if self._idle_session.closed:
            live.discard(self._run_name)
        for (name,) in names:
            if (match := SCRATCH_NAME.fullmatch(name)) and match[1] not in live:
                with suppress(psycopg.Error):
                    _drop(admin, name)


def _create_new(admin: psycopg.Connection[Any], name: str) -> None:
    """From template1, as `createdb` does, since an administrator installs extensions there that the
    application's own role may not. Only template0 can be copied into another encoding."""
    usable = "SELECT FROM pg_database WHERE datname = 'template1' AND datistemplate AND encoding = "
    has_template = admin.execute(f"{usable} pg_char_to_encoding('UTF8')").fetchall()
    template = sql.Identifier("template1" if has_template else "template0")
    create = _CREATE.format(sql.Identifier(name), template) + sql.SQL(" ENCODING 'UTF8'")
    try:
        admin.execute(create)
    except psycopg.errors.InvalidParameterValue:
        admin.execute(create + sql.SQL(" LOCALE 'C'"))


def _drop(admin: psycopg.Connection[Any], name: str) -> None:
    admin.execute(sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name)))


def open_databases(
    url: str | None, durable: bool, connections: int | None
) -> AbstractContextManager[DatabaseSource]:
    """The user's server, or with no URL a private one."""
    return _open_private(durable, connections) if url is None else PostgresSource(url)


@contextmanager
def _open_private(durable: bool, connections: int | None) -> Iterator[DatabaseSource]:
    settings = {**(DURABLE if durable else FAST)}
    if connections is not None:
        settings["max_connections"] = str(connections)
    with private_server(settings) as private, PostgresSource(private.url, private) as server:
        yield server


def scratch_url(server: str, name: str) -> str:
    return url_of(**{"user": "", **PostgresSource(server)._parts, "dbname": name})
