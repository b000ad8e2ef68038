"""The functions on a stage, and one run of them from the database that the set-up left."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ...models.errors import UsageError
from ...models.scenario import actor_name
from ...targets.actor import Actor
from ...targets.database import Database
from ...targets.databases import Databases
from ...targets.postgres.spare_sessions import SpareSessions
from ...targets.snapshot import Change
from ...targets.sqlite.connect import watch_ungated_connections
from ...targets.stepping.scheduler import Entry, SteppedActor
from ...targets.stores.python import summary
from ..explore.schedule import Schedule, play
from ..explore.search import Turn
from .bypasses import STRANGER, SharedThreads, beyond_the_database, refuse_strays
from .outcome import Outcome, outcome_of
from .threads import Runner
from .verdicts import Inconclusive

if TYPE_CHECKING:
    from ...targets.postgres.scheduler import PostgresScheduler
    from ...targets.postgres.snapshot import PostgresSnapshot

#: The actor that runs the set-up, `reset` and the check, on one thread and with one URL.
_CREW = "setup"
#: A statement that makes no table or large object, and takes no lock that outlasts it.
_ROWS_ONLY = re.compile(
    r"(?!.*(advisory_lock|\blo_|lowrite|(?<!insert )\binto\b))"
    r"(insert|update|delete|select|with)\b.*"
)
_RUN: list[tuple[str, dict[str, Any]]] = [("run", {})]
#: Migrations take longer than any one operation.
_SETUP_TIMEOUTS = 12


@dataclass
class Entrants:
    setup: Callable[[str], Any] | None
    functions: list[Callable[[str], Any]]
    #: It takes the URL and the results. The flag says whether the user's check is given those.
    check: tuple[Callable[[str, list[Any]], Any], bool] | None
    reset: Callable[[], Any] | None


@dataclass
class Lap:
    """One schedule, played."""

    performance: Schedule
    log: list[Entry]
    results: list[Any]
    raised: list[bool]
    cycle: str
    #: For each function that never ended, what is known of it.
    stuck: dict[str, str]
    #: Those, and the others that were stopped with them.
    cut_off: set[str]
    #: What the check raised, or the false value that it returned, in a list.
    objection: list[Any] = field(default_factory=list)
    #: Functions whose statement timed out while we were holding another function.
    timed_out: set[str] = field(default_factory=set)
    changes: dict[str, Change] = field(default_factory=dict)
    #: With ids as they were drawn, and with each new id known only by which others it equals.
    literal: Outcome = field(default_factory=lambda: Outcome([], {}))
    outcome: Outcome = field(default_factory=lambda: Outcome([], {}))

    @property
    def schedule(self) -> list[int]:
        return [turn.actor for turn in self.performance.turns]


class Course:
    def __init__(
        self,
        entrants: Entrants,
        source: Databases,
        database: Database,
        timeout: float,
        stack: ExitStack,
    ) -> None:
        self.entrants = entrants
        self._database = database
        self.kind = self._database.kind
        self._runners: dict[str, Runner] = {}
        self._proxy_variables: list[str] = []
        stack.enter_context(_undirected(self._database.environment))
        stack.callback(self._stop_runners)
        self._snapshot = stack.enter_context(closing(source.snapshot(database)))
        self.scheduler = stack.enter_context(source.scheduler(database, self._start_actor, timeout))
        self._threads = SharedThreads(self.scheduler)
        if self.kind == "postgres":
            scheduler = cast("PostgresScheduler", self.scheduler)
            self._spares = stack.enter_context(closing(SpareSessions(scheduler.password)))
            scheduler.new_link = self._spares.link
        names = [actor_name(index) for index in range(len(entrants.functions))]
        *self._players, self._crew = self.scheduler.ensure_actors([*names, _CREW])
        self._set_up()

    @property
    def can_move_ids(self) -> bool:
        return self._snapshot.has_counters

    def refuse_bypasses(self) -> None:
        """At the end, since the server counts its sessions late."""
        self.scheduler.catch_up()
        refuse_strays(self.scheduler, _CREW)
        if self.kind == "postgres":
            sessions = cast("PostgresSnapshot", self._snapshot).sessions
            if cast("PostgresScheduler", self.scheduler).strangers(sessions):
                raise Inconclusive(STRANGER)

    def _stop_runners(self) -> None:
        for runner in self._runners.values():
            runner.stop()

    def _start_actor(self, name: str, database: Database, gated: bool) -> Actor:
        url, self._proxy_variables = database.url, list(database.environment)
        if gated:
            # The gate knows an actor by how it spells the folder, whichever thread it is on.
            file = Path(url.removeprefix("sqlite:///"))
            (file.parent / name).symlink_to(".")
            url = f"sqlite:///{file.parent / name / file.name}"
        self._runners[name] = Runner(name, url, gated)
        return self._runners[name].actor

    def _set_up(self) -> None:
        if (setup := self.entrants.setup) is not None:
            try:
                self._prepare("setup", partial(setup, self._runners[_CREW].url))
            except UsageError as error:
                other = "sqlite" if self.kind == "postgres" else "postgres"
                hint = f" It was given a {self.kind} URL; db={other!r} gives the other kind."
                raise UsageError(f"{error}{hint}") from None
            self._tidy()
        if self.kind == "postgres":
            # They began before any default that the set-up has given the database.
            self._spares.close()
        else:
            watch_ungated_connections()
        self._snapshot.take()

    def _prepare(self, what: str, job: Callable[[], Any]) -> None:
        runner, timeout = self._runners[_CREW], self.scheduler.timeout
        self.scheduler.timeout *= _SETUP_TIMEOUTS
        why, self.scheduler.timeout = self._run_alone(job), timeout
        if why:
            raise UsageError(f"{what} did not end. {why} If it is slow, raise timeout.")
        if runner.raised:
            raise UsageError(f"{what} raised {summary(runner.result)}.")

    def _run_alone(self, job: Callable[[], Any]) -> str:
        """Returns why it never ended, if it did not."""
        self._runners[_CREW].job = job
        with self._between_schedules(), _undirected(self._proxy_variables):
            self.scheduler.call_freely(self._crew, _RUN)
        return _why_stuck(self._crew).partition(" It had sent")[0]

    @contextmanager
    def _between_schedules(self) -> Iterator[None]:
        """Nothing races then, so any connection may be used."""
        self.scheduler.catch_up()
        self.scheduler.unseen.minds_strays = False
        yield
        self.scheduler.catch_up()
        self.scheduler.unseen.minds_strays = True

    def interleaved(self, prefix: Sequence[int], shift: int = 0) -> Lap:
        return self._lap(lambda: play(self.scheduler, prefix), shift)

    def serial(self, order: Sequence[int], shift: int = 0) -> Lap:
        """If a function waits for a later one, they are interleaved after all."""
        act = self._strictly if self.entrants.check is None else self._by_preference
        return self._lap(partial(act, order), shift, trusted=False)

    def _strictly(self, order: Sequence[int]) -> Schedule:
        """`play` would take a function that repeats itself for one that waits, and switch."""
        scheduler, turns = self.scheduler, []
        scheduler.patient = True
        for index in order:
            player, deadline = self._players[index], time.monotonic() + scheduler.timeout
            while not (player.done or player.away) and time.monotonic() < deadline:
                if scheduler.enabled(player):
                    scheduler.step(player)
                    turns.append(Turn(index, (index,), None))
                else:
                    scheduler.wait_out()
            if not player.done:
                break
        scheduler.patient = False
        rest = play(scheduler, ()).turns
        return Schedule([*turns, *rest], partial=bool(rest))

    def _by_preference(self, order: Sequence[int]) -> Schedule:
        self.scheduler.players = [self._players[index] for index in order]
        turns = play(self.scheduler, ()).turns
        return Schedule(
            [Turn(order[t.actor], tuple(order[n] for n in t.options), t.seen) for t in turns]
        )

    def _lap(self, act: Callable[[], Schedule], shift: int, trusted: bool = True) -> Lap:
        """Nothing is taken on trust in a serial order, which is where surprises show first."""
        self._restore(shift)
        runners = [self._runners[player.name] for player in self._players]
        for runner, function in zip(runners, self.entrants.functions, strict=True):
            runner.job, runner.result, runner.raised = partial(function, runner.url), None, False
        self.scheduler.players = self._players
        self.scheduler.reset([_RUN] * len(runners))
        self._threads.begin()
        with _undirected(self._proxy_variables):
            performance = act()
        lap = Lap(
            performance,
            self.scheduler.log,
            [runner.result for runner in runners],
            [runner.raised for runner in runners],
            self.scheduler.cycle,
            {player.name: why for player in self._players if (why := _why_stuck(player))},
            {player.name for player in self._players if not player.actor.alive},
            timed_out={player.name for player in self._players if player.timed_out},
        )
        self.scheduler.catch_up()
        refuse_strays(self.scheduler, _CREW)
        self._threads.refuse()
        if not lap.stuck:
            self._refuse_what_stays(lap)
            self.scheduler.players = self._players
            rows_only = trusted and not self._snapshot.surprises
            rows_only = rows_only and all(map(_touches_only_rows, lap.log))
            self._tidy(rows_only)
            # What a check runs is not logged.
            self._snapshot.rows_only = rows_only and self.entrants.check is None
            self._look(lap)
        return lap

    def _refuse_what_stays(self, lap: Lap) -> None:
        looked_after = self.entrants.reset is not None and self.entrants.check is not None
        what = beyond_the_database(lap.log, getattr(self.scheduler, "other_files", ()))
        if what and not looked_after:
            raise Inconclusive(
                f"race() cannot restore or compare {what}. Put it back in reset=, and judge it in "
                "a check."
            )

    def _restore(self, shift: int) -> None:
        if not self._snapshot.restore(shift):
            self._set_up()
            self._snapshot.restore(shift)
        if self.entrants.reset is not None:
            self._prepare("reset", self.entrants.reset)
        elif self._snapshot.left_over:
            raise Inconclusive(
                "The database could not be put back as the set-up had left it: "
                f"{self._snapshot.left_over}. Undo that in reset=."
            )

    def _look(self, lap: Lap) -> None:
        if self.entrants.check is None:
            lap.changes, moves = self._snapshot.changes(), self._snapshot.moves
            lap.literal = lap.outcome = outcome_of(lap.results, lap.changes, moves, {})
            if keys := self._snapshot.keys():
                lap.outcome = outcome_of(lap.results, lap.changes, moves, keys)
            return
        runner = self._runners[_CREW]
        if why := self._run_alone(partial(self.entrants.check[0], runner.url, list(lap.results))):
            raise Inconclusive(f"The check did not end. {why}")
        if runner.raised or (runner.result is not None and not runner.result):
            lap.objection = [runner.result]
        self._tidy()

    def _tidy(self, rows_only: bool = False) -> None:
        """End the transactions, and free the locks, of connections that were left open."""
        with self._between_schedules():
            for runner in self._runners.values():
                if runner.gate is not None:
                    runner.gate.roll_back()
            if self.kind == "postgres":
                scheduler = cast("PostgresScheduler", self.scheduler)
                scheduler.tidy(self._snapshot.caches_ids, unlock=not rows_only)


def _touches_only_rows(entry: Entry) -> bool:
    if entry.statement is None:
        return True
    if ";" in entry.statement.sql.rstrip("; \t\r\n"):
        return False
    shape, kind = entry.statement.reading.shape, entry.statement.reading.kind
    return kind in ("read", "begin", "end") or _ROWS_ONLY.fullmatch(shape) is not None


def _why_stuck(player: SteppedActor) -> str:
    errors = [reply.error for reply in player.replies if reply.error is not None]
    return next((error.message for error in errors if error.kind != "unknown"), "")


@contextmanager
def _undirected(variables: Iterable[str]) -> Iterator[None]:
    """Unset what the environment says about the user's own servers, such as that they need TLS."""
    unset = {name: os.environ.pop(name) for name in variables if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(unset)
