"""A stand-in: its port, and the calls that it has been sent. The scheduler's thread serves it."""

from __future__ import annotations

import json
import socket
from collections.abc import Callable
from contextlib import suppress

from ..proxy.proxy import Proxy
from ..secrets import remember_credentials
from ..service import HOST
from ..snapshot import Row
from ..stepping.footprint import Footprint
from ..stepping.scheduler import Scheduler
from ..stepping.statements import LONGEST_VALUE, ParsedSql, Statement
from ..stepping.stepped_actor import SteppedActor
from .conversation import Conversation, OutsideCall
from .session import StandInConnection, StandInSession


class StandIn:
    def __init__(
        self,
        name: str,
        converse: Callable[[], Conversation],
        is_compared: bool,
        scheduler: Scheduler,
        opener: SteppedActor,
    ) -> None:
        """`opener` is the actor whose URL the service has."""
        self.name, self.table, self.is_compared = name, f"(outside {name})", is_compared
        self._converse, self._scheduler, self._opener = converse, scheduler, opener
        self._listener = socket.create_server((HOST, 0))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        scheduler.poller.readers[self._listener.fileno()] = self._accept
        self._connections: list[StandInConnection] = []
        #: How many calls it has ever had.
        self.count = 0
        #: Those since the list was last cleared, each with its step's shape.
        self.calls: list[tuple[str, OutsideCall]] = []
        #: Where no proxy holds the calls: whether to put them into the scheduler's log, and
        #: whether one that comes while no actor is acting is still a request's.
        self.logs_calls = self.expects_calls = False
        #: The shapes that are known as background, and that a request has waited for too.
        self._awaited: set[str] = set()

    def _accept(self) -> None:
        scheduler = self._scheduler
        with suppress(BlockingIOError, ConnectionError):
            session = StandInSession(scheduler, self._opener, self._converse(), self)
            connection = StandInConnection(self._listener.accept()[0], session, scheduler)
            self._connections = [*(it for it in self._connections if not it.closed), connection]
            if isinstance(scheduler.interceptor, Proxy):
                scheduler.interceptor.adopt(connection)
            connection.advance()

    def step_for(self, call: OutsideCall) -> Statement | None:
        remember_credentials(call.row)
        if not self.is_compared:
            return None
        body = call.row.get("body")
        shown = body if isinstance(body, str) else json.dumps(body, default=str, ensure_ascii=False)
        return Statement(
            f"{self.table} {call.text}",
            ParsedSql(f"{self.table} {call.shape}", "data", reads_clock=False),
            (shown[:LONGEST_VALUE],) if body else (),
            # The answer is fixed, so the order of two calls matters only if just the first counts.
            footprint=Footprint.of(writes=[self.table] * bool(call.idempotency_key)),
        )

    def record(self, call: OutsideCall, step: Statement | None, owner: SteppedActor | None) -> None:
        self.count += 1
        if step is None:
            return
        self.calls.append((step.parsed.outline, call))
        if not self._scheduler.shares_connections:
            self._attribute(step)
        elif owner and step.parsed.outline in self._scheduler.unseen.background:
            self._awaited.add(step.parsed.outline)

    def _attribute(self, step: Statement) -> None:
        """While actors are stepped, all but the one that made the call are being held."""
        scheduler = self._scheduler
        if not (self.expects_calls or any(actor.acting for actor in scheduler.actors)):
            scheduler.unseen.add_background(step.parsed)
        elif self.logs_calls and step.parsed.outline not in scheduler.unseen.background:
            for actor in [each for each in scheduler.interceptor.activity()[1] if each.stepping][
                :1
            ]:
                scheduler.note(actor, statement=step)

    def rows(self) -> list[Row]:
        """Those of `calls` that are compared."""
        unseen, rows = self._scheduler.unseen, dict[object, Row]()
        for number, (shape, call) in enumerate(self.calls):
            if shape in self._awaited or shape not in unseen.background:
                rows.setdefault(call.idempotency_key or number, call.row)
        return list(rows.values())

    def uncompared(self) -> list[str]:
        """The shapes of the calls that only background work is known to make."""
        background = self._scheduler.unseen.background
        return [it for it in background if it.startswith(self.table) and it not in self._awaited]

    def close(self) -> None:
        for connection in (each for each in self._connections if not each.closed):
            connection.close()
        self._scheduler.poller.forget(self._listener.fileno())
        self._listener.close()
