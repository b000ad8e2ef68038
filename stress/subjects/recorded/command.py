"""Running a race file's `record` command, and keeping each request with the rows that it met."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import IO, NamedTuple

from ....models.errors import UsageError
from ....targets.processes import Program, end_of_file, ending_of
from ....targets.recording.http_proxy import Exchange, RecordingProxy
from ....targets.rows import Rows
from ....targets.service import HOST
from ....targets.stepping.statements import Statement
from ..calls.verdicts import OutOfBudget
from ..service.race_file import BASE_URL
from .service import RecordedService

#: The command may go for this many timeouts without a request, as while it compiles.
_SILENT_TIMEOUTS = 6
_POLL_SECONDS = 0.05


class Served(NamedTuple):
    exchange: Exchange
    statements: list[Statement]
    before: Rows
    after: Rows


class Recorded(NamedTuple):
    served: list[Served]
    #: The requests whose answers were streams, which were only passed through.
    streams: list[Exchange]


def record(subject: RecordedService, deadline: float, show: Callable[[str], None]) -> Recorded:
    """The requests are served one at a time, so that each statement and each change is one's."""
    application, poller = subject.application, subject.scheduler.poller
    with ExitStack() as stack:
        proxy = stack.enter_context(closing(RecordingProxy(application.instances[0].port)))
        poller.readers[proxy.bell.fileno()] = lambda: _drain(proxy)
        stack.callback(poller.forget, proxy.bell.fileno())
        application.guard.admit(proxy.port)
        log = stack.enter_context(tempfile.TemporaryFile("a+b"))
        url = f"http://{HOST}:{proxy.port}"
        command = subject.start_beside(subject.file.record, {BASE_URL: url}, log)
        stack.callback(command.stop)
        served, rows = [], _RowReader(subject)
        for exchange in _arrivals(subject, proxy, command, log, deadline):
            try:
                before = rows.now()
                served.append(Served(exchange, subject.serve(exchange), before, rows.now()))
            finally:
                exchange.release()
            show(f"Recording: {len(served):,} requests")
        if command.status:
            unanswered = [each.exchange for each in served if each.exchange.problem][:1]
            more = "".join(f" {it.method} {it.target:.80}: {it.problem}" for it in unanswered)
            raise UsageError(
                f"record {ending_of(command.status)} after {len(served):,} requests, so nothing "
                f"was raced. Its tests must pass against ${BASE_URL}.{more}{end_of_file(log)}"
            )
        if not served:
            raise UsageError(
                f"record sent no request to ${BASE_URL}, so there is nothing to race. Have the "
                f"tests take the service's address from that variable.{end_of_file(log)}"
            )
        return Recorded(served, proxy.streams)


def _drain(proxy: RecordingProxy) -> None:
    proxy.bell.recv(1024)


def _arrivals(
    subject: RecordedService,
    proxy: RecordingProxy,
    command: Program,
    log: IO[bytes],
    deadline: float,
) -> Iterator[Exchange]:
    """Until the command has ended."""
    silence, longest = subject.settings.timeout * _SILENT_TIMEOUTS, subject.file.setup_timeout
    began = last = time.monotonic()
    while command.wait(0) is None or proxy.waiting:
        subject.scheduler.listen(_POLL_SECONDS, lambda: bool(proxy.waiting))
        if (now := time.monotonic()) > deadline:
            raise OutOfBudget(f"The budget ran out before record ended.{end_of_file(log)}")
        if now - began > longest:
            raise UsageError(
                f"record did not end within {longest:g} s, and was stopped. If it is just slow, "
                f"raise setup_timeout.{end_of_file(log)}"
            )
        if proxy.waiting:
            yield proxy.waiting.popleft()
            last = time.monotonic()
        elif now - last > silence:
            raise UsageError(
                f"record seems to hang: it sent no request for {silence:g} s and did not end, so "
                "it was stopped. It must run the tests once, and not watch for changes. If it is "
                f"just slow, raise --timeout.{end_of_file(log)}"
            )


class _RowReader:
    """It reads the rows only if something has been committed since it last did."""

    def __init__(self, subject: RecordedService) -> None:
        self._subject, self._commits = subject, -1
        self._rows: Rows | None = None

    def now(self) -> Rows:
        commits = self._subject.snapshot.commits()
        if self._rows is None or commits != self._commits:
            self._rows, self._commits = self._subject.rows().sharing(self._rows), commits
        return self._rows
