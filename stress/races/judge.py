"""The search over a race's schedules, and what makes one of them wrong."""

from __future__ import annotations

import itertools
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ...models.errors import UsageError
from ...models.result import missed_choices
from ...models.scenario import actor_name
from ...models.user_code import summary
from ...reports.terminal import finding_lines
from ...targets.secrets import hide
from ..explore.exploration import NOT_INTERLEAVED, Exploration
from ..minimise import rerun
from .result import RaceResult, index_of, name_of
from .runner import Race, RaceRunner
from .serial import EXTRA_ROUNDS, SerialOutcomes
from .servers import databases, forget
from .verdicts import Coverage, Inconclusive, RaceFound

#: A race has no contract, so all its failures count against one invariant of this name.
_INVARIANT = "race"
_SERIAL = "a serial order"
_NO_RACE = "That took no race. If state is kept in Python between schedules, clear it in reset=."
#: Past the bound, the search goes on to the end if that takes no more schedules than this.
_SMALL = 300
_MISTAKES = (NameError, TypeError, AttributeError, ImportError)


@dataclass(frozen=True)
class Limits:
    preemptions: int
    timeout: float
    budget: float | None


def judge(race: Race, db: str, limits: Limits, pinned: Sequence[int] | None) -> Coverage:
    with ExitStack() as stack:
        source = stack.enter_context(databases(db))
        try:
            return _Judge(RaceRunner(race, source, limits.timeout, stack), limits).search(pinned)
        except Exception as error:
            # Whatever came of a server's death or a full disk says nothing of the functions.
            if outage := source.outage(str(error)):
                forget(source)
                raise Inconclusive(outage) from None
            raise


