"""From a run that looks wrong to a finding, or to the knowledge that it was no race.

A difference is a race only if no serial order has it, however often and however slowly those are
run, and only if it comes again when its schedule is played again.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from ..oracles.oracle import Oracle, never_ended
from ..subjects.calls.result import RaceResult
from ..subjects.calls.runner import RaceRunner, StartAgain
from .findings import Confirmed
from .flaws import Flaw
from .minimise import RERUNS

#: The serial orders are run this many more times before a flaw is believed, and after the first few
#: flaws only twice. They are run far more often if the flaw does not come every time.
_EXTRA_ROUNDS, _LATER_ROUNDS, _THOROUGH_FLAWS = 5, 2, 2
_EXPECTED_SIGHTINGS, _MOST_ROUNDS = 4, 40
#: A burst seldom goes the same way twice, so it gets more reruns. If none of the first has the
#: flaw, it gets still more.
_BURST_RERUNS, _MOST_BURST_RERUNS = 20, 400
#: After this many flaws that were left in doubt, the same ones are not looked into again.
_MOST_UNSETTLED = 3
_NEVER_AGAIN = (
    "One run went wrong, and none of {} reruns did, so it may be a rare race or none at all. Look "
    "for timers, background work and randomness."
)
_BESIDE_A_WORKER = (
    "A schedule sometimes leaves other rows than the serial orders, in tables that background work "
    "writes too, so that work may be the cause. {0.give_a_check}."
)
_SET_ASIDE = (
    "One schedule failed and did not repeat every time, while a large table's rows were in another "
    "order. No schedule failed in the set-up's order, but a rare fault is not ruled out."
)

#: Plays a run again. Its argument says whether to collect source lines.
Again = Callable[[bool], RaceResult]


class Confirmation:
    def __init__(self, runner: RaceRunner, deadline: float) -> None:
        self._runner, self._deadline = runner, deadline
        self.found: list[Confirmed] = []
        #: Flaws that may be races or not, each with the reason for the doubt.
        self.unsettled: list[tuple[Flaw, str]] = []
        self._examined = 0
        self._has_listened = False

    def examine(
        self, oracle: Oracle, run: RaceResult, again: Again, where: str, is_burst: bool = False
    ) -> Confirmed | None:
        """Returns the run's finding, if it has a new one."""
        if (flaw := self._new_flaw(oracle, run)) is None:
            return None
        if run.stuck:
            return self._keep(flaw, run, where, None, is_burst)
        self._examined += 1
        rounds = _EXTRA_ROUNDS if self._examined <= _THOROUGH_FLAWS else _LATER_ROUNDS
        if (flaw := self._after_more_rounds(oracle, run, rounds)) is None:
            return None
        reruns = self._reruns(oracle, flaw, again, is_burst)
        # A coarse clock may have ticked since the last round.
        if (flaw := self._after_more_rounds(oracle, run, 1)) is None:
            return None
        if (count := sum(flaw.is_like(oracle.flaw(each)) for each in reruns)) < len(reruns):
            if not count and oracle.only_varies(run):
                return None
            self._rule_out_other_causes(is_burst)
            # If a serial order has it just as often, so many rounds are all but sure to show that.
            rounds = min(_EXPECTED_SIGHTINGS * len(reruns) // max(count, 1), _MOST_ROUNDS)
            if (flaw := self._after_more_rounds(oracle, run, rounds)) is None:
                return None
        repeats = [(it, each) for each in reruns if flaw.is_like(it := oracle.flaw(each))]
        if not repeats:
            if not oracle.only_varies(run):
                self.unsettled.append((flaw, _NEVER_AGAIN.format(len(reruns))))
            return None
        if len(repeats) < len(reruns) and all(map(self._runner.background.writes_to, flaw.harms)):
            self.unsettled.append((flaw, _BESIDE_A_WORKER.format(self._runner.race.terms)))
            return None
        # The first rerun has the source lines.
        shown = next(((it, each) for it, each in repeats if it and it.harms == flaw.harms), None)
        return self._keep(*(shown or (flaw, run)), where, (len(repeats), len(reruns)), is_burst)

    def keep_hang(self, run: RaceResult) -> None:
        """For a run that was stuck while another was being looked into."""
        if (flaw := never_ended(run)).adds_to(each.flaw for each in self.found):
            self._keep(flaw, run, run.where("a rerun"), None, is_burst=not run.order)

    def _keep(
        self,
        flaw: Flaw,
        run: RaceResult,
        where: str,
        repeated: tuple[int, int] | None,
        is_burst: bool,
    ) -> Confirmed:
        engine = "contend" if is_burst else "explore"
        if run.fault is not None:
            engine, where = "faults", f"{run.fault.kind} at step {run.fault.step}"
        self.found.append(Confirmed(flaw, run, engine, where, repeated))
        return self.found[-1]

    def _new_flaw(self, oracle: Oracle, run: RaceResult) -> Flaw | None:
        known = [each.flaw for each in self.found]
        if len(self.unsettled) >= _MOST_UNSETTLED:
            known += [flaw for flaw, _ in self.unsettled]
        flaw = oracle.flaw(run)
        return flaw if flaw is not None and flaw.adds_to(known) else None

    def _after_more_rounds(self, oracle: Oracle, run: RaceResult, rounds: int) -> Flaw | None:
        """The run's flaw, unless the serial orders turn out to have it too."""
        for number in range(rounds):
            # Judging takes longer with each round, so it is not done after every one of many. It
            # also tells the oracle which serial orders this run is compared with.
            is_due = number < _EXTRA_ROUNDS or not number % _EXTRA_ROUNDS
            if is_due and self._new_flaw(oracle, run) is None:
                return None
            if not oracle.look_again(run, slowly=number == 1):
                break
        return self._new_flaw(oracle, run)

    def _reruns(self, oracle: Oracle, flaw: Flaw, again: Again, is_burst: bool) -> list[RaceResult]:
        usual, most = (_BURST_RERUNS, _MOST_BURST_RERUNS) if is_burst else (RERUNS, RERUNS)
        reruns: list[RaceResult] = []
        has_repeated = False
        while len(reruns) < (usual if has_repeated else most):
            reruns.append(again(not has_repeated))
            has_repeated = has_repeated or flaw.is_like(oracle.flaw(reruns[-1]))
            if time.monotonic() > self._deadline and (has_repeated or len(reruns) >= usual):
                break
        return reruns

    def _rule_out_other_causes(self, is_burst: bool) -> None:
        """What does not repeat may come of how a large table was restored, or of background work
        that was put down to a call. The search then starts again, and allows for that."""
        if not is_burst:
            self._runner.rule_out_row_order(_SET_ASIDE)
        if not self._has_listened:
            self._has_listened = True
            if self._runner.finds_new_background():
                self._has_listened = False
                raise StartAgain
