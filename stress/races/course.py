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
from ...targets.databases import Database
from ...targets.python_store import summary
from ..explore.explorer import open_stage
from ..explore.play import Performance, play
from ..explore.search import Turn
from ..explore.stage import Entry, Player
from .outcome import Outcome, outcome_of
from .servers import scratch_database
from .snapshot import Change, Move, Snapshot
from .spare_sessions import SpareSessions
from .threads import Runner
from .verdicts import Inconclusive

if TYPE_CHECKING:
    from ..explore.postgres_stage import PostgresStage

_CREW = "check"
#: A statement that makes no table or large object, and takes no lock that outlasts it.
_ROWS_ONLY = re.compile(
    r"(?!.*(advisory_lock|\blo_|(?<!insert )\binto\b))(insert|update|delete|select|with)\b.*"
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

    performance: Performance
    log: list[Entry]
    results: list[Any]
    raised: list[bool]
    moves: list[Move]
    cycle: str
    #: For each function that never ended, what is known of it.
    stuck: dict[str, str]
    #: Those, and the others that were stopped with them.
    cut_off: set[str]
    #: What the check raised, or the false value that it returned, in a list.
    objection: list[Any] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)
    outcome: Outcome = field(default_factory=lambda: Outcome([], {}))

    @property
    def schedule(self) -> list[int]:
        return [turn.actor for turn in self.performance.turns]


