"""The scheduler for PostgreSQL: a proxy with a port for each actor. The server says who waits."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import psycopg

from ...models.errors import UsageError
from ..database import Database
from ..stepping.scheduler import Scheduler, StartActor, SteppedActor
from ..stepping.statements import ParsedSql, Statement, read_statement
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


class _Port:
    """One actor's sessions."""

    def __init__(self, scheduler: PostgresScheduler, actor: SteppedActor) -> None:
        self.scheduler, self.actor = scheduler, actor
        self.links: list[Link] = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setblocking(False)

    @property
    def stepping(self) -> bool:
        return self.actor.stepping

    @property
    def merges_reads(self) -> bool:
        return self.scheduler.reduce

    def read(self, sql: str, pid: int) -> ParsedSql:
        parsed = read_statement(sql)
        if self.stepping:
            return self.scheduler.evidence.confirmed(parsed, pid)
        return parsed._replace(kind="chatter") if parsed.kind in ("lookup", "unlock") else parsed

    def passed_unheld(self, statement: Statement) -> None:
        if not self.actor.acting and self.actor.process.doing != "starting":
            self.scheduler.unseen.stray(self.actor.name, statement)

    def may_pass(self) -> bool:
        self.actor.waits_in_client = False
        return self.actor.may_step

    def passed(self, statement: Statement) -> None:
        self.scheduler._started(self.actor, statement)

    def answered(self, statement: Statement, session: Session) -> None:
        self.scheduler._answered(self.actor, statement, session)


class PostgresScheduler(Scheduler):
    def __init__(self, database: Database, start_actor: StartActor, timeout: float) -> None:
        super().__init__(database, start_actor, timeout)
        hasten_deadlocks(database, _DEADLOCK_TIMEOUT_MS)
        self._monitor = connect(database)
        self._monitor.pgconn.prepare(b"blockers", _BLOCKERS)
        self._upstream = Upstream(database, self._monitor)
        #: The server's process for every session that has gone through the proxy.
        self._proxied: set[int] = set()
        self.evidence = Evidence(self._monitor)
        self._ports: dict[SteppedActor, _Port] = {}
        self._spares: SpareSessions | None = None

    def close(self) -> None:
        for port in self._ports.values():
            port.listener.close()
            for link in port.links:
                link.close()
        if self._spares is not None:
            self._spares.close()
        super().close()
        self._monitor.close()

    def held(self, actor: SteppedActor) -> Statement | None:
        for link in self._ports[actor].links:
            if link.session.held is not None:
                return link.session.held
        return None

    def reset(self, scripts: Sequence[Sequence[tuple[str, dict[str, Any]]]]) -> None:
        super().reset(scripts)
        self.evidence.begin_schedule()

    def steps_have_changed(self) -> bool:
        return self.evidence.end_schedule()

    def reuse_sessions(self) -> None:
        self._spares = self._spares or SpareSessions(self._monitor.info.password)
        self._spares.close()

    def saw_outside_connections(self, ours: Collection[int]) -> bool:
        self._proxied.update(link.session.pid for p in self._ports.values() for link in p.links)
        [(ever, now)] = self._monitor.execute(_SESSIONS).fetchall()
        unknown = set(now or ()) - self._proxied - {self._monitor.info.backend_pid, *ours}
        # Beside those, there have been our monitor and the session that hastened deadlocks.
        return bool(unknown) or ever > self._upstream.connections + len(ours) + 2

    def step(self, actor: SteppedActor) -> None:
        waiting = [other for other in self.players if other.waits_for]
        before = len(self.log)
        super().step(actor)
        # Waiters woken by one commit race each other.
        if len(waiting) > 1 and any(entry.resumed for entry in self.log[before:]):
            self.chance = True

    def cut(self, actor: SteppedActor) -> None:
        for link in self._ports[actor].links:
            link.cut()

    def run_unheard(self, actor: SteppedActor) -> None:
        link = next(link for link in self._ports[actor].links if link.session.held is not None)
        link.drops_replies = actor.may_step = True
        link.advance()
        self._until(lambda: not link.busy, self.timeout)

    def reset_sessions(self, forget_ids: bool, unlock: bool) -> None:
        self._poller.poll(0)
        for port in self._ports.values():
            self._cut_leaks(port)
        every = [link for port in self._ports.values() for link in port.links if not link.closed]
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

    def _cut_leaks(self, port: _Port) -> None:
        links = {link.session.pid: link for link in port.links if not link.closed}
        if len(links) > _LEAKING:
            idlest = self._monitor.execute(
                "SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s)"
                " ORDER BY state_change DESC, backend_start DESC OFFSET %s",
                [list(links), _KEPT],
            )
            for (pid,) in idlest:
                links[pid].cut()

    def _connection_for(self, actor: SteppedActor) -> Database:
        if actor not in self._ports:
            port = self._ports[actor] = _Port(self, actor)
            self._poller.readers[port.listener.fileno()] = lambda: self._accept(port)
        return self._upstream.through(self._ports[actor].listener.getsockname()[1])

    def _accept(self, port: _Port) -> None:
        self._proxied.update(link.session.pid for link in port.links)
        port.links = [link for link in port.links if not link.closed]
        if len(port.links) >= _MOST_SESSIONS:
            raise UsageError(
                f"{port.actor.process.what} has {len(port.links)} connections open in one instance "
                f"while {port.actor.process.doing}, so it is leaking them. Close those that a call "
                f"opens.{self.last_words(port.actor)}"
            )
        with suppress(BlockingIOError, ConnectionError):
            client, _ = port.listener.accept()
            parts = client, self._upstream.connect, Session(port), self._poller
            port.links.append(ReusingLink(*parts, self._spares) if self._spares else Link(*parts))

    def _release_statement(self, actor: SteppedActor) -> None:
        held = [link for link in self._ports[actor].links if link.session.held is not None]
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
        for actor in self.players:
            accounted_for = actor.waits_in_client or not actor.acting
            for link in self._ports[actor].links:
                if link.busy:
                    running = accounted_for = True
                elif link.session.held is not None:
                    accounted_for = True
            if not accounted_for:
                silent.append(actor)
        return running, silent

    def _answered(self, actor: SteppedActor, statement: Statement, session: Session) -> None:
        shape = statement.reading.shape
        actor.listens |= shape.startswith("listen")
        # Only a procedure, a DO block or a utility statement can end its own transaction.
        may_commit = statement.reading.kind == "other" or shape.startswith(("call", "do "))
        ran = session.awaits_autocommit and statement.error is None
        if may_commit and ran and self.evidence.committed_on_the_way(session.pid):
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
        self.careful = True

    def _owners(self) -> dict[int, SteppedActor]:
        return {
            link.session.pid: actor
            for actor, port in self._ports.items()
            for link in port.links
            if not link.closed
        }

    def _all_blocked(self) -> bool:
        busy = [link for actor in self.players for link in self._ports[actor].links if link.busy]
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
                if self.careful:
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
