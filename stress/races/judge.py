"""The search over a race's schedules, and what makes one of them wrong."""

from __future__ import annotations

import itertools
import math
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

import msgspec

from ...models.errors import UsageError
from ...models.result import Fault, Finding, missed_choices
from ...models.user_code import summary
from ...reports.terminal import finding_lines
from ...reports.text import printable
from ..explore.exploration import NOT_INTERLEAVED, Exploration
from ..minimise import rerun
from .faults import FaultRuns
from .result import RaceResult
from .runner import RaceRunner, StartAgain
from .serial import EXTRA_ROUNDS, SerialOutcomes
from .verdicts import INVARIANT, Coverage, Inconclusive, RaceFound

_SERIAL = "a serial order"
_NO_RACE = "That took no race. If state is kept in memory between schedules, clear it {}."
_NOT_SERIAL = "No serial order gives this outcome."
_SET_ASIDE = (
    "One schedule failed and did not repeat every time, while a large table's rows were in another "
    "order. No schedule failed in the set-up's order, but a rare fault is not ruled out."
)
_FAULTS = {"cut": "was cut off", "lose-reply": "lost the reply to a commit", "kill": "was killed"}
#: Past the bound, the search goes on to the end if that takes no more schedules than this.
_FINISH_WITHIN = 300
#: Slips in the code, as opposed to errors that the code means to raise.
_MISTAKES = (NameError, TypeError, AttributeError, ImportError)


