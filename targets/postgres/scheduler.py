"""The scheduler for PostgreSQL: a proxy with a port for each actor. The server says who waits."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress

from ...models.errors import UsageError
from ..scratch_database import Database
from ..stepping.scheduler import Scheduler, StartActor
from ..stepping.statements import Statement
from ..stepping.stepped_actor import Script, SteppedActor
from ..stepping.unseen import PARALLEL_STATEMENTS
from .admin import connect, set_deadlock_timeout
from .connection import ProxiedConnection
from .inspector import Inspector
from .notifications import Notifications
from .session import Session
from .session_pool import PooledConnection, SessionPool
from .upstream import Upstream

#: The server counts a session only some time after it began, so the live ones are listed too.
_SESSIONS = """
SELECT sessions, (SELECT array_agg(pid) FROM pg_stat_activity a WHERE a.datid = d.datid
    AND backend_type = 'client backend' AND usename = session_user AND query <> ''
    AND query !~ '^ALTER DATABASE')
FROM pg_stat_database d WHERE datname = current_database()
"""
_LONGEST_IDLE = """
SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s)
ORDER BY state_change DESC, backend_start DESC OFFSET %s
"""
_TIMEOUT = (
    "A lock_timeout or statement_timeout ran out behind an actor that the explorer was slowing "
    "down. A call that gave up for that was not blamed."
)
#: These commit as they go, and change nothing that a statement could see.
_MAINTENANCE = ("vacuum", "reindex", "cluster")
#: A waiter looks for a deadlock once, this long after it began to wait. If that check is over
#: before the next step, the victim is always the transaction that closes the cycle.
_DEADLOCK_TIMEOUT_MS = 1
_DEADLOCK_CHECK_SECONDS = 0.01
_MOST_SESSIONS = 60
#: An actor with more than `_LEAKING` idle sessions is leaking them, and all but `_KEPT` are cut.
_LEAKING, _KEPT = 20, 12


class PostgresScheduler(Scheduler):
    def __init__(self, database: Database, start_actor: StartActor, timeout: float) -> None:
        super().__init__(database, start_actor, timeout)
        set_deadlock_timeout(database, _DEADLOCK_TIMEOUT_MS)
        self._admin = self.enter_context(closing(connect(database)))
        self._inspector = Inspector(self._admin)
        self._upstream = Upstream(database, self._admin)
        #: The backends of closed connections that are no longer in `_connections`.
        self._past_pids: set[int] = set()
        self._listeners: dict[SteppedActor, socket.socket] = {}
        self._connections: dict[SteppedActor, list[ProxiedConnection]] = {}
        self._pool: SessionPool | None = None
        self._notifications: Notifications | None = None
        self.callback(self._close_connections)

    def _close_connections(self) -> None:
        for connection in self._open_connections():
            connection.close()

    def _open_connections(self) -> dict[ProxiedConnection, SteppedActor]:
        return {c: actor for actor, own in self._connections.items() for c in own if not c.closed}

    def _owners(self) -> dict[int, SteppedActor]:
        return {each.session.pid: actor for each, actor in self._open_connections().items()}

    def _holding(self, actor: SteppedActor) -> list[ProxiedConnection]:
        return [each for each in self._connections[actor] if each.session.held is not None]

    def held(self, actor: SteppedActor) -> Statement | None:
        return holding[0].session.held if (holding := self._holding(actor)) else None

    def tables_written_by(self, statement: Statement) -> frozenset[str] | None:
        return self._inspector.tables_written_by(statement.parsed)

    def private_steps_commute(self) -> bool:
        ran = {entry.statement.parsed for entry in self.log if entry.statement is not None}
        return not any(map(self._inspector.sees_other_transactions, ran))

    def reset(self, scripts: Sequence[Script]) -> None:
        super().reset(scripts)
        self._inspector.begin_schedule()

    def steps_have_changed(self) -> bool:
        return self._inspector.end_schedule()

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
        proxied = {each.session.pid for own in self._connections.values() for each in own}
        [(ever, now)] = self._inspector.ask(_SESSIONS)
        unknown = set(now or ()) - {*proxied, *self._past_pids, self._admin.info.backend_pid, *ours}
        # The other two are `_admin` and the session that set the deadlock timeout.
        return bool(unknown) or ever > self._upstream.connections + len(ours) + 2

    def step(self, actor: SteppedActor) -> None:
        waiting = [other for other in self.actors if other.waits_for]
        before = len(self.log)
        super().step(actor)
        # If one commit wakes several waiters, timing decides which of them goes first.
        if len(waiting) > 1 and any(entry.resumed for entry in self.log[before:]):
            self.chance = True

    def cut(self, actor: SteppedActor) -> None:
        for connection in self._connections[actor]:
            connection.cut()

    def run_losing_reply(self, actor: SteppedActor) -> None:
        connection = self._holding(actor)[0]
        connection.drops_replies = actor.may_step = True
        connection.advance()
        self._until(lambda: not connection.busy, self.timeout)

    def reset_sessions(self, forget_ids: bool, unlock: bool) -> None:
        self._poller.poll(0)
        for own in self._connections.values():
            self._cut_leaks(own)
        every = self._open_connections()
        # A backend that is exiting still has its locks, so wait until it is gone.
        self._until(lambda: not any(connection.busy for connection in every), self.timeout)
        idle = [each for each in every if not each.closed and not each.busy]
        holders = self._inspector.advisory_lock_holders() if unlock and idle else ()
        for connection in idle:
            # The client believes that it is in a transaction, so it is left in a new one.
            undo = b"ROLLBACK AND CHAIN;" * connection.session.in_block
            free = b"SELECT pg_advisory_unlock_all();" * (connection.session.pid in holders)
            free += b"DISCARD SEQUENCES;" * forget_ids
            if undo or free:
                connection.run_own_query(undo + free + (undo if free else b""))
        self._until(lambda: not any(connection.busy for connection in idle), self.timeout)
        for connection in idle:
            if connection.drops_replies:
                connection.resume()

    def _cut_leaks(self, own: list[ProxiedConnection]) -> None:
        by_pid = {each.session.pid: each for each in own if not each.closed}
        if len(by_pid) > _LEAKING:
            for (pid,) in self._inspector.ask(_LONGEST_IDLE, list(by_pid), _KEPT):
                by_pid[pid].cut()

    def _connection_for(self, actor: SteppedActor) -> Database:
        if actor not in self._connections:
            listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setblocking(False)
            self._listeners[actor], self._connections[actor] = listener, []
            self._poller.readers[listener.fileno()] = lambda: self._accept(actor)
        return self._upstream.through_proxy(self._listeners[actor].getsockname()[1])

    def _accept(self, actor: SteppedActor) -> None:
        own = self._connections[actor]
        self._past_pids.update(each.session.pid for each in own)
        own[:] = [each for each in own if not each.closed]
        if len(own) >= _MOST_SESSIONS:
            raise UsageError(
                f"{actor.process.what} has {len(own)} connections open in one instance while "
                f"{actor.process.doing}, so it is leaking them. Close those that a call opens."
                f"{self.last_statement_text(actor)}"
            )
        with suppress(BlockingIOError, ConnectionError):
            client, _ = self._listeners[actor].accept()
            self.connections_opened += 1
            session = self._new_session(actor)
            session.notifications = self._notifications
            parts = client, self._upstream.connect, session, self._poller
            pool = self._pool
            own.append(PooledConnection(*parts, pool) if pool else ProxiedConnection(*parts))

    def _new_session(self, actor: SteppedActor) -> Session:
        return Session(self, actor, self._inspector, self._on_answer)

    def _release_statement(self, actor: SteppedActor) -> None:
        held = self._holding(actor)
        if len(held) > 1 and actor.stepping:
            self.unseen.gap(PARALLEL_STATEMENTS)
        for connection in held:
            connection.advance()

    def _on_end(self, actor: SteppedActor) -> None:
        if actor.alive:
            self._release_statement(actor)
        else:
            self.cut(actor)

    def _activity(self) -> tuple[bool, list[SteppedActor]]:
        running, silent = False, []
        for actor in self.actors:
            busy = any(each.busy for each in self._connections[actor])
            running |= busy
            if actor.acting and not (busy or actor.waits_in_client or self._holding(actor)):
                silent.append(actor)
        return running, silent

    def _on_answer(self, actor: SteppedActor, statement: Statement, session: Session) -> None:
        shape = statement.parsed.shape
        actor.listens |= shape.startswith("listen")
        # Only a procedure, a DO block or a utility statement can end its own transaction.
        may_commit = statement.parsed.kind == "other" or shape.startswith(("call", "do "))
        ran = session.awaits_autocommit and statement.error is None
        if may_commit and ran and self._inspector.committed_midway(session.pid):
            gap = f"`{shape[:80]}` commits as it runs, so it could not be stepped."
            self.unseen.gap(gap)
            if not shape.startswith(_MAINTENANCE):
                self.unseen.doubt(f"{gap} A race that ends before that commit would not show.")
        if statement.timed_out:
            self.chance = True
            if actor.sent_during_others:
                actor.timed_out = True
                self.unseen.gap(_TIMEOUT)
        if statement.error is not None and statement.error.startswith("40"):
            # A serialization failure or a deadlock. Which transaction fails is the server's
            # choice, and may depend on the layout of its pages and on its timers.
            self.chance = True
            if statement.error.startswith("40P01"):
                self._describe_deadlock(actor, statement)
        if actor.waits_for:
            actor.waits_for = ()
            self.note(actor, statement=statement, resumed=True)

    def _describe_deadlock(self, victim: SteppedActor, statement: Statement) -> None:
        assert statement.error is not None
        names = {str(pid): actor.name for pid, actor in self._owners().items()}
        pairs = re.findall(r"(\d+)\D.*\D(\d+)\.", statement.error.partition(" (")[2])
        waits = ", ".join(f"{names.get(a, a)} waits for {names.get(b, b)}" for a, b in pairs)
        self.cycle = f"Deadlock: {waits}; the server aborted {victim.name}."
        statement.error = statement.error.partition(" (")[0]
        self.pins_deadlock_victim = True

    def _all_blocked(self) -> bool:
        own = (each for actor in self.actors for each in self._connections[actor])
        return self._are_blocked([each for each in own if each.busy])

    def _are_blocked(self, busy: list[ProxiedConnection]) -> bool:
        waits = self._blockers(busy)
        # The backends are asked about one after another, so only two equal answers are trusted.
        if waits is None or (len(busy) > 1 and waits != self._blockers(busy)):
            return False
        owners = self._owners()
        # A backend cannot go on if it is idle, or if all that block it cannot go on.
        stopped = owners.keys() - waits.keys()
        while blocked := {pid for pid in waits.keys() - stopped if waits[pid] <= stopped}:
            stopped |= blocked
        # What is left is a cycle, which the server will break, or waits for an outside session.
        if not stopped >= waits.keys():
            return False
        for pid, blockers in waits.items():
            if (actor := owners.get(pid)) is None:
                continue
            names = sorted({owners[by].name if by in owners else "background" for by in blockers})
            if actor.acting and not actor.waits_for:
                (actor.entry or self.note(actor)).waits_for = names
                if self.pins_deadlock_victim:
                    time.sleep(_DEADLOCK_CHECK_SECONDS)
            actor.waits_for = names if actor.acting else ()
        return True

    def _blockers(self, busy: list[ProxiedConnection]) -> dict[int, set[int]] | None:
        """For each connection's backend, the backends that block it. None if one is not blocked."""
        waits = {}
        for session in (connection.session for connection in busy):
            if not (session.pid and session.busy and (by := self._inspector.blockers(session.pid))):
                return None
            waits[session.pid] = by
        return waits
