"""The interceptor for a database server: a proxy with a port for each actor."""

from __future__ import annotations

import socket
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import suppress

from ...models.errors import UsageError
from ..scratch_database import Database
from ..stepping.footprint import UNKNOWN
from ..stepping.interceptor import Interceptor
from ..stepping.policy import Policy
from ..stepping.state import SchedulerState
from ..stepping.statements import Statement
from ..stepping.stepped_actor import SteppedActor
from ..stepping.unseen import PARALLEL_STATEMENTS
from .connection import ProxiedConnection
from .connection_table import ConnectionTable
from .shared_connections import SharedConnections
from .wire_session import WireSession

_MOST_SESSIONS = 60
#: An actor with more than `_LEAKING` idle sessions is leaking them, and all but `_KEPT` are cut.
_LEAKING, _KEPT = 20, 12


class Proxy(Interceptor):
    """Each kind of server has a subclass, which implements the abstract methods."""

    def __init__(self, state: SchedulerState) -> None:
        super().__init__(state)
        self._ports: dict[SteppedActor, int] = {}
        self._connections = ConnectionTable(state, self._blockers)
        self.callback(self._connections.close)

    @abstractmethod
    def _database_at(self, port: int) -> Database:
        """How a client reaches the scratch database through this port of the proxy."""

    @abstractmethod
    def _new_connection(self, client: socket.socket, actor: SteppedActor) -> ProxiedConnection:
        """With the server's own kind of `WireSession`."""

    @abstractmethod
    def _blockers(self, pid: int) -> set[int]:
        """The sessions that block this one, as of now."""

    @abstractmethod
    def _may_hold_locks(self, pid: int) -> bool:
        """Whether closing this session may have freed any."""

    @abstractmethod
    def _reset_requests(
        self, idle: list[WireSession], forget_ids: bool, unlock: bool
    ) -> Iterable[bytes]:
        """For each session, what a client would send to reset it as `reset_sessions` describes."""

    @abstractmethod
    def _most_recently_used_first(self, pids: list[int]) -> list[int]: ...

    def shared_policy(self) -> Policy:
        for connection in self._connections.all:
            connection.session.owner, connection.session.decided = None, False
        return SharedConnections(self._state, self, self._connections)

    def connection_for(self, actor: SteppedActor) -> Database:
        if actor not in self._ports:
            listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
            listener.setblocking(False)
            self._ports[actor], self._connections.by_opener[actor] = listener.getsockname()[1], []
            self._state.poller.readers[listener.fileno()] = lambda: self._accept(listener, actor)
        return self._database_at(self._ports[actor])

    def _accept(self, listener: socket.socket, actor: SteppedActor) -> None:
        if (count := len(self._connections.by_opener[actor])) >= _MOST_SESSIONS:
            raise UsageError(
                f"{actor.process.what} has {count} connections open in one instance while "
                f"{actor.process.doing}, so it is leaking them. Close those that a call opens."
                f"{self._state.last_statement_text(actor)}"
            )
        with suppress(BlockingIOError, ConnectionError):
            client, _ = listener.accept()
            self._state.connections_opened += 1
            self.adopt(self._new_connection(client, actor))

    def adopt(self, connection: ProxiedConnection) -> None:
        """Hold and attribute its statements from now on."""
        connection.on_close = self._on_close
        self._connections.add(connection)

    def _on_close(self, connection: ProxiedConnection) -> None:
        self._connections.remove(connection)
        if self._may_hold_locks(connection.session.pid):
            self._state.outside_statements = UNKNOWN

    def held(self, actor: SteppedActor) -> Statement | None:
        holding = self._connections.holding(actor)
        return holding[0].session.held if holding else None

    def release(self, actor: SteppedActor) -> None:
        state, held = self._state, self._connections.holding(actor)
        if state.shares_connections and not any(each.stepping for each in state.actors):
            held = self._connections.all
        elif len(held) > 1 and actor.stepping:
            state.unseen.gap(PARALLEL_STATEMENTS)
        for connection in held:
            connection.advance()

    def on_end(self, actor: SteppedActor) -> None:
        if not actor.alive:
            self.cut(actor)
        self.release(actor)

    def activity(self) -> tuple[bool, list[SteppedActor]]:
        running, silent = False, []
        for actor in self._state.actors:
            is_silent = actor.acting and not actor.waits_in_client
            for connection in self._connections.by_opener[actor]:
                if connection.busy:
                    running, is_silent = True, False
                elif connection.session.held is not None:
                    is_silent = False
            if is_silent:
                silent.append(actor)
        return running, silent

    def all_blocked(self) -> bool:
        own = (each for actor in self._state.actors for each in self._connections.owned_by(actor))
        return self._connections.are_blocked([each for each in own if each.busy])

    def cut(self, actor: SteppedActor) -> bool:
        for connection in self._connections.owned_by(actor):
            connection.cut()
        return True

    def lose_reply(self, actor: SteppedActor) -> bool:
        connection = self._connections.holding(actor)[0]
        connection.drops_replies = actor.may_step = True
        connection.advance()
        self._await_idle([connection])
        return True

    def reset_sessions(self, forget_ids: bool, unlock: bool) -> None:
        state = self._state
        if state.shares_connections:
            self._connections.let_background_finish()
        state.housekeeping = True
        state.poller.poll(0)
        # A pool that all calls share may rightly be large.
        if not state.shares_connections:
            self._cut_leaks()
        # A session that is ending still has its locks, so wait until it is gone.
        self._await_idle(every := self._connections.all)
        idle = [it for it in every if it.session.has_server and not (it.closed or it.busy)]
        requests = self._reset_requests([each.session for each in idle], forget_ids, unlock)
        for connection, request in zip(idle, requests, strict=True):
            if request:
                connection.send_own_request(request)
        self._await_idle(idle)
        for connection in idle:
            if connection.drops_replies:
                connection.resume()
        state.housekeeping = False

    def _cut_leaks(self) -> None:
        for own in list(self._connections.by_opener.values()):
            by_pid = {each.session.pid: each for each in own}
            if len(by_pid) > _LEAKING:
                for pid in self._most_recently_used_first(list(by_pid))[_KEPT:]:
                    by_pid[pid].cut()

    def _await_idle(self, connections: list[ProxiedConnection]) -> None:
        self._state.poller.until(lambda: not any(c.busy for c in connections), self._state.timeout)
