"""The search over a race's schedules, and what makes one of them wrong."""

from __future__ import annotations

import itertools
import math
import shutil
import time
from collections.abc import Sequence

from ...models.errors import UsageError
from ...models.result import missed_choices
from ...models.user_code import summary
from ...reports.terminal import finding_lines
from ...reports.text import printable
from ...targets.databases import Databases
from ..explore.exploration import NOT_INTERLEAVED, Exploration
from ..minimise import rerun
from .result import RaceResult, name_of
from .runner import OWN_URL, Race, RaceRunner
from .serial import EXTRA_ROUNDS, SerialOutcomes
from .verdicts import Coverage, Inconclusive, RaceFound

#: A race has no contract, so all its failures count against one invariant of this name.
_INVARIANT = "race"
_SERIAL = "a serial order"
_NO_RACE = "That took no race. If state is kept in Python between schedules, clear it in reset=."
#: Past the bound, the search goes on to the end if that takes no more schedules than this.
_FINISH_WITHIN = 300
#: Slips in the code, as opposed to errors that the code means to raise.
_MISTAKES = (NameError, TypeError, AttributeError, ImportError)


class Judge:
    def __init__(self, race: Race, source: Databases, runner: RaceRunner) -> None:
        self._race, self._source, self._runner = race, source, runner
        self._deadline = time.monotonic() + (race.budget or math.inf)
        self._orders = list(itertools.permutations(range(len(race.functions))))
        #: The first run of each order.
        self._first: list[RaceResult] = []
        #: Only if there is no check.
        self._serial: SerialOutcomes | None = None

    def search(self, pinned: Sequence[int] | None) -> Coverage:
        runner, race, scheduler = self._runner, self._race, self._runner.scheduler
        self._run_serially()
        if pinned is not None:
            self._examine(runner.play(pinned), "the pinned schedule")
        start = time.monotonic()
        exploration = Exploration(lambda p, _: runner.play(p), race.preemptions, _FINISH_WITHIN)
        for run in exploration:
            self._examine(run)
            if self._serial is not None:
                self._serial.unreadable.update(run.outcome.unreadable)
            if time.monotonic() > self._deadline:
                raise Inconclusive(
                    f"The budget of {race.budget:g} s ran out after {exploration.played} "
                    "schedules, none of which failed. Raise budget, or lower preemptions."
                )
        seconds = time.monotonic() - start
        runner.refuse_stray_sql()
        if why := self._why_inconclusive(exploration):
            raise Inconclusive(why)
        notes = [*scheduler.unseen.gaps]
        notes += [missed_choices(exploration.missed)] * bool(exploration.missed)
        return Coverage(
            self._source.kind,
            exploration.played,
            exploration.exhausted and not notes,
            race.preemptions,
            seconds,
            tuple(self._serial.generated() if self._serial else ()),
            (*notes, *(self._serial.notes() if self._serial else ())),
        )

    def _why_inconclusive(self, exploration: Exploration[RaceResult]) -> str | None:
        """Asked only after the search, since none of this would undo a race that was found."""
        if self._runner.scheduler.saw_outside_connections(self._runner.snapshot.sessions):
            return (
                "Something connected to the scratch database by another address than the URLs that "
                f"race() gave out, so its statements were not stepped. {OWN_URL}."
            )
        if exploration.erratic:
            return f"{exploration.erratic} A cache can be emptied in reset=."
        for doubt in self._runner.scheduler.unseen.doubts:
            return f"{doubt} Race what it does as statements of their own."
        if not exploration.interleaved:
            return NOT_INTERLEAVED
        return self._serial.need_for_a_check() if self._serial else None

    def _run_serially(self) -> None:
        """This also fills the functions' pools and caches, so that all schedules start alike."""
        began, self._first = time.time(), self._run_orders(0)
        self._refuse_idle_functions()
        if self._race.check is not None:
            for run in self._first:
                self._examine(run, _SERIAL)
            return
        # An order in which a function waits for a later one is no serial order.
        serial = [not run.schedule.partial for run in self._first]
        if not any(serial):
            raise Inconclusive(
                "The functions wait for each other, so there is no serial order to compare with. "
                "Pass a check."
            )
        self._orders = list(itertools.compress(self._orders, serial))
        first = list(itertools.compress(self._first, serial))
        self._serial = SerialOutcomes(self._runner, self._run_orders, first, began)

    def _run_orders(self, shift: int) -> list[RaceResult]:
        runs = []
        for order in self._orders:
            runs.append(self._runner.run_serially(order, shift))
            if runs[-1].stuck:
                self._examine(runs[-1], _SERIAL)
        return runs

    def _refuse_idle_functions(self) -> None:
        """Functions that do nothing, or always fail, would pass in every schedule."""
        runs, functions = self._first, self._race.functions
        for actor, function in functions.items():
            errors = [run.errors[actor] for run in runs if actor in run.errors]
            sent_sql = any(run.statements(actor) for run in runs)
            if len(errors) == len(runs) and (not sent_sql or all(map(self._is_mistake, errors))):
                raise UsageError(
                    f"Function {actor}: {name_of(function)} fails even with nobody to race: "
                    f"{summary(errors[0])}. Fix that first, and see that the set-up commits."
                )
            if not sent_sql:
                raise Inconclusive(
                    f"None of the SQL of function {actor}: {name_of(function)} reached the "
                    f"scheduler. It must connect {self._source.how_to_connect}."
                )
        all_raise = all(run.errors.keys() == functions.keys() for run in runs)
        if all_raise and not self._race.check_takes_results:
            raise Inconclusive(
                f"Every function raises in every serial order, as in {summary(errors[0])}. "
                "If that is meant, pass a check that takes the results."
            )

    def _is_mistake(self, error: BaseException) -> bool:
        return isinstance(error, _MISTAKES) or self._source.is_invalid_sql(_unwrapped(error))

    def _examine(self, run: RaceResult, title: str = "") -> None:
        """Raise RaceFound if the run went wrong. `title` names a run that is not the search's."""
        if not self._judged(run, EXTRA_ROUNDS).failures:
            return
        shown, repeated = rerun(
            run,
            _INVARIANT,
            lambda traced: self._judged(self._runner.play(run.order, traced)),
            deadline=self._deadline,
        )
        finding = shown.finding(_INVARIANT, "", self._source.kind, run.where(title))
        parts = (finding.summary, shown.cycle, _NO_RACE if title == _SERIAL else "")
        letters = "".join(finding.schedule)
        finding.command = f'To play it first: race(…, schedule="{letters}")'
        # The reason is kept from being wrapped, which would break a `pytest.raises(match=…)`.
        reason = printable("\n".join(filter(None, parts)), lines=True)
        finding.summary, finding.repeated = "", repeated
        # pytest puts a margin before each line.
        width = max(shutil.get_terminal_size((120, 24)).columns - 8, 100)
        heading, _, *rest = finding_lines(finding, width)
        text = "\n".join([heading, reason, *rest])
        raise RaceFound(text, letters, list(shown.results.values()), repeated)

    def _judged(self, run: RaceResult, extra_rounds: int = 0) -> RaceResult:
        if (fault := self._fault(run, extra_rounds)) is not None:
            run.failures[_INVARIANT] = fault
        return run

    def _fault(self, run: RaceResult, extra_rounds: int) -> str | None:
        """What is wrong with the run, if anything."""
        if run.stuck:
            return "\n".join(f"{actor} never ended. {why}" for actor, why in run.hangs.items())
        if self._timed_out_by_stepping(run):
            return None
        if self._serial is not None:
            return None if self._serial.admits(run, extra_rounds) else self._serial.explain(run)
        for actor, error in run.errors.items():
            if not self._is_expected(error):
                return f"{actor} raised {summary(error)}."
        return run.check_failure

    def _timed_out_by_stepping(self, run: RaceResult) -> bool:
        """Whether a function gave up on a lock that we made it wait for. One that goes on to write
        regardless is judged, and so is one whose answer a check is there to judge."""
        for actor in run.timed_out:
            own = run.statements(actor)
            last = max(index for index, statement in enumerate(own) if statement.timed_out)
            went_on = any(each.parsed.kind == "data" for each in own[last + 1 :])
            if actor in run.errors or (self._serial is not None and not went_on):
                return True
        return False

    def _is_expected(self, error: BaseException) -> bool:
        """A check that takes the results judges the errors. Otherwise an error is expected if the
        same comes of an order in which no function was interrupted."""
        if isinstance(error, AssertionError) or not isinstance(error, Exception):
            return False
        code = self._source.error_code
        return self._race.check_takes_results or any(
            type(result) is type(error) and code(_unwrapped(result)) == code(_unwrapped(error))
            for run in self._first
            if len(list(itertools.groupby(run.order))) == len(run.results)
            for result in run.results.values()
        )


def _unwrapped(error: BaseException) -> BaseException:
    """The driver's exception, which SQLAlchemy keeps inside its own."""
    return getattr(error, "orig", error)
