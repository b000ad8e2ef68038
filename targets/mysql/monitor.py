"""What the server can say during a load test: its free connections, durability and lock waits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pymysql

from ...models.errors import UsageError
from ..scratch_database import Database
from ..server_source import SamplingMonitor
from .admin import Admin
from .waits import Waits

_DURABILITY = "SELECT @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog"
_LIMITS = """
SELECT @@max_connections, @@session.max_user_connections, COUNT(*)
FROM information_schema.processlist WHERE user = SUBSTRING_INDEX(USER(), '@', 1)
"""


class MysqlMonitor(SamplingMonitor):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._waits, self._is_up = Waits(database), True
        self._admin: Admin = self._waits.admin
        [(flush, has_log, sync)] = self._admin.ask(_DURABILITY)
        self._durability = f"innodb_flush_log_at_trx_commit={flush}"
        self._durability += f", sync_binlog={sync}" if has_log else ""

    def close(self) -> None:
        self._waits.close()

    def free_connections(self) -> int | None:
        with self._asking():
            [(most, most_of_user, of_user)] = self._admin.ask(_LIMITS)
            [(_, connected)] = self._admin.ask("SHOW GLOBAL STATUS LIKE 'Threads_connected'")
            free = [most - int(connected), *[most_of_user - of_user] * (most_of_user > 0)]
            return max(int(min(free)), 0)
        return None

    def sample(self) -> None:
        with self._asking():
            waiting = self._waits.all().keys()
            ours = self._admin.others_on(self._admin.address.name) if waiting else []
            self._waiting.append(len(waiting & ours))

    def server_is_up(self, ask: bool = False) -> bool:
        if ask:
            with self._asking():
                self._admin.ask("DO 1")
        return self._is_up

    def durability(self) -> str:
        return self._durability

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """A user who may not see the waits gets no figures for them."""
        try:
            with suppress(pymysql.MySQLError):
                yield
        except UsageError:
            self._is_up = False
