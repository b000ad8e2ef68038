"""The proxy for MySQL and MariaDB."""

from __future__ import annotations

import itertools
import socket
from collections.abc import Collection, Iterator
from contextlib import closing

from ..proxy.connection import ProxiedConnection
from ..proxy.proxy import Proxy
from ..proxy.wire_session import WireSession
from ..scratch_database import Database
from ..stepping.state import SchedulerState
from ..stepping.stepped_actor import SteppedActor
from . import wire
from .admin import Admin
from .connection import MysqlConnection
from .footprints import Footprints
from .inspector import Inspector
from .purge import PurgeHold
from .session import MysqlSession
from .statement import MysqlStatement
from .upstream import Upstream
from .waits import Wait, Waits

#: The errors of a deadlock, in InnoDB or on a table's definition, and of MySQL's on named locks.
_DEADLOCKS = ("1213:", "3058:")


class MysqlProxy(Proxy):
    def __init__(self, state: SchedulerState) -> None:
        super().__init__(state)
        self._admin = self.enter_context(Admin(state.database))
        self._waits = self.enter_context(closing(Waits(state.database)))
        self._waits.check_privileges(self._admin)
        # A store deletes rows as it gets ready for its first schedule.
        self._purge = PurgeHold(self._waits.admin)
        self._purge.begin()
        self._inspector = Inspector(state, self._admin)
        self._footprints = Footprints(self._inspector)
        self._upstream = Upstream(state.database, self._admin)
        #: Those that are open, and one that is being closed.
        self._sessions: list[MysqlSession] = []

    def _database_at(self, port: int) -> Database:
        return self._upstream.through_proxy(port)

    def _new_connection(self, client: socket.socket, actor: SteppedActor) -> ProxiedConnection:
        upstream, state = self._upstream, self._state
        session = MysqlSession(state, actor, self._inspector, upstream.uses_tls, self._on_answer)
        self._sessions.append(session)
        return MysqlConnection(client, upstream.connect, session, state.poller, upstream)

    def _on_close(self, connection: ProxiedConnection) -> None:
        super()._on_close(connection)
        self._sessions = [each for each in self._sessions if each is not connection.session]
        self._footprints.transactions.pop(connection.session.pid, None)

    def _may_hold_locks(self, pid: int) -> bool:
        return any(each.may_hold_locks for each in self._sessions if each.pid == pid)

    def _blockers(self, pid: int) -> set[int]:
        """Whether a session waits is always the server's word. For whom, it tells only of some
        locks. For the others, that is whoever may hold such a lock."""
        if (wait := self._waits.of(pid)) is None:
            return set()
        waiter = next(each for each in self._sessions if each.pid == pid)
        if wait.holders:
            return set(wait.holders)
        asked = waiter.running if wait.on == "name" else None
        if asked and (holders := self._waits.holders_of_name(asked)) is not None:
            # A session that has just been given the lock shows as waiting until its thread runs.
            return holders - {pid}
        others = [each for each in self._sessions if each is not waiter]
        ranks = {each.pid: self._likelihood(each, waiter, wait) for each in others}
        best = max(ranks.values(), default=0)
        return {each for each, rank in ranks.items() if rank == best > 0}

    def _likelihood(self, session: MysqlSession, waiter: MysqlSession, wait: Wait) -> int:
        """How likely it is to hold what is waited for. 0 if it cannot."""
        transaction = self._footprints.transactions.get(session.pid)
        is_known = transaction is not None and not transaction.is_unknown
        if wait.on == "name":
            fits, may_fit = session.has_named_locks, False
        else:
            wanted = {wait.table} if wait.on == "row" else self._tables_of(waiter)
            has = set() if transaction is None else transaction.locked
            has = transaction.used if transaction and wait.on == "table" else has
            fits = session.locks_tables or not wanted.isdisjoint(has)
            is_ruled_out = is_known and bool(wanted) and all(map(self._inspector.knows, wanted))
            is_open = session.in_block or session.awaits_autocommit
            may_fit = (is_open and not is_ruled_out) or session.busy
        if not (fits or may_fit):
            return 0
        # A waiter may well be behind another, but what keeps both waiting is a call that is idle.
        return 1 if session.owner is None else 2 if session.busy else 3 + fits

    def _tables_of(self, session: MysqlSession) -> set[str]:
        if not isinstance(session.running, MysqlStatement):
            return set()
        reach = self._inspector.reach(session.running.reading)
        return {*reach.tables, *reach.checked}

    def _reset_requests(
        self, idle: list[WireSession], forget_ids: bool, unlock: bool
    ) -> Iterator[bytes]:
        for session in idle:
            assert isinstance(session, MysqlSession)
            script = []
            if session.in_block:
                # A client that began it believes that it is in a transaction, so it gets another.
                script.append(b"ROLLBACK AND CHAIN" if session.autocommits else b"ROLLBACK")
            if session.locks_tables:
                script.append(b"UNLOCK TABLES")
            if session.has_named_locks and unlock:
                script.append(b"DO RELEASE_ALL_LOCKS()")
            yield b"".join(wire.command(wire.QUERY, sql) for sql in script)

    def reset_sessions(self, forget_ids: bool, unlock: bool) -> None:
        super().reset_sessions(forget_ids, unlock)
        for session in self._sessions if unlock else ():
            session.has_named_locks &= session.busy
        self._inspector.let_other_runs_in()
        self._purge.end()

    def _most_recently_used_first(self, pids: list[int]) -> list[int]:
        last_used = {each.pid: each.last_used for each in self._sessions}
        return sorted(pids, key=lambda pid: last_used.get(pid, 0), reverse=True)

    def begin_schedule(self) -> None:
        self._inspector.begin_schedule()
        self._footprints.transactions.clear()
        self._purge.begin()

    def end_schedule(self) -> bool:
        self._purge.renew_if_old()
        return False

    def saw_outside_connections(self, ours: Collection[int]) -> bool:
        """The server keeps no count for a database, so only those that are still open show."""
        proxied = {each.pid for each in self._sessions} | self._connections.past_pids
        now = self._admin.others_on(self._admin.address.name)
        return not {*proxied, *ours, self._waits.admin.pid}.issuperset(now)

    def _on_answer(self, session: MysqlSession, statement: MysqlStatement) -> None:
        self._footprints.note(session, statement)
        if statement.parsed.kind in ("data", "other") and statement.footprint.is_unknown:
            others = self._inspector.other_databases
            names = {session.database, *others.named_in(statement.sql)} - {"", others.scratch}
            self._state.unseen.other_databases |= names
        if (statement.error or "").startswith(_DEADLOCKS):
            # InnoDB rolls back whichever has done less, and timing may decide between equals.
            self._state.chance = True
            self._describe_deadlock(session, statement)

    def _describe_deadlock(self, victim: MysqlSession, statement: MysqlStatement) -> None:
        sessions, statement.deadlock = self._waits.deadlock_of(victim.pid)
        owners = self._connections.owners()
        names = [owners[pid].name if pid in owners else "background" for pid in sessions]
        pairs = sorted(itertools.pairwise([*names, *names[:1]]))
        waits = ", ".join(f"{one} waits for {other}" for one, other in pairs)
        cycle = f"{waits}; " * bool(waits)
        self._state.cycle = f"Deadlock: {cycle}the server aborted {victim.actor.name}."
