"""A stand-in: its port, and the calls that it has been sent. The scheduler's thread serves it."""

from __future__ import annotations

import json
import socket
from collections import Counter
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
        #: Whether to put calls into the scheduler's log, where no proxy does that.
        self.logs_calls = False
        #: Set during a trial, when a call that comes after its request has ended is still its own.
        self.expects_calls = False
        #: By shape, how often a call has come while no request was being made.
        self._strays: Counter[str] = Counter()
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
        scheduler, shape = self._scheduler, step.parsed.outline
        self.calls.append((shape, call))
        if not (self.expects_calls or any(actor.acting for actor in scheduler.actors)):
            self._strays[shape] += 1
            if not scheduler.shares_connections:
                scheduler.unseen.add_background(step.parsed)
        elif scheduler.shares_connections:
            self._awaited.update([shape] * bool(owner and shape in scheduler.unseen.background))
        elif self.logs_calls and not self._is_background(shape):
            # While actors are stepped, all but the one that made the call are being held.
            for actor in [it for it in scheduler.interceptor.activity()[1] if it.stepping][:1]:
                scheduler.note(actor, statement=step)

    def _is_background(self, shape: str) -> bool:
        """One stray call is no reason to stop comparing the calls that look like it."""
        is_known = self._strays[shape] > 1 and shape in self._scheduler.unseen.background
        return is_known and shape not in self._awaited

    def rows(self) -> list[Row]:
        """Those of `calls` that are compared."""
        rows: dict[object, Row] = {}
        for number, (shape, call) in enumerate(self.calls):
            if not self._is_background(shape):
                rows.setdefault(call.idempotency_key or number, call.row)
        return list(rows.values())

    def uncompared(self) -> list[str]:
        """The shapes of the calls that only background work is known to make."""
        return list(filter(self._is_background, self._strays))

    def close(self) -> None:
        for connection in (each for each in self._connections if not each.closed):
            connection.close()
        self._scheduler.poller.forget(self._listener.fileno())
        self._listener.close()