class Course:
    def __init__(self, entrants: Entrants, db: str, timeout: float, stack: ExitStack) -> None:
        self.entrants = entrants
        self._database = stack.enter_context(scratch_database(db))
        self.kind = self._database.kind
        self._runners: dict[str, Runner] = {}
        self._proxy_variables: list[str] = []
        stack.enter_context(_undirected(self._database.environment))
        stack.callback(self._stop_runners)
        self.stage = stack.enter_context(open_stage(self._database, self._hire, timeout))
        if self.kind == "postgres":
            stage = cast("PostgresStage", self.stage)
            stage.new_link = stack.enter_context(closing(SpareSessions(stage.password))).link
        names = [actor_name(index) for index in range(len(entrants.functions))]
        *self._players, self._crew = self.stage.cast([*names, _CREW])
        self._snapshot = stack.enter_context(closing(_snapshot_of(self._database)))
        self._set_up()

    def _stop_runners(self) -> None:
        for runner in self._runners.values():
            runner.stop()

    def _hire(self, name: str, database: Database, gated: bool) -> Actor:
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
                self._prepare("setup", partial(setup, self._database.url))
            except UsageError as error:
                other = "sqlite" if self.kind == "postgres" else "postgres"
                hint = f" It was given a {self.kind} URL; db={other!r} gives the other kind."
                raise UsageError(f"{error}{hint}") from None
            self._tidy()
        self._snapshot.take()

    def _prepare(self, what: str, job: Callable[[], Any]) -> None:
        runner, seconds = self._runners[_CREW], self.stage.timeout * _SETUP_TIMEOUTS
        runner.job = job
        if (error := next(runner.actor.calls([("run", {})], seconds)).error) is not None:
            raise UsageError(f"{what} did not end. {error.message} If it is slow, raise timeout.")
        if runner.raised:
            raise UsageError(f"{what} raised {summary(runner.result)}.")

    def interleaved(self, prefix: Sequence[int], shift: int) -> Lap:
        return self._lap(lambda: play(self.stage, prefix), shift)

    def serial(self, order: Sequence[int], shift: int) -> Lap:
        """With a check the functions may wait for each other, so the order is only a wish."""
        act = self._strictly if self.entrants.check is None else self._by_preference
        return self._lap(partial(act, order), shift, watched=True)

    def _strictly(self, order: Sequence[int]) -> Performance:
        stage, turns = self.stage, []
        for index in order:
            player, deadline = self._players[index], time.monotonic() + stage.timeout
            stage.players = [player]
            while not player.done:
                if time.monotonic() > deadline:
                    stage.give_up(f"It repeated its statements for {stage.timeout:g} s")
                elif stage.enabled(player):
                    stage.step(player)
                    turns.append(Turn(index, (index,), None))
                else:
                    stage.wait_out()
            if not player.actor.alive:
                break
        return Performance(turns)

    def _by_preference(self, order: Sequence[int]) -> Performance:
        self.stage.players = [self._players[index] for index in order]
        turns = play(self.stage, ()).turns
        return Performance(
            [Turn(order[t.actor], tuple(order[n] for n in t.options), t.seen) for t in turns]
        )

    def _lap(self, act: Callable[[], Performance], shift: int, watched: bool = False) -> Lap:
        self._restore(shift)
        runners = [self._runners[player.name] for player in self._players]
        for runner, function in zip(runners, self.entrants.functions, strict=True):
            runner.job, runner.result, runner.raised = partial(function, runner.url), None, False
        self.stage.players = self._players
        self.stage.reset([_RUN] * len(runners))
        before = self._snapshot.bystanders() if watched else None
        with _undirected(self._proxy_variables):
            performance = act()
        lap = Lap(
            performance,
            self.stage.log,
            [runner.result for runner in runners],
            [runner.raised for runner in runners],
            self._snapshot.moves,
            self.stage.cycle,
            {player.name: why for player in self._players if (why := _why_stuck(player))},
            {player.name for player in self._players if not player.actor.alive},
        )
        if before is not None and self._snapshot.bystanders() not in (before, [(None,)]):
            raise Inconclusive(
                "A function used a connection that the set-up had opened, and its statements "
                "cannot be held there. Each function must connect with the URL that it is given."
            )
        if not lap.stuck:
            self.stage.players = self._players
            # Nothing is taken on trust in a serial order, which is where surprises show first.
            trusted = not watched and not self._snapshot.surprises
            rows_only = trusted and all(map(_touches_only_rows, lap.log))
            self._tidy(rows_only)
            # What a check runs is not logged.
            self._snapshot.rows_only = rows_only and self.entrants.check is None
            self._look(lap)
        return lap

    def _restore(self, shift: int) -> None:
        if not self._snapshot.restore(shift):
            self._set_up()
            self._snapshot.restore(shift)
        if self.entrants.reset is not None:
            self._prepare("reset", self.entrants.reset)

    def _look(self, lap: Lap) -> None:
        if self.entrants.check is None:
            lap.changes = self._snapshot.changes()
            lap.outcome = outcome_of(lap.results, lap.changes, lap.moves, self._snapshot.keys())
            return
        stage, crew, runner = self.stage, self._crew, self._runners[_CREW]
        runner.job = partial(self.entrants.check[0], runner.url, list(lap.results))
        stage.players = [crew]
        stage.reset([_RUN])
        with _undirected(self._proxy_variables):
            stage.begin(crew, stepping=False)
            stage.settle()
            while not crew.done:
                stage.wait_out()
        if why := _why_stuck(crew):
            raise Inconclusive(f"The check did not end. {why.partition(' It had sent')[0]}")
        if runner.raised or (runner.result is not None and not runner.result):
            lap.objection = [runner.result]
        self._tidy()

    def _tidy(self, rows_only: bool = False) -> None:
        """End the transactions, and free the locks, of connections that were left open."""
        for runner in self._runners.values():
            if runner.gate is not None:
                runner.gate.roll_back()
        if self.kind == "postgres":
            cast("PostgresStage", self.stage).tidy(self._snapshot.caches_ids, unlock=not rows_only)


def _touches_only_rows(entry: Entry) -> bool:
    if entry.statement is None:
        return True
    if ";" in entry.statement.sql.rstrip("; \t\r\n"):
        return False
    shape, kind = entry.statement.reading.shape, entry.statement.reading.kind
    return kind in ("read", "begin", "end") or _ROWS_ONLY.fullmatch(shape) is not None


def _why_stuck(player: Player) -> str:
    errors = [reply.error for reply in player.replies if reply.error is not None]
    return next((error.message for error in errors if error.kind != "unknown"), "")


def _snapshot_of(database: Database) -> Snapshot:
    if database.kind == "sqlite":
        from .sqlite_snapshot import SqliteSnapshot

        return SqliteSnapshot(database.url)
    from .postgres_snapshot import PostgresSnapshot

    return PostgresSnapshot(database)


@contextmanager
def _undirected(variables: Iterable[str]) -> Iterator[None]:
    """Unset what the environment says about the user's own servers, such as that they need TLS."""
    unset = {name: os.environ.pop(name) for name in variables if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(unset)
