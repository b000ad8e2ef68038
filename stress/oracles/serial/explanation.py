"""How a run differs from the nearest serial order, as the text and the rows of a finding."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from ....models.result import DifferingRows
from ....reports.text import clipped
from ....targets.secrets import hide, remember_credentials
from ...findings.flaws import Rank
from ...findings.tables import is_bookkeeping
from ...subjects.calls.trial import CallsTrial
from .answers import answer_in
from .differences import (
    Difference,
    as_table,
    differences_in_results,
    differences_in_rows,
    paired_rows,
)
from .equivalence import View
from .orders import Comparison
from .outcome import Outcome

#: How many lines a finding has for rows that are too many or too few, and for all differences.
_MOST_WHOLE_ROWS, _MOST_LINES = 2, 5
_MOST_ROWS, _MOST_TEXT = 20, 40
_ONLY_GENERATED = "generated values differ in which others they equal, as when ids are mixed up"
_OUTSIDE = re.compile(r"\(outside (.+)\)")
_NOTIFICATIONS, _SCHEMA = "(notifications)", "(schema)"


def differing_rows(comparison: Comparison) -> list[Difference]:
    """Against the serial run whose rows are most alike."""
    ours, *theirs = _blanked(comparison)
    return min((differences_in_rows(ours, each) for each in theirs), key=len)


def _blanked(comparison: Comparison) -> list[Outcome]:
    """The run's outcome, and then each distinct serial one."""
    serial = (comparison.serial[number] for number in comparison.equivalence.distinct_runs())
    outcomes = map(comparison.outcome_of, (comparison.trial, *serial))
    return list(map(comparison.equivalence.blanked, outcomes))


