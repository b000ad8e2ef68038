"""With no check: a run must have the outcome of some serial order. If it has not, how bad is it?"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

from ...findings.flaws import Flaw, Rank
from ...subjects.calls.subject import CallsSubject
from ...subjects.calls.trial import CallsTrial
from ..calls import CallsOracle, kind_of_crash
from .answers import answer_in
from .equivalence import View
from .explanation import Explanation, differing_rows
from .orders import Round, SerialOutcomes
from .outcome import FLOAT_DIGITS

_AGGREGATES = re.compile(r"_agg\b|\bgroup_concat\b|\bjson_group_|\barray ?\(")
#: The harm, when no column differs but for which generated values equal which others.
_GENERATED = "generated values"
_WHOLE = View()
_ONCE = (
    "A run differed from the serial orders only in values that vary by themselves, and did not do "
    "so again. That was not counted as a race."
)


class SerialOracle(CallsOracle):
    def __init__(
        self,
        subject: CallsSubject,
        first: Sequence[CallsTrial],
        run_round: Callable[[Collection[str], int, float], Round],
    ) -> None:
        """`run_round` runs each order with and without each of the actors that it is given."""
        super().__init__(subject, first)
        self._run_round = run_round
        self._serial = SerialOutcomes(subject, partial(run_round, ()), list(first))
        #: By the actors that may be left out of an order.
        self._outcomes = {frozenset[str](): self._serial}
        #: Those of them that the last run was compared with.
        self._consulted: list[SerialOutcomes] = []
        self._doubt: str | None = None
        self._notes: dict[object, str] = {}
        #: By function, the type of a part of its result that could not be compared in some run.
        self._unreadable = {a: it for trial in first for a, it in trial.outcome.unreadable.items()}
        self.moves_ids = self._serial.moves_ids

    def _orders_that_may_lack(self, actors: frozenset[str]) -> SerialOutcomes:
        if actors not in self._outcomes:
            run_round = partial(self._run_round, actors)
            first = run_round(0, 0)
            self._outcomes[actors] = SerialOutcomes(self._subject, run_round, first)
        if self._outcomes[actors] not in self._consulted:
            self._consulted.append(self._outcomes[actors])
        return self._outcomes[actors]

    def _flaw_in_outcome(self, trial: CallsTrial, view: View = _WHOLE) -> Flaw | None:
        self._consulted = []
        self._unreadable.update(trial.outcome.unreadable)
        # A call that failed under a fault may have taken effect once, or not at all.
        failed = frozenset(trial.errors if trial.fault else ())
        serial, view = self._orders_that_may_lack(failed), view._replace(without=failed)
        if serial.matching(trial, view):
            return None
        unordered = {a: sql for a in trial.results if (sql := _query_with_no_order(trial, a))}
        view = view._replace(unordered=frozenset(unordered))
        if unordered and serial.matching(trial, view):
            for actor, sql in unordered.items():
                self._notes[sql] = (
                    f"The order of what {trial.labels[actor]} returns was not compared, since "
                    f"`{sql[:80]}` has no ORDER BY."
                )
            return None
        unusual = [
            actor
            for actor in trial.results.keys() - failed
            if (self._is_refused(trial, actor) or _has_crashed(trial, actor))
            and not serial.ever_gives(trial, actor, view)
        ]
        refused = frozenset(actor for actor in unusual if self._is_refused(trial, actor))
        if refused and self._is_cleanly_refused(trial, refused, view):
            return None
        if not unusual and self._may_be_only_ids(trial, serial, view):
            self._doubt = (
                "Some schedules return the same whole numbers as a serial order, but from other "
                "calls. They may just be ids: those of a table that the calls create, or SQLite's "
                f"hidden rowids. {self._settings.terms.give_a_check}, or return no such id."
            )
            return None
        return self._ranked(trial, sorted(set(unusual) - refused), refused, view)

    def _is_refused(self, trial: CallsTrial, actor: str) -> bool:
        """A call whose wait for a lock ran out, because we held the other one, counts as refused.
        So does a form that is shown again with a 200, where its success is a redirect."""
        answer = answer_in(trial.results[actor])
        if answer is None or answer.is_refusal or actor in trial.timed_out:
            return answer is not None or actor in trial.timed_out
        is_a_form = answer.status == "200" and "<form" in answer.body
        successes = (answer_in(each.results[actor]) for each in self._first if each.wrote(actor))
        return (
            is_a_form
            and bool(trial.statements(actor))
            and not trial.wrote(actor)
            and any(each is not None and each.status[0] == "3" for each in successes)
        )

    def _may_be_only_ids(self, trial: CallsTrial, serial: SerialOutcomes, view: View) -> bool:
        """Ids from a counter that cannot be moved look like any other number in a result."""
        adds_rows = any(len(each.added) > len(each.removed) for each in trial.changes.values())
        has_unmoved_ids = trial.outcome is not trial.literal and not serial.moves_ids
        if not (adds_rows and (has_unmoved_ids or self._subject.snapshot.has_hidden_ids)):
            return False
        return bool(serial.matching(trial, view._replace(pools_numbers=True)))

    def _is_cleanly_refused(self, trial: CallsTrial, refused: frozenset[str], view: View) -> bool:
        """Whether the rest is as in an order in which those calls are not made, or are refused in
        other words. That is an optimistic lock or a unique key doing its job."""
        optional = view.without | refused
        matches = self._orders_that_may_lack(optional).matching(
            trial, view._replace(without=optional)
        )
        if not any(
            all(actor not in each.callers or self._is_refused(each, actor) for actor in refused)
            for each in matches
        ):
            return False
        for actor in refused - trial.timed_out:
            answer = answer_in(trial.results[actor])
            assert answer is not None
            self._notes.setdefault(
                (trial.labels[actor], answer.status),
                f"A clean refusal: in some schedules {trial.labels[actor]} gets "
                f"{trial.result_text(actor)}, as in no serial order, and does no harm.",
            )
        return True

    def _ranked(
        self, trial: CallsTrial, crashed: list[str], refused: frozenset[str], view: View
    ) -> Flaw:
        """A call that crashed or was refused has done no harm to the rows if they are as without
        it."""
        optional = view.without | refused | frozenset(crashed)
        serial, everyone = self._orders_that_may_lack(optional), frozenset(trial.results)
        readers = frozenset(actor for actor in everyone if self._only_reads(trial, actor))

        def matches_without(actors: frozenset[str]) -> bool:
            return bool(serial.matching(trial, view._replace(without=optional | actors)))

        if not matches_without(everyone):
            rank = Rank.ROWS
        elif matches_without(frozenset()):
            rank = Rank.CRASH if crashed else Rank.ANSWERS
        elif matches_without(readers):
            rank = Rank.CRASH if crashed else Rank.HALF_DONE
        else:
            rank = Rank.ANSWERS
        if rank != Rank.ROWS and not view.without:
            # A crash or a wrong answer reads best beside an order in which every call is made.
            serial = self._serial
        comparison = serial.closest_comparison(trial, view)

        explained = cache(partial(Explanation, trial, comparison, View(without=view.without)))
        flaw = partial(
            Flaw, rank, lambda: explained().text(rank, crashed), rows=lambda: explained().tables()
        )
        if rank == Rank.CRASH:
            return flaw(frozenset(kind_of_crash(trial, actor) for actor in crashed))
        if rank != Rank.ROWS:
            return flaw(frozenset(["the answers"]))
        rows = differing_rows(comparison)
        harms = frozenset(each.place for each in rows) or frozenset([_GENERATED])
        whole_rows = {each.place for each in rows if each.is_whole_row}
        mildness = (
            # A crash tells the caller that something went wrong, and a success does not.
            bool(crashed),
            not whole_rows,
            # One call sent twice, as by a double click or a retry, is the likeliest race of all.
            len(set(trial.labels.values())) > 1,
            -len(whole_rows),
            -len(harms),
        )
        return flaw(harms, mildness)

    def _only_reads(self, trial: CallsTrial, actor: str) -> bool:
        trials = [each for each in (trial, *self._first) if each.statements(actor)]
        return bool(trials) and not any(each.wrote(actor) for each in trials)

    def look_again(self, trial: CallsTrial, slowly: bool = False) -> bool:
        """Stepping makes a call take longer, which shows in a duration that it reports. `slowly`
        makes each call of the serial orders take longer still."""
        began, ended = trial.outcome.window
        for outcomes in self._consulted:
            outcomes.add_round(1.5 * (ended - began) if slowly else 0)
        return bool(self._consulted)

    def only_varies(self, trial: CallsTrial) -> bool:
        if self._flaw_in_outcome(trial, View(skips_varying=True)) is not None:
            return False
        self._notes[_ONCE] = _ONCE
        return True

    def generated(self) -> list[str]:
        return self._serial.generated()

    def notes(self) -> list[str]:
        rounded = any(trial.outcome.rounded for trial in self._first)
        return [
            *self._notes.values(),
            *[f"Floats were compared to {FLOAT_DIGITS} digits."] * rounded,
        ]

    def need_for_a_check(self) -> str | None:
        terms = self._settings.terms
        for actor, kind in self._unreadable.items():
            return (
                f"The result of {actor} cannot be compared whole, since it holds a {kind}. "
                f"Return plain values, or {terms.give_a_check[0].lower()}{terms.give_a_check[1:]}."
            )
        if spots := self._serial.blind_spots():
            return (
                f"What the {terms.call}s write to {', '.join(spots[:6])} differs from run to run, "
                f"so a lost update there would not show. {terms.give_a_check}, or write fixed "
                "values."
            )
        return self._doubt


def _has_crashed(trial: CallsTrial, actor: str) -> bool:
    answer = answer_in(trial.results[actor])
    return actor in trial.errors or (answer is not None and answer.is_crash)


def _query_with_no_order(trial: CallsTrial, actor: str) -> str:
    """One whose rows come in the order in which they happen to be stored, if the call has any."""
    for statement in trial.statements(actor):
        shape = statement.parsed.shape
        is_query = shape.lstrip("(").startswith(("select", "with")) or "returning" in shape
        many = statement.rows not in (0, 1) or _AGGREGATES.search(shape)
        if is_query and many and "order by" not in shape:
            return shape
    return ""
