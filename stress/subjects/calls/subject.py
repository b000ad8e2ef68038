"""Calls as a subject: each trial makes them on the rows that the set-up left.

A call is a Python function, a request or a command. A subclass of `CallsSubject` makes the calls.
"""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from ....models.result import Fault, FaultKind
from ....targets.actor import Actor
from ....targets.database_source import DatabaseSource
from ....targets.scratch_database import Database
from ....targets.snapshot import Change
from ....targets.stepping.scheduler import Scheduler
from ....targets.stepping.stepped_actor import SteppedActor
from ...oracles.serial.outcome import outcome_of
from ...oracles.serial.times import Window
from ...search.faults import Injectable, step_to_fault, strike
from ...search.schedule import Schedule, play
from ...search.serial import leave_out_all_but, play_in_order
from ...search.subject import Act, tracing
from .background import Background
from .ignored import without
from .settings import RaceSettings
from .threads import ActorThread
from .trial import CallsTrial
from .verdicts import Inconclusive

#: The actor that does whatever races with nothing, such as the set-up.
SETUP = "setup"
#: A set-up gets this many timeouts, since migrations take longer than any one call.
SETUP_TIMEOUTS = 12
#: Random schedules to play, of calls that have reason not to repeat themselves.
SAMPLES = 200
#: A pool finds its broken connections one at a time, so it gets this many trials to recover.
_RECOVERY_TRIALS = 6
#: The name under which notifications are compared, as if they were a table's new rows.
_NOTIFICATIONS = "(notifications)"


class StartAgain(Exception):
    """The calls are now stepped, or the rows restored, in another way. No trial so far counts."""


