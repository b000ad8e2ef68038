"""The stage on PostgreSQL: each actor has a port of the proxy; the server says who is blocked."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import psycopg

from ...models.errors import UsageError
from ..database import Database
from ..stepping.scheduler import Scheduler, StartActor, SteppedActor
from ..stepping.statements import Reading, Statement, read_statement
from .admin import connect, hasten_deadlocks
from .evidence import LOST_CONNECTION, Evidence
from .link import Link
from .session import Session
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
#: An actor with more idle sessions than the first is leaking them, and keeps the second.
_LEAKING, _KEPT = 20, 12


class _Port:
    """One player's sessions."""

    def __init__(self, scheduler: PostgresScheduler, player: SteppedActor) -> None:
        self.scheduler, self.player = scheduler, player
        self.links: list[Link] = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.setblocking(False)

    @property
    def stepping(self) -> bool:
        return self.player.stepping

    @property
    def merges_reads(self) -> bool:
        return self.scheduler.reduce

    def read(self, sql: str, pid: int) -> Reading:
        reading = read_statement(sql)
        if self.stepping:
            return self.scheduler.evidence.confirmed(reading, pid)
        return reading._replace(kind="chatter") if reading.kind in ("lookup", "unlock") else reading

    def passed_unheld(self, statement: Statement) -> None:
        if not self.player.acting and self.player.actor.doing != "starting":
            self.scheduler.unseen.stray(self.player.name, statement)

    def may_pass(self) -> bool:
        self.player.away = False
        return self.player.has_turn

    def passed(self, statement: Statement) -> None:
        self.scheduler._started(self.player, statement)

    def answered(self, statement: Statement, session: Session) -> None:
        self.scheduler._answered(self.player, statement, session)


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
        self.new_link: Callable[..., Link] = Link
        self.password = self._monitor.info.password

    def close(self) -> None:
        for port in self._ports.values():
            port.listener.close()
            for link in port.links:
                link.close()
        super().close()
        self._monitor.close()

    def held(self, player: SteppedActor) -> Statement | None:
        for link in self._ports[player].links:
            if link.session.held is not None:
                return link.session.held
        return None

    def reset(self, scripts: Sequence[Sequence[tuple[str, dict[str, Any]]]]) -> None:
        super().reset(scripts)
        self.evidence.begin_schedule()

    def steps_have_changed(self) -> bool:
        return self.evidence.end_schedule()

    def strangers(self, ours: Collection[int]) -> bool:
        """Whether anything has connected to the database but the proxy, and the sessions named."""
        self._proxied.update(link.session.pid for p in self._ports.values() for link in p.links)
        [(ever, now)] = self._monitor.execute(_SESSIONS).fetchall()
        unknown = set(now or ()) - self._proxied - {self._monitor.info.backend_pid, *ours}
        # Beside those, there have been our monitor and the session that hastened deadlocks.
        return bool(unknown) or ever > self._upstream.connections + len(ours) + 2

    def step(self, player: SteppedActor) -> None:
        waiting = [other for other in self.players if other.waits_for]
        before = len(self.log)
        super().step(player)
        # Waiters woken by one commit race each other.
        if len(waiting) > 1 and any(entry.resumed for entry in self.log[before:]):
            self.chance = True

    def cut(self, player: SteppedActor) -> None:
        for link in self._ports[player].links:
            link.cut()

    def run_unheard(self, player: SteppedActor) -> None:
        link = next(link for link in self._ports[player].links if link.session.held is not None)
        link.deaf = player.has_turn = True
        link.advance()
        self._until(lambda: not link.busy, self.timeout)

    def tidy(self, forget_ids: bool = False, unlock: bool = True) -> None:
        """Between schedules: leave no session with a lock or with work in hand.

        With `forget_ids`, sessions also give up the sequence values that they have cached.
        Without `unlock`, the caller knows that no advisory lock was taken.
        """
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
            if link.deaf:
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

    def _connection_for(self, player: SteppedActor) -> tuple[Database, bool]:
        if player not in self._ports:
            port = self._ports[player] = _Port(self, player)
            self._poller.readers[port.listener.fileno()] = lambda: self._accept(port)
        return self._upstream.through(self._ports[player].listener.getsockname()[1]), False

    def _accept(self, port: _Port) -> None:
        self._proxied.update(link.session.pid for link in port.links)
        port.links = [link for link in port.links if not link.closed]
        if len(port.links) >= _MOST_SESSIONS:
            raise UsageError(
                f"{port.player.actor.what} has {len(port.links)} connections open in one instance "
                f"while {port.player.actor.doing}, so it is leaking them. Close those that a call "
                f"opens.{self.last_words(port.player)}"
            )
        with suppress(BlockingIOError, ConnectionError):
            client, _ = port.listener.accept()
            session = Session(port)
            port.links.append(self.new_link(client, self._upstream.connect, session, self._poller))

    def _let_through(self, player: SteppedActor) -> None:
        held = [link for link in self._ports[player].links if link.session.held is not None]
        if len(held) > 1 and player.stepping:
            self.unseen.parallel()
        for link in held:
            link.advance()

    def _on_end(self, player: SteppedActor) -> None:
        if player.actor.alive:
            self._let_through(player)
        else:
            self.cut(player)

    def _survey(self) -> tuple[bool, list[SteppedActor]]:
        in_motion, silent = False, []
        for player in self.players:
            heard_from = player.away or not player.acting
            for link in self._ports[player].links:
                if link.busy:
                    in_motion = heard_from = True
                elif link.session.held is not None:
                    heard_from = True
            if not heard_from:
                silent.append(player)
        return in_motion, silent

    def _answered(self, player: SteppedActor, statement: Statement, session: Session) -> None:
        shape = statement.reading.shape
        player.listens |= shape.startswith("listen")
        # Only a procedure, a DO block or a utility statement can end its own transaction.
        may_commit = statement.reading.kind == "other" or shape.startswith(("call", "do "))
        ran = session.awaits_autocommit and statement.error is None
        if may_commit and ran and self.evidence.committed_on_the_way(session.pid):
            self.unseen.unsteppable(statement, harmless=shape.startswith(_MAINTENANCE))
        if statement.timed_out:
            self.chance = True
            if player.sent_beside_others:
                player.timed_out = True
                self.unseen.timeout()
        if statement.error is not None and statement.error.startswith("40"):
            # Which transaction fails is the server's choice, and may turn on its pages and timers.
            self.chance = True
            if statement.error.startswith("40P01"):
                self._name_cycle(player, statement)
        if player.waits_for:
            player.waits_for = ()
            self.note(player, statement=statement, resumed=True)

    def _name_cycle(self, victim: SteppedActor, statement: Statement) -> None:
        assert statement.error is not None
        names = {str(pid): player.name for pid, player in self._owners().items()}
        pairs = re.findall(r"(\d+)\D.*\D(\d+)\.", statement.error.partition(" (")[2])
        waits = ", ".join(f"{names.get(a, a)} waits for {names.get(b, b)}" for a, b in pairs)
        self.cycle = f"Deadlock: {waits}; the server aborted {victim.name}."
        statement.error = statement.error.partition(" (")[0]
        self.careful = True

    def _owners(self) -> dict[int, SteppedActor]:
        return {
            link.session.pid: player
            for player, port in self._ports.items()
            for link in port.links
            if not link.closed
        }

    def _all_blocked(self) -> bool:
        busy = [link for player in self.players for link in self._ports[player].links if link.busy]
        waits = self._ask(busy)
        # One look at several backends is no snapshot, so it takes two that agree.
        if waits is None or (len(busy) > 1 and waits != self._ask(busy)):
            return False
        owners = self._owners()
        at_rest = owners.keys() - waits.keys()
        while grounded := {pid for pid in waits.keys() - at_rest if waits[pid] <= at_rest}:
            at_rest |= grounded
        # What is left is a cycle, which the server will break, or waits for a stranger.
        if not at_rest >= waits.keys():
            return False
        for pid, blockers in waits.items():
            player = owners[pid]
            names = sorted({owners[blocker].name for blocker in blockers})
            if player.acting and not player.waits_for:
                (player.entry or self.note(player)).waits_for = names
                if self.careful:
                    time.sleep(_PAST_THE_CHECK)
            player.waits_for = names if player.acting else ()
        return True

    def _ask(self, links: list[Link]) -> dict[int, set[int]] | None:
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
