"""In a test's process: seeing each request with its SQL, and handing new pairs to the workers."""

from __future__ import annotations

import contextvars
import itertools
import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import posix_spawn, waitpid
from pathlib import Path

from ....models.errors import NotInstalled
from ....models.user_code import summary
from ....targets.database_kinds import KINDS, drivers_of
from ....targets.processes import PYTHON_MODULE
from ....targets.recording.clients import Request, hook_clients
from ....targets.recording.drivers import Drivers, Origin, Sent, Watcher
from ....targets.recording.forked_test import ForkedTest
from ....targets.recording.instance import Made
from ....targets.recording.shared_state import caches_now
from ....targets.rows import Queries, Rows
from ....targets.secrets import hide
from ....targets.stepping.statements import ParsedSql, parse_sql
from .common_writes import SAFE_METHODS, CommonWrites, note_on
from .conclusion import RacedPair
from .request import (
    RecordedPair,
    RecordedRequest,
    Sighting,
    likeness_of_pair,
    signature_of,
    values_in,
)
from .routes import route_of
from .run_folder import Job, RunFolder

_CHANGES_ROWS = re.compile(r"(insert|update|delete|replace|merge)\b")
_OVERLAPS = (
    "The test sent it while another request was in flight, so their SQL cannot be told apart."
)
_NO_SQL = (
    "No SQL of any request was seen. It must go through sqlite3, psycopg, psycopg2, asyncpg, "
    "PyMySQL or mysqlclient. For another driver, use record in a race file."
)
_TWO_DATABASES = "It uses two databases, and only one can be restored and compared."
#: Set within a request, so that one which the application makes to itself counts as part of it.
_is_inside = contextvars.ContextVar("is_inside", default=False)


@dataclass
class _InFlight:
    statements: list[ParsedSql] = field(default_factory=list)
    #: By the id of each connection that it has used.
    origins: dict[int, Origin] = field(default_factory=dict)
    rows: Rows | None = None
    #: The outlines of its statements that may have changed a row.
    writes: set[str] = field(default_factory=set)
    problem: str = ""

    @property
    def may_have_written(self) -> bool:
        return bool(self.writes)

    @property
    def wrote(self) -> bool:
        return any(map(_CHANGES_ROWS.match, self.writes))