class CallsSubject(Injectable[CallsTrial]):
    """A subclass gives the scheduler an actor for each label, and then calls `_set_up`."""

    faults: Sequence[FaultKind] = ("cut", "lose-reply")
    #: Whether the calls' statements can be held. If not, the calls only run freely.
    steps = True
    #: Whether the calls can be made again after one of them has never ended.
    outlives_a_hang = False
    #: How many random schedules to play if the calls do not repeat themselves.
    samples = 0
    #: Whether the calls may affect each other in a way that no footprint shows. See `Exploration`.
    shares_memory = True
    #: How many of the first calls are interchangeable.
    alike = 0
    #: Past the bound, the search goes on to the end if that takes no more schedules than this.
    finish_within = 300
    _setup_actor: SteppedActor

    def __init__(
        self,
        settings: RaceSettings,
        source: DatabaseSource,
        database: Database,
        stack: ExitStack,
        shares_connections: bool = False,
    ) -> None:
        self.settings, self.source = settings, source
        self.background = Background(self, settings.timeout)
        #: The last trial, if a call never ended in it.
        self.stuck_trial: CallsTrial | None = None
        #: A serial trial of all the calls, which shows how they go when nothing is wrong.
        self.usual: CallsTrial | None = None
        #: Whether trials that cannot be played again have their ids moved from the start.
        self.moves_ids = False
        #: Whether a fault may have left a broken connection in a pool.
        self._may_be_broken = False
        #: About how many steps a call takes by itself.
        self._steps_of_a_call = 1.0
        self._restarts = 0
        self._threads: dict[str, ActorThread] = {}
        self._thread_stops = stack.enter_context(ExitStack())
        self.snapshot = source.snapshot(database)
        stack.callback(lambda: self.snapshot.close())
        scheduler = source.scheduler(
            database, self._start_actor, settings.timeout, shares_connections
        )
        self.scheduler: Scheduler = stack.enter_context(scheduler)
        self.scheduler.hear_notifications()

    @abstractmethod
    def _set_up(self) -> None:
        """Fill the empty database, and take the snapshot."""

    @abstractmethod
    def _make_calls(self, act: Act) -> Schedule:
        """Give each actor its script with `Scheduler.reset`, and then `act`."""

    @abstractmethod
    def _check(self, trial: CallsTrial) -> str | None:
        """Why the user's check fails, if it does."""

    def refuse_unstepped_sql(self) -> None:
        """Raise Inconclusive if a call's SQL has gone round the scheduler, or StartAgain if that
        SQL can be stepped from now on. For calls that always share connections there is nothing
        to do: a statement outside any call is background."""

    @contextmanager
    def may_start_again(self) -> Iterator[None]:
        """Suppress StartAgain, and let each search that has paused know of it."""
        try:
            yield
        except StartAgain:
            self._restarts += 1

    @property
    def version(self) -> tuple[int, int]:
        """While this stays the same, a trial can be compared with earlier ones."""
        return self._restarts, len(self.scheduler.unseen.background)

    def needs_bursts(self, missed: int) -> bool:
        """Whether the program has decided who goes first, or chance has, in `missed` choices."""
        return bool(missed or self.scheduler.unseen.unstepped_orders)

    def allow_for_timing(self) -> None:
        """The calls did not repeat themselves. Raise StartAgain if there is a way to go on."""

    def why_inconclusive(self) -> str | None:
        """Why it proves nothing that no schedule failed, if so."""
        return None

    def await_late_sql(self) -> None:
        """Before a pass: raise StartAgain if the calls turn out to send SQL after they return."""

    def _take_new_snapshot(self) -> None:
        """Of other rows than the set-up's, from which every trial starts from now on."""
        old, self.snapshot = self.snapshot, self.source.snapshot(self.scheduler.database)
        old.close()
        self.snapshot.sessions = [*old.sessions, *self.snapshot.sessions]
        self.snapshot.take()

    def _reset(self) -> None:
        """Run the user's own reset, after the database has been restored."""

    def _sent_outside(self) -> dict[str, Change]:
        """What stand-ins were sent in the last trial, as if it were new rows."""
        return {}

    def _reset_sessions(self, rows_only: bool = False) -> None:
        """End the transactions, and free the locks, of connections that were left open."""
        self.scheduler.reset_sessions(self.snapshot.caches_ids, unlock=not rows_only)

    def _strike(self, actor: SteppedActor, kind: FaultKind) -> None:
        """Inject a fault at the actor's held statement. Its call goes on, with any retry it has."""
        strike(self.scheduler, actor, kind)

    def _new_thread(self, name: str, database: Database) -> ActorThread:
        return ActorThread(name, database)

    def _start_actor(self, name: str, database: Database, stepped: bool) -> Actor:
        thread = self._threads[name] = self._new_thread(name, database)
        self._thread_stops.callback(thread.stop)
        return thread.actor

    def _run_alone(self, job: Callable[[], Any], timeouts: float = 1) -> str:
        """Run the job on the thread of `SETUP`. Returns why it never ended, if it did not."""
        self._threads[SETUP].assign(job)
        self.scheduler.timeout = self.settings.timeout * timeouts
        self.scheduler.call_freely(self._setup_actor, [("run", {})])
        self.scheduler.timeout = self.settings.timeout
        return _why_stuck(self._setup_actor)

    def _results(self) -> tuple[dict[str, Any], dict[str, BaseException]]:
        """What each call returned or raised, and apart from that, the errors of those that failed.

        Under a fault, a call that has an error may have done nothing.
        """
        results = {actor: self._threads[actor].result for actor in self.settings.labels}
        return results, {actor: results[actor] for actor in results if self._threads[actor].raised}

    def run(
        self, act: Act, shift: int = 0, trusted: bool = True, logged: bool = True
    ) -> CallsTrial:
        """`shift` is for `Snapshot.restore`. If the statements are `logged`, and their footprints
        are `trusted` and show that only rows changed, the schema is not compared."""
        self._recover_from_fault()
        if self.background.sort_out():
            raise StartAgain
        began = time.time()
        schedule, actors = self._restore_and_call(act, shift), self.scheduler.actors
        window = began, time.time()
        hangs = {actor.name: why for actor in actors if (why := _why_stuck(actor))}
        results, errors = self._results()
        callers = sorted(
            (each for each in actors if each.replies), key=lambda a: a.replies[0].start
        )
        trial = CallsTrial(
            schedule=schedule,
            log=self.scheduler.log,
            cycle=self.scheduler.cycle,
            stuck=bool(hangs),
            labels=self.settings.labels,
            callers=[actor.name for actor in callers],
            results=results,
            errors=errors,
            hangs=hangs,
            cut_off={actor.name for actor in actors if not actor.alive},
            timed_out={actor.name for actor in actors if actor.timed_out},
            has_moved_ids=bool(shift),
        )
        self.stuck_trial = trial if trial.stuck else None
        self.refuse_unstepped_sql()
        if not trial.stuck:
            self._refuse_lasting_changes(trial)
            self._record_outcome(trial, window, trusted, logged and self.steps)
        return trial

    def _restore_and_call(self, act: Act, shift: int) -> Schedule:
        if self.stuck_trial is not None and not self.outlives_a_hang:
            raise Inconclusive("A call never ended, and cannot be made again.")
        self._restore(shift)
        self.scheduler.notifications()
        for actor in self.scheduler.actors:
            actor.late_sql_seconds = self.background.delays.get(self.settings.labels[actor.name], 0)
        return self._make_calls(act)

    def run_freely(self, act: Act) -> CallsTrial:
        return self.run(act, int(self.moves_ids), logged=False)

    def run_serially(self, order: Sequence[int], shift: int = 0, seconds: float = 0) -> CallsTrial:
        """An actor that is not in `order` makes no call. If a call waits for a later one, they are
        interleaved after all. Each call is slowed down by about so many `seconds`.

        These trials come first and are not trusted, to reveal any hidden change of the schema.
        """

        def act(scheduler: Scheduler) -> Schedule:
            if self.settings.has_check:
                leave_out_all_but(scheduler, order)
                return play(scheduler, (), priority=order)
            return play_in_order(scheduler, order, pause=seconds / self._steps_of_a_call)

        trial = self.run(act, shift, trusted=False)
        if order:
            self._steps_of_a_call = max(len(trial.order) / len(order) - 1, 1)
        return trial

    def again(self, trial: CallsTrial, traced: bool = False) -> CallsTrial:
        if not self.steps:
            return self.run_serially(list(dict.fromkeys(trial.order)))
        return super().again(trial, traced)

    def with_moved_ids(self, trial: CallsTrial) -> CallsTrial:
        if trial.fault is None:
            return self.run(partial(play, prefix=trial.order), shift=1)
        return self.play_with_fault(trial.order, trial.fault, shift=1)

    def play_with_fault(
        self,
        order: Sequence[int],
        fault: Fault,
        victim: int | None = None,
        traced: bool = False,
        shift: int = 0,
    ) -> CallsTrial:
        """A fault's step is a position in the schedule of all the actors, from 1."""
        index = order[fault.step - 1] if victim is None else victim
        struck: Fault | None = None

        def act(scheduler: Scheduler) -> Schedule:
            nonlocal struck
            remaining = iter(order)
            turns, struck = step_to_fault(scheduler, remaining, fault, index)
            if struck is not None:
                self._may_be_broken = True
                self._strike(scheduler.actors[index], fault.kind)
                scheduler.settle()
            rest = list(remaining)
            return Schedule([*turns, *play(scheduler, rest, priority=rest).turns])

        trial = self.run(tracing(act, traced), shift)
        trial.fault = struck
        return trial

    def _recover_from_fault(self) -> None:
        """A call that fails at once on a dead connection would seem to survive every fault."""
        usual, terms = self.usual, self.settings.terms
        may_be_broken, self._may_be_broken = self._may_be_broken, False
        if usual is None or not may_be_broken:
            return
        for _ in range(_RECOVERY_TRIALS):
            trial = self.play(usual.order)
            failing = [actor for actor in trial.errors if actor not in usual.errors]
            failing += [a for a in trial.labels if usual.statements(a) and not trial.statements(a)]
            if trial.stuck or not failing:
                break
        for actor in [*trial.hangs, *failing]:
            raise Inconclusive(
                f"After a fault, {terms.call} {actor}: {trial.labels[actor]} does not work again "
                f"({trial.hangs.get(actor) or trial.result_text(actor)}), so no more faults can be "
                "tried. Use a pool that replaces broken connections, or reconnect "
                f"{terms.in_reset}."
            )

    def lone_calls(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Each call's label, and what makes that call alone. Nothing is recorded of it."""
        for index, label in enumerate(self.settings.labels.values()):
            yield label, partial(self._call_alone, index)

    def _call_alone(self, index: int) -> None:
        self._reset_sessions()
        self._restore_and_call(partial(play_in_order, order=[index]), 0)
        for why in filter(None, map(_why_stuck, self.scheduler.actors)):
            raise Inconclusive(f"A call never ended, even with nobody to race. {why}")
        self._results()

    def listen(self, seconds: float, until: Callable[[], bool]) -> None:
        self.scheduler.listen(seconds, until)

    def finds_new_background(self) -> bool:
        """Wait for a while with no call in flight. True if the program wrote by itself meanwhile,
        in a way that earlier trials did not allow for."""
        if self.steps and not self.scheduler.shares_connections:
            return False
        return self.background.listen_for_a_flush()

    def rule_out_row_order(self, note: str = "") -> None:
        """A large table is restored with its rows in another order, which may cause a failure that
        needs no race or does not repeat. If one was, the search starts again with the order kept,
        and `note` goes into its result.
        """
        if self.snapshot.keep_order():
            if note:
                self.scheduler.unseen.gap(note)
            raise StartAgain

    def _refuse_lasting_changes(self, trial: CallsTrial) -> None:
        if self.settings.has_reset and self.settings.has_check:
            return
        lasting = [f"the second database {name}" for name in self.scheduler.unseen.other_databases]
        writes = [each for each in trial.statements() if each.parsed.kind in ("other", "data")]
        lasting += [f"what `{it}` changes" for it in map(self.snapshot.cannot_undo, writes) if it]
        if lasting:
            terms = self.settings.terms
            raise Inconclusive(
                f"deadheat cannot restore or compare {lasting[0]}. {terms.give_a_check} that "
                f"judges it, and put it back {terms.in_reset}."
            )

    def _record_outcome(
        self, trial: CallsTrial, window: Window, trusted: bool, logged: bool
    ) -> None:
        snapshot, sent = self.snapshot, self.scheduler.notifications()
        written = list(map(snapshot.tables_written, trial.statements()))
        plain = logged and None not in written
        self._reset_sessions(trusted and plain)
        if self.settings.has_check:
            # A check's statements are not logged, so if it writes, it might change anything.
            before, trial.check_failure = snapshot.commits(), self._check(trial)
            plain = plain and snapshot.commits() == before
        snapshot.rows_only = trusted and plain
        # Nor are the statements of a reset logged, or those of a shared pool's background work.
        if plain and not (self.settings.has_reset or self.scheduler.shares_connections):
            snapshot.written = {table for each in written for table in each or ()}
        trial.changes = self._sent_outside()
        if self.settings.has_check:
            return
        trial.changes |= self.background.without_its_tables(snapshot.changes(), trial)
        trial.changes = without(self.settings.ignored, trial.changes)
        if sent:
            rows = [{"channel": channel, "payload": payload} for channel, payload in sent]
            trial.changes[_NOTIFICATIONS] = Change(rows, [])
        errors = self.source.error_attributes
        tree = partial(outcome_of, trial.results, trial.changes, snapshot.moves, errors, window)
        trial.literal = tree({})
        trial.outcome = tree(keys) if (keys := snapshot.keys()) else trial.literal

    def _restore(self, shift: int) -> None:
        if not self.snapshot.restore(shift):
            self._set_up()
            self.snapshot.restore(shift)
        if self.snapshot.has_new_order:
            raise StartAgain
        if self.settings.has_reset:
            self._reset()
        elif self.snapshot.left_over:
            raise Inconclusive(
                "The database could not be put back as the set-up had left it: "
                f"{self.snapshot.left_over}. Undo that {self.settings.terms.in_reset}."
            )


def _why_stuck(actor: SteppedActor) -> str:
    errors = [reply.error for reply in actor.replies if reply.error is not None]
    return next((error.message for error in errors if error.kind != "unknown"), "")
