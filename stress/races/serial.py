"""With no check: whether a schedule's outcome is one that the functions give one at a time.

Schedules are played on the database as the set-up left it. An outcome that is no serial one may
differ only in who drew which id. To tell, the schedule is played again with the counters of ids
moved far from ordinary numbers, where an id can be recognised wherever it turns up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from ...models.scenario import actor_name
from ...targets.snapshot import Row
from .blind_spots import blind_spots
from .equivalence import Equivalence
from .outcome import FLOAT_DIGITS
from .result import RaceResult, brief
from .runner import RaceRunner

#: How many more times the serial orders are run before an outcome counts as none of theirs.
EXTRA_ROUNDS = 5
#: How much of the serial orders a finding shows.
_MOST_ORDERS, _MOST_ROWS = 6, 6

_UNREPEATED = (
    "A schedule that turned on the server's choice went differently with its ids moved, and only "
    "that second outcome was compared."
)

#: Plays every serial order, with the counters moved to that place, or with 0 not at all.
RunRound = Callable[[int], list[RaceResult]]


class SerialOutcomes:
    def __init__(
        self, runner: RaceRunner, run_round: RunRound, first: list[RaceResult], began: float
    ) -> None:
        self._runner, self._run_round, self._began = runner, run_round, began
        self._moved = [run_round(1)] if runner.can_move_ids else []
        self._real = [first, run_round(0)]
        self._literal = Equivalence([[run.literal for run in runs] for runs in self._real])
        self._equivalence: Equivalence
        for _ in range(EXTRA_ROUNDS if self._moved else 0):
            self._learn()
            # This round ran between two moved ones, so they have seen any clock tick that it has.
            pairs = zip(self._moved[0], self._real[1], strict=True)
            if all(self._equivalence.is_same_but_for_ids(a.outcome, b.outcome) for a, b in pairs):
                return
        # With no counters, or with functions that act on the value of an id, the ids stay real.
        self._moved = []
        self._equivalence = Equivalence([[run.outcome for run in runs] for runs in self._real])

    @property
    def _rounds(self) -> list[list[RaceResult]]:
        return self._moved or self._real

    @property
    def runs(self) -> list[RaceResult]:
        """One for each serial order, with the real ids."""
        return self._real[0]

    def admits(self, run: RaceResult, extra_rounds: int) -> bool:
        if self._moved and self._literal.admits(run.literal):
            return True
        while not self._admits_but_for_ids(run):
            if (extra_rounds := extra_rounds - 1) < 0:
                return False
            self._learn()
        return True

    def explain(self, run: RaceResult, orders: Sequence[Sequence[int]]) -> str:
        """What a run that is not admitted has left, beside what the serial `orders` leave."""
        titles = [" then ".join(map(actor_name, order)) for order in orders[:_MOST_ORDERS]]
        others = dict(zip(titles, self.runs, strict=False))
        differing = [self._literal.differences(run.literal, it.literal) for it in others.values()]
        # If no table differs by itself, it is the ids that tie them together that do.
        tables = sorted(set().union(*differing)) or sorted(run.changes)
        lines = ["No serial order gives this outcome."]
        for title, each in {"this schedule": run, **others}.items():
            results = (f"{actor_name(n)} ⇒ {each.result_text(n)}" for n in range(len(each.results)))
            lines.append(f"  {title}: {', '.join(results)}")
            for table in tables:
                rows = _row_lines(*each.changes.get(table, ([], [])))
                lines += [f"      {table} {row}" for row in rows]
        return "\n".join(lines)

    def generated(self) -> list[str]:
        return sorted(
            set().union(*(self._equivalence.generated(e.outcome) for e in self._rounds[0]))
        )

    def notes(self) -> list[str]:
        rounded = any(run.outcome.rounded for run in self.runs)
        return [f"Floats were compared to {FLOAT_DIGITS} digits."] * rounded

    def need_for_a_check(self, runs: Sequence[RaceResult]) -> str | None:
        """Why outcomes that all seem serial prove nothing. `runs` are others to look at as well."""
        for run in (*self.runs, *runs):
            for index, kind in run.outcome.unreadable.items():
                return (
                    f"The result of {actor_name(index)} cannot be compared whole, since it holds a "
                    f"{kind}. Return plain values, or pass a check."
                )
        if spots := blind_spots(self._rounds[0], self._equivalence, self._began):
            return (
                f"What the functions write to {', '.join(spots[:6])} differs from run to run, so a "
                "lost update there would not show. Pass a check, or write fixed values."
            )
        return None

    def _admits_but_for_ids(self, run: RaceResult) -> bool:
        if not self._moved:
            return self._equivalence.admits(run.outcome)
        shifted = self._runner.play_with_moved_ids(run.order)
        if shifted.stuck or not self._equivalence.admits(shifted.outcome):
            return False
        if _statements(shifted) == _statements(run):
            return self._equivalence.is_same_but_for_ids(shifted.outcome, run.outcome)
        # The run with moved ids sent other statements, so it proves nothing about this one. If the
        # server chose that, as it does a deadlock's victim, it is no sign of a race either.
        if any(turn.by_chance for turn in run.schedule.turns):
            self._runner.scheduler.unseen.gap(_UNREPEATED)
            return True
        return False

    def _learn(self) -> None:
        self._rounds.append(self._run_round(len(self._moved) + 1 if self._moved else 0))
        self._equivalence = Equivalence([[run.outcome for run in runs] for runs in self._rounds])


def _row_lines(added: list[Row], removed: list[Row]) -> list[str]:
    lines = [
        f"{sign} " + ", ".join(f"{column}={brief(value)}" for column, value in row.items())[:400]
        for sign, rows in (("-", removed), ("+", added))
        for row in rows
    ]
    if len(lines) > _MOST_ROWS:
        lines[_MOST_ROWS - 1 :] = [f"and {len(lines) - _MOST_ROWS + 1} more"]
    return lines or ["unchanged"]


def _statements(run: RaceResult) -> Counter[tuple[str, str, int]]:
    return Counter(
        (entry.actor, entry.statement.parsed.shape, entry.statement.rows)
        for entry in run.log
        if entry.statement is not None and not entry.resumed
    )
