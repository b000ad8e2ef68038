"""Asking the server who waits for a lock, and why a deadlock came about.

`information_schema.innodb_trx` is cached, and would miss a wait that has just begun. On MariaDB,
InnoDB's own status has every wait for a row. MySQL's leaves out the transactions that have only
read, so there the Performance Schema is asked. Waits for a table's definition and for a lock with a
name show in the process list.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Literal, NamedTuple

import pymysql

from ...models.errors import UsageError
from ..scratch_database import Database
from ..stepping.statements import Statement
from .admin import Admin
from .dialect import lock_name_in
from .statement import GAP_LOCK, SHARED_LOCKS, SOME_DEADLOCK

_SESSION = r"^(?:MySQL|MariaDB) thread id (\d+),"
_ROW_WAIT = re.compile(
    rf"^LOCK WAIT .*\n{_SESSION}(?s:.*?)^(?:RECORD LOCKS|TABLE LOCK) .*?table `.*?`\.`(.*?)`", re.M
)
_SHARED_AND_HELD = re.compile(r"^RECORD LOCKS .* lock mode S(?!.* waiting$)", re.M)
_TABLE_WAIT = re.compile(r"Waiting for (?!query cache)(.* lock|table flush)$")
_NAME_WAIT = "User lock"
_WAITS_ON_MYSQL = """
SELECT requesting_engine_transaction_id, blocking_engine_transaction_id
FROM performance_schema.data_lock_waits
"""
#: A lock on a row is listed under whichever thread last wrote it down or moved it, which may be any
#: that touched its page. Only a transaction's locks on whole tables tell whose it is.
_SESSIONS_ON_MYSQL = """
SELECT engine_transaction_id, processlist_id FROM performance_schema.data_locks
JOIN performance_schema.threads USING (thread_id) WHERE lock_type = 'TABLE'
"""


class Wait(NamedTuple):
    #: `row` also stands for a gap, and `table` for any metadata lock.
    on: Literal["row", "table", "name"]
    #: For a row, MariaDB tells its table, in lower case, and MySQL the sessions in the way.
    table: str = ""
    holders: frozenset[int] = frozenset()


class Deadlock(NamedTuple):
    #: Each session waits for the next, and the last for the first.
    sessions: list[int]
    #: One of `MysqlStatement.causes`.
    cause: str


class Waits:
    def __init__(self, database: Database) -> None:
        # The server cuts the statements that it shows, even in the middle of a character.
        self.admin = Admin(database, use_unicode=False)

    def close(self) -> None:
        self.admin.close()

    def all(self) -> dict[int, Wait]:
        """By session, those of the whole server."""
        return self._outside_innodb() | self._in_innodb()

    def of(self, pid: int) -> Wait | None:
        return self._in_innodb().get(pid) or self._outside_innodb().get(pid)

    def holders_of_name(self, statement: Statement) -> set[int] | None:
        """Of the lock that the statement's GET_LOCK asks for. None if its name is not known."""
        if (name := lock_name_in(statement.sql)) is None:
            return None
        values = statement.parameters()[:1] if name == "?" else ()
        with suppress(pymysql.MySQLError):
            [(holder,)] = self.admin.ask(
                f"SELECT IS_USED_LOCK({'%s' if values else name})", *values
            )
            return {holder} - {None}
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

    def check_privileges(self, user: Admin) -> None:
        grant = "PROCESS ON *.*"
        try:
            self._status()
            grant = "SELECT ON performance_schema.*"
            self._in_innodb()
        except pymysql.MySQLError:
            raise UsageError(
                f"The user {user.address.user} may not see who waits for a lock, which deadheat "
                "must know to step statements. Have an administrator grant that: "
                f"GRANT {grant} TO {user.account()};"
            ) from None
        if not (self.admin.is_mariadb or self.admin.ask("SELECT @@performance_schema")[0][0]):
            raise UsageError(
                "This MySQL cannot tell who waits for a lock, which deadheat must know to step "
                "statements. Start it with performance_schema = ON."
            )

    def _in_innodb(self) -> dict[int, Wait]:
        if self.admin.is_mariadb:
            listed = self._status().partition("LIST OF TRANSACTIONS FOR EACH SESSION")[2]
            found = filter(None, map(_ROW_WAIT.search, listed.split("\n---TRANSACTION ")))
            return {int(it[1]): Wait("row", it[2].replace("``", "`").lower()) for it in found}
        waits = self.admin.ask(_WAITS_ON_MYSQL)
        sessions = dict(self.admin.ask(_SESSIONS_ON_MYSQL)) if waits else {}
        holders: dict[int, set[int]] = {}
        for waiter, holder in (each for each in waits if each[0] in sessions):
            holders.setdefault(sessions[waiter], set()).add(sessions.get(holder) or 0)
        return {pid: Wait("row", holders=frozenset(by)) for pid, by in holders.items()}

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
