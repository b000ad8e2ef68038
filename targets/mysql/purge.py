"""Keeping InnoDB from removing deleted keys while schedules are played.

It removes them in the background, some time after the commit. A statement that comes earlier locks
the deleted key and one that comes later does not, so one schedule could wait in one run and not in
the next. Nothing is removed that an open snapshot could still see. With one open, a key stays as it
would for a statement that followed the delete at once, which is how the calls of a race meet.
"""

from __future__ import annotations

import time

from .admin import Admin

#: An open snapshot holds back the whole server's purge, so it is not kept for long.
_MOST_SECONDS = 10


class PurgeHold:
    def __init__(self, admin: Admin) -> None:
        """The session must read no table of InnoDB's, or it would keep that table's lock."""
        self._admin, self._since = admin, 0.0
        admin.ask("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def begin(self) -> None:
        if not self._since:
            self._admin.ask("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            self._since = time.monotonic()

    def end(self) -> None:
        if self._since:
            self._admin.ask("COMMIT")
            self._since = 0.0

    def renew_if_old(self) -> None:
        if self._since and time.monotonic() - self._since > _MOST_SECONDS:
            self.end()
            self.begin()
