"""With no check: a run must have the outcome of some serial order. If it has not, how bad is it?"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial

from ...findings.flaws import Flaw, Rank
from ...subjects.calls.result import RaceResult
from ...subjects.calls.runner import RaceRunner
from ..oracle import Oracle, kind_of_crash
from .answers import answer_in
from .equivalence import View
from .explanation import Nearest, differing_rows, explanation, nearest_order
from .orders import Round, SerialOutcomes
from .outcome import FLOAT_DIGITS

_AGGREGATES = re.compile(r"_agg\b|\bgroup_concat\b|\bjson_group_|\barray ?\(")
_MOST_NAMED = 4
#: The harm, when no column differs but for which generated values equal which others.
_GENERATED = "generated values"
_WHOLE = View()
_ONCE = (
    "A run differed from the serial orders only in values that vary by themselves, and did not do "
    "so again. That was not counted as a race."
)


class SerialOracle(Oracle):
    def __init__(
        self,
        runner: RaceRunner,
        first: Sequence[RaceResult],
        run_round: Callable[[Collection[str], int, float], Round],
        run_moved: Callable[[RaceResult], RaceResult],
    ) -> None:
        """`run_round` runs each order with and without each of the actors that it is given."""
        super().__init__(runner, first)
        self._run_round, self._run_moved = run_round, run_moved
        self._serial = SerialOutcomes(runner, partial(run_round, ()), run_moved, list(first))
        #: By the actors that may be left out of an order.
        self._outcomes = {frozenset[str](): self._serial}
        #: Those of them that the last run was compared with.
        self._consulted: list[SerialOutcomes] = []
        self._doubt: str | None = None
        self._notes: dict[object, str] = {}
        #: By function, the type of a part of its result that could not be compared in some run.
        self._unreadable = {a: it for run in first for a, it in run.outcome.unreadable.items()}
        self.moves_ids = self._serial.moves_ids

    def _orders_that_may_lack(self, actors: frozenset[str]) -> SerialOutcomes:
        if actors not in self._outcomes:
            run_round = partial(self._run_round, actors)
            first = run_round(0, 0)
            self._outcomes[actors] = SerialOutcomes(self._runner, run_round, self._run_moved, first)
        if self._outcomes[actors] not in self._consulted:
            self._consulted.append(self._outcomes[actors])
        return self._outcomes[actors]

    def _flaw_in_outcome(self, run: RaceResult, view: View = _WHOLE) -> Flaw | None:
        self._consulted = []
        self._unreadable.update(run.outcome.unreadable)
        # A call that failed under a fault may have taken effect once, or not at all.
        failed = frozenset(run.errors if run.fault else ())
        serial, view = self._orders_that_may_lack(failed), view._replace(without=failed)
        if serial.matching(run, view):
            return None
        unordered = {a: sql for a in run.results if (sql := _query_with_no_order(run, a))}
        view = view._replace(unordered=frozenset(unordered))
        if unordered and serial.matching(run, view):
            for actor, sql in unordered.items():
                self._notes[sql] = (
                    f"The order of what {run.labels[actor]} returns was not compared, since "
                    f"`{sql[:80]}` has no ORDER BY."
                )
            return None
        unusual = [
            actor
            for actor in run.results.keys() - failed
            if (_is_refused(run, actor) or _has_crashed(run, actor))
            and not serial.ever_gives(run, actor, view)
        ]
        refused = frozenset(actor for actor in unusual if _is_refused(run, actor))
        if refused and self._is_cleanly_refused(run, refused, view):
            return None
        if not unusual and self._may_be_only_ids(run, serial, view):
            self._doubt = (
                "Some schedules return the same whole numbers as a serial order, but from other "
                "calls. They may just be ids: those of a table that the calls create, or SQLite's "
                f"hidden rowids. {self._race.terms.give_a_check}, or return no such id."
            )
            return None
        return self._ranked(run, sorted(set(unusual) - refused), refused, view)

    def _may_be_only_ids(self, run: RaceResult, serial: SerialOutcomes, view: View) -> bool:
        """Ids from a counter that cannot be moved look like any other number in a result."""
        adds_rows = any(len(each.added) > len(each.removed) for each in run.changes.values())
        has_unmoved_ids = run.outcome is not run.literal and not serial.moves_ids
        if not (adds_rows and (has_unmoved_ids or self._runner.snapshot.has_hidden_ids)):
            return False
        return bool(serial.matching(run, view._replace(pools_numbers=True)))

    def _is_cleanly_refused(self, run: RaceResult, refused: frozenset[str], view: View) -> bool:
        """Whether the rest is as in an order in which those calls are not made, or are refused in
        other words. That is an optimistic lock or a unique key doing its job."""
        optional = view.without | refused
        matches = self._orders_that_may_lack(optional).matching(
            run, view._replace(without=optional)
        )
        if not any(
            all(actor not in each.callers or _is_refused(each, actor) for actor in refused)
            for each in matches
        ):
            return False
        for actor in refused - run.timed_out:
            answer = answer_in(run.results[actor])
            assert answer is not None
            self._notes.setdefault(
                (run.labels[actor], answer.status),
                f"A clean refusal: in some schedules {run.labels[actor]} gets "
                f"{run.result_text(actor)}, as in no serial order, and does no harm.",
            )
        return True

    def _ranked(
        self, run: RaceResult, crashed: list[str], refused: frozenset[str], view: View
    ) -> Flaw:
        """A call that crashed or was refused has done no harm to the rows if they are as without
        it."""
        optional = view.without | refused | frozenset(crashed)
        serial, everyone = self._orders_that_may_lack(optional), frozenset(run.results)
        readers = frozenset(actor for actor in everyone if self._only_reads(run, actor))

        def matches_without(actors: frozenset[str]) -> bool:
            return bool(serial.matching(run, view._replace(without=optional | actors)))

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
        comparison = serial.closest_comparison(run, view)

        def describe() -> str:
            nearest = nearest_order(comparison, View(without=view.without))
            return explanation(run, nearest, _reason(run, rank, crashed, nearest))

        if rank == Rank.CRASH:
            return Flaw(rank, describe, frozenset(kind_of_crash(run, actor) for actor in crashed))
        if rank != Rank.ROWS:
            return Flaw(rank, describe, frozenset(["the answers"]))
        rows = differing_rows(comparison)
        harms = frozenset(each.place for each in rows) or frozenset([_GENERATED])
        whole_rows = {each.place for each in rows if each.is_whole_row}
        mildness = (
            # A crash tells the caller that something went wrong, and a success does not.
            bool(crashed),
            not whole_rows,
            # One call sent twice, as by a double click or a retry, is the likeliest race of all.
            len(set(run.labels.values())) > 1,
            -len(whole_rows),
            -len(harms),
        )
        return Flaw(rank, describe, harms, mildness)

    def _only_reads(self, run: RaceResult, actor: str) -> bool:
        runs = [each for each in (run, *self._first) if each.statements(actor)]
        return bool(runs) and not any(each.wrote(actor) for each in runs)

    def look_again(self, run: RaceResult, slowly: bool = False) -> bool:
        """Stepping makes a call take longer, which shows in a duration that it reports. `slowly`
        makes each call of the serial orders take longer still."""
        began, ended = run.outcome.window
        for outcomes in self._consulted:
            outcomes.add_round(1.5 * (ended - began) if slowly else 0)
        return bool(self._consulted)

    def only_varies(self, run: RaceResult) -> bool:
        if self._flaw_in_outcome(run, View(skips_varying=True)) is not None:
            return False
        self._notes[_ONCE] = _ONCE
        return True

    def generated(self) -> list[str]:
        return self._serial.generated()

    def notes(self) -> list[str]:
        rounded = any(run.outcome.rounded for run in self._first)
        return [
            *self._notes.values(),
            *[f"Floats were compared to {FLOAT_DIGITS} digits."] * rounded,
        ]

    def need_for_a_check(self) -> str | None:
        terms = self._race.terms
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


def _is_refused(run: RaceResult, actor: str) -> bool:
    """A call whose wait for a lock ran out, because we held the other one, counts as refused."""
    answer = answer_in(run.results[actor])
    return actor in run.timed_out or (answer is not None and answer.is_refusal)


def _has_crashed(run: RaceResult, actor: str) -> bool:
    answer = answer_in(run.results[actor])
    return actor in run.errors or (answer is not None and answer.is_crash)


def _query_with_no_order(run: RaceResult, actor: str) -> str:
    """One whose rows come in the order in which they happen to be stored, if the call has any."""
    for statement in run.statements(actor):
        shape = statement.parsed.shape
        is_query = shape.lstrip("(").startswith(("select", "with")) or "returning" in shape
        many = statement.rows not in (0, 1) or _AGGREGATES.search(shape)
        if is_query and many and "order by" not in shape:
            return shape
    return ""


def _reason(run: RaceResult, rank: Rank, crashed: Sequence[str], nearest: Nearest) -> str:
    if run.fault is not None:
        failed = f", with {' and '.join(run.errors)} once or not at all" if run.errors else ""
        return f"The outcome is not that of running each call once{failed}."
    if rank == Rank.CRASH:
        return f"No serial order has this crash: {crashed[0]} {run.result_text(crashed[0])}"
    if rank == Rank.HALF_DONE:
        return "No serial order gives this answer: a call that only reads saw another half done."
    if rank == Rank.ANSWERS:
        return "No serial order gives these answers."
    places = list(dict.fromkeys(each.place for each in nearest.rows))
    more = f" and {len(places) - _MOST_NAMED} more" * (len(places) > _MOST_NAMED)
    named = f": {', '.join(places[:_MOST_NAMED])}{more}" if places else ""
    return f"No serial order leaves these rows{named}."
