"""Asking the server who waits for a lock, and why a deadlock came about.

`information_schema.innodb_trx` is cached, and would miss a wait that has just begun. InnoDB's own
status is not. Waits for a table's definition and for a lock with a name show in the process list.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Literal, NamedTuple

import pymysql

from ...models.errors import UsageError
from ..scratch_database import Database
from .admin import Admin
from .statement import GAP_LOCK, SHARED_LOCKS, SOME_DEADLOCK

_SESSION = r"^(?:MySQL|MariaDB) thread id (\d+),"
_ROW_WAIT = re.compile(
    rf"^LOCK WAIT .*\n{_SESSION}(?s:.*?)^(?:RECORD LOCKS|TABLE LOCK) .*?table `.*?`\.`(.*?)`", re.M
)
_SHARED_AND_HELD = re.compile(r"^RECORD LOCKS .* lock mode S(?!.* waiting$)", re.M)
_TABLE_WAIT = re.compile(r"Waiting for (?!query cache)(.* lock|table flush)$")
_NAME_WAIT = "User lock"
#: MariaDB has no such table.
_HOLDERS = """
SELECT holder.processlist_id FROM performance_schema.data_lock_waits
JOIN performance_schema.threads waiter ON waiter.thread_id = requesting_thread_id
JOIN performance_schema.threads holder ON holder.thread_id = blocking_thread_id
WHERE waiter.processlist_id = %s
"""


class Wait(NamedTuple):
    #: `row` also stands for a gap, and `table` for any metadata lock.
    on: Literal["row", "table", "name"]
    #: For a row, its table in lower case.
    table: str = ""


class Deadlock(NamedTuple):
    #: Each session waits for the next, and the last for the first.
    sessions: list[int]
    #: One of `MysqlStatement.causes`.
    cause: str


class Waits:
    def __init__(self, database: Database) -> None:
        # The server cuts the statements that it shows, even in the middle of a character.
        self.admin = Admin(database, use_unicode=False)
        self._lists_holders = not self.admin.is_mariadb

    def close(self) -> None:
        self.admin.close()

    def all(self) -> dict[int, Wait]:
        """By session, those of the whole server."""
        return self._outside_innodb() | self._in_innodb()

    def of(self, pid: int) -> Wait | None:
        return self._in_innodb().get(pid) or self._outside_innodb().get(pid)

    def holders_of_row(self, pid: int) -> set[int]:
        """Those that the session waits for. Empty if the server does not tell."""
        if self._lists_holders:
            try:
                return {holder for (holder,) in self.admin.ask(_HOLDERS, pid)} - {None}
            except pymysql.MySQLError:
                self._lists_holders = False
        return set()

    def holder_of_name(self, name: str) -> int | None:
        with suppress(pymysql.MySQLError):
            holder: int | None = self.admin.ask("SELECT IS_USED_LOCK(%s)", name)[0][0]
            return holder
        return None

    def deadlock_of(self, victim: int) -> Deadlock:
        """The server keeps only its latest one, which may already be another run's."""
        text = self._status().partition("LATEST DETECTED DEADLOCK")[2].partition("WE ROLL BACK")[0]
        sessions = list(map(int, re.findall(_SESSION, text, re.M)))
        if victim not in sessions:
            return Deadlock([], SOME_DEADLOCK)
        if _SHARED_AND_HELD.search(text):
            return Deadlock(sessions, SHARED_LOCKS)
        return Deadlock(sessions, GAP_LOCK if "insert intention waiting" in text else "lock order")

    def check_privilege(self, user: Admin) -> None:
        try:
            self._status()
        except pymysql.MySQLError:
            raise UsageError(
                f"The user {user.address.user} may not see who waits for a lock, which deadheat "
                "must know to step statements. Have an administrator grant that: "
                f"GRANT PROCESS ON *.* TO {user.account()};"
            ) from None

    def _in_innodb(self) -> dict[int, Wait]:
        listed = self._status().partition("LIST OF TRANSACTIONS FOR EACH SESSION")[2]
        waits = filter(None, map(_ROW_WAIT.search, listed.split("\n---TRANSACTION ")))
        return {int(it[1]): Wait("row", it[2].replace("``", "`").lower()) for it in waits}

    def _outside_innodb(self) -> dict[int, Wait]:
        states = {row[0]: _text(row[6] or b"") for row in self.admin.ask("SHOW PROCESSLIST")}
        return {
            pid: Wait("name" if state == _NAME_WAIT else "table")
            for pid, state in states.items()
            if state == _NAME_WAIT or _TABLE_WAIT.match(state)
        }

    def _status(self) -> str:
        return _text(self.admin.ask("SHOW ENGINE INNODB STATUS")[0][2])


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
