"""Scratch databases on a MySQL or MariaDB server."""

from __future__ import annotations

import re
import select
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Self
from urllib.parse import quote, urlencode

import pymysql
from pymysql.constants import ER

from ...models.errors import UsageError
from ..database_source import DatabaseSource
from ..private_server import PrivateServer
from ..scratch_database import Database
from ..server_source import SCRATCH_NAME, ServerSource
from .address import Address
from .admin import LOOPBACK_ENVIRONMENT, Admin, code_of, message_of, quoted
from .database_copy import MysqlCopy
from .dump import dump, load
from .monitor import MysqlMonitor
from .private_server import DURABLE, FAST, private_server
from .proxy import MysqlProxy
from .relay import open_relay
from .snapshot import MysqlSnapshot
from .sql_session import MysqlSqlSession

_MISTAKES = {
    *(ER.PARSE_ERROR, ER.NO_SUCH_TABLE, ER.BAD_FIELD_ERROR, ER.BAD_TABLE_ERROR, ER.NO_DB_ERROR),
    *(ER.NON_UNIQ_ERROR, ER.WRONG_VALUE_COUNT_ON_ROW, ER.SP_DOES_NOT_EXIST, ER.BAD_DB_ERROR),
    *(ER.TABLEACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR),
}
_DROP_SECONDS = 20


class MysqlSource(ServerSource):
    kind, title = "mysql", "MySQL"
    interceptor = MysqlProxy
    snapshot = MysqlSnapshot
    sql_session = MysqlSqlSession
    copy = MysqlCopy
    monitor = MysqlMonitor
    error_attributes = ("sqlstate",)

    def __init__(self, url: str, private: PrivateServer | None = None) -> None:
        super().__init__(private)
        self._address = Address.of(url)

    def _database(self, name: str = "") -> Database:
        """With no name, it is the server. The database in the user's URL is never opened."""
        url = replace(self._address, name=name).url
        if self.private is None:
            return Database(self.kind, url, relay=open_relay)
        return Database(self.kind, url, LOOPBACK_ENVIRONMENT)

    def __enter__(self) -> Self:
        self._idle_session = Admin(self._database())
        # Other runs drop our scratch databases unless the lock with our run's name is held.
        self._idle_session.ask("DO GET_LOCK(%s, 0)", self._run_name)
        self._drop_abandoned(self._idle_session)
        return self

    def __exit__(self, *_: object) -> None:
        self._idle_session.close()
        if self.private is None:
            with suppress(UsageError), Admin(self._database()) as admin:
                self._drop_abandoned(admin, also=self._run_name)

    @contextmanager
    def scratch(self, template: str | None = None) -> Iterator[Database]:
        name = self._new_name()
        with Admin(self._database()) as admin:
            _create(admin, name)
        try:
            if template is not None:
                self._copy(template, name)
            yield self._database(name)
        finally:
            with suppress(UsageError), Admin(self._database()) as admin:
                _drop(admin, name)

    def _copy(self, template: str, name: str) -> None:
        with Admin(self._database(template)) as original, Admin(self._database(name)) as copy:
            try:
                original.ask("START TRANSACTION READ ONLY")
                load(copy.ask, dump(original.ask))
            except pymysql.MySQLError as error:
                raise UsageError(
                    f"Cannot copy the database {template}: {message_of(error)}. Connect as a user "
                    "who may read all of it."
                ) from None

    def parts_of(self, url: str) -> dict[str, str]:
        address = Address.of(url)
        host, port, name = address.host, str(address.port), address.name
        login = {"user": address.user, "password": address.password}
        jdbc = f"jdbc:mysql://{host}:{port}/{name}?{urlencode(login, quote_via=quote)}"
        return {"host": host, "port": port, "name": name, **login, "url": url, "jdbc": jdbc}

    def error_code(self, error: BaseException) -> str:
        is_a_drivers = re.search("mysql|mariadb", type(error).__module__, re.IGNORECASE)
        return str(code_of(error) or "") if is_a_drivers else ""

    def is_invalid_sql(self, error: BaseException) -> bool:
        return int(self.error_code(error) or 0) in _MISTAKES

    def _sessions_of(self, database: Database) -> list[int]:
        with Admin(database) as admin:
            return admin.others_on(admin.address.name)

    def _why_session_ended(self) -> str | None:
        """The end of the server makes our idle session's socket readable."""
        if select.select([self._idle_session], [], [], 0)[0]:
            return "it closed a connection that was idle"
        return None

    def _connect_once(self) -> None:
        Admin(self._database()).close()

    def _drop_abandoned(self, admin: Admin, also: str = "") -> None:
        """Drop the scratch databases whose run has ended, even if it was killed."""
        for (name,) in admin.ask("SELECT schema_name FROM information_schema.schemata"):
            if match := SCRATCH_NAME.fullmatch(name):
                [(has_ended,)] = admin.ask("SELECT IS_FREE_LOCK(%s)", match[1])
                if has_ended or match[1] == also:
                    _drop(admin, name)


def _create(admin: Admin, name: str) -> None:
    """It gets the server's own character set and collation, as the application's would."""
    try:
        admin.ask(f"CREATE DATABASE {quoted(name)}")
    except pymysql.MySQLError as error:
        if code_of(error) == ER.DBACCESS_DENIED_ERROR:
            raise UsageError(
                f"The user {admin.address.user} may not create the scratch database that deadheat "
                "works in. Have an administrator grant that: "
                f"GRANT ALL ON `deadheat\\_%`.* TO {admin.account()};"
            ) from None
        raise UsageError(
            f"Cannot create a scratch database: {message_of(error)}. Use a server that takes "
            "writes, reached directly and not through a pooler."
        ) from None


def _drop(admin: Admin, name: str) -> None:
    with suppress(pymysql.MySQLError):
        admin.end_sessions(admin.others_on(name))
        admin.ask(f"SET lock_wait_timeout = {_DROP_SECONDS}")
        admin.ask(f"DROP DATABASE IF EXISTS {quoted(name)}")


def open_databases(
    url: str | None, durable: bool, connections: int | None
) -> AbstractContextManager[DatabaseSource]:
    """The user's server, or with no URL a private one."""
    if url is not None:
        return MysqlSource(url)
    limit = {} if connections is None else {"max-connections": str(connections)}
    return _open_private((DURABLE if durable else FAST) | limit)


@contextmanager
def _open_private(settings: dict[str, str]) -> Iterator[DatabaseSource]:
    with private_server(settings) as private, MysqlSource(private.url, private) as server:
        yield server


def scratch_url(server: str, name: str) -> str:
    return replace(Address.of(server), name=name).url
