"""A worker's end of the conversation with the master. It lasts from step to step."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import gevent  # type: ignore[import-untyped]
from gevent.event import Event  # type: ignore[import-untyped]

from ...models import jsontext
from ...models.errors import UsageError
from ...models.workload import Round
from ...targets.database_kinds import scratch_url
from ...targets.launcher import Launcher
from ...targets.scratch_database import Database
from ...targets.variables import apply_to_this_process
from .protocol import (
    ORDER,
    REPORT,
    Layout,
    Order,
    Plan,
    Poll,
    Refusal,
    Report,
    Status,
    Stop,
    pack,
    unpack,
)
from .psycopg_gevent import make_psycopg_yield
from .stores import InGreenlet, InProcess, TimedStore
from .user_group import Listener, UserGroup

#: With no word from the master for this long, a worker stops loading the store.
_ORPHANED_SECONDS = 30


class Worker(ExitStack):
    def __init__(
        self,
        environment: Any,
        layout: Layout,
        start_users: Callable[[int], object] | None = None,
        listener: Listener | None = None,
    ) -> None:
        """Without `start_users`, the `locust` command starts them."""
        super().__init__()
        self.refusal: str | None = None
        self._runner, self._layout = environment.runner, layout
        self._start_users, self._listener = start_users, listener
        self._group: UserGroup | None = None
        self._planned = Event()
        self._launcher: Launcher | None = None
        self._sent = 0
        self._polled = 0.0
        # Where the users find it.
        environment.deadheat_worker = self
        self._runner.register_message(ORDER, self._on_order)

    def report(self, report: Report, records: bytes = b"") -> None:
        self._runner.send_message(REPORT, pack(report, records))

    def await_group(self) -> UserGroup:
        while self._group is None or self._group.closed.is_set():
            self._planned.clear()
            self._planned.wait()
        return self._group

    def _on_order(self, msg: Any, **_: Any) -> None:
        order, group = unpack(msg.data, Order)[0], self._group
        self._polled = time.monotonic()
        match order:
            case Plan():
                self._begin(order)
            case Refusal():
                self.refusal = order.reason
            case Poll(close=str(kind)) if group and not group.closed.is_set():
                gevent.spawn(self._close, group, kind, order)
            case Poll():
                self._answer(order)
            case Round() if group:
                group.begin(order)
            case Stop() if group:
                group.stop()

    def _begin(self, plan: Plan) -> None:
        apply_to_this_process(plan.environment)
        if plan.isolated and self._launcher is None:
            self._launcher = self.enter_context(Launcher())
            gevent.spawn(self._launcher.preload, plan.modules)
        elif not plan.isolated and self._layout.target.kind == "python":
            make_psycopg_yield()
        workload, open_store = self._layout.workload_of(plan), partial(self._open_store, plan)
        self._group = UserGroup(plan, workload, open_store, self.report, self._listener)
        self._sent = 0
        self._planned.set()
        gevent.spawn(self._watch_master, self._group)
        if self._start_users is not None:
            self._start_users(plan.users)

    def _open_store(self, plan: Plan, name: str) -> TimedStore:
        url, target = plan.url, self._layout.target
        if plan.scratch and not url:
            # The master names the database. The address and the password are the worker's own.
            if "://" not in (server := self._layout.server or ""):
                raise UsageError("A worker was started without the server's URL. Give each --db.")
            url = scratch_url(server, plan.scratch)
        elif url and not plan.scratch and not Path(urlsplit(url).path).parent.is_dir():
            raise UsageError(
                "A worker on another host cannot reach a database file. Give --db a server's URL."
            )
        database = Database(plan.database, url, plan.environment)
        if plan.isolated and self._launcher is not None:
            return InProcess(self._launcher, name, target, database, plan.timeout)
        return InGreenlet(target, database, plan.timeout)

    def _watch_master(self, group: UserGroup) -> None:
        while not group.closed.wait(1):
            if time.monotonic() - self._polled > max(_ORPHANED_SECONDS, 3 * group.plan.timeout):
                group.fail(UsageError("A worker lost touch with the master. Check the network."))
                group.close("unknown")

    def _close(self, group: UserGroup, kind: str, poll: Poll) -> None:
        group.close(kind)
        self._answer(poll)

    def _answer(self, poll: Poll) -> None:
        now, group = time.monotonic_ns(), self._group
        if group is None:
            return self.report(Status(poll.asked, now))
        records, group.records = group.records, []
        self._sent += len(records)
        starts = [member.in_flight[2] for member in group.members if member.in_flight]
        status = Status(
            poll.asked,
            now,
            group.plan.prefix,
            records=self._sent,
            users=len(group.ready),
            oldest=now - min(starts, default=now),
            busy=_busy(),
            idle=group.stopped.is_set() and not group.working and not starts,
            closed=poll.close is not None,
            problem=group.problem,
        )
        self.report(status, jsontext.dumps(records) + b"\n" if records else b"")


def _busy() -> int:
    """Nanoseconds on a core or waiting for one, since a busy worker may not get a whole core."""
    try:
        running, waiting, _ = Path("/proc/self/schedstat").read_text().split()
        return int(running) + int(waiting)
    except (OSError, ValueError):
        return time.process_time_ns()
