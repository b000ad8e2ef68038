"""One race of some calls: its serial orders, then its schedules, its bursts and its faults."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ....models.errors import UsageError
from ....models.result import Fault, missed_choices
from ....models.user_code import summary
from ...findings.confirmation import Confirmation
from ...findings.evidence import Evidence
from ...findings.flaws import Rank
from ...oracles.calls import CallsOracle
from ...oracles.check import CheckOracle, unwrapped
from ...oracles.serial.oracle import SerialOracle
from ...search.bursts import bursts
from ...search.exploration import NOT_INTERLEAVED, Exploration
from ...search.faults import every_fault
from ...search.loop import RunLoop, Stuck
from ...search.strategy import Schedules
from .subject import CallsSubject
from .trial import CallsTrial
from .verdicts import Coverage, Inconclusive, OutOfBudget

BURSTS = 200
_NO_RACE = "That took no race. If state is kept in memory between schedules, clear it {}."
#: Once wrong rows have been found nothing can be worse, so the search ends early. It still plays
#: every schedule with one preemption, and this many after the last new finding.
_AFTER_THE_WORST = 100
#: Each costs a whole timeout.
_MOST_HANGS = 3
#: Slips in the code, as opposed to errors that the code means to raise.
_MISTAKES = (NameError, TypeError, AttributeError, ImportError)


class Failed(NamedTuple):
    #: The worst first.
    found: list[Evidence[CallsTrial]]
    #: What kept the search from going on, if anything did.
    notes: list[str]
    #: Whether the calls go wrong even one after another.
    took_no_race: bool = False


class _Settled(Exception):
    """There is a finding, and nothing to gain by going on."""


class _Outdated(Exception):
    """Another race has started again while this one was paused."""


class Race:
    def __init__(self, subject: CallsSubject, deadline: float | None = None) -> None:
        """By default the budget begins now. `deadline` is for one that several races share."""
        self._subject, self._settings, self._source = subject, subject.settings, subject.source
        self._deadline = deadline or time.monotonic() + (self._settings.budget or math.inf)
        self.ending: Coverage | Failed
        self._took_no_race = self._has_paused = False
        self._seconds_paused = 0.0
        #: Up to how many preemptions every schedule has been played.
        self._bound = self._settings.preemptions
        self._orders: list[tuple[int, ...]] = []
        self._oracle: CallsOracle = CheckOracle(subject, [])
        self._confirmation = Confirmation(subject, self._deadline)
        hangs = _MOST_HANGS if subject.outlives_a_hang else 1
        self._loop = RunLoop(self._oracle, self._confirmation.confirms, hangs)

    def run(
        self, pinned: Sequence[int] | None = None, fault: Fault | None = None
    ) -> Coverage | Failed:
        """`pinned` is played first, with `fault`. Raises Inconclusive."""
        for _ in self.in_stages(pinned, fault):
            pass
        return self.ending

    def in_stages(self, pinned: Sequence[int] | None, fault: Fault | None) -> Iterator[None]:
        """As `run`, which sets `ending`. If it comes to the schedules with two preemptions and has
        found nothing, it pauses once, and other races may use the subject meanwhile."""
        found, notes = self._loop.found, []
        try:
            while True:
                # This ends, since a subject never goes back to a way of stepping or restoring.
                with self._subject.may_start_again(), suppress(_Outdated):
                    self.ending = yield from self._search(pinned, fault)
                    return
        except _Settled as why:
            notes = list(why.args)
        except Stuck:
            notes = ["The search ended at a call that never ends, so there may be more."]
        except (Inconclusive, UsageError) as why:
            # A call may have hung while another flaw was being looked into.
            if (stuck := self._subject.stuck_trial) is not None:
                with suppress(Stuck):
                    self._finds_a_flaw(stuck, "a rerun")
            if not found:
                raise
            notes = [f"The search ended early, so there may be more. {why}"]
        found = sorted(found, key=lambda each: each.flaw.severity)
        self.ending = Failed(found, notes, self._took_no_race)

    def _search(
        self, pinned: Sequence[int] | None, fault: Fault | None
    ) -> Generator[None, None, Coverage]:
        subject, settings = self._subject, self._settings
        unseen = subject.scheduler.unseen
        self._confirmation.unsettled.clear()
        serial = self._run_serially()
        if pinned and subject.steps:
            trial = subject.play_with_fault(pinned, fault) if fault else subject.play(pinned)
            if self._finds_a_flaw(trial, "the pinned schedule"):
                raise _Settled
        start, self._seconds_paused, self._bound = time.monotonic(), 0, settings.preemptions
        exploration = (yield from self._explore()) if subject.steps else None
        missed = exploration.missed if exploration else 0
        bursts = self._burst() if not subject.steps or subject.needs_bursts(missed) else 0
        faults = self._inject_faults(serial) if settings.faults and subject.steps else 0
        seconds = time.monotonic() - start - self._seconds_paused
        if self._loop.found:
            raise _Settled
        subject.await_late_sql()
        subject.refuse_unstepped_sql()
        if why := self._why_inconclusive(exploration):
            raise Inconclusive(why)
        sampled = exploration.sampled if exploration else None
        gaps = [*unseen.gaps, *filter(None, [sampled]), *[missed_choices(missed)] * bool(missed)]
        return Coverage(
            self._source.kind,
            exploration.played if exploration else 0,
            exploration is not None and exploration.exhausted and not gaps,
            self._bound,
            seconds,
            tuple(self._oracle.generated()),
            (*gaps, *self._oracle.notes()),
            faults,
            sampled is not None,
            bursts,
        )

    def _explore(self) -> Generator[None, None, Exploration[CallsTrial]]:
        subject = self._subject
        exploration = Exploration(
            lambda prefix, _: subject.play(prefix),
            self._settings.preemptions,
            subject.finish_within,
            subject.alike,
            shares_memory=subject.shares_memory,
            samples=subject.samples,
            seed=self._settings.seed,
            await_background=subject.scheduler.await_background,
        )
        for trial, _ in self._loop.follow(Schedules(subject, exploration)):
            self._keep_to_budget(f"{exploration.played} schedules")
            if self._loop.found and trial.preemptions > self._settings.preemptions:
                break
            is_long = exploration.played >= self._settings.most_schedules
            if is_long and trial.preemptions > 1 and not exploration.sampled:
                # The schedules come in the order of their preemptions.
                exploration.interleaved, self._bound = True, min(self._bound, trial.preemptions - 1)
                break
            if self._has_the_worst() and (trial.preemptions > 1 or exploration.sampled):
                raise _Settled(
                    f"The search ended after {exploration.played:,} schedules, since nothing worse "
                    "could be found. Run it again once these are fixed."
                )
            if trial.preemptions > 1 and not (self._has_paused or self._loop.found):
                yield from self._pause()
                self._keep_to_budget(f"{exploration.played} schedules")
        if exploration.erratic and not self._loop.found:
            subject.rule_out_row_order()
            subject.allow_for_timing()
        return exploration

    def _pause(self) -> Iterator[None]:
        self._has_paused, version, start = True, self._subject.version, time.monotonic()
        yield
        self._seconds_paused = time.monotonic() - start
        if version != self._subject.version:
            raise _Outdated

    def _has_the_worst(self) -> bool:
        ranks = (each.flaw.rank for each in self._loop.found)
        return self._loop.trials_since_a_finding >= _AFTER_THE_WORST and Rank.ROWS in ranks

    def _burst(self) -> int:
        """Sample the orders that cannot be stepped: start the calls together, and let them run."""
        for trial, _ in self._loop.follow(bursts(self._subject, BURSTS, self._settings.seed)):
            self._keep_to_budget(f"{trial.number} bursts")
            if self._has_the_worst():
                raise _Settled
        return BURSTS

    def _inject_faults(self, serial: Sequence[CallsTrial]) -> int:
        trials = every_fault(self._subject, [each.order for each in serial])
        struck, count = Schedules(self._subject, (each for each in trials if each.fault)), 0
        for count, _ in enumerate(self._loop.follow(struck), 1):
            self._keep_to_budget(f"all schedules and {count} faults")
        if not count:
            raise Inconclusive(
                "No fault could be injected, since no more SQL was sent after the first runs. "
                f"Clear caches {self._settings.terms.in_reset}."
            )
        return count

    def _finds_a_flaw(self, trial: CallsTrial, title: str) -> bool:
        known = len(self._loop.found)
        self._loop.run(Schedules(self._subject, [trial], title=title))
        return len(self._loop.found) > known

    def _judge_serial(self, trial: CallsTrial) -> None:
        """If the calls go wrong one after another, there is no point in racing them."""
        found, known = self._loop.found, len(self._loop.found)
        with suppress(Stuck):
            self._finds_a_flaw(trial, "a serial order")
        if len(found) > known:
            # It stays out of the findings if the search starts again.
            new = found.pop()
            self._subject.rule_out_row_order()
            text = f"{new.flaw.describe()}\n{_NO_RACE.format(self._settings.terms.in_reset)}"
            new.flaw = replace(new.flaw, describe=lambda: text)
            found.append(new)
            self._took_no_race = True
            raise _Settled
        if trial.stuck:
            raise Stuck

    def _keep_to_budget(self, done: str) -> None:
        if time.monotonic() > self._deadline:
            failed = "" if self._loop.found else ", none of which failed"
            raise OutOfBudget(
                f"The budget of {self._settings.budget:g} s ran out after {done}{failed}. Raise "
                "budget, or lower preemptions."
            )

    def _why_inconclusive(self, exploration: Exploration[CallsTrial] | None) -> str | None:
        """Asked only after the search, since none of this would undo a race that was found."""
        terms = self._settings.terms
        if self._subject.scheduler.saw_outside_connections(self._subject.snapshot.sessions):
            return (
                "Something connected to the scratch database by another address than the URLs that "
                f"deadheat gave out, so its statements were not stepped. {terms.use_the_url}."
            )
        if why := self._subject.why_inconclusive():
            return why
        if exploration is not None and exploration.erratic:
            return f"{exploration.erratic} A cache can be emptied {terms.in_reset}."
        for flaw, doubt in self._confirmation.unsettled:
            return f"{doubt}\n{flaw.describe()}"
        for doubt in self._subject.scheduler.unseen.doubts:
            return f"{doubt} Race what it does as statements of their own."
        if exploration is not None and not exploration.interleaved:
            return NOT_INTERLEAVED
        return self._oracle.need_for_a_check()

    def _run_serially(self) -> list[CallsTrial]:
        """Choose the oracle, and return a trial of each serial order.

        This also fills the calls' pools and caches, so that all schedules start alike.
        """
        subject = self._subject
        self._orders = list(itertools.permutations(range(len(self._settings.labels))))
        subject.usual = None
        self._loop.oracle = CheckOracle(subject, [])
        first = self._run_orders((), 0)
        if subject.steps:
            self._refuse_idle_calls(first)
        if self._settings.has_check:
            self._loop.oracle = self._oracle = CheckOracle(subject, first)
            for trial in first:
                self._judge_serial(trial)
        else:
            first = self._truly_serial(first)
            self._loop.oracle = self._oracle = SerialOracle(subject, first, self._run_orders)
        subject.usual, subject.moves_ids = first[0], self._oracle.moves_ids
        return first

    def _truly_serial(self, first: Sequence[CallsTrial]) -> list[CallsTrial]:
        # An order in which a call waits for a later one is no serial order.
        serial = [not trial.schedule.partial for trial in first]
        if not any(serial):
            terms = self._settings.terms
            raise Inconclusive(
                f"The {terms.call}s wait for each other, so there is no serial order to compare "
                f"with. {terms.give_a_check}."
            )
        self._orders = list(itertools.compress(self._orders, serial))
        return list(itertools.compress(first, serial))

    def _run_orders(
        self, optional: Collection[str], shift: int, seconds: float = 0
    ) -> list[CallsTrial]:
        """Each order, with and without each `optional` actor."""
        orders, trials = self._orders, []
        for index in map(list(self._settings.labels).index, sorted(optional)):
            orders = [*orders, *(tuple(n for n in order if n != index) for order in orders)]
        for order in dict.fromkeys(orders):
            trials.append(trial := self._subject.run_serially(order, shift, seconds))
            if trial.stuck and optional:
                self._subject.stuck_trial = None
                raise Inconclusive(
                    f"Without {' and '.join(sorted(optional))} the others never end, so there is "
                    f"nothing to compare that outcome with. {self._settings.terms.give_a_check}."
                )
            if trial.stuck:
                self._judge_serial(trial)
        return trials

    def _refuse_idle_calls(self, trials: Sequence[CallsTrial]) -> None:
        """Calls that do nothing, or always fail, would pass in every schedule."""
        labels, terms = self._settings.labels, self._settings.terms
        for actor, label in labels.items():
            errors = [trial.errors[actor] for trial in trials if actor in trial.errors]
            sent_sql = any(trial.statements(actor) for trial in trials)
            if len(errors) == len(trials) and (not sent_sql or all(map(self._is_mistake, errors))):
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
        all_raise = all(trial.errors.keys() == labels.keys() for trial in trials)
        if all_raise and not self._settings.check_takes_results:
            raise Inconclusive(
                f"Every {terms.call} raises in every serial order, as in {summary(errors[0])}. "
                f"Fix that first. {terms.give_a_check} that takes the results if it is meant."
            )

    def _is_mistake(self, error: BaseException) -> bool:
        return isinstance(error, _MISTAKES) or self._source.is_invalid_sql(unwrapped(error))
