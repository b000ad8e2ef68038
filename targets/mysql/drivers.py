"""Hooks in PyMySQL and mysqlclient, for the requests that tests make in process."""

from __future__ import annotations

import functools
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..recording.drivers import Drivers, Inherited, Origin, Sent, installed
from ..rows import Queries, Rows, answered
from ..variables import apply_to_this_process
from .address import Address
from .admin import LOOPBACK_ENVIRONMENT
from .rows import read_rows

_KIND = "mysql"
#: The arguments that say how to reach the server, which the proxy does for a raced request.
_OF_THE_SERVER = ("host", "port", "user", "passw", "database", "db", "unix_socket", "ssl")


class MysqlDrivers(Drivers):
    def __init__(self) -> None:
        super().__init__()
        self._is_reading = False
        for name in ("pymysql", "MySQLdb"):
            if connections := installed(f"{name}.connections"):
                self._hook(connections.Connection, installed(f"{name}.cursors"))

    def _hook(self, connection: Any, cursors: Any) -> None:
        """Both have the same methods, and every statement passes through `query`."""
        begin, query = connection.__init__, connection.query

        @functools.wraps(begin)
        def connect(db: Any, *args: Any, **options: Any) -> None:
            options.update(zip(("host", "user", "password", "database"), args, strict=False))
            db.deadheat_address = address = _address_in(options)
            if url := self.watcher.url_for(_KIND, address.name):
                options = _leading_to(Address.of(url), options)
            begin(db, **options)

        def read(db: Any) -> Queries[Rows]:
            def ask(sql: str) -> Any:
                with db.cursor(cursors.Cursor) as cursor:
                    cursor.execute(sql)
                    return cursor.fetchall()

            # These drivers block, so the conversation can be had at once.
            yield from ()
            self._is_reading = True
            try:
                return read_rows(ask)
            finally:
                self._is_reading = False

        @functools.wraps(query)
        def watched(db: Any, sql: Any, *args: Any, **options: Any) -> Any:
            if self._is_reading or not self.watcher.is_watching:
                return query(db, sql, *args, **options)
            text = sql if isinstance(sql, str) else bytes(sql).decode(errors="replace")
            sent = Sent(text, db, lambda: _origin(db.deadheat_address), lambda: read(db))
            if queries := self.watcher.before(sent):
                answered(queries, lambda sql: ())
            result = query(db, sql, *args, **options)
            self.watcher.after(db.affected_rows() == 0)
            return result

        connection.__init__, connection.query = connect, watched

    def take_over(self, inherited: Inherited) -> None:
        """Neither driver has a pool."""

    @staticmethod
    def save_schema(origin: Origin, schema: str, file: Path) -> None:
        file.write_text("".join(f"{json.dumps(line)}\n" for line in json.loads(schema)))


def _address_in(options: dict[str, Any]) -> Address:
    def text(*names: str) -> str:
        value = next(filter(None, map(options.get, names)), "")
        return value.decode() if isinstance(value, bytes) else str(value)

    kept = {key: text(key) for key in ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key") if text(key)}
    login = text("user"), text("password", "passwd")
    port = int(text("port") or 3306)
    return Address(*login, text("host") or "localhost", port, text("database", "db"), kept)


def _origin(address: Address) -> Origin:
    return Origin(_KIND, address.name, replace(address, name="").url)


def _leading_to(proxy: Address, options: dict[str, Any]) -> dict[str, Any]:
    apply_to_this_process(LOOPBACK_ENVIRONMENT)
    kept = {key: value for key, value in options.items() if not key.startswith(_OF_THE_SERVER)}
    login = {"user": proxy.user, "password": proxy.password, "database": proxy.name}
    return {**kept, **login, "host": proxy.host, "port": proxy.port}


DRIVERS = MysqlDrivers
