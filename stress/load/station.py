"""A worker's end of the conversation with the master. It lasts from step to step."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import gevent  # type: ignore[import-untyped]
from gevent.event import Event  # type: ignore[import-untyped]

from ...models import jsontext
from ...models.errors import UsageError
from ...targets.database import Database
from ...targets.launcher import Launcher
from ...targets.secrets import remember
from ...targets.target import Target
from .crew import Crew, Listener
from .lines import Direct, Isolated, Line
from .protocol import (
    ORDER,
    REPORT,
    Order,
    Plan,
    Poll,
    Refusal,
    Report,
    Round,
    Status,
    Stop,
    pack,
    unpack,
)
from .waiting import make_psycopg_yield

#: With no word from the master for this long, a worker stops loading the store.
_ORPHANED_SECONDS = 30


def station_of(environment: Any) -> Station:
    station: Station = environment.deadheat_station
    return station


class Station(ExitStack):
    def __init__(
        self,
        environment: Any,
        target: Target,
        server: str | None,
        *,
        spawn: Callable[[Plan], None] | None = None,
        listener: Listener | None = None,
    ) -> None:
        """`server` is this worker's own `--db`. Without `spawn`, Locust starts the users."""
        super().__init__()
        self.refusal: str | None = None
        self._runner, self._target, self._server = environment.runner, target, server
        self._spawn, self._listener = spawn, listener
        self._crew: Crew | None = None
        self._planned = Event()
        self._launcher: Launcher | None = None
        self._sent = 0
        self._polled = 0.0
        environment.deadheat_station = self
        self._runner.register_message(ORDER, self._on_order)

    def report(self, report: Report, records: bytes = b"") -> None:
        self._runner.send_message(REPORT, pack(report, records))

    def await_crew(self) -> Crew:
        while self._crew is None or self._crew.closed:
            self._planned.clear()
            self._planned.wait()
        return self._crew

    def _on_order(self, msg: Any, **_: Any) -> None:
        order, crew = unpack(msg.data, Order)[0], self._crew
        self._polled = time.monotonic()
        if isinstance(order, Plan):
            self._begin(order)
        elif isinstance(order, Refusal):
            self.refusal = order.reason
        elif isinstance(order, Poll) and order.close and crew is not None and not crew.closed:
            gevent.spawn(self._close, crew, order)
        elif isinstance(order, Poll):
            self._answer(order)
        elif isinstance(order, Round) and crew is not None:
            crew.begin(order)
        elif isinstance(order, Stop) and crew is not None:
            crew.stop()

    def _begin(self, plan: Plan) -> None:
        os.environ.update(plan.environment)
        if plan.isolated and self._launcher is None:
            self._launcher = self.enter_context(Launcher())
            gevent.spawn(self._launcher.preload, plan.modules)
        elif not plan.isolated and self._target.kind == "python":
            make_psycopg_yield()
        self._crew = Crew(plan, partial(self._connect, plan), self.report, self._listener)
        self._sent = 0
        self._planned.set()
        gevent.spawn(self._watch_master, self._crew)
        if self._spawn is not None:
            self._spawn(plan)

    def _connect(self, plan: Plan, name: str) -> Line:
        url = plan.url or (self._scratch_url(plan.scratch) if plan.scratch else "")
        if plan.database == "sqlite" and url and not Path(url[len("sqlite:///") :]).parent.is_dir():
            raise UsageError(
                "A worker on another host cannot reach a SQLite file. Use --db postgresql://…."
            )
        database = Database(plan.database, url, plan.environment)
        if plan.isolated and self._launcher is not None:
            return Isolated(self._launcher, name, self._target, database, plan.timeout)
        return Direct(self._target, database, plan.timeout)

    def _scratch_url(self, name: str) -> str:
        """The master names the database. The address and the password are the worker's own."""
        if not self._server or "://" not in self._server or not re.fullmatch(r"deadheat_\w+", name):
            raise UsageError(
                "A worker was started without the server's URL. Give each --db postgresql://…."
            )
        parts = urlsplit(self._server)
        remember(unquote(parts.password or ""))
        query = urlencode([p for p in parse_qsl(parts.query) if p[0] != "dbname"], quote_via=quote)
        return f"postgresql://{parts.netloc}/{name}{'?' * bool(query)}{query}"

    def _watch_master(self, crew: Crew) -> None:
        while not crew.closing.wait(1):
            if time.monotonic() - self._polled > max(_ORPHANED_SECONDS, 3 * crew.plan.timeout):
                crew.fail(UsageError("A worker lost touch with the master. Check the network."))
                crew.close("unknown")

    def _close(self, crew: Crew, poll: Poll) -> None:
        assert poll.close is not None
        crew.close(poll.close)
        self._answer(poll)

    def _answer(self, poll: Poll) -> None:
        now, crew = time.monotonic_ns(), self._crew
        if crew is None:
            return self.report(Status(poll.asked, now))
        records, crew.records = crew.records, []
        self._sent += len(records)
        flights = [seat.flight[2] for seat in crew.seats if seat.flight is not None]
        status = Status(
            poll.asked,
            now,
            crew.plan.prefix,
            records=self._sent,
            users=len(crew.members),
            oldest=now - min(flights, default=now),
            busy=_busy(),
            idle=crew.stopped and not crew.working and not flights,
            closed=poll.close is not None,
            problem=crew.problem,
        )
        self.report(status, jsontext.dumps(records) + b"\n" if records else b"")


def _busy() -> int:
    """On a crowded machine, a worker that is the limit spends some time waiting for a core."""
    try:
        running, waiting, _ = Path("/proc/self/schedstat").read_text().split()
        return int(running) + int(waiting)
    except (OSError, ValueError):
        return time.process_time_ns()
