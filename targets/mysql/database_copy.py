"""A copy of a MySQL database, as a file with one JSON list for each line of its dump."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pymysql

from ...models.errors import UsageError
from ..database_copy import CopyError, DatabaseCopy
from ..scratch_database import Database
from . import schema
from .admin import LOOPBACK_ENVIRONMENT, Admin, message_of
from .dump import Line, dump, load

_SURROUNDINGS = (
    "CONCAT_WS(' ', VERSION(), CURRENT_USER(), @@global.sql_mode, @@global.time_zone,"
    " @@global.collation_server, @@global.default_storage_engine, @@global.event_scheduler)",
    "schema_name FROM information_schema.schemata"
    " WHERE schema_name NOT REGEXP '^deadheat_[0-9a-f]{16}_'",
    "CONCAT(grantee, privilege_type) FROM information_schema.user_privileges",
    "CONCAT(grantee, privilege_type) FROM information_schema.schema_privileges"
    " WHERE table_schema = DATABASE()",
    # The copy would lack the earlier versions of such a table's rows.
    "table_name FROM information_schema.tables"
    " WHERE table_schema = DATABASE() AND table_type = 'SYSTEM VERSIONED'",
)


class MysqlCopy(DatabaseCopy):
    surroundings = " UNION ALL ".join(f"SELECT {each}" for each in _SURROUNDINGS) + " ORDER BY 1"

    def save(self, file: Path) -> None:
        with self._session() as session, file.open("w", encoding="utf-8") as out:
            out.writelines(f"{json.dumps(line)}\n" for line in dump(session.ask))

    def load(self, file: Path) -> None:
        with self._session() as session:
            try:
                load(session.ask, _lines_in(file))
            except (pymysql.MySQLError, ValueError):
                with suppress(pymysql.MySQLError):
                    session.ask(schema.AS_THEY_ARE)
                    schema.drop_all(session.ask)
                raise

    def lines(self, file: Path) -> Iterator[tuple[str, str]]:
        return ((line.table, line.sql) for line in _lines_in(file))

    @contextmanager
    def _session(self) -> Iterator[Admin]:
        try:
            with Admin(Database("mysql", self._url, LOOPBACK_ENVIRONMENT)) as session:
                yield session
        except (pymysql.MySQLError, UsageError, ValueError) as error:
            raise CopyError(
                f"its database could not be copied ({message_of(error):.200})"
            ) from None


def _lines_in(file: Path) -> Iterator[Line]:
    with file.open(encoding="utf-8") as lines:
        yield from (Line(*json.loads(line)) for line in lines)
