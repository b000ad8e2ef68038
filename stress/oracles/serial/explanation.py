"""How a run differs from the nearest serial order, as the text of a finding."""

from __future__ import annotations

from typing import NamedTuple

from ....targets.secrets import hide, remember_credentials
from ....targets.snapshot import Row
from ...subjects.calls.result import RaceResult, brief
from .differences import Difference, differences_in_results, differences_in_rows
from .equivalence import View
from .orders import Comparison
from .outcome import Outcome

#: How much of the outcomes a finding shows.
_MOST_DIFFERENCES, _MOST_ROWS, _MOST_TABLES = 8, 6, 4
_ONLY_GENERATED = "generated values differ in which others they equal, as when ids are mixed up"
_LEGEND = "  (- is a row from the set-up that is gone or has changed, and + a row as it is now.)"


class Nearest(NamedTuple):
    """The serial run that is most like another run, and how the two differ."""

    run: RaceResult
    results: list[Difference]
    rows: list[Difference]


def differing_rows(comparison: Comparison) -> list[Difference]:
    """Against the serial run whose rows are most alike."""
    ours, *theirs = _blanked(comparison)
    return min((differences_in_rows(ours, each) for each in theirs), key=len)


def nearest_order(comparison: Comparison, view: View) -> Nearest:
    """Rows count before results, since they outlast the calls."""
    numbers = comparison.equivalence.distinct_runs()
    for run in (comparison.run, *(comparison.serial[number] for number in numbers)):
        _remember_credentials_of(run)
    ours, *others = _blanked(comparison)
    found = (
        Nearest(
            comparison.shown[number % len(comparison.shown)],
            differences_in_results(view.of(ours), theirs),
            differences_in_rows(ours, theirs),
        )
        for number, theirs in zip(numbers, others, strict=True)
    )
    return min(found, key=lambda each: (len(each.rows), len(each.results)))


def _blanked(comparison: Comparison) -> list[Outcome]:
    """The run's outcome, and then each distinct serial one."""
    serial = (comparison.serial[number] for number in comparison.equivalence.distinct_runs())
    outcomes = map(comparison.outcome_of, (comparison.run, *serial))
    return list(map(comparison.equivalence.blanked, outcomes))


def explanation(run: RaceResult, nearest: Nearest, reason: str) -> str:
    for each in (run, nearest.run):
        _remember_credentials_of(each)
    differing = [each.text for each in (*nearest.results[:3], *nearest.rows, *nearest.results[3:])]
    title = " then ".join(nearest.run.callers) or "not at all"
    lines = [reason, f"  Against the nearest order ({title}):"]
    lines += [f"      {it}" for it in _first(differing, _MOST_DIFFERENCES) or [_ONLY_GENERATED]]
    # If nothing differs by itself, it is the ids that tie the tables together that do.
    places = [each.place for each in nearest.rows] if differing else sorted(run.changes)
    changed = run.changes.keys() | nearest.run.changes.keys()
    tables = [t for it in places for t in (it, it.rpartition(".")[0]) if t in changed]
    tables = list(dict.fromkeys(tables))[:_MOST_TABLES]
    for name, each in (("this schedule", run), (title, nearest.run)):
        results = (f"{actor} ⇒ {each.result_text(actor)}" for actor in sorted(each.callers))
        lines.append(f"  {name}: {', '.join(results)}".rstrip())
        for table in tables:
            rows = _row_lines(*each.changes.get(table, ([], [])))
            lines += [f"      {table} {row}" for row in rows]
    return hide("\n".join([*lines, *[_LEGEND] * bool(tables)]))


def _remember_credentials_of(run: RaceResult) -> None:
    remember_credentials([*run.changes.values(), *run.results.values()])


def _row_lines(added: list[Row], removed: list[Row]) -> list[str]:
    lines = [
        f"{sign} " + ", ".join(f"{column}={brief(value)}" for column, value in row.items())[:400]
        for sign, rows in (("-", removed), ("+", added))
        for row in rows
    ]
    return _first(lines, _MOST_ROWS) or ["unchanged"]


def _first(lines: list[str], most: int) -> list[str]:
    return [*lines[: most - 1], f"and {len(lines) - most + 1} more"] if len(lines) > most else lines
