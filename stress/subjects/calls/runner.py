"""Running a race's calls through one schedule, from the database that the set-up left.

A call is a Python function, a request or a command. A subclass of `RaceRunner` makes the calls.
"""

from __future__ import annotations

import random
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ....models.result import FaultKind
from ....targets.database_source import DatabaseSource
from ....targets.snapshot import Change, Snapshot
from ....targets.stepping.stepped_actor import SteppedActor
from ...oracles.serial.outcome import outcome_of
from ...oracles.serial.times import Window
from ...search.bursts import burst
from ...search.faults import inject
from ...search.runner import Runner
from ...search.schedule import Schedule, play
from ...search.tree import Turn
from .background import Background
from .result import RaceResult
from .verdicts import Inconclusive

#: The name under which notifications are compared, as if they were a table's new rows.
_NOTIFICATIONS = "(notifications)"


class Terms(NamedTuple):
    """How messages name what the user wrote, so that a remedy fits how the race was given."""

    #: What is raced, such as "function".
    call: str
    #: A sentence, without its full stop, that asks for a judge other than the serial orders.
    give_a_check: str
    #: Completes "Clear it …" and "Undo that …".
    in_reset: str
    #: A sentence, without its full stop, on how to reach the database.
    use_the_url: str


@dataclass(kw_only=True)
class Race:
    """What is raced, and how far to search."""

    #: What to call each actor's call in a report, by the actors' names: a, b, c and so on.
    labels: dict[str, str]
    terms: Terms
    timeout: float
    preemptions: int = 2
    budget: float | None = None
    faults: bool = False
    #: For schedules that are sampled at random.
    seed: int = 0
    #: Whether a check judges each run in place of the serial orders, and whether it sees results.
    has_check: bool = False
    check_takes_results: bool = False
    #: Whether the check must hold whichever calls fail, as a race file's invariants must.
    check_allows_failures: bool = False
    #: Whether the user puts back, before each run, what the snapshot does not.
    has_reset: bool = False


class StartAgain(Exception):
    """The runner now steps the calls or restores rows in another way, so no run so far counts."""


