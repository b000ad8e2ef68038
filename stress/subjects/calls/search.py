"""The search for a race's flaws: its serial orders, its schedules, its bursts and its faults."""

from __future__ import annotations

import itertools
import math
import random
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from ....models.errors import UsageError
from ....models.result import Fault, missed_choices
from ....models.user_code import summary
from ...findings.confirmation import Confirmation
from ...findings.findings import race_found
from ...findings.flaws import Rank
from ...oracles.oracle import CheckOracle, Oracle, unwrapped
from ...oracles.serial.oracle import SerialOracle
from ...search.bursts import slowest_call
from ...search.exploration import NOT_INTERLEAVED, Exploration
from .faults import FaultRuns
from .result import RaceResult
from .runner import RaceRunner, StartAgain
from .verdicts import Coverage, Inconclusive

BURSTS = 200
_SERIAL = "a serial order"
_NO_RACE = "That took no race. If state is kept in memory between schedules, clear it {}."
#: Past the bound, the search goes on to the end if that takes no more schedules than this.
_FINISH_WITHIN = 300
#: Once wrong rows have been found nothing can be worse, so the search ends early. It still plays
#: every schedule with one preemption, and this many after the last new finding.
_AFTER_THE_WORST = 100
#: Each costs a whole timeout.
_MOST_HANGS = 3
#: Slips in the code, as opposed to errors that the code means to raise.
_MISTAKES = (NameError, TypeError, AttributeError, ImportError)


class _Settled(Exception):
    """There is a finding, and nothing to gain by going on."""