class _Judge:
    def __init__(self, runner: RaceRunner, limits: Limits) -> None:
        self._runner, self._limits, self._race = runner, limits, runner.race
        self._source = runner.source
        self._deadline = time.monotonic() + (limits.budget or float("inf"))
        self._orders = list(itertools.permutations(range(len(runner.race.functions))))
        #: A run for each order.
        self._first: list[RaceResult] = []
        self._serial: SerialOutcomes | None = None
        self._schedules = 0

    def search(self, pinned: Sequence[int] | None) -> Coverage:
        self._run_serially()
        if pinned is not None:
            self._examine(self._runner.play(pinned), "the pinned schedule")
        start = time.monotonic()
        unreadable: list[RaceResult] = []
        exploration = self._runner.explore(self._limits.preemptions, _SMALL)
        for _, run in exploration:
            self._schedules += 1
            self._examine(run, f"schedule {self._schedules}")
            self._check_budget()
            unreadable = unreadable or [run] * bool(run.outcome.unreadable)
        seconds = time.monotonic() - start
        self._refuse_an_empty_pass(exploration, unreadable)
        notes = [*self._runner.scheduler.unseen.gaps]
        notes += [missed_choices(exploration.missed)] * bool(exploration.missed)
        return Coverage(
            self._source.kind,
            self._schedules,
            exploration.exhausted and not notes,
            self._limits.preemptions,
            seconds,
            tuple(self._serial.generated() if self._serial else ()),
            (*notes, *(self._serial.notes() if self._serial else ())),
        )

    def _refuse_an_empty_pass(
        self, exploration: Exploration[RaceResult], runs: Sequence[RaceResult]
    ) -> None:
        """Only after the search, since a race that was seen is a race whatever else was not."""
        self._runner.refuse_bypasses()
        if exploration.erratic:
            raise Inconclusive(f"{exploration.erratic} A cache can be emptied in reset=.")
        for doubt in self._runner.scheduler.unseen.doubts:
            raise Inconclusive(f"{doubt} Race what it does as statements of their own.")
        if not exploration.interleaved:
            raise Inconclusive(NOT_INTERLEAVED)
        if self._serial is not None and (why := self._serial.need_for_a_check(runs)):
            raise Inconclusive(why)

    def _check_budget(self) -> None:
        if time.monotonic() > self._deadline:
            raise Inconclusive(
                f"The budget of {self._limits.budget:g} s ran out after {self._schedules} "
                "schedules, none of which failed. Raise budget, or lower preemptions."
            )

    def _run_serially(self) -> None:
        """This also fills the functions' pools and caches, so that all schedules start alike."""
        began, first = time.time(), self._round(0)
        self._refuse_idle_functions(first)
        self._first = first
        if self._race.check is not None:
            for run in first:
                self._examine(run, _SERIAL)
            return
        # An order in which a function waits for a later one is no serial order.
        self._orders = [
            o for o, run in zip(self._orders, first, strict=True) if not run.schedule.partial
        ]
        if not self._orders:
            raise Inconclusive(
                "The functions wait for each other, so there is no serial order to compare with. "
                "Pass a check."
            )
        first = [run for run in first if not run.schedule.partial]
        self._serial = SerialOutcomes(self._runner, self._round, first, began)

    def _round(self, shift: int) -> list[RaceResult]:
        runs = []
        for order in self._orders:
            runs.append(self._runner.serial(order, shift))
            if runs[-1].stuck:
                self._examine(runs[-1], _SERIAL)
        return runs

    def _refuse_idle_functions(self, runs: list[RaceResult]) -> None:
        """Functions that do nothing, or always fail, would pass in every schedule."""
        for index, function in enumerate(self._race.functions):
            who, error = f"{actor_name(index)}: {name_of(function)}", runs[0].results[index]
            fails = all(run.raised[index] for run in runs)
            sent_sql = any(run.statements(actor_name(index)) for run in runs)
            by_mistake = fails and all(self._is_mistake(run.results[index]) for run in runs)
            if by_mistake or (fails and not sent_sql):
                raise UsageError(
                    f"Function {who} fails even with nobody to race: {summary(error)}. Fix that "
                    "first, and see that the set-up commits."
                )
            if not sent_sql:
                raise Inconclusive(
                    f"None of the SQL of function {who} reached the scheduler. It must connect "
                    f"{self._source.how_to_connect}."
                )
        if all(all(run.raised) for run in runs) and not self._check_sees_results:
            raise Inconclusive(
                f"Every function raises in every serial order, as in {summary(runs[0].results[0])}."
                " If that is meant, pass a check that takes the results."
            )

    @property
    def _check_sees_results(self) -> bool:
        return self._race.check is not None and self._race.check[1]

    def _fault(self, run: RaceResult, extra_rounds: int) -> str | None:
        """What is wrong with the run, if anything."""
        if run.stuck:
            return "\n".join(f"{name} never ended. {why}" for name, why in run.hangs.items())
        if self._timed_out_by_stepping(run):
            return None
        if (serial := self._serial) is not None:
            return None if serial.admits(run, extra_rounds) else serial.explain(run, self._orders)
        for index, result in enumerate(run.results):
            if run.raised[index] and not self._is_expected(result):
                return f"{actor_name(index)} raised {summary(result)}."
        return run.check_failure

    def _timed_out_by_stepping(self, run: RaceResult) -> bool:
        """Whether a function gave up on a lock that we made it wait for. One that goes on to write
        regardless is judged, and so is one whose answer a check is there to judge."""
        for name in run.timed_out:
            own = run.statements(name)
            last = max(index for index, statement in enumerate(own) if statement.timed_out)
            went_on = any(each.parsed.kind == "data" for each in own[last + 1 :])
            if run.raised[index_of(name)] or (self._serial is not None and not went_on):
                return True
        return False

    def _is_expected(self, error: BaseException) -> bool:
        """A check that takes the results judges the errors. Otherwise the serial orders do."""
        if isinstance(error, AssertionError) or not isinstance(error, Exception):
            return False
        code = self._source.error_code
        return self._check_sees_results or any(
            type(result) is type(error) and code(_unwrapped(result)) == code(_unwrapped(error))
            for run in self._first
            if len(list(itertools.groupby(run.order))) == len(run.results)
            for result in run.results
        )

    def _is_mistake(self, error: BaseException) -> bool:
        """Whether it is a slip in the code, rather than an error that the code means to raise."""
        return isinstance(error, _MISTAKES) or self._source.is_invalid_sql(_unwrapped(error))

    def _judged(self, run: RaceResult, extra_rounds: int = 0) -> RaceResult:
        if (fault := self._fault(run, extra_rounds)) is not None:
            run.failures[_INVARIANT] = hide(fault)
        return run

    def _examine(self, run: RaceResult, where: str) -> None:
        """Raise RaceFound if the run went wrong."""
        if not self._judged(run, EXTRA_ROUNDS).failures:
            return
        shown, repeated = rerun(
            run,
            _INVARIANT,
            lambda traced: self._judged(self._runner.play(run.order, traced)),
            deadline=self._deadline,
        )
        finding = shown.finding(_INVARIANT, "", self._source.kind, f"{where}, {shown.preemptions}")
        parts = (finding.summary, shown.cycle, _NO_RACE if where == _SERIAL else "")
        finding.summary, finding.repeated = "\n".join(filter(None, parts)), repeated
        letters = "".join(finding.schedule)
        finding.command = f'To play it first: race(…, schedule="{letters}")'
        # pytest puts a margin before each line.
        width = max(shutil.get_terminal_size((120, 24)).columns - 8, 100)
        raise RaceFound("\n".join(finding_lines(finding, width)), letters, shown.results, repeated)


def _unwrapped(error: BaseException) -> BaseException:
    """The driver's exception, which SQLAlchemy keeps inside its own."""
    return getattr(error, "orig", error)
