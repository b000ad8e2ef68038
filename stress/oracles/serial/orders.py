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

from ...subjects.calls.subject import CallsSubject
from ...subjects.calls.trial import CallsTrial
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
Round = list[CallsTrial]


class _Rounds:
    """Rounds that were all run alike, with real ids or with moved ones."""

    def __init__(self, rounds: list[Round], outcome_of: Callable[[CallsTrial], Outcome]) -> None:
        self.rounds, self.outcome_of = rounds, outcome_of
        self.trials = [trial for trials in rounds for trial in trials]
        self._outcomes = [list(map(outcome_of, trials)) for trials in rounds]
        #: The outcomes of the schedules that have a twin, each with that twin.
        self.twins: list[tuple[Fingerprint, CallsTrial]] = []

    def with_round(self, trials: Round) -> _Rounds:
        return _Rounds([*self.rounds, trials], self.outcome_of)

    def comparison(self, trial: CallsTrial, shown: list[CallsTrial]) -> Comparison:
        return Comparison(trial, self.trials, self.outcome_of, self.equivalence, shown)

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

    trial: CallsTrial
    serial: list[CallsTrial]
    outcome_of: Callable[[CallsTrial], Outcome]
    equivalence: Equivalence
    #: Runs of the same orders, in the same sequence, to show beside the run itself.
    shown: list[CallsTrial]


class SerialOutcomes:
    def __init__(
        self,
        subject: CallsSubject,
        run_round: Callable[[int, float], Round],
        first: Round,
    ) -> None:
        """`run_round` takes the last two arguments of `CallsSubject.run_serially`. `first` had the
        real ids."""
        self._subject, self._run_round = subject, run_round
        moved = [run_round(1, 0)] if subject.snapshot.has_counters else []
        self._real = _Rounds([first, run_round(0, 0)], lambda trial: trial.literal)
        self._moved = self._with_moved_ids(moved) if moved else None
        if self._moved is None:
            # With no counters, or with calls that act on the value of an id, the ids stay real.
            self._real = _Rounds(self._real.rounds, lambda trial: trial.outcome)

    def _with_moved_ids(self, rounds: list[Round]) -> _Rounds | None:
        moved = _Rounds(rounds, lambda trial: trial.outcome)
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

    def matching(self, trial: CallsTrial, view: View) -> list[CallsTrial]:
        """The serial runs that have its outcome."""
        for each in self._comparisons(trial, view):
            if numbers := each.equivalence.matches(each.outcome_of(each.trial), view):
                return [each.serial[number] for number in numbers]
        return []

    def closest_comparison(self, trial: CallsTrial, view: View) -> Comparison:
        """The one in which ids make the fewest differences."""
        *_, last = self._comparisons(trial, view)
        return last

    def ever_gives(self, trial: CallsTrial, actor: str, view: View) -> bool:
        """Whether the actor has the same result in some serial order."""
        comparisons = self._comparisons(trial, view)
        return any(it.equivalence.ever_gives(it.outcome_of(it.trial), actor) for it in comparisons)

    def generated(self) -> list[str]:
        rounds = self._moved or self._real
        found = (rounds.equivalence.generated(trial.outcome) for trial in rounds.trials)
        return sorted(set().union(*found))

    def blind_spots(self) -> list[str]:
        rounds = self._moved or self._real
        return sorted(
            set().union(*(blind_spots(it, rounds.equivalence) for it in rounds.rounds[0]))
        )

    def _comparisons(self, trial: CallsTrial, view: View) -> Iterator[Comparison]:
        """The cheapest first, since the second may have to play the run again."""
        if not (trial.has_moved_ids and self._moved):
            yield self._real.comparison(trial, shown=self._real.trials)
        if self._moved is not None and (twin := self._twin(trial, self._moved, view)) is not None:
            yield self._moved.comparison(twin, self._moved.trials if twin is trial else self.first)

    def _twin(self, trial: CallsTrial, moved: _Rounds, view: View) -> CallsTrial | None:
        """The run with its ids moved, if that did the same."""
        if trial.has_moved_ids:
            return trial
        # Background statements may be put down to a call in one run, and not in the next.
        by_chance = any(turn.by_chance for turn in trial.schedule.turns)
        by_chance |= bool(self._subject.scheduler.unseen.background)
        twin = trial.twin = trial.twin or self._find_twin(trial, _TRIES if by_chance else 1)
        if twin.stuck:
            return None
        if self._statements(twin) == self._statements(trial):
            same = moved.lenient.is_same_but_for_ids(twin.outcome, trial.outcome, view)
            return twin if same else None
        # The server chose another way, as it does a deadlock's victim. The twin alone then says
        # little of this run, so a serial run must also have the same ordinary values.
        for each in (
            moved.trials if by_chance and moved.equivalence.matches(twin.outcome, view) else ()
        ):
            if moved.lenient.is_same_but_for_ids(each.outcome, trial.outcome, view):
                self._subject.scheduler.unseen.gap(_UNREPEATED)
                return each
        return None

    def _find_twin(self, trial: CallsTrial, tries: int) -> CallsTrial:
        """Many schedules have one outcome, down to its ids, and those need only one twin."""
        ours = self._real.equivalence.fingerprint(trial.literal, View())
        for theirs, twin in self._real.twins:
            if ours.equals(theirs) and self._statements(twin) == self._statements(trial):
                return twin
        for _ in range(tries):
            if (twin := self._subject.with_moved_ids(trial)).stuck:
                break
            if self._statements(twin) == self._statements(trial):
                self._real.twins.append((ours, twin))
                break
        return twin

    def _statements(self, trial: CallsTrial) -> Counter[tuple[str, str, int]]:
        """Without the reads that background work sends too."""
        background = self._subject.scheduler.unseen.background
        return Counter(
            (entry.actor, sent.parsed.shape, sent.rows)
            for entry in trial.log
            if (sent := entry.statement) is not None and not entry.resumed
            if sent.parsed.kind != "read" or sent.parsed.outline not in background
        )