class Judge:
    def __init__(self, runner: RaceRunner) -> None:
        self._race, self._source, self._runner = runner.race, runner.source, runner
        self._deadline = time.monotonic() + (self._race.budget or math.inf)
        self._orders: list[tuple[int, ...]] = []
        #: The first run of each order.
        self._first: list[RaceResult] = []
        self._faults = FaultRuns(runner, [])
        #: Only if there is no check.
        self._serial: SerialOutcomes | None = None
        #: For each set of actors that failed under a fault, the outcomes that are right then.
        self._serial_without: dict[frozenset[str], SerialOutcomes] = {}

    def search(self, pinned: Sequence[int] | None = None, fault: Fault | None = None) -> Coverage:
        """`pinned` is played first, with `fault`. Raises RaceFound or Inconclusive."""
        while True:
            # The runner has only so many ways to step and to restore, and never goes back to one.
            with suppress(StartAgain):
                return self._search(pinned, fault)

    def _search(self, pinned: Sequence[int] | None, fault: Fault | None) -> Coverage:
        runner, race, scheduler = self._runner, self._race, self._runner.scheduler
        self._run_serially()
        if pinned is not None:
            self._examine(self._faults.play(pinned, fault), "the pinned schedule")
            self._faults.recover()
        start = time.monotonic()
        exploration = Exploration(
            lambda prefix, _: runner.play(prefix),
            race.preemptions,
            _FINISH_WITHIN,
            samples=runner.samples,
            seed=race.seed,
            await_background=scheduler.await_background,
        )
        for run in exploration:
            self._examine(run)
            if self._serial is not None:
                self._serial.unreadable.update(run.outcome.unreadable)
            self._keep_to_budget(f"{exploration.played} schedules")
        if exploration.erratic:
            self._rule_out_row_order()
            runner.allow_for_timing()
        faults = self._inject_faults() if race.faults else 0
        seconds = time.monotonic() - start
        runner.refuse_unstepped_sql()
        if why := self._why_inconclusive(exploration):
            raise Inconclusive(why)
        notes = [*scheduler.unseen.gaps, *filter(None, [exploration.sampled])]
        notes += [missed_choices(exploration.missed)] * bool(exploration.missed)
        return Coverage(
            self._source.kind,
            exploration.played,
            exploration.exhausted and not notes,
            race.preemptions,
            seconds,
            tuple(self._serial.generated() if self._serial else ()),
            (*notes, *(self._serial.notes() if self._serial else ())),
            faults,
            exploration.sampled is not None,
        )

    def _rule_out_row_order(self, note: str = "") -> None:
        """What needs no race, or does not repeat, may come of how a large table was restored.

        If so the search starts again, and `note` goes into its result.
        """
        if self._runner.snapshot.keep_order():
            if note:
                self._runner.scheduler.unseen.gap(note)
            raise StartAgain

    def _inject_faults(self) -> int:
        count = 0
        for count, run in enumerate(self._faults, 1):
            self._examine(run)
            self._keep_to_budget(f"all schedules and {count} faults")
        if not count:
            raise Inconclusive(
                "No fault could be injected, since no more SQL was sent after the first runs. "
                f"Clear caches {self._race.terms.in_reset}."
            )
        return count

    def _keep_to_budget(self, done: str) -> None:
        if time.monotonic() > self._deadline:
            raise Inconclusive(
                f"The budget of {self._race.budget:g} s ran out after {done}, none of which "
                "failed. Raise budget, or lower preemptions."
            )

    def _why_inconclusive(self, exploration: Exploration[RaceResult]) -> str | None:
        """Asked only after the search, since none of this would undo a race that was found."""
        terms = self._race.terms
        if self._runner.scheduler.saw_outside_connections(self._runner.snapshot.sessions):
            return (
                "Something connected to the scratch database by another address than the URLs that "
                f"deadheat gave out, so its statements were not stepped. {terms.use_the_url}."
            )
        if why := self._runner.why_inconclusive():
            return why
        if exploration.erratic:
            return f"{exploration.erratic} A cache can be emptied {terms.in_reset}."
        for doubt in self._runner.scheduler.unseen.doubts:
            return f"{doubt} Race what it does as statements of their own."
        if not exploration.interleaved:
            return NOT_INTERLEAVED
        return self._serial.need_for_a_check() if self._serial else None

    def _run_serially(self) -> None:
        """This also fills the functions' pools and caches, so that all schedules start alike."""
        self._orders = list(itertools.permutations(range(len(self._race.labels))))
        self._serial, self._serial_without = None, {}
        began, self._first = time.time(), self._run_orders(0)
        self._refuse_idle_functions()
        if self._race.has_check:
            self._faults = FaultRuns(self._runner, self._first)
            for run in self._first:
                self._examine(run, _SERIAL)
            return
        # An order in which a call waits for a later one is no serial order.
        serial = [not run.schedule.partial for run in self._first]
        if not any(serial):
            terms = self._race.terms
            raise Inconclusive(
                f"The {terms.call}s wait for each other, so there is no serial order to compare "
                f"with. {terms.give_a_check}."
            )
        self._orders = list(itertools.compress(self._orders, serial))
        first = list(itertools.compress(self._first, serial))
        self._faults = FaultRuns(self._runner, first)
        self._serial = SerialOutcomes(self._runner, self._run_orders, self._run_moved, first, began)

    def _run_orders(self, shift: int, optional: Collection[str] = ()) -> list[RaceResult]:
        """Each order, with and without each `optional` actor, whose result is left out."""
        self._faults.recover()
        orders, runs = self._orders, []
        for index in map(list(self._race.labels).index, sorted(optional)):
            orders = [*orders, *(tuple(n for n in order if n != index) for order in orders)]
        for order in dict.fromkeys(orders):
            run = self._runner.run_serially(order, shift)
            if run.stuck and optional:
                raise Inconclusive(
                    f"Without {' and '.join(sorted(optional))} the others never end, so there is "
                    f"nothing to compare a fault's outcome with. {self._race.terms.give_a_check}."
                )
            if run.stuck:
                self._examine(run, _SERIAL)
            runs.append(run.without_results_of(optional))
        return runs

    def _run_moved(self, run: RaceResult) -> RaceResult:
        return self._comparable(self._faults.play(run.order, run.fault, shift=1))

    def _comparable(self, run: RaceResult) -> RaceResult:
        """Under a fault, it does not matter which error a call failed with."""
        return run.without_results_of(run.errors) if run.fault else run

    def _serial_outcomes_for(self, run: RaceResult) -> SerialOutcomes:
        """A call that failed under a fault may have taken effect once, or not at all."""
        assert self._serial is not None
        if run.fault is None or not (failed := frozenset(run.errors)):
            return self._serial
        if failed not in self._serial_without:
            run_round, began = partial(self._run_orders, optional=failed), time.time()
            self._serial_without[failed] = SerialOutcomes(
                self._runner, run_round, self._run_moved, run_round(0), began
            )
        return self._serial_without[failed]

    def _refuse_idle_functions(self) -> None:
        """Calls that do nothing, or always fail, would pass in every schedule."""
        runs, labels, terms = self._first, self._race.labels, self._race.terms
        for actor, label in labels.items():
            errors = [run.errors[actor] for run in runs if actor in run.errors]
            sent_sql = any(run.statements(actor) for run in runs)
            if len(errors) == len(runs) and (not sent_sql or all(map(self._is_mistake, errors))):
                raise UsageError(
                    f"{terms.call.capitalize()} {actor}: {label} fails even with nobody to race: "
                    f"{summary(errors[0])}. Fix that first. See that the set-up commits, and "
                    "points any pool that outlives a race at the URL that it is given."
                )
            if not sent_sql:
                raise Inconclusive(
                    f"None of the SQL of {terms.call} {actor}: {label} reached the scheduler. It "
                    f"must connect {self._source.how_to_connect}."
                )
        all_raise = all(run.errors.keys() == labels.keys() for run in runs)
        if all_raise and not self._race.check_takes_results:
            raise Inconclusive(
                f"Every {terms.call} raises in every serial order, as in {summary(errors[0])}. "
                f"Fix that first. {terms.give_a_check} that takes the results if it is meant."
            )

    def _is_mistake(self, error: BaseException) -> bool:
        return isinstance(error, _MISTAKES) or self._source.is_invalid_sql(_unwrapped(error))

    def _examine(self, run: RaceResult, title: str = "") -> None:
        """Raise RaceFound if the run went wrong. `title` names a run that is not the search's."""
        if not self._judged(run, EXTRA_ROUNDS).failures:
            return
        shown, repeated = rerun(
            run,
            INVARIANT,
            lambda traced: self._judged(self._faults.play(run.order, run.fault, traced=traced)),
            deadline=self._deadline,
        )
        if repeated and repeated[0] < repeated[1]:
            self._rule_out_row_order(_SET_ASIDE)
        elif title == _SERIAL:
            self._rule_out_row_order()
        engine, where = "explore", run.where(title)
        if (fault := shown.fault) is not None:
            engine, where = "faults", f"{fault.kind} at step {fault.step}"
        finding = shown.finding(INVARIANT, engine, self._source.kind, where)
        no_race = _NO_RACE.format(self._race.terms.in_reset) if title == _SERIAL else ""
        finding.summary = "\n".join(filter(None, (finding.summary, shown.cycle, no_race)))
        finding.repeated, finding.fault = repeated, fault
        letters, results = "".join(finding.schedule), list(shown.results.values())
        raise RaceFound(_text_of(finding), letters, results, repeated, finding)

    def _judged(self, run: RaceResult, extra_rounds: int = 0) -> RaceResult:
        if (wrong := self._what_is_wrong(run, extra_rounds)) is not None:
            if run.fault is not None:
                wrong = f"{run.struck} {_FAULTS[run.fault.kind]}. {wrong}"
            run.failures[INVARIANT] = wrong
        return run

    def _what_is_wrong(self, run: RaceResult, extra_rounds: int) -> str | None:
        if run.stuck:
            return "\n".join(f"{actor} never ended. {why}" for actor, why in run.hangs.items())
        if self._timed_out_by_stepping(run):
            return None
        for actor, error in run.errors.items():
            # A fault excuses most errors, but not a slip in the code that handles it.
            if run.fault is not None and isinstance(error, NameError):
                return f"{actor} raised {summary(error)}."
        if self._serial is not None:
            serial, seen = self._serial_outcomes_for(run), self._comparable(run)
            if serial.admits(seen, extra_rounds):
                return None
            return serial.explain(seen, _NOT_SERIAL if run.fault is None else _not_once(run))
        for actor, error in run.errors.items():
            if not self._is_expected(error, excused=run.fault is not None):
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

    def _is_expected(self, error: BaseException, excused: bool) -> bool:
        """A check that takes the results judges the errors. Otherwise an error is expected if the
        same comes of an order in which no function was interrupted, or a fault has `excused` it."""
        if isinstance(error, AssertionError) or not isinstance(error, Exception):
            return False
        if excused:
            return True
        code = self._source.error_code
        return self._race.check_takes_results or any(
            type(result) is type(error) and code(_unwrapped(result)) == code(_unwrapped(error))
            for run in self._first
            if len(list(itertools.groupby(run.order))) == len(run.results)
            for result in run.results.values()
        )


def _not_once(run: RaceResult) -> str:
    failed = f", with {' and '.join(run.errors)} once or not at all" if run.errors else ""
    return f"The outcome is not that of running each call once{failed}."


def _text_of(finding: Finding) -> str:
    """The finding as an exception's message."""
    command = f'To play it first: race(…, schedule="{"".join(finding.schedule)}")'
    command = "" if finding.fault else command
    bare = msgspec.structs.replace(finding, summary="", engine="", command=command)
    # pytest puts a margin before each line.
    width = max(shutil.get_terminal_size((120, 24)).columns - 8, 100)
    heading, _, *rest = finding_lines(bare, width)
    # The reason is kept from being wrapped, which would break a `pytest.raises(match=…)`.
    return "\n".join([heading, printable(finding.summary, lines=True), *rest])


def _unwrapped(error: BaseException) -> BaseException:
    """The driver's exception, which SQLAlchemy keeps inside its own."""
    return getattr(error, "orig", error)
