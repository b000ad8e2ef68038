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
from ...models.result import missed_choices
from ...models.scenario import actor_name
from ...targets.stores.python import summary
from ..explore.exploration import NOT_INTERLEAVED, Exploration
from ..explore.schedule import Schedule
from . import failure_text as failure_text
from .runner import Course, Entrants, Lap
from .serial import SECOND_OPINIONS, SerialOutcomes
from .servers import databases, forget
from .verdicts import Coverage, Inconclusive, RaceFound

RERUNS = 10
#: Past the bound, the search goes on to the end if that takes no more schedules than this.
_SMALL = 300
_MISTAKES = (NameError, TypeError, AttributeError, ImportError, sqlite3.ProgrammingError)


@dataclass(frozen=True)
class Limits:
    preemptions: int
    timeout: float
    budget: float | None


def judge(entrants: Entrants, db: str, limits: Limits, pinned: Sequence[int] | None) -> Coverage:
    with ExitStack() as stack:
        source = stack.enter_context(databases(db))
        try:
            course = Course(
                entrants, source, stack.enter_context(source.scratch()), limits.timeout, stack
            )
            return _Judge(course, limits).search(pinned)
        except Exception as error:
            # Whatever came of a server's death or a full disk says nothing of the functions.
            if outage := source.outage(str(error)):
                forget(source)
                raise Inconclusive(outage) from None
            raise


class _Judge:
    def __init__(self, course: Course, limits: Limits) -> None:
        self._course, self._limits, self._entrants = course, limits, course.entrants
        self._deadline = time.monotonic() + (limits.budget or float("inf"))
        self._orders = list(itertools.permutations(range(len(course.entrants.functions))))
        #: A lap for each order.
        self._first: list[Lap] = []
        self._serial: SerialOutcomes | None = None
        self._schedules = 0

    def search(self, pinned: Sequence[int] | None) -> Coverage:
        self._run_serially()
        if pinned is not None:
            self._examine(self._course.interleaved(pinned), "the pinned schedule")

        def perform(prefix: Sequence[int], _: bool) -> tuple[Schedule, Lap]:
            lap = self._course.interleaved(prefix)
            return lap.performance, lap

        start = time.monotonic()
        unreadable: list[Lap] = []
        exploration = Exploration(perform, self._limits.preemptions, _SMALL)
        for _, lap in exploration:
            self._schedules += 1
            self._examine(lap, f"schedule {self._schedules}")
            self._mind_the_budget()
            unreadable = unreadable or [lap] * bool(lap.outcome.unreadable)
        seconds = time.monotonic() - start
        self._refuse_an_empty_pass(exploration, unreadable)
        notes = [*self._course.scheduler.unseen.gaps]
        notes += [missed_choices(exploration.missed)] * bool(exploration.missed)
        return Coverage(
            self._course.kind,
            self._schedules,
            exploration.exhausted and not notes,
            self._limits.preemptions,
            seconds,
            tuple(self._serial.generated() if self._serial else ()),
            (*notes, *(self._serial.notes() if self._serial else ())),
        )

    def _refuse_an_empty_pass(self, exploration: Exploration[Lap], laps: Sequence[Lap]) -> None:
        """Only after the search, since a race that was seen is a race whatever else was not."""
        self._course.refuse_bypasses()
        if exploration.erratic:
            raise Inconclusive(f"{exploration.erratic} A cache can be emptied in reset=.")
        for doubt in self._course.scheduler.unseen.doubts:
            raise Inconclusive(f"{doubt} Race what it does as statements of their own.")
        if not exploration.interleaved:
            raise Inconclusive(NOT_INTERLEAVED)
        if self._serial is not None and (why := self._serial.need_for_a_check(laps)):
            raise Inconclusive(why)

    def _mind_the_budget(self) -> None:
        if time.monotonic() > self._deadline:
            raise Inconclusive(
                f"The budget of {self._limits.budget:g} s ran out after {self._schedules} "
                "schedules, none of which failed. Raise budget, or lower preemptions."
            )

    def _run_serially(self) -> None:
        """This also fills the functions' pools and caches, so that all schedules start alike."""
        began, first = time.time(), self._round(0)
        self._refuse_the_idle(first)
        self._first = first
        if self._entrants.check is not None:
            for lap in first:
                self._examine(lap, "a serial order")
            return
        # An order in which a function waits for a later one is no serial order.
        self._orders = [
            o for o, lap in zip(self._orders, first, strict=True) if not lap.performance.partial
        ]
        if not self._orders:
            raise Inconclusive(
                "The functions wait for each other, so there is no serial order to compare with. "
                "Pass a check."
            )
        first = [lap for lap in first if not lap.performance.partial]
        self._serial = SerialOutcomes(self._course, self._round, first, began)

    def _round(self, shift: int) -> list[Lap]:
        laps = []
        for order in self._orders:
            laps.append(self._course.serial(order, shift))
            if laps[-1].stuck:
                self._examine(laps[-1], "a serial order")
        return laps

    def _refuse_the_idle(self, laps: list[Lap]) -> None:
        """Functions that do nothing, or always fail, would pass in every schedule."""
        for index, function in enumerate(self._entrants.functions):
            who, error = (
                f"{actor_name(index)}: {failure_text.name_of(function)}",
                laps[0].results[index],
            )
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
            return failure_text.hang(lap)
        if self._was_spoilt_by_our_delay(lap):
            return None
        if (serial := self._serial) is not None:
            if serial.admits(lap, opinions):
                return None
            orders = dict(zip(self._orders, serial.laps, strict=True))
            return failure_text.unlike(lap, orders, serial.differences)
        for index, result in enumerate(lap.results):
            if lap.raised[index] and not self._is_expected(result):
                return failure_text.raised(index, result)
        return failure_text.objection(lap.objection[0]) if lap.objection else None

    def _was_spoilt_by_our_delay(self, lap: Lap) -> bool:
        """Whether a function gave up on a lock that we made it wait for. One that goes on to write
        regardless is judged, and so is one whose answer a check is there to judge."""
        for name in lap.timed_out:
            own = [e.statement for e in lap.log if e.actor == name and e.statement is not None]
            last = max(index for index, statement in enumerate(own) if statement.timed_out)
            went_on = any(each.reading.kind == "data" for each in own[last + 1 :])
            if lap.raised[ord(name) - ord("a")] or (self._serial is not None and not went_on):
                return True
        return False

    def _is_expected(self, error: BaseException) -> bool:
        """A check that takes the results judges the errors. Otherwise the serial orders do."""
        if isinstance(error, AssertionError) or not isinstance(error, Exception):
            return False
        return self._check_sees_results or any(
            type(result) is type(error) and _state_of(result) == _state_of(error)
            for lap in self._first
            if len(list(itertools.groupby(lap.schedule))) == len(lap.results)
            for result in lap.results
        )

    def _examine(self, lap: Lap, where: str) -> None:
        if (fault := self._fault(lap, SECOND_OPINIONS)) is None:
            return
        scheduler, schedule, repeats, runs = self._course.scheduler, lap.schedule, 0, 0
        while not lap.stuck and runs < RERUNS and time.monotonic() < self._deadline:
            scheduler.tracing, runs = not repeats, runs + 1
            again = self._course.interleaved(schedule)
            if (same := self._fault(again)) is not None:
                if not repeats or again.stuck:
                    lap, fault = again, same
                repeats += 1
        repeated = (repeats, runs) if runs else None
        where = f"{self._course.kind}, {where}"
        text = failure_text.failure(lap, self._entrants, where, fault, repeated)
        raise RaceFound(text, failure_text.letters(lap), lap.results, repeated)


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