class RaceRunner(Runner[RaceResult]):
    """It records what each run leaves behind. The caller fills in the run's `failures`.

    A subclass sets `scheduler`, with an actor for each label, and `snapshot`. It then calls
    `_set_up`.
    """

    snapshot: Snapshot
    #: Whether the calls' statements can be held. If not, the calls only run freely.
    steps = True
    #: Whether the calls can be made again after one of them has never ended.
    outlives_a_hang = False

    def __init__(self, race: Race, source: DatabaseSource) -> None:
        self.race, self.source = race, source
        #: The faults that `inject` knows.
        self.faults: Sequence[FaultKind] = ("cut", "lose-reply")
        #: How many random schedules to play if the calls do not repeat themselves.
        self.samples = 0
        self.background = Background(self, race.timeout)
        #: The last run, if a call never ended in it.
        self.stuck_run: RaceResult | None = None
        #: About how many steps a call takes by itself.
        self._steps_of_a_call = 1.0

    @abstractmethod
    def _set_up(self) -> None:
        """Fill the empty database, and take the snapshot."""

    @abstractmethod
    def _make_calls(self, act: Callable[[], Schedule]) -> Schedule:
        """Give each actor its script with `Scheduler.reset`, and then `act`."""

    @abstractmethod
    def _results(self) -> tuple[dict[str, Any], dict[str, BaseException]]:
        """What each call returned or raised, and apart from that, the errors of those that failed.

        Under a fault, a call that has an error may have done nothing.
        """

    @abstractmethod
    def _check(self, run: RaceResult) -> str | None:
        """Why the user's check fails, if it does."""

    @abstractmethod
    def refuse_unstepped_sql(self) -> None:
        """Raise Inconclusive if a call's SQL has gone round the scheduler, or StartAgain if that
        SQL can be stepped from now on."""

    def allow_for_timing(self) -> None:
        """The calls did not repeat themselves. Raise StartAgain if there is a way to go on."""

    def why_inconclusive(self) -> str | None:
        """Why it proves nothing that no schedule failed, if so."""
        return None

    def await_late_sql(self) -> None:
        """Before a pass: raise StartAgain if the calls turn out to send SQL after they return."""

    def _reset(self) -> None:
        """Run the user's own reset, after the database has been restored."""

    def _reset_sessions(self, rows_only: bool = False) -> None:
        """End the transactions, and free the locks, of connections that were left open."""
        self.scheduler.reset_sessions(self.snapshot.caches_ids, unlock=not rows_only)

    def inject(self, actor: SteppedActor, kind: FaultKind) -> None:
        """Strike the actor's held statement. Its call goes on, with whatever retry it has."""
        inject(self.scheduler, actor, kind)

    def run(
        self, act: Callable[[], Schedule], shift: int = 0, trusted: bool = True, logged: bool = True
    ) -> RaceResult:
        """`shift` is for `Snapshot.restore`. If the statements are `logged`, and their text is
        `trusted` and shows that only rows changed, the schema is not compared."""
        if self.background.sort_out():
            raise StartAgain
        began = time.time()
        schedule, actors = self._restore_and_call(act, shift), self.scheduler.actors
        window = began, time.time()
        hangs = {actor.name: why for actor in actors if (why := why_stuck(actor))}
        results, errors = self._results()
        callers = sorted(
            (each for each in actors if each.replies), key=lambda a: a.replies[0].start
        )
        run = RaceResult(
            schedule=schedule,
            log=self.scheduler.log,
            cycle=self.scheduler.cycle,
            stuck=bool(hangs),
            labels=self.race.labels,
            callers=[actor.name for actor in callers],
            results=results,
            errors=errors,
            hangs=hangs,
            cut_off={actor.name for actor in actors if not actor.alive},
            timed_out={actor.name for actor in actors if actor.timed_out},
            has_moved_ids=bool(shift),
        )
        self.stuck_run = run if run.stuck else None
        self.refuse_unstepped_sql()
        if not run.stuck:
            self._refuse_lasting_changes(run)
            self._record_outcome(run, window, trusted, logged and self.steps)
        return run

    def _restore_and_call(self, act: Callable[[], Schedule], shift: int) -> Schedule:
        if self.stuck_run is not None and not self.outlives_a_hang:
            raise Inconclusive("A call never ended, and cannot be made again.")
        self._restore(shift)
        self.scheduler.notifications()
        for actor in self.scheduler.actors:
            actor.late_sql_seconds = self.background.delays.get(self.race.labels[actor.name], 0)
        return self._make_calls(act)

    def run_serially(self, order: Sequence[int], shift: int, seconds: float = 0) -> RaceResult:
        """An actor that is not in `order` makes no call. If a call waits for a later one, they are
        interleaved after all. Each call is slowed down by about so many `seconds`.

        These runs come first and are not trusted, to reveal any hidden change of the schema.
        """

        def act() -> Schedule:
            self._leave_out_all_but(order)
            if self.race.has_check:
                return play(self.scheduler, (), priority=order)
            return self._play_in_order(order, pause=seconds / self._steps_of_a_call)

        run = self.run(act, shift, trusted=False)
        if order:
            self._steps_of_a_call = max(len(run.order) / len(order) - 1, 1)
        return run

    def burst(self, chance: random.Random, call_seconds: float, shift: int) -> RaceResult:
        return self.run(partial(burst, self.scheduler, chance, call_seconds), shift, logged=False)

    def lone_calls(self) -> Iterator[tuple[str, Callable[[], None]]]:
        """Each call's label, and what makes that call alone. Nothing is recorded of such a run."""
        for index, label in enumerate(self.race.labels.values()):
            yield label, partial(self._call_alone, index)

    def _call_alone(self, index: int) -> None:
        def act() -> Schedule:
            self._leave_out_all_but([index])
            return self._play_in_order([index])

        self._reset_sessions()
        self._restore_and_call(act, 0)
        for why in filter(None, map(why_stuck, self.scheduler.actors)):
            raise Inconclusive(f"A call never ended, even with nobody to race. {why}")
        self._results()

    def listen(self, seconds: float, until: Callable[[], bool]) -> None:
        self.scheduler.listen(seconds, until)

    def finds_new_background(self) -> bool:
        """Wait for a while with no call in flight. True if the program wrote by itself meanwhile,
        in a way that earlier runs did not allow for."""
        if self.steps and not self.scheduler.shares_connections:
            return False
        return self.background.listen_for_a_flush()

    def rule_out_row_order(self, note: str = "") -> None:
        """What needs no race, or does not repeat, may come of how a large table was restored.

        If so the search starts again, and `note` goes into its result.
        """
        if self.snapshot.keep_order():
            if note:
                self.scheduler.unseen.gap(note)
            raise StartAgain

    def _leave_out_all_but(self, indices: Collection[int]) -> None:
        for index, actor in enumerate(self.scheduler.actors):
            if index not in indices:
                actor.script = ()

    def _play_in_order(self, order: Sequence[int], pause: float = 0) -> Schedule:
        """Unlike `play`, this leaves a call that repeats itself or is silent only at the timeout.
        The schedule is then marked as partial, for it is no serial order."""
        scheduler, turns = self.scheduler, []
        scheduler.waits_longest = True
        for index in order:
            actor, deadline = scheduler.actors[index], time.monotonic() + scheduler.timeout
            while not (actor.done or actor.waits_in_client) and time.monotonic() < deadline:
                if scheduler.enabled(actor):
                    if pause and actor.acting:
                        time.sleep(pause)
                        deadline += pause
                    scheduler.step(actor)
                    turns.append(Turn(index, (index,), None))
                else:
                    scheduler.wait_out()
            if not actor.done:
                break
        scheduler.waits_longest = False
        rest = play(scheduler, ()).turns
        return Schedule([*turns, *rest], partial=bool(rest))

    def _refuse_lasting_changes(self, run: RaceResult) -> None:
        if self.race.has_reset and self.race.has_check:
            return
        lasting = [f"the second database {name}" for name in self.scheduler.unseen.other_databases]
        writes = [each for each in run.statements() if each.parsed.kind in ("other", "data")]
        lasting += [f"what `{it}` changes" for it in map(self.snapshot.cannot_undo, writes) if it]
        if lasting:
            terms = self.race.terms
            raise Inconclusive(
                f"deadheat cannot restore or compare {lasting[0]}. {terms.give_a_check} that "
                f"judges it, and put it back {terms.in_reset}."
            )

    def _record_outcome(self, run: RaceResult, window: Window, trusted: bool, logged: bool) -> None:
        snapshot, sent = self.snapshot, self.scheduler.notifications()
        plain = logged and all(map(snapshot.touches_only_rows, run.statements()))
        self._reset_sessions(trusted and plain)
        if self.race.has_check:
            # A check's statements are not logged, so if it writes, it might change anything.
            before, run.check_failure = snapshot.commits(), self._check(run)
            plain = plain and snapshot.commits() == before
        snapshot.rows_only = trusted and plain
        # Nor are those of a reset, or of a shared pool's background.
        if plain and not (self.race.has_reset or self.scheduler.shares_connections):
            writes = (each.parsed for each in run.statements() if each.parsed.kind != "read")
            snapshot.written = {word for each in writes for word in each.words}
        if self.race.has_check:
            return
        run.changes = self.background.without_its_tables(snapshot.changes(), run)
        if sent:
            rows = [{"channel": channel, "payload": payload} for channel, payload in sent]
            run.changes[_NOTIFICATIONS] = Change(rows, [])
        errors = self.source.error_attributes
        tree = partial(outcome_of, run.results, run.changes, snapshot.moves, errors, window)
        run.literal = tree({})
        run.outcome = tree(keys) if (keys := snapshot.keys()) else run.literal

    def _restore(self, shift: int) -> None:
        if not self.snapshot.restore(shift):
            self._set_up()
            self.snapshot.restore(shift)
        if self.snapshot.has_new_order:
            raise StartAgain
        if self.race.has_reset:
            self._reset()
        elif self.snapshot.left_over:
            raise Inconclusive(
                "The database could not be put back as the set-up had left it: "
                f"{self.snapshot.left_over}. Undo that {self.race.terms.in_reset}."
            )


def why_stuck(actor: SteppedActor) -> str:
    errors = [reply.error for reply in actor.replies if reply.error is not None]
    return next((error.message for error in errors if error.kind != "unknown"), "")
