"""Whether a flaw is to be believed, where one trial does not prove it.

A difference is a race only if no serial order has it, however often and however slowly those are
run, and only if it comes again when its schedule is played again.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..subjects.calls.subject import CallsSubject, StartAgain
from ..subjects.calls.trial import CallsTrial
from .evidence import Evidence
from .flaws import Flaw

#: The serial orders are run this many more times before a flaw is believed,
_EXTRA_ROUNDS = 5
#: but after so many flaws, only this many times.
_THOROUGH_FLAWS, _LATER_ROUNDS = 2, 2
#: For a flaw that does not come every time: enough rounds to expect it so often in a serial order
#: that is just as prone to it, but no more than this many.
_EXPECTED_SIGHTINGS, _MOST_ROUNDS = 4, 40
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


class Confirmation:
    def __init__(self, subject: CallsSubject, deadline: float) -> None:
        self._subject, self._deadline = subject, deadline
        #: Flaws that may be races or not, each with the reason for the doubt.
        self.unsettled: list[tuple[Flaw, str]] = []
        self._examined = 0
        self._has_listened = False

    def confirms(self, evidence: Evidence[CallsTrial], known: Sequence[Flaw]) -> bool:
        """It reruns the evidence's trial. `known` are the flaws that have been confirmed."""
        if len(self.unsettled) >= _MOST_UNSETTLED:
            known = [*known, *(flaw for flaw, _ in self.unsettled)]
            if not evidence.flaw.adds_to(known):
                return False
        self._examined += 1
        rounds = _EXTRA_ROUNDS if self._examined <= _THOROUGH_FLAWS else _LATER_ROUNDS
        if not _outlasts_more_rounds(evidence, known, rounds):
            return False
        evidence.rerun(must_repeat=True, deadline=self._deadline)
        # A coarse clock may have ticked since the last round.
        if not _outlasts_more_rounds(evidence, known, 1):
            return False
        count = len(evidence.repeats())
        return count == len(evidence.reruns) or self._confirms_rare(evidence, known, count)

    def _confirms_rare(
        self, evidence: Evidence[CallsTrial], known: Sequence[Flaw], count: int
    ) -> bool:
        """For a flaw that only `count` of its reruns had."""
        oracle, trial, reruns = evidence.oracle, evidence.trial, len(evidence.reruns)
        if not count and oracle.only_varies(trial):
            return False
        self._rule_out_other_causes(was_stepped=bool(trial.order))
        rounds = min(_EXPECTED_SIGHTINGS * reruns // max(count, 1), _MOST_ROUNDS)
        if not _outlasts_more_rounds(evidence, known, rounds):
            return False
        flaw, count = evidence.flaw, len(evidence.repeats())
        if not count and not oracle.only_varies(trial):
            self.unsettled.append((flaw, _NEVER_AGAIN.format(reruns)))
        elif 0 < count < reruns and all(map(self._subject.background.writes_to, flaw.harms)):
            self.unsettled.append((flaw, _BESIDE_A_WORKER.format(self._subject.settings.terms)))
            return False
        return count > 0

    def _rule_out_other_causes(self, was_stepped: bool) -> None:
        """What does not repeat may come of how a large table was restored, or of background work
        that was put down to a call. The search then starts again, and allows for that."""
        if was_stepped:
            self._subject.rule_out_row_order(_SET_ASIDE)
        if not self._has_listened:
            if self._subject.finds_new_background():
                raise StartAgain
            self._has_listened = True


def _outlasts_more_rounds(
    evidence: Evidence[CallsTrial], known: Sequence[Flaw], rounds: int
) -> bool:
    """Whether the trial still has a new flaw once the serial orders have been run again."""

    def has_a_new_flaw() -> bool:
        new = [flaw for flaw in evidence.oracle.flaws(evidence.trial) if flaw.adds_to(known)]
        evidence.flaw = new[0] if new else evidence.flaw
        return bool(new)

    for number in range(rounds):
        # Judging takes longer with each round, so it is not done after every one of many. It
        # also tells the oracle which serial orders this trial is compared with.
        is_due = number < _EXTRA_ROUNDS or not number % _EXTRA_ROUNDS
        if is_due and not has_a_new_flaw():
            return False
        if not evidence.oracle.look_again(evidence.trial, slowly=number == 1):
            break
    return has_a_new_flaw()
