"""The search over a race's schedules, and what makes one of them wrong."""

from __future__ import annotations

import itertools
import sqlite3
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ...models.errors import UsageError
from ...models.scenario import actor_name
from ...targets.python_store import summary
from ..explore.explorer import Exploration
from ..explore.play import Performance
from . import telling
from .course import Course, Entrants, Lap
from .likeness import Likeness
from .verdicts import Coverage, Inconclusive, RaceFound

RERUNS = 10
#: Past the bound, the search goes on to the end if that takes no more schedules than this.
_SMALL = 300
#: Further rounds of the serial orders, before an outcome is believed to be none of theirs.
_SECOND_OPINIONS = 5
_MISTAKES = (NameError, TypeError, AttributeError, ImportError, sqlite3.ProgrammingError)


@dataclass(frozen=True)
class Limits:
    preemptions: int
    timeout: float
    budget: float | None


def judge(entrants: Entrants, db: str, limits: Limits, pinned: Sequence[int] | None) -> Coverage:
    with ExitStack() as stack:
        return _Judge(Course(entrants, db, limits.timeout, stack), limits).search(pinned)


class _Judge:
    def __init__(self, course: Course, limits: Limits) -> None:
        self._course, self._limits, self._entrants = course, limits, course.entrants
        self._deadline = time.monotonic() + (limits.budget or float("inf"))
        self._orders = list(itertools.permutations(range(len(course.entrants.functions))))
        #: Each round has a lap for every order.
        self._rounds: list[list[Lap]] = []
        self._likeness: Likeness | None = None
        #: Where outcomes are compared, ids are drawn from where they cannot be mistaken.
        self._shift = int(course.entrants.check is None)
        self._schedules = 0

    def search(self, pinned: Sequence[int] | None) -> Coverage:
        self._run_serially()
        if pinned is not None:
            self._examine(self._course.interleaved(pinned, self._shift), "the pinned schedule")

        def perform(prefix: Sequence[int], _: bool) -> tuple[Performance, Lap]:
            lap = self._course.interleaved(prefix, self._shift)
            return lap.performance, lap

        start = time.monotonic()
        exploration = Exploration(perform, self._limits.preemptions, _SMALL)
        for _, lap in exploration:
            self._schedules += 1
            self._examine(lap, f"schedule {self._schedules}")
            self._mind_the_budget()
        if exploration.erratic:
            raise Inconclusive(f"{exploration.erratic} A cache can be emptied in reset=.")
        generated: set[str] = set()
        if self._likeness is not None:
            generated.update(*(self._likeness.generated(lap.outcome) for lap in self._rounds[0]))
        return Coverage(
            self._course.kind,
            self._schedules,
            exploration.exhausted,
            self._limits.preemptions,
            time.monotonic() - start,
            tuple(sorted(generated)),
        )

    def _mind_the_budget(self) -> None:
        if time.monotonic() > self._deadline:
            raise Inconclusive(
                f"The budget of {self._limits.budget:g} s ran out after {self._schedules} "
                "schedules, none of which failed. Raise budget, or lower preemptions."
            )

    def _run_serially(self) -> None:
        """This also fills the functions' pools and caches, so that all schedules start alike."""
        first = self._round(self._shift)
        self._rounds.append(first)
        unmoved = self._round(0) if first[0].moves else []
        self._refuse_the_idle(unmoved or first)
        if self._entrants.check is not None:
            for lap in first:
                self._examine(lap, "a serial order")
            return
        for _ in range(_SECOND_OPINIONS):
            same = self._learn().is_same_but_for_ids
            if all(same(a.outcome, b.outcome) for a, b in zip(first, unmoved, strict=False)):
                return
        # The functions act on the value of an id, so the ids must be the real ones.
        self._shift, self._rounds = 0, [unmoved]
        self._learn()

    def _round(self, shift: int) -> list[Lap]:
        laps = []
        for order in self._orders:
            laps.append(self._course.serial(order, shift))
            if laps[-1].stuck:
                self._examine(laps[-1], "a serial order")
        return laps

    def _learn(self) -> Likeness:
        self._rounds.append(self._round(self._shift and len(self._rounds) + 1))
        self._likeness = Likeness([[lap.outcome for lap in laps] for laps in self._rounds])
        return self._likeness

    def _refuse_the_idle(self, laps: list[Lap]) -> None:
        """Functions that do nothing, or always fail, would pass in every schedule."""
        for index, function in enumerate(self._entrants.functions):
            who, error = f"{actor_name(index)}: {telling.name_of(function)}", laps[0].results[index]
            fails = all(lap.raised[index] for lap in laps)
            spoke = any(
                entry.actor == actor_name(index) and entry.statement is not None
                for lap in laps
                for entry in lap.log
            )
            if fails and (not spoke or all(_is_mistake(lap.results[index]) for lap in laps)):
                raise UsageError(
                    f"Function {who} fails even with nobody to race: {summary(error)}. Fix that "
                    "first, and see that the set-up commits."
                )
            if not spoke:
                raise Inconclusive(
                    f"None of the SQL of function {who} reached the explorer's gate. It must "
                    "connect with the URL that it is given, and on SQLite through Python's sqlite3."
                )
        if all(all(lap.raised) for lap in laps) and not self._check_sees_results:
            raise Inconclusive(
                f"Every function raises in every serial order, as in {summary(laps[0].results[0])}."
                " If that is meant, pass a check that takes the results."
            )

    @property
    def _check_sees_results(self) -> bool:
        return self._entrants.check is not None and self._entrants.check[1]

    def _fault(self, lap: Lap, opinions: int = 0) -> str | None:
        """What is wrong with the lap, if anything."""
        if lap.stuck:
            return telling.hang(lap)
        if self._likeness is not None:
            while not self._likeness.admits(lap.outcome):
                if (opinions := opinions - 1) < 0:
                    serial = dict(zip(self._orders, self._rounds[-1], strict=True))
                    return telling.unlike(lap, serial, self._likeness)
                self._learn()
            return None
        for index, result in enumerate(lap.results):
            if lap.raised[index] and not self._is_expected(result):
                return telling.raised(index, result)
        return telling.objection(lap.objection[0]) if lap.objection else None

    def _is_expected(self, error: BaseException) -> bool:
        """A check that takes the results judges the errors. Otherwise the serial orders do."""
        if isinstance(error, AssertionError) or not isinstance(error, Exception):
            return False
        return self._check_sees_results or any(
            type(result) is type(error) and _state_of(result) == _state_of(error)
            for lap in self._rounds[0]
            if len(list(itertools.groupby(lap.schedule))) == len(lap.results)
            for result in lap.results
        )

    def _examine(self, lap: Lap, where: str) -> None:
        if (fault := self._fault(lap, _SECOND_OPINIONS)) is None:
            return
        stage, schedule, repeats, runs = self._course.stage, lap.schedule, 0, 0
        while not lap.stuck and runs < RERUNS and time.monotonic() < self._deadline:
            stage.tracing, runs = not repeats, runs + 1
            again = self._course.interleaved(schedule, self._shift)
            if (same := self._fault(again)) is not None:
                if not repeats or again.stuck:
                    lap, fault = again, same
                repeats += 1
        repeated = (repeats, runs) if runs else None
        where = f"{self._course.kind}, {where}"
        text = telling.failure(lap, self._entrants, where, fault, repeated)
        raise RaceFound(text, telling.letters(lap), lap.results, repeated)


def _state_of(error: Any) -> str:
    """PostgreSQL's code for the error, under whichever driver and wrapper."""
    inner = getattr(error, "orig", error)
    return str(getattr(inner, "sqlstate", None) or getattr(inner, "pgcode", None) or "")


def _is_mistake(error: BaseException) -> bool:
    """Whether it is a slip in the code, rather than something that the code has to say."""
    from_sqlite = isinstance(getattr(error, "orig", error), sqlite3.OperationalError)
    if from_sqlite and any(words in str(error) for words in ("no such", "syntax error", "has no")):
        return True
    return isinstance(error, _MISTAKES) or _state_of(error).startswith("42")
