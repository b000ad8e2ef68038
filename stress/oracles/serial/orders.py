"""The outcomes that the calls give one at a time, and which of them a schedule has.

Schedules are played on the database as the set-up left it. An outcome that is no serial one may
differ only in who drew which id. To tell, the schedule is played again with the counters of ids
moved far from ordinary numbers, where an id can be recognised wherever it turns up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from ...subjects.calls.result import RaceResult
from ...subjects.calls.runner import RaceRunner
from .blind_spots import blind_spots
from .equivalence import Equivalence, View
from .fingerprint import Fingerprint
from .outcome import Outcome

#: After this many rounds, an outcome that came up only once shows that the calls choose at random.
_ENOUGH_ROUNDS = 7
#: How often the ids are moved for one schedule, if chance makes it send other statements.
_TRIES = 3
_UNREPEATED = (
    "A schedule that depended on the server's choice went differently with its ids moved, so it "
    "was compared without its ids."
)

#: A run of each serial order.
Round = list[RaceResult]


class _Rounds:
    """Rounds that were all run alike, with real ids or with moved ones."""

    def __init__(self, rounds: list[Round], outcome_of: Callable[[RaceResult], Outcome]) -> None:
        self.rounds, self.outcome_of = rounds, outcome_of
        self.runs = [run for runs in rounds for run in runs]
        self._outcomes = [list(map(outcome_of, runs)) for runs in rounds]
        #: The outcomes of the schedules that have a twin, each with that twin.
        self.twins: list[tuple[Fingerprint, RaceResult]] = []

    def with_round(self, runs: Round) -> _Rounds:
        return _Rounds([*self.rounds, runs], self.outcome_of)

    def comparison(self, run: RaceResult, shown: list[RaceResult]) -> Comparison:
        return Comparison(run, self.runs, self.outcome_of, self.equivalence, shown)

    @cached_property
    def equivalence(self) -> Equivalence:
        """A random choice among a few values is masked only if it has too many combinations to see
        them all. Until then, two callers that are given the same random seat still differ."""
        exact = Equivalence(self._outcomes)
        if len(self.rounds) >= _ENOUGH_ROUNDS and exact.has_rare_outcomes():
            return self.lenient
        return exact

    @cached_property
    def lenient(self) -> Equivalence:
        return Equivalence(self._outcomes, by_count=True)


class Comparison(NamedTuple):
    """A run or its twin, and the serial runs that have the same kind of ids."""

    run: RaceResult
    serial: list[RaceResult]
    outcome_of: Callable[[RaceResult], Outcome]
    equivalence: Equivalence
    #: Runs of the same orders, in the same sequence, to show beside the run itself.
    shown: list[RaceResult]


class SerialOutcomes:
    def __init__(
        self,
        runner: RaceRunner,
        run_round: Callable[[int, float], Round],
        run_moved: Callable[[RaceResult], RaceResult],
        first: Round,
    ) -> None:
        """`run_round` takes the last two arguments of `RaceRunner.run_serially`. `first` had the
        real ids. `run_moved` plays a run again with its ids moved."""
        self._runner, self._run_round, self._run_moved = runner, run_round, run_moved
        moved = [run_round(1, 0)] if runner.snapshot.has_counters else []
        self._real = _Rounds([first, run_round(0, 0)], lambda run: run.literal)
        self._moved = self._with_moved_ids(moved) if moved else None
        if self._moved is None:
            # With no counters, or with calls that act on the value of an id, the ids stay real.
            self._real = _Rounds(self._real.rounds, lambda run: run.outcome)

    def _with_moved_ids(self, rounds: list[Round]) -> _Rounds | None:
        moved = _Rounds(rounds, lambda run: run.outcome)
        while len(moved.rounds) < _ENOUGH_ROUNDS:
            moved = moved.with_round(self._run_round(len(moved.rounds) + 1, 0))
            # That real round ran between two moved ones, so they show any clock that ticked in it.
            pairs = zip(rounds[0], self._real.rounds[1], strict=True)
            if all(
                moved.lenient.is_same_but_for_ids(a.outcome, b.outcome, View()) for a, b in pairs
            ):
                return moved
        return None

    @property
    def moves_ids(self) -> bool:
        return self._moved is not None

    @property
    def first(self) -> Round:
        return self._real.rounds[0]

    def add_round(self, seconds: float = 0) -> None:
        """Each call is slowed down, so that it takes at least so many seconds."""
        self._real = self._real.with_round(self._run_round(0, seconds))
        if self._moved is not None:
            shift = len(self._moved.rounds) + 1
            self._moved = self._moved.with_round(self._run_round(shift, seconds))

    def matching(self, run: RaceResult, view: View) -> list[RaceResult]:
        """The serial runs that have its outcome."""
        for each in self._comparisons(run, view):
            if numbers := each.equivalence.matches(each.outcome_of(each.run), view):
                return [each.serial[number] for number in numbers]
        return []

    def closest_comparison(self, run: RaceResult, view: View) -> Comparison:
        """The one in which ids make the fewest differences."""
        *_, last = self._comparisons(run, view)
        return last

    def ever_gives(self, run: RaceResult, actor: str, view: View) -> bool:
        """Whether the actor has the same result in some serial order."""
        comparisons = self._comparisons(run, view)
        return any(it.equivalence.ever_gives(it.outcome_of(it.run), actor) for it in comparisons)

    def generated(self) -> list[str]:
        rounds = self._moved or self._real
        found = (rounds.equivalence.generated(run.outcome) for run in rounds.runs)
        return sorted(set().union(*found))

    def blind_spots(self) -> list[str]:
        rounds = self._moved or self._real
        return sorted(
            set().union(*(blind_spots(it, rounds.equivalence) for it in rounds.rounds[0]))
        )

    def _comparisons(self, run: RaceResult, view: View) -> Iterator[Comparison]:
        """The cheapest first, since the second may have to play the run again."""
        if not (run.has_moved_ids and self._moved):
            yield self._real.comparison(run, shown=self._real.runs)
        if self._moved is not None and (twin := self._twin(run, self._moved, view)) is not None:
            yield self._moved.comparison(twin, self._moved.runs if twin is run else self.first)

    def _twin(self, run: RaceResult, moved: _Rounds, view: View) -> RaceResult | None:
        """The run with its ids moved, if that did the same."""
        if run.has_moved_ids:
            return run
        by_chance = any(turn.by_chance for turn in run.schedule.turns)
        twin = run.twin = run.twin or self._find_twin(run, _TRIES if by_chance else 1)
        if twin.stuck:
            return None
        if _statements(twin) == _statements(run):
            same = moved.lenient.is_same_but_for_ids(twin.outcome, run.outcome, view)
            return twin if same else None
        # The server chose another way, as it does a deadlock's victim. The twin alone then says
        # little of this run, so a serial run must also have the same ordinary values.
        for each in (
            moved.runs if by_chance and moved.equivalence.matches(twin.outcome, view) else ()
        ):
            if moved.lenient.is_same_but_for_ids(each.outcome, run.outcome, view):
                self._runner.scheduler.unseen.gap(_UNREPEATED)
                return each
        return None

    def _find_twin(self, run: RaceResult, tries: int) -> RaceResult:
        """Many schedules have one outcome, down to its ids, and those need only one twin."""
        ours = self._real.equivalence.fingerprint(run.literal, View())
        for theirs, twin in self._real.twins:
            if ours.equals(theirs) and _statements(twin) == _statements(run):
                return twin
        for _ in range(tries):
            if (twin := self._run_moved(run)).stuck:
                break
            if _statements(twin) == _statements(run):
                self._real.twins.append((ours, twin))
                break
        return twin


def _statements(run: RaceResult) -> Counter[tuple[str, str, int]]:
    return Counter(
        (entry.actor, entry.statement.parsed.shape, entry.statement.rows)
        for entry in run.log
        if entry.statement is not None and not entry.resumed
    )
