"""The proxy for PostgreSQL."""

from __future__ import annotations

import re
import socket
from collections.abc import Collection, Iterator
from contextlib import closing

from ..proxy.connection import ProxiedConnection
from ..proxy.proxy import Proxy
from ..proxy.wire_session import WireSession
from ..scratch_database import Database
from ..stepping.state import SchedulerState
from ..stepping.statements import Statement
from ..stepping.stepped_actor import SteppedActor
from . import wire
from .admin import connect, set_deadlock_timeout
from .footprints import Footprints
from .inspector import Inspector
from .notifications import Notifications
from .session import PostgresSession
from .session_pool import PooledConnection, SessionPool
from .upstream import Upstream

#: The server counts a session only some time after it began, so the live ones are listed too.
_SESSIONS = """
SELECT sessions, (SELECT array_agg(pid) FROM pg_stat_activity a WHERE a.datid = d.datid
    AND backend_type = 'client backend' AND usename = session_user AND query <> ''
    AND query !~ '^ALTER DATABASE')
FROM pg_stat_database d WHERE datname = current_database()
"""
_MOST_RECENTLY_USED = """
SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s) ORDER BY state_change DESC, backend_start DESC
"""
#: These commit as they go, and change nothing that a statement could see.
_MAINTENANCE = ("vacuum", "reindex", "cluster")
#: A waiter looks for a deadlock once, this long after it began to wait.
_DEADLOCK_TIMEOUT_MS = 1


class PostgresProxy(Proxy):
    def __init__(self, state: SchedulerState) -> None:
        super().__init__(state)
        set_deadlock_timeout(state.database, _DEADLOCK_TIMEOUT_MS)
        self._admin = self.enter_context(closing(connect(state.database)))
        self._inspector = Inspector(self._admin)
        self._footprints = Footprints(self._inspector)
        self._upstream = Upstream(state.database, self._admin)
        self._pool: SessionPool | None = None
        self._notifications: Notifications | None = None

    def _database_at(self, port: int) -> Database:
        return self._upstream.through_proxy(port)

    def _new_connection(self, client: socket.socket, actor: SteppedActor) -> ProxiedConnection:
        session = PostgresSession(
            self._state, actor, self._inspector, self._notifications, self._on_answer
        )
        parts = client, self._upstream.connect, session, self._state.poller
        return PooledConnection(*parts, self._pool) if self._pool else ProxiedConnection(*parts)

    def _blockers(self, pid: int) -> set[int]:
        return self._inspector.blockers(pid)

    def _reset_requests(
        self, idle: list[WireSession], forget_ids: bool, unlock: bool
    ) -> Iterator[bytes]:
        holders = self._inspector.advisory_lock_holders() if unlock and idle else ()
        for session in idle:
            # The client believes that it is in a transaction, so it is left in a new one.
            undo = b"ROLLBACK AND CHAIN;" * session.in_block
            free = b"SELECT pg_advisory_unlock_all();" * (session.pid in holders)
            free += b"DISCARD SEQUENCES;" * forget_ids
            sql = undo + free + (undo if free else b"")
            yield sql and wire.query(sql)

    def _most_recently_used_first(self, pids: list[int]) -> list[int]:
        return [pid for (pid,) in self._inspector.ask(_MOST_RECENTLY_USED, pids)]

    def _may_hold_locks(self, pid: int) -> bool:
        return self._footprints.may_hold_locks(pid)

    def begin_schedule(self) -> None:
        self._inspector.begin_schedule()
        self._footprints.begin_schedule()

    def end_schedule(self) -> bool:
        return self._inspector.end_schedule() | self._footprints.have_changed()

    def reuse_sessions(self) -> None:
        if self._pool is None:
            pool = SessionPool(self._admin.info.password, self._inspector.ask)
            self._pool = self.enter_context(closing(pool))
        self._pool.close()

    def hear_notifications(self) -> None:
        self._notifications = Notifications(self._admin)

    def notifications(self) -> list[tuple[str, str]]:
        return self._notifications.collect() if self._notifications else []

    def saw_outside_connections(self, ours: Collection[int]) -> bool:
        proxied = {each.session.pid for each in self._connections.all} | self._connections.past_pids
        [(ever, now)] = self._inspector.ask(_SESSIONS)
        unknown = set(now or ()) - {*proxied, self._admin.info.backend_pid, *ours}
        # The other two are `_admin` and the session that set the deadlock timeout.
        return bool(unknown) or ever > self._upstream.connections + len(ours) + 2

    def _on_answer(self, session: PostgresSession, statement: Statement) -> None:
        state, shape = self._state, statement.parsed.shape
        statement.footprint = self._footprints.of(statement, session.pid)
        session.actor.listens |= shape.startswith("listen")
        # Only a procedure, a DO block or a utility statement can end its own transaction.
        may_commit = statement.parsed.kind == "other" or shape.startswith(("call", "do "))
        ran = session.awaits_autocommit and statement.error is None
        if may_commit and ran and self._inspector.committed_midway(session.pid):
            gap = f"`{shape[:80]}` commits as it runs, so it could not be stepped."
            state.unseen.gap(gap)
            if not shape.startswith(_MAINTENANCE):
                state.unseen.doubt(f"{gap} A race that ends before that commit would not show.")
        if statement.error is not None and statement.error.startswith("40"):
            # A serialization failure or a deadlock. Which transaction fails is the server's
            # choice, and may depend on the layout of its pages and on its timers.
            state.chance = True
            if statement.error.startswith("40P01"):
                statement.error, _, detail = statement.error.partition(" (")
                self._describe_deadlock(session.actor, detail)

    def _describe_deadlock(self, victim: SteppedActor, detail: str) -> None:
        names = {str(pid): actor.name for pid, actor in self._connections.owners().items()}
        pairs = re.findall(r"(\d+)\D.*\D(\d+)\.", detail)
        waits = ", ".join(f"{names.get(a, a)} waits for {names.get(b, b)}" for a, b in pairs)
        self._state.cycle = f"Deadlock: {waits}; the server aborted {victim.name}."
        self._state.pins_deadlock_victim = True
