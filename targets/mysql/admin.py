"""The harness's own sessions on MySQL."""

from __future__ import annotations

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import pymysql
from pymysql.constants import CLIENT, CR

from ...models.errors import UsageError
from ..scratch_database import Database
from ..secrets import hide
from ..server_source import cannot_connect
from ..variables import UNSET
from . import wire
from .address import Address

#: Runs a statement and returns its rows. Any driver's connection can be made into one.
Ask = Callable[[str], Sequence[Any]]

#: For a client of the private server or the proxy. The C libraries read the first four, which
#: describe another server. Since version 3.4, MariaDB's demands TLS unless the last is set.
LOOPBACK_ENVIRONMENT = {
    **dict.fromkeys(("MYSQL_HOST", "MYSQL_TCP_PORT", "MYSQL_UNIX_PORT", "MYSQL_PWD"), UNSET),
    "MARIADB_TLS_DISABLE_PEER_VERIFICATION": "1",
}
#: A server may have defaults that suit its application, and would stop our own work. MariaDB alone
#: runs a comment that begins with M!, and MySQL alone one with a version of 8.
_OWN_SETTINGS = """
SET SESSION wait_timeout = 2000000, sql_select_limit = 18446744073709551615, sql_safe_updates = 0,
    completion_type = 0 /*M! , max_statement_time = 0 */
    /*!80003 , max_execution_time = 0, information_schema_stats_expiry = 0 */
"""
_LONGEST_GREETING = 1024
_LOST = (CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST, 0)


class Admin:
    """A session in autocommit. `options` are PyMySQL's."""

    def __init__(self, database: Database, scripts: bool = False, **options: Any) -> None:
        """With `scripts`, one text may hold several statements."""
        self.address = address = Address.of(database.url)
        try:
            server = address.open_socket()
            offers_tls = _offers_tls(server.recv(_LONGEST_GREETING, socket.MSG_PEEK))
            # PyMySQL could choose by itself, but would first load all of the system's certificates.
            if address.requires_tls or (offers_tls and not address.is_on("ssl_disabled")):
                options["ssl"] = address.tls_context()
            connection: Any = pymysql.connect(
                user=address.user,
                password=address.password.encode(),
                host=address.host,
                database=address.name or None,
                autocommit=True,
                init_command=_OWN_SETTINGS,
                client_flag=CLIENT.MULTI_STATEMENTS * scripts,
                max_allowed_packet=1 << 30,
                ssl_disabled="ssl" not in options,
                defer_connect=True,
                **options,
            )
            server.settimeout(None)
            connection.connect(server)
        # PyMySQL raises a RuntimeError if the login needs a package that is not installed.
        except (pymysql.MySQLError, OSError, RuntimeError) as error:
            raise cannot_connect("MySQL", message_of(error)) from None
        self._connection = connection
        self.pid: int = connection.thread_id()
        self.is_mariadb = "MariaDB" in self._connection.get_server_info()

    def ask(self, sql: str, *values: object) -> Sequence[Any]:
        """The rows of the last statement."""
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(sql, values or None)
                while cursor.nextset():
                    pass
                rows: Sequence[Any] = cursor.fetchall()
                return rows
        except pymysql.MySQLError as error:
            if code_of(error) not in _LOST:
                raise
            raise UsageError(
                "The connection to MySQL was lost. Check that it is running."
            ) from None

    def fileno(self) -> int:
        return int(self._connection._sock.fileno())

    def account(self) -> str:
        """As GRANT names it."""
        user, _, host = self.ask("SELECT CURRENT_USER()")[0][0].rpartition("@")
        return f"{quoted(user)}@{quoted(host)}"

    def others_on(self, name: str) -> list[int]:
        """The ids of the other sessions that use this database."""
        sql = "SELECT id FROM information_schema.processlist WHERE db = %s AND id <> %s"
        return [pid for (pid,) in self.ask(sql, name, self.pid)]

    def end_sessions(self, pids: Sequence[int]) -> None:
        for pid in pids:
            # It may have ended by itself meanwhile.
            with suppress(pymysql.MySQLError):
                self.ask(f"KILL {pid}")

    def close(self) -> None:
        with suppress(pymysql.MySQLError):
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _offers_tls(greeting: bytes) -> bool:
    """Raises OSError for what no MySQL server sends first."""
    if greeting[4:5] not in (wire.GREETING, bytes([wire.ERROR])):
        raise ConnectionError("what answers there is not a MySQL server")
    return bool(wire.integer(greeting, greeting.find(0, 4) + 14, 2) & wire.TLS)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def code_of(error: BaseException) -> int | None:
    """MySQL's number for the error. Every driver gives it as the first argument or as `errno`."""
    code = getattr(error, "errno", None) or next(iter(error.args), None)
    return code if isinstance(code, int) else None


def message_of(error: BaseException) -> str:
    text = error.args[-1] if isinstance(error, pymysql.MySQLError) and error.args else error
    return hide(" ".join(str(text).split())[:400])
