"""With no check: whether a schedule's outcome is one that the functions give one at a time.

Schedules are played on the database as the set-up left it. An outcome that is no serial one may
differ only in who drew which id. To tell, the schedule is played again with the counters of ids
moved far from ordinary numbers, where an id can be recognised wherever it turns up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from .blind_spots import blind_spots
from .equivalence import Likeness
from .outcome import FLOAT_DIGITS
from .runner import Course, Lap

#: Further rounds of the serial orders, before an outcome is believed to be none of theirs.
SECOND_OPINIONS = 5

_UNREPEATED = (
    "A schedule that turned on the server's choice went differently with its ids moved, and only "
    "that second outcome was compared."
)

#: Plays every serial order, with the counters moved to that place, or with 0 not at all.
Round = Callable[[int], list[Lap]]


class SerialOutcomes:
    def __init__(self, course: Course, play_round: Round, first: list[Lap], began: float) -> None:
        self._course, self._play_round, self._began = course, play_round, began
        self._moved = [play_round(1)] if course.can_move_ids else []
        self._real = [first, play_round(0)]
        self._literal = Likeness([[lap.literal for lap in laps] for laps in self._real])
        self._likeness: Likeness
        for _ in range(SECOND_OPINIONS if self._moved else 0):
            self._learn()
            # This round ran between two moved ones, so they have seen any clock tick that it has.
            pairs = zip(self._moved[0], self._real[1], strict=True)
            if all(self._likeness.is_same_but_for_ids(a.outcome, b.outcome) for a, b in pairs):
                return
        # With no counters, or with functions that act on the value of an id, the ids stay real.
        self._moved = []
        self._likeness = Likeness([[lap.outcome for lap in laps] for laps in self._real])

    @property
    def _rounds(self) -> list[list[Lap]]:
        return self._moved or self._real

    @property
    def laps(self) -> list[Lap]:
        """One for each serial order, with the real ids."""
        return self._real[0]

    def admits(self, lap: Lap, opinions: int) -> bool:
        if self._moved and self._literal.admits(lap.literal):
            return True
        while not self._admits_but_for_ids(lap):
            if (opinions := opinions - 1) < 0:
                return False
            self._learn()
        return True

    def differences(self, lap: Lap, other: Lap) -> list[str]:
        return self._literal.differences(lap.literal, other.literal)

    def generated(self) -> list[str]:
        return sorted(set().union(*(self._likeness.generated(e.outcome) for e in self._rounds[0])))

    def notes(self) -> list[str]:
        rounded = any(lap.outcome.rounded for lap in self.laps)
        return [f"Floats were compared to {FLOAT_DIGITS} digits."] * rounded

    def need_for_a_check(self, laps: Sequence[Lap]) -> str | None:
        """Why outcomes that all seem serial prove nothing. `laps` are others to look at as well."""
        for lap in (*self.laps, *laps):
            for index, kind in lap.outcome.unreadable.items():
                return (
                    f"The result of {'abcdef'[index]} cannot be compared whole, since it holds a "
                    f"{kind}. Return plain values, or pass a check."
                )
        if spots := blind_spots(self._rounds[0], self._likeness, self._began):
            return (
                f"What the functions write to {', '.join(spots[:6])} differs from run to run, so a "
                "lost update there would not show. Pass a check, or write fixed values."
            )
        return None

    def _admits_but_for_ids(self, lap: Lap) -> bool:
        if not self._moved:
            return self._likeness.admits(lap.outcome)
        twin = self._course.interleaved(lap.schedule, 1)
        if twin.stuck or not self._likeness.admits(twin.outcome):
            return False
        if _statements(twin) == _statements(lap):
            return self._likeness.is_same_but_for_ids(twin.outcome, lap.outcome)
        # The twin went another way, so it cannot vouch for this one. If that was the server's
        # choice, as of a deadlock's victim, it is no evidence against it either.
        if any(turn.by_chance for turn in lap.performance.turns):
            self._course.scheduler.unseen.gap(_UNREPEATED)
            return True
        return False

    def _learn(self) -> None:
        self._rounds.append(self._play_round(len(self._moved) + 1 if self._moved else 0))
        self._likeness = Likeness([[lap.outcome for lap in laps] for laps in self._rounds])


def _statements(lap: Lap) -> Counter[tuple[str, str, int]]:
    return Counter(
        (entry.actor, entry.statement.reading.shape, entry.statement.rows)
        for entry in lap.log
        if entry.statement is not None and not entry.resumed
    )