class RaceSearch:
    def __init__(self, runner: RaceRunner) -> None:
        self._race, self._source, self._runner = runner.race, runner.source, runner
        self._deadline = time.monotonic() + (self._race.budget or math.inf)
        self._orders: list[tuple[int, ...]] = []
        self._faults = FaultRuns(runner, [])
        self._oracle: Oracle = CheckOracle(runner, [])
        self._confirmation = Confirmation(runner, self._deadline)
        #: Runs since the last new finding, and runs that were stuck.
        self._since_a_finding = self._hangs = 0
        #: How long the slowest call takes by itself, in seconds.
        self._call_seconds = 0.0

    def run(self, pinned: Sequence[int] | None = None, fault: Fault | None = None) -> Coverage:
        """`pinned` is played first, with `fault`. Raises RaceFound or Inconclusive."""
        found, notes = self._confirmation.found, []
        try:
            covered = self._search_until_it_counts(pinned, fault)
            if not found:
                return covered
        except _Settled as why:
            notes = list(why.args)
        except (Inconclusive, UsageError) as why:
            if self._runner.stuck_run is not None:
                self._confirmation.keep_hang(self._runner.stuck_run)
            if not found:
                raise
            notes = [f"The search ended early, so there may be more. {why}"]
        raise race_found(found, self._source.kind, notes)

    def _search_until_it_counts(
        self, pinned: Sequence[int] | None, fault: Fault | None
    ) -> Coverage:
        while True:
            # The runner has only so many ways to step and to restore, and never goes back to one.
            with suppress(StartAgain):
                return self._search(pinned, fault)

    def _search(self, pinned: Sequence[int] | None, fault: Fault | None) -> Coverage:
        runner, race, unseen = self._runner, self._race, self._runner.scheduler.unseen
        self._confirmation.unsettled.clear()
        self._run_serially()
        if pinned and runner.steps:
            if self._examine(self._faults.play(pinned, fault), "the pinned schedule"):
                raise _Settled
            self._faults.recover()
        start, exploration = time.monotonic(), self._explore() if runner.steps else None
        missed = exploration.missed if exploration else 0
        bursts = self._burst() if not runner.steps or missed or unseen.unstepped_orders else 0
        faults = self._inject_faults() if race.faults and runner.steps else 0
        seconds = time.monotonic() - start
        if self._confirmation.found:
            raise _Settled
        runner.await_late_sql()
        runner.refuse_unstepped_sql()
        if why := self._why_inconclusive(exploration):
            raise Inconclusive(why)
        sampled = exploration.sampled if exploration else None
        gaps = [*unseen.gaps, *filter(None, [sampled]), *[missed_choices(missed)] * bool(missed)]
        return Coverage(
            self._source.kind,
            exploration.played if exploration else 0,
            exploration is not None and exploration.exhausted and not gaps,
            race.preemptions,
            seconds,
            tuple(self._oracle.generated()),
            (*gaps, *self._oracle.notes()),
            faults,
            sampled is not None,
            bursts,
        )

    def _explore(self) -> Exploration[RaceResult]:
        runner = self._runner
        exploration = Exploration(
            lambda prefix, _: runner.play(prefix),
            self._race.preemptions,
            _FINISH_WITHIN,
            samples=runner.samples,
            seed=self._race.seed,
            await_background=runner.scheduler.await_background,
        )
        for run in exploration:
            self._examine(run)
            self._keep_to_budget(f"{exploration.played} schedules")
            if self._confirmation.found and run.preemptions > self._race.preemptions:
                break
            if self._has_the_worst() and (run.preemptions > 1 or exploration.sampled):
                raise _Settled(
                    f"The search ended after {exploration.played:,} schedules, since nothing worse "
                    "could be found. Run it again once these are fixed."
                )
        if exploration.erratic and not self._confirmation.found:
            runner.rule_out_row_order()
            runner.allow_for_timing()
        return exploration

    def _has_the_worst(self) -> bool:
        ranks = (each.flaw.rank for each in self._confirmation.found)
        return self._since_a_finding >= _AFTER_THE_WORST and Rank.ROWS in ranks

    def _burst(self) -> int:
        """Sample the orders that cannot be stepped: start the calls together, and let them run."""
        chance = random.Random(self._race.seed)

        def burst(traced: bool = False) -> RaceResult:
            # A burst cannot be played again, so it has its ids moved from the start.
            return self._runner.burst(chance, self._call_seconds, shift=int(self._oracle.moves_ids))

        self._faults.recover()
        for number in range(1, BURSTS + 1):
            if self._has_the_worst():
                raise _Settled
            run, where = burst(), f"burst {number}"
            new = self._confirmation.examine(self._oracle, run, burst, where, is_burst=True)
            self._count(run, new is not None)
            self._keep_to_budget(f"{number} bursts")
        return BURSTS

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

    def _examine(self, run: RaceResult, title: str = "") -> bool:
        """Whether the run has a new flaw. `title` names a run that is not the search's."""

        def again(traced: bool) -> RaceResult:
            if not self._runner.steps:
                return self._runner.run_serially(list(dict.fromkeys(run.order)), 0)
            return self._faults.play(run.order, run.fault, traced=traced)

        new = self._confirmation.examine(self._oracle, run, again, run.where(title))
        if new is not None and title == _SERIAL:
            self._confirmation.found.remove(new)
            self._runner.rule_out_row_order()
            self._confirmation.found.append(new)
            new.remark = _NO_RACE.format(self._race.terms.in_reset)
            raise _Settled
        self._count(run, new is not None)
        return new is not None

    def _count(self, run: RaceResult, has_a_new_flaw: bool) -> None:
        self._since_a_finding = 0 if has_a_new_flaw else self._since_a_finding + 1
        self._hangs += run.stuck
        if run.stuck and (self._hangs >= _MOST_HANGS or not self._runner.outlives_a_hang):
            raise _Settled("The search ended at a call that never ends, so there may be more.")

    def _keep_to_budget(self, done: str) -> None:
        if time.monotonic() > self._deadline:
            failed = "" if self._confirmation.found else ", none of which failed"
            raise Inconclusive(
                f"The budget of {self._race.budget:g} s ran out after {done}{failed}. Raise "
                "budget, or lower preemptions."
            )

    def _why_inconclusive(self, exploration: Exploration[RaceResult] | None) -> str | None:
        """Asked only after the search, since none of this would undo a race that was found."""
        terms = self._race.terms
        if self._runner.scheduler.saw_outside_connections(self._runner.snapshot.sessions):
            return (
                "Something connected to the scratch database by another address than the URLs that "
                f"deadheat gave out, so its statements were not stepped. {terms.use_the_url}."
            )
        if why := self._runner.why_inconclusive():
            return why
        if exploration is not None and exploration.erratic:
            return f"{exploration.erratic} A cache can be emptied {terms.in_reset}."
        for flaw, doubt in self._confirmation.unsettled:
            return f"{doubt}\n{flaw.describe()}"
        for doubt in self._runner.scheduler.unseen.doubts:
            return f"{doubt} Race what it does as statements of their own."
        if exploration is not None and not exploration.interleaved:
            return NOT_INTERLEAVED
        return self._oracle.need_for_a_check()

    def _run_serially(self) -> None:
        """This also fills the functions' pools and caches, so that all schedules start alike."""
        runner = self._runner
        self._orders = list(itertools.permutations(range(len(self._race.labels))))
        self._faults, self._oracle = FaultRuns(runner, []), CheckOracle(runner, [])
        first = self._run_orders((), 0)
        self._call_seconds = slowest_call(runner.scheduler)
        if runner.steps:
            self._refuse_idle_functions(first)
        if self._race.has_check:
            self._faults, self._oracle = FaultRuns(runner, first), CheckOracle(runner, first)
            for run in first:
                self._examine(run, _SERIAL)
            return
        # An order in which a call waits for a later one is no serial order.
        serial = [not run.schedule.partial for run in first]
        if not any(serial):
            terms = self._race.terms
            raise Inconclusive(
                f"The {terms.call}s wait for each other, so there is no serial order to compare "
                f"with. {terms.give_a_check}."
            )
        self._orders = list(itertools.compress(self._orders, serial))
        first = list(itertools.compress(first, serial))
        self._faults = FaultRuns(runner, first)
        self._oracle = SerialOracle(runner, first, self._run_orders, self._run_moved)

    def _run_orders(
        self, optional: Collection[str], shift: int, seconds: float = 0
    ) -> list[RaceResult]:
        """Each order, with and without each `optional` actor."""
        self._faults.recover()
        orders, runs = self._orders, []
        for index in map(list(self._race.labels).index, sorted(optional)):
            orders = [*orders, *(tuple(n for n in order if n != index) for order in orders)]
        for order in dict.fromkeys(orders):
            runs.append(run := self._runner.run_serially(order, shift, seconds))
            if run.stuck and optional:
                self._runner.stuck_run = None
                raise Inconclusive(
                    f"Without {' and '.join(sorted(optional))} the others never end, so there is "
                    f"nothing to compare that outcome with. {self._race.terms.give_a_check}."
                )
            if run.stuck:
                self._examine(run, _SERIAL)
                raise _Settled
        return runs

    def _run_moved(self, run: RaceResult) -> RaceResult:
        return self._faults.play(run.order, run.fault, shift=1)

    def _refuse_idle_functions(self, runs: Sequence[RaceResult]) -> None:
        """Calls that do nothing, or always fail, would pass in every schedule."""
        labels, terms = self._race.labels, self._race.terms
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
        return isinstance(error, _MISTAKES) or self._source.is_invalid_sql(unwrapped(error))
