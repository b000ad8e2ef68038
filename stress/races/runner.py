"""Running a race's calls through one schedule, from the database that the set-up left.

A call is a Python function, a request or a command. A subclass of `RaceRunner` makes the calls.
"""

from __future__ import annotations

import re
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ...models.result import FaultKind
from ...targets.databases import Databases
from ...targets.snapshot import Change, Snapshot
from ...targets.stepping.stepped_actor import SteppedActor
from ..explore.runner import Runner
from ..explore.schedule import Schedule, play
from ..explore.search import Turn
from ..injection import inject
from .outcome import outcome_of
from .result import RaceResult
from .verdicts import Inconclusive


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

    def __init__(self, race: Race, source: Databases) -> None:
        self.race, self.source = race, source
        #: The faults that `inject` knows.
        self.faults: Sequence[FaultKind] = ("cut", "lose-reply")
        #: How many random schedules to play if the calls do not repeat themselves.
        self.samples = 0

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

    def _reset(self) -> None:
        """Run the user's own reset, after the database has been restored."""

    def _reset_sessions(self, rows_only: bool = False) -> None:
        """End the transactions, and free the locks, of connections that were left open."""
        self.scheduler.reset_sessions(self.snapshot.caches_ids, unlock=not rows_only)

    def inject(self, actor: SteppedActor, kind: FaultKind) -> None:
        """Strike the actor's held statement. Its call goes on, with whatever retry it has."""
        inject(self.scheduler, actor, kind)

    def run(self, act: Callable[[], Schedule], shift: int = 0, trusted: bool = True) -> RaceResult:
        """`shift` is for `Snapshot.restore`. If the statements' text is `trusted` and shows that
        only rows changed, the schema is not compared."""
        self._restore(shift)
        schedule, actors = self._make_calls(act), self.scheduler.actors
        hangs = {actor.name: why for actor in actors if (why := why_stuck(actor))}
        results, errors = self._results()
        run = RaceResult(
            schedule=schedule,
            log=self.scheduler.log,
            cycle=self.scheduler.cycle,
            stuck=bool(hangs),
            labels=self.race.labels,
            results=results,
            errors=errors,
            hangs=hangs,
            cut_off={actor.name for actor in actors if not actor.alive},
            timed_out={actor.name for actor in actors if actor.timed_out},
        )
        self.refuse_unstepped_sql()
        if not run.stuck:
            self._refuse_lasting_changes(run)
            self._record_outcome(run, trusted)
        return run

    def run_serially(self, order: Sequence[int], shift: int) -> RaceResult:
        """An actor that is not in `order` makes no call. If a call waits for a later one, they are
        interleaved after all.

        These runs come first and are not trusted, to reveal any hidden change of the schema.
        """

        def act() -> Schedule:
            self._leave_out_all_but(order)
            if self.race.has_check:
                return play(self.scheduler, (), priority=order)
            return self._play_in_order(order)

        return self.run(act, shift, trusted=False)

    def _leave_out_all_but(self, indices: Collection[int]) -> None:
        for index, actor in enumerate(self.scheduler.actors):
            if index not in indices:
                actor.script = ()

    def _play_in_order(self, order: Sequence[int]) -> Schedule:
        """Unlike `play`, this leaves a call that repeats itself or is silent only at the timeout.
        The schedule is then marked as partial, for it is no serial order."""
        scheduler, turns = self.scheduler, []
        scheduler.waits_longest = True
        for index in order:
            actor, deadline = scheduler.actors[index], time.monotonic() + scheduler.timeout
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

    def _record_outcome(self, run: RaceResult, trusted: bool) -> None:
        snapshot, plain = self.snapshot, all(map(self.snapshot.touches_only_rows, run.statements()))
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
        run.changes, moves = self._changes(run), self.snapshot.moves
        tree = partial(outcome_of, run.results, run.changes, moves, self.source.error_attributes)
        run.literal = tree({})
        run.outcome = tree(keys) if (keys := self.snapshot.keys()) else run.literal

    def _changes(self, run: RaceResult) -> dict[str, Change]:
        """Without the tables that only background statements write, as a heartbeat does."""
        changes, unseen = self.snapshot.changes(), self.scheduler.unseen
        background = [each.words for each in unseen.background.values() if each.kind == "data"]
        own = [each.parsed.words for each in run.statements() if each.parsed.kind != "read"]
        for table in [*changes] if background else ():
            name = re.findall(r"\w+", table.lower())[-1:]
            if any(w.issuperset(name) for w in background) and not any(
                w.issuperset(name) for w in own
            ):
                del changes[table]
                unseen.gap(f"Only background statements write to {table}, so it was not compared.")
        return changes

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
