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
from ...models.scenario import actor_name
from ...models.user_code import summary
from ...targets.actor import Actor
from ...targets.database import Database
from ...targets.database_choice import KINDS
from ...targets.databases import Databases
from ...targets.stepping.scheduler import SteppedActor
from ..explore.runner import Runner
from ..explore.schedule import Schedule, play
from ..explore.search import Turn
from .bypasses import OUTSIDE_CONNECTION, SharedThreads, refuse_strays
from .outcome import outcome_of
from .result import RaceResult, check_failure_text
from .threads import ActorThread
from .verdicts import Inconclusive

#: The actor that runs the set-up, `reset` and the check, on one thread and with one URL.
_SETUP = "setup"
_RUN: list[tuple[str, dict[str, Any]]] = [("run", {})]
#: Migrations take longer than any one operation.
_SETUP_TIMEOUTS = 12


@dataclass
class Race:
    """The user's callables."""

    setup: Callable[[str], Any] | None
    functions: list[Callable[[str], Any]]
    #: It takes the URL and the results. The flag says whether the user's check is given those.
    check: tuple[Callable[[str, list[Any]], Any], bool] | None
    reset: Callable[[], Any] | None


class RaceRunner(Runner[RaceResult]):
    """It records what each run leaves behind. The caller fills in the run's `failures`."""

    def __init__(self, race: Race, source: Databases, timeout: float, stack: ExitStack) -> None:
        self.race, self.source = race, source
        database = stack.enter_context(source.scratch())
        self._actor_threads: dict[str, ActorThread] = {}
        self._proxy_variables: list[str] = []
        stack.enter_context(_without_variables(database.environment))
        stack.callback(self._stop_threads)
        self._snapshot = stack.enter_context(closing(source.snapshot(database)))
        self.scheduler = stack.enter_context(source.scheduler(database, self._start_actor, timeout))
        self._shared_threads = SharedThreads(self.scheduler)
        self.scheduler.reuse_sessions()
        names = [actor_name(index) for index in range(len(race.functions))]
        *self._actors, self._setup_actor = self.scheduler.ensure_actors([*names, _SETUP])
        self._set_up()

    @property
    def can_move_ids(self) -> bool:
        return self._snapshot.has_counters

    def refuse_bypasses(self) -> None:
        """At the end, since the server counts its sessions late."""
        self.scheduler.catch_up()
        refuse_strays(self.scheduler, _SETUP)
        if self.scheduler.saw_outside_connections(self._snapshot.sessions):
            raise Inconclusive(OUTSIDE_CONNECTION)

    def _stop_threads(self) -> None:
        for thread in self._actor_threads.values():
            thread.stop()

    def _start_actor(self, name: str, database: Database, stepped: bool) -> Actor:
        self._proxy_variables = list(database.environment)
        self._actor_threads[name] = ActorThread(name, database)
        return self._actor_threads[name].actor

    def _set_up(self) -> None:
        if (setup := self.race.setup) is not None:
            try:
                self._prepare("setup", partial(setup, self._actor_threads[_SETUP].url))
            except UsageError as error:
                others = " or ".join(f"db={kind!r}" for kind in KINDS if kind != self.source.kind)
                hint = f" It was given a {self.source.kind} URL; for another kind, pass {others}."
                raise UsageError(f"{error}{hint}") from None
            self._reset_sessions()
        # The set-up may have changed the database's defaults, which only new sessions see.
        self.scheduler.reuse_sessions()
        for thread in self._actor_threads.values():
            thread.holder.watch_open_connections()
        self._snapshot.take()

    def _prepare(self, what: str, job: Callable[[], Any]) -> None:
        thread, timeout = self._actor_threads[_SETUP], self.scheduler.timeout
        self.scheduler.timeout *= _SETUP_TIMEOUTS
        why, self.scheduler.timeout = self._run_alone(job), timeout
        if why:
            raise UsageError(f"{what} did not end. {why} If it is slow, raise timeout.")
        if thread.raised:
            raise UsageError(f"{what} raised {summary(thread.result)}.")

    def _run_alone(self, job: Callable[[], Any]) -> str:
        """Returns why it never ended, if it did not."""
        self._actor_threads[_SETUP].job = job
        with self._between_schedules(), _without_variables(self._proxy_variables):
            self.scheduler.call_freely(self._setup_actor, _RUN)
        return _why_stuck(self._setup_actor).partition(" It had sent")[0]

    @contextmanager
    def _between_schedules(self) -> Iterator[None]:
        """Nothing races then, so any connection may be used."""
        self.scheduler.catch_up()
        self.scheduler.unseen.racing = False
        yield
        self.scheduler.catch_up()
        self.scheduler.unseen.racing = True

    def play_with_moved_ids(self, prefix: Sequence[int]) -> RaceResult:
        return self.run(lambda: play(self.scheduler, prefix), shift=1)

    def serial(self, order: Sequence[int], shift: int = 0) -> RaceResult:
        """If a function waits for a later one, they are interleaved after all."""
        act = self._strictly if self.race.check is None else self._by_preference
        return self.run(partial(act, order), shift, trusted=False)

    def _strictly(self, order: Sequence[int]) -> Schedule:
        """`play` would take a function that repeats itself for one that waits, and switch."""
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

    def _by_preference(self, order: Sequence[int]) -> Schedule:
        self.scheduler.actors = [self._actors[index] for index in order]
        turns = play(self.scheduler, ()).turns
        return Schedule(
            [Turn(order[t.actor], tuple(order[n] for n in t.options), t.seen) for t in turns]
        )

    def run(self, act: Callable[[], Schedule], shift: int = 0, trusted: bool = True) -> RaceResult:
        """`shift` is for `Snapshot.restore`. Unless the statements' text is `trusted`, the schema
        is compared too. Serial orders come first and are never trusted, so they reveal a statement
        that does more than it says."""
        self._restore(shift)
        threads = [self._actor_threads[actor.name] for actor in self._actors]
        for thread, function in zip(threads, self.race.functions, strict=True):
            thread.job, thread.result, thread.raised = partial(function, thread.url), None, False
        self.scheduler.actors = self._actors
        self.scheduler.reset([_RUN] * len(threads))
        self._shared_threads.begin()
        with _without_variables(self._proxy_variables):
            schedule = act()
        hangs = {actor.name: why for actor in self._actors if (why := _why_stuck(actor))}
        run = RaceResult(
            schedule=schedule,
            log=self.scheduler.log,
            cycle=self.scheduler.cycle,
            stuck=bool(hangs),
            functions=self.race.functions,
            results=[thread.result for thread in threads],
            raised=[thread.raised for thread in threads],
            hangs=hangs,
            cut_off={actor.name for actor in self._actors if not actor.alive},
            timed_out={actor.name for actor in self._actors if actor.timed_out},
        )
        self.scheduler.catch_up()
        refuse_strays(self.scheduler, _SETUP)
        self._shared_threads.refuse()
        if not run.stuck:
            self._refuse_lasting_changes(run)
            self.scheduler.actors = self._actors
            rows_only = trusted and all(map(self._snapshot.touches_only_rows, run.statements()))
            self._reset_sessions(rows_only)
            # What a check runs is not logged.
            self._snapshot.rows_only = rows_only and self.race.check is None
            self._record_outcome(run)
        return run

    def _refuse_lasting_changes(self, run: RaceResult) -> None:
        if self.race.reset is not None and self.race.check is not None:
            return
        lasting = [f"the second database {name}" for name in self.scheduler.unseen.other_databases]
        writes = [each for each in run.statements() if each.parsed.kind in ("other", "data")]
        lasting += [f"what `{it}` changes" for it in map(self._snapshot.cannot_undo, writes) if it]
        for what in lasting:
            raise Inconclusive(
                f"race() cannot restore or compare {what}. Put it back in reset=, and judge it in "
                "a check."
            )

    def _restore(self, shift: int) -> None:
        if not self._snapshot.restore(shift):
            self._set_up()
            self._snapshot.restore(shift)
        if self.race.reset is not None:
            self._prepare("reset", self.race.reset)
        elif self._snapshot.left_over:
            raise Inconclusive(
                "The database could not be put back as the set-up had left it: "
                f"{self._snapshot.left_over}. Undo that in reset=."
            )

    def _record_outcome(self, run: RaceResult) -> None:
        if self.race.check is None:
            run.changes, moves = self._snapshot.changes(), self._snapshot.moves
            attributes = self.source.error_attributes
            tree = partial(outcome_of, run.results, run.changes, moves, attributes)
            run.literal = tree({})
            run.outcome = tree(keys) if (keys := self._snapshot.keys()) else run.literal
            return
        thread = self._actor_threads[_SETUP]
        if why := self._run_alone(partial(self.race.check[0], thread.url, list(run.results))):
            raise Inconclusive(f"The check did not end. {why}")
        if thread.raised or (thread.result is not None and not thread.result):
            run.check_failure = check_failure_text(thread.result)
        self._reset_sessions()

    def _reset_sessions(self, rows_only: bool = False) -> None:
        """End the transactions, and free the locks, of connections that were left open."""
        with self._between_schedules():
            for thread in self._actor_threads.values():
                thread.holder.roll_back()
            self.scheduler.reset_sessions(self._snapshot.caches_ids, unlock=not rows_only)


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