class Explanation:
    """Of a trial, against the serial run that is most like it."""

    def __init__(self, trial: CallsTrial, comparison: Comparison, view: View) -> None:
        numbers = comparison.equivalence.distinct_runs()
        compared = (comparison.trial, *(comparison.serial[number] for number in numbers))
        for each in (trial, *compared, *comparison.shown):
            remember_credentials([*each.changes.values(), *each.results.values()])
        ours, *others = _blanked(comparison)
        found = (
            (
                differences_in_rows(ours, theirs),
                differences_in_results(view.of(ours), theirs, as_json=trial.is_of_a_service),
                comparison.shown[number % len(comparison.shown)],
                theirs,
            )
            for number, theirs in zip(numbers, others, strict=True)
        )
        # Rows count before results, since they outlast the calls.
        rows, self._results, self._serial, theirs = min(found, key=lambda it: [*map(len, it[:2])])
        self._trial, self._pairs = trial, paired_rows(ours, theirs)
        self._rows = sorted(rows, key=self._unimportance)

    def _unimportance(self, difference: Difference) -> tuple[bool, bool, bool, int]:
        """What went out cannot be taken back. A table that others refer to, as an order's lines do
        to the order, says more than they do."""
        table = difference.table
        references = sum(table.endswith(each) for each in self._referred_to)
        return not _went_out(table), is_bookkeeping(table), not difference.is_whole_row, -references

    @cached_property
    def _referred_to(self) -> list[str]:
        """For each foreign key of a table that differs, how its name says that the other ends."""
        changes = [it for table, it in self._trial.changes.items() if table in self._pairs]
        columns = (column for added, _ in changes for row in added[:1] for column in row)
        names = [match[1].lower() for it in columns if (match := re.fullmatch("(.+)(_id|Id)", it))]
        return [name + plural for name in names for plural in ("", "s")]

    def tables(self) -> list[DifferingRows]:
        """The most important first."""
        if self._rows or self._results:
            names = dict.fromkeys(each.table for each in self._rows)
            return [as_table(name, self._pairs[name]) for name in names]
        # If nothing differs by itself, it is the ids that tie the tables together that do.
        tables = []
        for name in sorted(self._trial.changes):
            both = self._trial, self._serial
            here, there = (each.literal.tables.get(name, ([], []))[0] for each in both)
            pairs = list(itertools.zip_longest(here, there))[:_MOST_ROWS]
            tables += [as_table(name, pairs)] if pairs else []
        return tables

    def text(self, rank: Rank, crashed: Sequence[str]) -> str:
        """The harm in a sentence, and then a line for each of the main differences."""
        places = {each.path: each for each in reversed(self._rows)}
        rows = [each for each in self._rows if places[each.path] is each]
        main = [each for each in rows if not is_bookkeeping(each.table)] or rows
        whole = [each for each in main if each.is_whole_row]
        results = list(self._result_lines())
        # A wrong value may be the very harm, however many tables have a row too many beside it.
        cells = [each for each in main if not each.is_whole_row]
        firsts = {each.table: each for each in reversed(cells)}
        cells.sort(key=lambda each: firsts[each.table] is not each)
        shown = [*whole[:_MOST_WHOLE_ROWS], *cells, *whole[_MOST_WHOLE_ROWS:]]
        lines = list(map(self._row_line, shown[: _MOST_LINES - bool(results)]))
        lines = [*lines, *results][:_MOST_LINES]
        if more := len(rows) + len(results) - len(lines):
            lines.append(f"(and {_counted(more, 'more difference')})")
        endings = (f"{it} ⇒ {self._trial.result_text(it)}" for it in sorted(self._trial.callers))
        lines = [f"  {line}" for line in lines or [_ONLY_GENERATED, ", ".join(endings)]]
        return hide("\n".join([self._harm(rank, crashed), *lines]))

    def _harm(self, rank: Rank, crashed: Sequence[str]) -> str:
        trial, calls = self._trial, self._trial.calls_text()
        if trial.fault is not None:
            failed = (
                f", with {' and '.join(trial.errors)} once or not at all" if trial.errors else ""
            )
            return f"The outcome is not that of running each call once{failed}."
        if rank == Rank.CRASH:
            return f"{calls} crashes: {crashed[0]} {trial.ending_text(crashed[0])}"
        if rank == Rank.HALF_DONE:
            return f"{calls} lets a call that only reads see another half done."
        if rank == Rank.ANSWERS:
            return f"{calls} gives answers that no serial order gives."
        if not self._rows:
            return f"{calls} leaves rows that no serial order leaves."
        worst = self._rows[0]
        if worst.table == _SCHEMA:
            return f"{calls} leaves a schema that no serial order leaves."
        if not worst.is_whole_row and _went_out(worst.table):
            return f"{calls} sends {_what_went_out(worst.table, None)} than any serial order does."
        if not worst.is_whole_row and len(worst.here + worst.there) > 2 * _MOST_TEXT:
            return f"{calls} leaves a wrong value in {worst.place}."
        if not worst.is_whole_row:
            return f"{calls} leaves {worst.path} at {worst.here} instead of {worst.there}."
        here, there = self._gains(worst.table)
        if _went_out(worst.table):
            return f"{calls} sends {_what_went_out(worst.table, here)} instead of {there}."
        if min(here, there) >= 0:
            return f"{calls} adds {_counted(here, 'row')} to {worst.table} instead of {there}."
        excess = f"{_counted(abs(here - there), 'row')} too {'many' if here > there else 'few'}"
        return f"{calls} leaves {excess} in {worst.table}."

    def _gains(self, table: str) -> list[int]:
        """How many more rows it has than the set-up left: here, and in the serial order."""
        changes = (each.changes.get(table, ((), ())) for each in (self._trial, self._serial))
        return [len(added) - len(removed) for added, removed in changes]

    @property
    def _order(self) -> str:
        callers = self._serial.callers
        if len(callers) == len(self._trial.labels):
            return "one after the other"
        return f"running only {' then '.join(callers)}" if callers else "running nothing"

    def _row_line(self, each: Difference) -> str:
        outside = _OUTSIDE.fullmatch(each.table)
        if not each.is_whole_row and outside:
            field = each.path.removeprefix(f"{each.table}.")
            return f"{outside[1]} is sent {field} {each.here}; {self._order} sends {each.there}"
        if not each.is_whole_row:
            where = f" where {each.key}" * bool(each.key)
            return f"{each.path} is {each.here}{where}; {self._order} leaves {each.there}"
        here, there = self._gains(each.table)
        row = each.here or each.there
        if each.table == _SCHEMA:
            return f"the schema {'has' if each.here else 'lacks'} {row}"
        is_shown = len(row) <= _MOST_TEXT or _went_out(each.table)
        row = f". {'Extra' if each.here else 'Missing'}: {row}" * is_shown
        if _went_out(each.table):
            return f"{_what_went_out(each.table, here)} went out; {self._order} sends {there}{row}"
        if min(here, there) >= 0:
            return (
                f"{each.table} has {_counted(here, 'new row')}; {self._order} leaves {there}{row}"
            )
        return f"{each.table} changes by {here:+} rows; {self._order}, by {there:+}{row}"

    def _result_lines(self) -> Iterator[str]:
        """A result of another kind, such as a refusal or an error, is shown whole."""
        both = self._trial, self._serial
        for actor in self._trial.labels:
            found = [each for each in self._results if each.place == f"result of {actor}"]
            if (
                found
                and actor in self._serial.callers
                and len({_kind_of_result(each, actor) for each in both}) > 1
            ):
                here, there = (clipped(each.result_text(actor), _MOST_TEXT) for each in both)
                found = [Difference(found[0].place, found[0].place, here, there)]
            for each in found:
                yield f"{each.path} is {each.here}; {self._order} gives {each.there}"


def _kind_of_result(trial: CallsTrial, actor: str) -> str:
    if actor in trial.errors:
        return f"{type(trial.errors[actor])} {trial.errors[actor] if trial.is_of_a_service else ''}"
    answer = answer_in(trial.results[actor])
    return answer.status if answer else ""


def _went_out(table: str) -> bool:
    return table == _NOTIFICATIONS or _OUTSIDE.fullmatch(table) is not None


def _what_went_out(table: str, count: int | None) -> str:
    """With no count, it is other ones."""
    outside = _OUTSIDE.fullmatch(table)
    noun = "call" if outside else "notification"
    what = f"other {noun}s" if count is None else _counted(count, noun)
    return f"{what} to {outside[1]}" if outside else what


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
