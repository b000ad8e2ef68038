"""The scheduler for PostgreSQL: a proxy with a port for each actor. The server says who waits."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from typing import Any

import psycopg

from ...models.errors import UsageError
from ..database import Database
from ..stepping.scheduler import Scheduler, StartActor, SteppedActor
from ..stepping.statements import Statement
from .admin import connect, hasten_deadlocks
from .evidence import LOST_CONNECTION, Evidence
from .link import Link
from .session import Session
from .spare_sessions import ReusingLink, SpareSessions
from .upstream import Upstream

_BLOCKERS = b"SELECT pg_blocking_pids($1) || pg_safe_snapshot_blocking_pids($1)"
#: The server counts a session only some time after it began, so the live ones are listed too.
_SESSIONS = """
SELECT sessions, (SELECT array_agg(pid) FROM pg_stat_activity a WHERE a.datid = d.datid
    AND backend_type = 'client backend' AND usename = session_user AND query <> ''
    AND query !~ '^ALTER DATABASE')
FROM pg_stat_database d WHERE datname = current_database()
"""
#: These commit as they go, and change nothing that a statement could see.
_MAINTENANCE = ("vacuum", "reindex", "cluster")
#: A waiter looks for a deadlock once, this long after it began to wait. If that is over before the
#: next step, the victim is always the one who closes the cycle.
_DEADLOCK_TIMEOUT_MS = 1
_PAST_THE_CHECK = 0.01
_MOST_SESSIONS = 60
#: An actor with more than `_LEAKING` idle sessions is leaking them, and all but `_KEPT` are cut.
_LEAKING, _KEPT = 20, 12


class PostgresScheduler(Scheduler):
    def __init__(self, database: Database, start_actor: StartActor, timeout: float) -> None:
        super().__init__(database, start_actor, timeout)
        hasten_deadlocks(database, _DEADLOCK_TIMEOUT_MS)
        self._monitor = self.enter_context(closing(connect(database)))
        self._monitor.pgconn.prepare(b"blockers", _BLOCKERS)
        self._upstream = Upstream(database, self._monitor)
        #: The server's process for every session that has gone through the proxy.
        self._proxied: set[int] = set()
        self._evidence = Evidence(self._monitor)
        self._listeners: dict[SteppedActor, socket.socket] = {}
        self._links: dict[SteppedActor, list[Link]] = {}
        self._spares: SpareSessions | None = None
        self.callback(self._close_links)

    def _close_links(self) -> None:
        for link in self._open_links():
            link.close()

    def _open_links(self) -> list[Link]:
        return [link for links in self._links.values() for link in links if not link.closed]

    def held(self, actor: SteppedActor) -> Statement | None:
        for link in self._links[actor]:
            if link.session.held is not None:
                return link.session.held
        return None

    def reset(self, scripts: Sequence[Sequence[tuple[str, dict[str, Any]]]]) -> None:
        super().reset(scripts)
        self._evidence.begin_schedule()

    def steps_have_changed(self) -> bool:
        return self._evidence.end_schedule()

    def reuse_sessions(self) -> None:
        if self._spares is None:
            self._spares = self.enter_context(closing(SpareSessions(self._monitor.info.password)))
        self._spares.close()

    def saw_outside_connections(self, ours: Collection[int]) -> bool:
        self._proxied.update(link.session.pid for links in self._links.values() for link in links)
        [(ever, now)] = self._monitor.execute(_SESSIONS).fetchall()
        unknown = set(now or ()) - self._proxied - {self._monitor.info.backend_pid, *ours}
        # Beside those, there have been our monitor and the session that hastened deadlocks.
        return bool(unknown) or ever > self._upstream.connections + len(ours) + 2

    def step(self, actor: SteppedActor) -> None:
        waiting = [other for other in self.actors if other.waits_for]
        before = len(self.log)
        super().step(actor)
        # Waiters woken by one commit race each other.
        if len(waiting) > 1 and any(entry.resumed for entry in self.log[before:]):
            self.chance = True

    def cut(self, actor: SteppedActor) -> None:
        for link in self._links[actor]:
            link.cut()

    def run_losing_reply(self, actor: SteppedActor) -> None:
        link = next(link for link in self._links[actor] if link.session.held is not None)
        link.drops_replies = actor.may_step = True
        link.advance()
        self._until(lambda: not link.busy, self.timeout)

    def reset_sessions(self, forget_ids: bool, unlock: bool) -> None:
        self._poller.poll(0)
        for own in self._links.values():
            self._cut_leaks(own)
        every = self._open_links()
        # A backend that is on its way out still has its locks.
        self._until(lambda: not any(link.busy for link in every), self.timeout)
        links = [link for link in every if not link.closed and not link.busy]
        if not links:
            return
        locks = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"
        holders = {pid for (pid,) in self._monitor.execute(locks, prepare=True)} if unlock else ()
        for link in links:
            # The client believes that it is in a transaction, so it is left in a new one.
            undo = b"ROLLBACK AND CHAIN;" * link.session.in_block
            free = b"SELECT pg_advisory_unlock_all();" * (link.session.pid in holders)
            free += b"DISCARD SEQUENCES;" * forget_ids
            if undo or free:
                link.interject(undo + free + (undo if free else b""))
        self._until(lambda: not any(link.busy for link in links), self.timeout)
        for link in links:
            if link.drops_replies:
                link.resume()

    def _cut_leaks(self, own: list[Link]) -> None:
        links = {link.session.pid: link for link in own if not link.closed}
        if len(links) > _LEAKING:
            idlest = self._monitor.execute(
                "SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s)"
                " ORDER BY state_change DESC, backend_start DESC OFFSET %s",
                [list(links), _KEPT],
            )
            for (pid,) in idlest:
                links[pid].cut()

    def _connection_for(self, actor: SteppedActor) -> Database:
        if actor not in self._links:
            listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setblocking(False)
            self._listeners[actor], self._links[actor] = listener, []
            self._poller.readers[listener.fileno()] = lambda: self._accept(actor)
        return self._upstream.through(self._listeners[actor].getsockname()[1])

    def _accept(self, actor: SteppedActor) -> None:
        self._proxied.update(link.session.pid for link in self._links[actor])
        links = self._links[actor] = [link for link in self._links[actor] if not link.closed]
        if len(links) >= _MOST_SESSIONS:
            raise UsageError(
                f"{actor.process.what} has {len(links)} connections open in one instance while "
                f"{actor.process.doing}, so it is leaking them. Close those that a call opens."
                f"{self.last_statement_text(actor)}"
            )
        with suppress(BlockingIOError, ConnectionError):
            client, _ = self._listeners[actor].accept()
            session = Session(self, actor, self._evidence, self._answered)
            parts = client, self._upstream.connect, session, self._poller
            links.append(ReusingLink(*parts, self._spares) if self._spares else Link(*parts))

    def _release_statement(self, actor: SteppedActor) -> None:
        held = [link for link in self._links[actor] if link.session.held is not None]
        if len(held) > 1 and actor.stepping:
            self.unseen.parallel()
        for link in held:
            link.advance()

    def _on_end(self, actor: SteppedActor) -> None:
        if actor.alive:
            self._release_statement(actor)
        else:
            self.cut(actor)

    def _activity(self) -> tuple[bool, list[SteppedActor]]:
        running, silent = False, []
        for actor in self.actors:
            accounted_for = actor.waits_in_client or not actor.acting
            for link in self._links[actor]:
                if link.busy:
                    running = accounted_for = True
                elif link.session.held is not None:
                    accounted_for = True
            if not accounted_for:
                silent.append(actor)
        return running, silent

    def _answered(self, actor: SteppedActor, statement: Statement, session: Session) -> None:
        shape = statement.parsed.shape
        actor.listens |= shape.startswith("listen")
        # Only a procedure, a DO block or a utility statement can end its own transaction.
        may_commit = statement.parsed.kind == "other" or shape.startswith(("call", "do "))
        ran = session.awaits_autocommit and statement.error is None
        if may_commit and ran and self._evidence.committed_on_the_way(session.pid):
            self.unseen.unsteppable(statement, harmless=shape.startswith(_MAINTENANCE))
        if statement.timed_out:
            self.chance = True
            if actor.sent_during_others:
                actor.timed_out = True
                self.unseen.timeout()
        if statement.error is not None and statement.error.startswith("40"):
            # Which transaction fails is the server's choice, and may turn on its pages and timers.
            self.chance = True
            if statement.error.startswith("40P01"):
                self._name_cycle(actor, statement)
        if actor.waits_for:
            actor.waits_for = ()
            self.note(actor, statement=statement, resumed=True)

    def _name_cycle(self, victim: SteppedActor, statement: Statement) -> None:
        assert statement.error is not None
        names = {str(pid): actor.name for pid, actor in self._owners().items()}
        pairs = re.findall(r"(\d+)\D.*\D(\d+)\.", statement.error.partition(" (")[2])
        waits = ", ".join(f"{names.get(a, a)} waits for {names.get(b, b)}" for a, b in pairs)
        self.cycle = f"Deadlock: {waits}; the server aborted {victim.name}."
        statement.error = statement.error.partition(" (")[0]
        self.pins_deadlock_victim = True

    def _owners(self) -> dict[int, SteppedActor]:
        return {
            link.session.pid: actor
            for actor, links in self._links.items()
            for link in links
            if not link.closed
        }

    def _all_blocked(self) -> bool:
        busy = [link for actor in self.actors for link in self._links[actor] if link.busy]
        waits = self._ask(busy)
        # The backends are asked about one after another, so only two equal answers are trusted.
        if waits is None or (len(busy) > 1 and waits != self._ask(busy)):
            return False
        owners = self._owners()
        at_rest = owners.keys() - waits.keys()
        while blocked := {pid for pid in waits.keys() - at_rest if waits[pid] <= at_rest}:
            at_rest |= blocked
        # What is left is a cycle, which the server will break, or waits for an outside session.
        if not at_rest >= waits.keys():
            return False
        for pid, blockers in waits.items():
            actor = owners[pid]
            names = sorted({owners[blocker].name for blocker in blockers})
            if actor.acting and not actor.waits_for:
                (actor.entry or self.note(actor)).waits_for = names
                if self.pins_deadlock_victim:
                    time.sleep(_PAST_THE_CHECK)
            actor.waits_for = names if actor.acting else ()
        return True

    def _ask(self, links: list[Link]) -> dict[int, set[int]] | None:
        """For each link's backend, the backends that block it. None if one is not blocked."""
        waits = {}
        for link in links:
            pid = link.session.pid
            if not pid or not link.session.busy:
                return None
            answer = self._monitor.pgconn.exec_prepared(b"blockers", [b"%d" % pid])
            if answer.status != psycopg.pq.ExecStatus.TUPLES_OK:
                raise UsageError(LOST_CONNECTION)
            waits[pid] = set(map(int, re.findall(rb"\d+", answer.get_value(0, 0) or b"")))
            if not waits[pid]:
                return None
        return waits