class Recorder(Watcher):
    def __init__(self) -> None:
        """It hooks the drivers at once, since a `conftest.py` may connect as it is imported."""
        self._drivers: list[Drivers] = []
        #: For a run in which no SQL was seen.
        self.why_no_sql = _NO_SQL
        for kind in KINDS:
            try:
                self._drivers.append(drivers_of(kind)())
            except NotInstalled as error:
                self.why_no_sql += f" {error}"
        for each in self._drivers:
            each.watcher = self
        self._environment = dict(os.environ)
        self._flights: list[_InFlight] = []
        self._numbers = itertools.count()
        self._test = ""
        #: By its likeness, the last request of this test that wrote.
        self._flow: dict[str, tuple[RecordedRequest, Made, Origin]] = {}
        self._common, self._notes = CommonWrites(), set[str]()
        self._keys: set[str] = set()
        self._sightings: set[Sighting] = set()
        self._told: set[Sighting] = set()
        #: By its file, why a schema could not be saved, or nothing if it was.
        self._schemas: dict[Path, str] = {}
        #: Whether any job needs a server that the tests use, and that a fixture may stop.
        self.uses_a_server = False
        self._last_rows: Rows | None = None
        #: Those that may still be waiting for a worker, or serving one.
        self.forks: list[ForkedTest] = []

    def start(self, folder: RunFolder) -> None:
        self._folder = folder
        hook_clients(self._recording)

    def begin_test(self, name: str) -> None:
        self._test, self._flow = name, {}

    def tell_sightings(self) -> None:
        """Between tests, when no mock is in force."""
        for each in self._sightings - self._told:
            self._folder.add_sighting(each)
        self._told |= self._sightings
        while self._notes:
            self._folder.add_note(self._notes.pop())

    def before(self, sent: Sent) -> Queries[None] | None:
        for flight in self._flights[:1]:
            flight.statements.append(parsed := parse_sql(sent.sql))
            if parsed.kind in ("read", "data") and id(sent.connection) not in flight.origins:
                flight.origins[id(sent.connection)] = sent.origin()
            if _may_write(parsed) and flight.rows is None and not flight.problem:
                flight.origins[id(sent.connection)] = sent.origin()
                return self._read_rows(flight, sent)
        return None

    def _read_rows(self, flight: _InFlight, sent: Sent) -> Queries[None]:
        """Just before its first write, and on its own connection, since only that one may see what
        the test has put into a transaction."""
        try:
            flight.rows = self._last_rows = (yield from sent.read_rows()).sharing(self._last_rows)
        except Exception as error:
            flight.problem = f"Its rows could not be read: {hide(summary(error))}."

    def after(self, changed_no_row: bool) -> None:
        for flight in self._flights[:1]:
            last = flight.statements[-1:] * (not changed_no_row)
            flight.writes.update(each.outline for each in last if _may_write(each))

    @contextmanager
    def _recording(self, request: Request) -> Iterator[None]:
        if _is_inside.get():
            yield
            return
        made, flight, token = Made(request, caches_now()), _InFlight(), _is_inside.set(True)
        self._flights.append(flight)
        for each in self._flights if len(self._flights) > 1 else ():
            each.problem = _OVERLAPS
        self.is_watching = True
        try:
            yield
        finally:
            _is_inside.reset(token)
            self._flights = [each for each in self._flights if each is not flight]
            self.is_watching = bool(self._flights)
            route = _route_of(request)
            try:
                problem = self._consider(route, made, flight)
            except Exception as error:
                # The test may have mocked anything, and must not fail for that.
                problem = f"It could not be recorded: {hide(summary(error))}."
            self._sightings.add(
                Sighting(route, request.status < 400, problem, bool(flight.statements))
            )

    def _consider(self, route: str, made: Made, flight: _InFlight) -> str:
        """Returns why it cannot be raced, if it should be."""
        request, origins = made.request, set(flight.origins.values())
        # An ORM may send the very same statement for a request's own write.
        is_safe = request.method in SAFE_METHODS
        common = {each for each in flight.writes if is_safe and each in self._common}
        self._common.add(request.method, route, flight.writes)
        self._notes.update(note_on(f"send `{each[:60]}`") for each in common)
        flight.writes -= common
        if flight.problem:
            is_a_read = is_safe and not flight.may_have_written
            return "" if is_a_read else flight.problem
        if request.status >= 500 or request.send_again is None:
            return f"It wrote, and the test got {request.status}." * flight.wrote
        if len(origins) != 1:
            return _TWO_DATABASES * flight.may_have_written
        [origin] = origins
        later = RecordedRequest(
            name=route,
            method=request.method,
            path=request.target,
            headers=request.headers,
            content=request.body,
            expect=request.status,
            origin=self._test,
            signature=signature_of(
                route, request.status, flight.statements, flight.may_have_written
            ),
            rows=flight.rows if flight.may_have_written else None,
            wrote=flight.wrote,
            number=next(self._numbers),
        )
        if later.rows is not None and (why := self._why_no_schema(origin, later.rows)):
            return why
        earlier = [each for each in self._flow.values() if each[2] == origin]
        pairs = [(later, later)] * (later.rows is not None) + [(it[0], later) for it in earlier]
        if new := {key: pair for pair in pairs if (key := self._claim(pair))}:
            self.uses_a_server |= "://" in origin.server
            every = {later.number: made} | {it.number: of for it, of, _ in earlier}
            self.forks.append(
                ForkedTest(self._folder.address, Job(new, origin), every, self._drivers)
            )
        if later.rows is not None:
            self._flow[later.likeness] = later, made, origin
        return ""

    def _claim(self, pair: RecordedPair) -> str | None:
        """Its key, if no like pair has been raced."""
        if (key := likeness_of_pair(pair)) is None:
            return None
        if pair[0] is not pair[1]:
            # A pair is raced as it comes, so one that has nothing to race for, as it is about two
            # accounts or needs the earlier's answer, must not take the place of a later one.
            is_related = not values_in(pair[0]).isdisjoint(values_in(pair[1]))
            key = f"{key} after {pair[0].likeness}{' on one value' * is_related}"
        if key in self._keys:
            return None
        self._keys.add(key)
        planned = RacedPair((pair[0].route, pair[1].route), pair[0] is pair[1], None)
        return key if self._folder.claim(key, planned) else None

    def _why_no_schema(self, origin: Origin, rows: Rows) -> str:
        """It is saved now, since the test may drop its tables before a worker is free. That is done
        by another process, where no mock of the test's is in force."""
        file = self._folder.schema_file(origin, rows.schema)
        if file not in self._schemas:
            problem = file.with_suffix(f".{os.getpid()}")
            if not file.exists():
                problem.write_bytes(pickle.dumps((origin, rows.schema)))
                command = [*PYTHON_MODULE, f"{__package__}.saved_schema", str(problem), str(file)]
                waitpid(posix_spawn(command[0], command, self._environment), 0)
            self._schemas[file] = "" if file.exists() else problem.read_text(errors="replace")
        return self._schemas[file]


def _may_write(parsed: ParsedSql) -> bool:
    return parsed.may_write and not parsed.shape.startswith("pragma")


def _route_of(request: Request) -> str:
    """A mounted application's pattern is only of the path's end."""
    guess = route_of(request.method, request.target)
    if request.pattern is None:
        return guess
    spans_segments = re.search(r"path[}:]", request.pattern) or "(" in request.pattern
    prefix = guess.split("/")[: -request.pattern.count("/")]
    if spans_segments or not prefix:
        return f"{request.method} {request.pattern}"
    return "/".join(prefix) + request.pattern
