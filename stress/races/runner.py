"""Running a race's functions through one schedule, from the database that the set-up left."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...models.errors import UsageError
from ...models.user_code import summary
from ...targets.actor import Actor
from ...targets.database import Database
from ...targets.database_choice import KINDS
from ...targets.databases import Databases
from ...targets.stepping.scheduler import SteppedActor
from ..explore.runner import Runner
from ..explore.schedule import Schedule, play
from ..explore.search import Turn
from .outcome import outcome_of
from .result import RaceResult, check_failure_text
from .threads import ActorThread, SharedThreads
from .verdicts import Inconclusive

OWN_URL = "Each function must send all its SQL through the URL that it is given"
#: The actor that runs the set-up, `reset` and the check, on one thread and with one URL.
_SETUP = "setup"
_SCRIPT: list[tuple[str, dict[str, Any]]] = [("run", {})]
#: The set-up gets this many timeouts, since migrations take longer than any one operation.
_SETUP_TIMEOUTS = 12


@dataclass
class Race:
    """The arguments of `race()`, checked."""

    setup: Callable[[str], Any] | None
    #: By the names of their actors.
    functions: dict[str, Callable[[str], Any]]
    timeout: float
    reset: Callable[[], Any] | None = None
    preemptions: int = 0
    budget: float | None = None
    #: It takes the URL and the results, and passes on those that the user's check asks for.
    check: Callable[[str, list[Any]], Any] | None = None
    check_takes_results: bool = False


class RaceRunner(Runner[RaceResult]):
    """It records what each run leaves behind. The caller fills in the run's `failures`."""

    def __init__(self, race: Race, source: Databases, stack: ExitStack) -> None:
        self._race, self._source = race, source
        self._threads: dict[str, ActorThread] = {}
        self._proxy_variables: list[str] = []
        database = stack.enter_context(source.scratch())
        stack.enter_context(_without_variables(database.environment))
        self._thread_stops = stack.enter_context(ExitStack())
        self.snapshot = stack.enter_context(closing(source.snapshot(database)))
        self.scheduler = stack.enter_context(source.scheduler(database, self._start, race.timeout))
        self._shared_threads = SharedThreads(self.scheduler)
        self.scheduler.reuse_sessions()
        *self._actors, self._setup_actor = self.scheduler.ensure_actors([*race.functions, _SETUP])
        self.scheduler.actors = self._actors
        self._set_up()

    def run(self, act: Callable[[], Schedule], shift: int = 0, trusted: bool = True) -> RaceResult:
        """`shift` is for `Snapshot.restore`. If the statements' text is `trusted` and shows that
        only rows changed, the schema is not compared."""
        self._restore(shift)
        threads = {name: self._threads[name] for name in self._race.functions}
        for name, thread in threads.items():
            thread.assign(partial(self._race.functions[name], thread.url))
        self.scheduler.reset([_SCRIPT] * len(threads))
        self._shared_threads.begin()
        with _without_variables(self._proxy_variables):
            schedule = act()
        hangs = {actor.name: why for actor in self._actors if (why := _why_stuck(actor))}
        run = RaceResult(
            schedule=schedule,
            log=self.scheduler.log,
            cycle=self.scheduler.cycle,
            stuck=bool(hangs),
            functions=self._race.functions,
            results={name: thread.result for name, thread in threads.items()},
            errors={name: thread.result for name, thread in threads.items() if thread.raised},
            hangs=hangs,
            cut_off={actor.name for actor in self._actors if not actor.alive},
            timed_out={actor.name for actor in self._actors if actor.timed_out},
        )
        self.refuse_stray_sql()
        self._shared_threads.refuse()
        if not run.stuck:
            self._refuse_lasting_changes(run)
            rows_only = trusted and all(map(self.snapshot.touches_only_rows, run.statements()))
            self._reset_sessions(rows_only)
            # A check's statements are not logged, so they might change anything.
            self.snapshot.rows_only = rows_only and self._race.check is None
            self._record_outcome(run)
        return run

    def run_serially(self, order: Sequence[int], shift: int) -> RaceResult:
        """If a function waits for a later one, they are interleaved after all.

        These runs come first and are not trusted, to reveal any hidden change of the schema.
        """
        if self._race.check is None:
            return self.run(partial(self._play_in_order, order), shift, trusted=False)
        return self.run(partial(play, self.scheduler, (), priority=order), shift, trusted=False)

    def _play_in_order(self, order: Sequence[int]) -> Schedule:
        """Unlike `play`, this leaves a function that repeats itself or is silent only at the
        timeout. The schedule is then marked as partial, for it is no serial order."""
        scheduler, turns = self.scheduler, []
        scheduler.waits_longest = True
        for index in order:
            actor, deadline = self._actors[index], time.monotonic() + scheduler.timeout
            while not (actor.done or actor.waits_in_client) and time.monotonic() < deadline:
                if scheduler.enabled(actor):
                    scheduler.step(actor)
                    turns.append(Turn(index, (index,), None))
                else:
                    scheduler.wait_out()
            if not actor.done:
                break
        scheduler.waits_longest = False
        rest = play(scheduler, ()).turns
        return Schedule([*turns, *rest], partial=bool(rest))

    def refuse_stray_sql(self) -> None:
        self.scheduler.catch_up()
        if (stray := self.scheduler.unseen.first_stray) is None:
            return
        owner, sql, how = stray
        where = f"on a connection of function {owner}, while that function was not running"
        if owner == _SETUP:
            where = (
                "through the URL that the set-up got, or a connection that the set-up had opened"
            )
        raise Inconclusive(
            f"SQL went round the scheduler: `{sql}` was sent {how or where}. {OWN_URL}, and wait "
            "for the answer before it returns."
        )

    def _refuse_lasting_changes(self, run: RaceResult) -> None:
        if self._race.reset is not None and self._race.check is not None:
            return
        lasting = [f"the second database {name}" for name in self.scheduler.unseen.other_databases]
        writes = [each for each in run.statements() if each.parsed.kind in ("other", "data")]
        lasting += [f"what `{it}` changes" for it in map(self.snapshot.cannot_undo, writes) if it]
        if lasting:
            raise Inconclusive(
                f"race() cannot restore or compare {lasting[0]}. Put it back in reset=, and judge "
                "it in a check."
            )

    def _record_outcome(self, run: RaceResult) -> None:
        if self._race.check is None:
            run.changes, moves = self.snapshot.changes(), self.snapshot.moves
            tree = partial(
                outcome_of, run.results, run.changes, moves, self._source.error_attributes
            )
            run.literal = tree({})
            run.outcome = tree(keys) if (keys := self.snapshot.keys()) else run.literal
            return
        thread = self._threads[_SETUP]
        if why := self._run_alone(partial(self._race.check, thread.url, [*run.results.values()])):
            raise Inconclusive(f"The check did not end. {why}")
        if thread.raised or (thread.result is not None and not thread.result):
            run.check_failure = check_failure_text(thread.result)
        self._reset_sessions()

    def _start(self, name: str, database: Database, stepped: bool) -> Actor:
        self._proxy_variables = list(database.environment)
        thread = self._threads[name] = ActorThread(name, database)
        self._thread_stops.callback(thread.stop)
        return thread.actor

    def _set_up(self) -> None:
        if (setup := self._race.setup) is not None:
            others = " or ".join(f"db={kind!r}" for kind in KINDS if kind != self._source.kind)
            hint = f" It was given a {self._source.kind} URL; for another kind, pass {others}."
            self._prepare("setup", partial(setup, self._threads[_SETUP].url), hint)
            self._reset_sessions()
        # The set-up may have changed the database's defaults, which only new sessions see.
        self.scheduler.reuse_sessions()
        for thread in self._threads.values():
            thread.holder.watch_open_connections()
        self.snapshot.take()

    def _restore(self, shift: int) -> None:
        if not self.snapshot.restore(shift):
            self._set_up()
            self.snapshot.restore(shift)
        if self._race.reset is not None:
            self._prepare("reset", self._race.reset)
        elif self.snapshot.left_over:
            raise Inconclusive(
                "The database could not be put back as the set-up had left it: "
                f"{self.snapshot.left_over}. Undo that in reset=."
            )

    def _prepare(self, what: str, job: Callable[[], Any], hint: str = "") -> None:
        if why := self._run_alone(job, _SETUP_TIMEOUTS):
            raise UsageError(f"{what} did not end. {why} If it is slow, raise timeout.{hint}")
        if self._threads[_SETUP].raised:
            raise UsageError(f"{what} raised {summary(self._threads[_SETUP].result)}.{hint}")

    def _run_alone(self, job: Callable[[], Any], timeouts: int = 1) -> str:
        """Returns why the job never ended, if it did not."""
        self._threads[_SETUP].assign(job)
        self.scheduler.timeout = self._race.timeout * timeouts
        with self._between_schedules(), _without_variables(self._proxy_variables):
            self.scheduler.call_freely(self._setup_actor, _SCRIPT)
        self.scheduler.timeout = self._race.timeout
        # Its statements are not logged, so the sentence about the last one would be wrong.
        return _why_stuck(self._setup_actor).partition(" It had sent")[0]

    def _reset_sessions(self, rows_only: bool = False) -> None:
        """End the transactions, and free the locks, of connections that were left open."""
        with self._between_schedules():
            for thread in self._threads.values():
                thread.holder.roll_back()
            self.scheduler.reset_sessions(self.snapshot.caches_ids, unlock=not rows_only)

    @contextmanager
    def _between_schedules(self) -> Iterator[None]:
        """Nothing races then, so any connection may be used."""
        self.scheduler.catch_up()
        self.scheduler.unseen.racing = False
        yield
        self.scheduler.catch_up()
        self.scheduler.unseen.racing = True


def _why_stuck(actor: SteppedActor) -> str:
    errors = [reply.error for reply in actor.replies if reply.error is not None]
    return next((error.message for error in errors if error.kind != "unknown"), "")


@contextmanager
def _without_variables(variables: Iterable[str]) -> Iterator[None]:
    """Unset what the environment says about the user's own servers, such as that they need TLS."""
    unset = {name: os.environ.pop(name) for name in variables if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(unset)
