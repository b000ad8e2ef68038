"""With no check: whether a schedule's outcome is one that the functions give one at a time.

Schedules are played on the database as the set-up left it. An outcome that is no serial one may
differ only in who drew which id. To tell, the schedule is played again with the counters of ids
moved far from ordinary numbers, where an id can be recognised wherever it turns up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from ...models.scenario import actor_name
from ...targets.snapshot import Row
from .blind_spots import blind_spots
from .differences import differences
from .equivalence import Equivalence
from .outcome import FLOAT_DIGITS
from .result import RaceResult, brief
from .runner import RaceRunner

#: How many more times the serial orders are run before an outcome counts as none of theirs.
EXTRA_ROUNDS = 5
#: How much of the outcomes a finding shows.
_MOST_DIFFERENCES, _MOST_ROWS = 8, 6
_ONLY_GENERATED = "generated values differ in which others they equal, as when ids are mixed up"
_LEGEND = "  (- is a row from the set-up that is gone or has changed, and + a row as it is now.)"
_UNREPEATED = (
    "A schedule that depended on the server's choice went differently with its ids moved, and only "
    "that second outcome was compared."
)

#: A run of each serial order.
Round = list[RaceResult]


class SerialOutcomes:
    def __init__(
        self,
        runner: RaceRunner,
        run_round: Callable[[int], Round],
        run_moved: Callable[[RaceResult], RaceResult],
        first: Round,
        began: float,
    ) -> None:
        """`run_round` takes the `shift` of `Snapshot.restore`. `first` had the real ids.
        `run_moved` plays a run again with a `shift` of 1."""
        self._run_moved = run_moved
        self._runner, self._run_round, self._first, self._began = runner, run_round, first, began
        #: Whether the rounds in `_rounds`, from which `_equivalence` is learnt, have moved ids.
        self._moved = runner.snapshot.has_counters
        self._rounds = [run_round(1)] if self._moved else []
        real = [first, run_round(0)]
        self._literal = Equivalence([[run.literal for run in runs] for runs in real])
        self._equivalence: Equivalence
        #: By function, the type of a part of its result that could not be compared in some run.
        self.unreadable = {a: kind for run in first for a, kind in run.outcome.unreadable.items()}
        for _ in range(EXTRA_ROUNDS if self._moved else 0):
            self._add_round()
            # real[1] ran between two moved rounds, so those show any clock that ticked during it.
            pairs = zip(self._rounds[0], real[1], strict=True)
            if all(self._equivalence.is_same_but_for_ids(a.outcome, b.outcome) for a, b in pairs):
                return
        # With no counters, or with functions that act on the value of an id, the ids stay real.
        self._moved, self._rounds = False, real
        self._equivalence = Equivalence([[run.outcome for run in runs] for runs in real])

    @property
    def moves_ids(self) -> bool:
        return self._moved

    def admits(self, run: RaceResult, extra_rounds: int) -> bool:
        """Up to `extra_rounds` more are run before saying no, as a clock may have just ticked."""
        if self._moved and self._literal.admits(run.literal):
            return True
        while not self._admits_but_for_ids(run):
            if (extra_rounds := extra_rounds - 1) < 0:
                return False
            self._add_round()
        return True

    def explain(self, run: RaceResult, reason: str) -> str:
        """How a run that is not admitted differs from the nearest serial order, and what each of
        the two has left."""
        ours = self._literal.blanked(run.literal)
        found = [differences(ours, self._literal.blanked(each.literal)) for each in self._first]
        differing, nearest = min(zip(found, self._first, strict=True), key=lambda it: len(it[0]))
        if len(differing) > _MOST_DIFFERENCES:
            differing[_MOST_DIFFERENCES - 1 :] = [
                f"and {len(differing) - _MOST_DIFFERENCES + 1} more"
            ]
        title = " then ".join(map(actor_name, dict.fromkeys(nearest.order))) or "not at all"
        lines = [reason, f"  Against the nearest order ({title}):"]
        lines += [f"      {line}" for line in differing or [_ONLY_GENERATED]]
        # If no table differs by itself, it is the ids that tie them together that do.
        tables = sorted(self._literal.differences(run.literal, nearest.literal) or run.changes)
        for name, each in (("this schedule", run), (title, nearest)):
            results = (f"{actor} ⇒ {each.result_text(actor)}" for actor in _callers(each))
            lines.append(f"  {name}: {', '.join(results)}".rstrip())
            for table in tables:
                rows = _row_lines(*each.changes.get(table, ([], [])))
                lines += [f"      {table} {row}" for row in rows]
        return "\n".join([*lines, *[_LEGEND] * bool(tables)])

    def generated(self) -> list[str]:
        runs = self._rounds[0]
        return sorted({place for run in runs for place in self._equivalence.generated(run.outcome)})

    def notes(self) -> list[str]:
        rounded = any(run.outcome.rounded for run in self._first)
        return [f"Floats were compared to {FLOAT_DIGITS} digits."] * rounded

    def need_for_a_check(self) -> str | None:
        """Why it proves nothing that all outcomes seemed serial, if so."""
        terms = self._runner.race.terms
        for actor, kind in self.unreadable.items():
            return (
                f"The result of {actor} cannot be compared whole, since it holds a {kind}. "
                f"Return plain values, or {terms.give_a_check[0].lower()}{terms.give_a_check[1:]}."
            )
        found = (blind_spots(run, self._equivalence, self._began) for run in self._rounds[0])
        if spots := sorted(set().union(*found)):
            return (
                f"What the {terms.call}s write to {', '.join(spots[:6])} differs from run to run, "
                f"so a lost update there would not show. {terms.give_a_check}, or write fixed "
                "values."
            )
        return None

    def _admits_but_for_ids(self, run: RaceResult) -> bool:
        if not self._moved:
            return self._equivalence.admits(run.outcome)
        shifted = self._run_moved(run)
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

    def _add_round(self) -> None:
        self._rounds.append(self._run_round(len(self._rounds) + 1 if self._moved else 0))
        self._equivalence = Equivalence([[run.outcome for run in runs] for runs in self._rounds])


def _callers(run: RaceResult) -> list[str]:
    return [actor for index, actor in enumerate(run.results) if index in run.order]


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
