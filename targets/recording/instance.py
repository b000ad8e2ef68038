"""An instance of the application: a copy of a test's process that makes its requests again.

It is an actor, with the test's mocks and settings and with connections of its own, as a worker of a
deployed service has.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Awaitable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..channel import Channel
from ..guard.allow import Allow
from ..host import Host
from ..scratch_database import Database, StatementHolder
from ..source_lines import SourceLines
from ..stores.store import Answer
from .clients import Request, Response
from .confinement import Confinement
from .drivers import Drivers, Inherited, Origin, Sent, Watcher
from .shared_state import Caches, SqlAlchemyState, replace_pool_threads, share_caches, take_mail

#: How long the tasks that a request leaves running are waited for.
_AFTER_THE_REPLY = 2


class Made(NamedTuple):
    """A request that the test has made, with what its process had in memory before it."""

    request: Request
    caches: Caches


class Opening(NamedTuple):
    """The first message to an instance."""

    origin: Origin
    database: Database
    #: For the files of this race, which are removed before each trial.
    folder: Path
    allow: Allow
    #: The number of the request whose rows and caches each trial starts with.
    first: int
    #: Source lines are named from here.
    project: Path


class Outcome(NamedTuple):
    """What an instance answers to a call."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes
    #: For a crash: the exception's name, and its traceback.
    error: str
    log: str
    mails: list[dict[str, Any]]
    #: Why this request cannot be made again as it would run in production.
    refused: str


class Copy:
    """What a fork of the test's process prepares once, for all the instances that it forks."""

    def __init__(
        self, made: Mapping[int, Made], drivers: Sequence[Drivers], inherited: Inherited
    ) -> None:
        self.made, self.drivers, self.inherited = made, drivers, inherited
        replace_pool_threads(inherited)
        for each in drivers:
            each.take_over(inherited)
        self.sqlalchemy = SqlAlchemyState(inherited)

    def serve(self, channel: Channel, side: Channel, barrier: int | None = None) -> None:
        """On a new thread, which has none of the connections and the loop of the test's own."""
        thread = threading.Thread(target=self._serve, args=(channel, side))
        thread.start()
        thread.join()

    def _serve(self, channel: Channel, side: Channel) -> None:
        opening: Opening = channel.receive()[0]
        host = Host(channel, side, source_lines=lambda: SourceLines(opening.project))
        host.holder = opening.database.holder(opening.database.url, channel)
        host.store = _Instance(self, opening, host.holder)
        channel.send("ok", os.getpid())
        host.serve()


class _Instance(Watcher):
    """To its `Host`, it is a store with one operation."""

    is_watching = redirects = True

    def __init__(self, copy: Copy, opening: Opening, holder: StatementHolder) -> None:
        self._copy, self._origin, self._holder = copy, opening.origin, holder
        self.loop = asyncio.new_event_loop()
        share_caches(opening.folder, copy.made[opening.first].caches)
        take_mail(False)
        self._confinement = Confinement(opening.allow, opening.folder, urlsplit(holder.url).port)
        for each in copy.drivers:
            each.watcher = self

    def url_for(self, kind: str, name: str) -> str | None:
        if (kind, name) != self._origin[:2] and name != ":memory:":
            self._confinement.refuse(f"It also uses the database {name}, which cannot be restored.")
        return self._holder.url if (kind, name) == self._origin[:2] else None

    def before(self, sent: Sent) -> None:
        if self._copy.inherited.has(sent.connection):
            self._confinement.refuse(
                "It sends SQL on a connection that was opened before it, and that belongs to no "
                "pool or framework that deadheat knows."
            )

    def describe(self) -> dict[str, Any]:
        return {"ops": ["run"]}

    def call(self, op: str, args: dict[str, Any]) -> Answer:
        try:
            # The test's own context may hold a session or a user that requests would share.
            response = contextvars.Context().run(
                self._send, self._copy.made[args["number"]].request
            )
        except BaseException as error:
            # BaseException, since a mock may call `pytest.fail`.
            response = Response(500, [], b"", error)
        self._copy.sqlalchemy.forget_rows()
        self._holder.roll_back()
        status, headers, body, raised = response
        log = "".join(traceback.format_exception(raised)) if raised else ""
        name, mails = type(raised).__name__ if raised else "", take_mail(status == 500)
        if raised is not None:
            # The frames would keep a cursor alive, and with it a lock.
            traceback.clear_frames(raised.__traceback__)
        return Outcome(status, headers, body, name, log, mails, self._confinement.refused), None

    def _send(self, request: Request) -> Response:
        assert request.send_again is not None
        status = 500
        try:
            response = request.send_again()
            if inspect.isawaitable(response):
                response = self.loop.run_until_complete(_with_its_tasks(response))
            status = response.status
            return response
        finally:
            if self._copy.sqlalchemy.is_in_use:
                # Only there can an async driver be called as a blocking one is.
                spawn = sys.modules["sqlalchemy.util"].greenlet_spawn
                self.loop.run_until_complete(spawn(self._copy.sqlalchemy.end_request, status < 400))

    def close(self) -> None:
        pass


async def _with_its_tasks(response: Awaitable[Response]) -> Response:
    """A task that is left running would go on in the next trial."""
    try:
        return await response
    finally:
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in (await asyncio.wait(tasks, timeout=_AFTER_THE_REPLY))[1]:
                task.cancel()
