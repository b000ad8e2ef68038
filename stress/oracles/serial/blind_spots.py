"""Columns in which masking generated values would also hide a race.

A new token or the time of day can be left out. A balance that has had a random amount added cannot:
it varies from run to run as they do, and an update of it that is lost looks like any other.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from ...subjects.calls.result import RaceResult
from .equivalence import Equivalence, Generated, results_of
from .outcome import Fixed, Node, pairs_of

Columns = dict[str, Node]

#: Pairing old rows with new ones is quadratic, and rows that change together change alike.
_MOST_ROWS = 50


def blind_spots(run: RaceResult, equivalence: Equivalence) -> Iterator[str]:
    """The columns, as `table.column`, in which a race could hide, going by one serial order."""
    tables = {
        table: [[{str(c): node for c, node in pairs_of(row)} for row in rows] for rows in sides]
        for table, sides in run.outcome.tables.items()
    }
    places = [
        ((t, c), node) for t, (added, _) in tables.items() for r in added for c, node in r.items()
    ]
    uses = Counter(
        each.value
        for place, node in (*places, *results_of(run.outcome))
        for each in equivalence.generated_in(place, node)
    )
    #: Columns that changed only to the time of day, and whether anything changed visibly.
    timestamps, visible = set(), False
    for table, (added, removed) in tables.items():
        visible |= len(added) != len(removed)
        for row in added[:_MOST_ROWS]:
            masked = {c: equivalence.generated_in((table, c), node) for c, node in row.items()}
            for column, values in masked.items():
                if _may_build_on_itself(run, table, column, values, removed):
                    yield f"{table}.{column}"
            uncompared = {
                column: values
                for column, values in masked.items()
                if values and not any(_is_compared(each, uses, run) for each in values)
            }
            changed = _changed_columns(equivalence, table, row, removed[:_MOST_ROWS], uncompared)
            visible |= changed is None
            if changed == []:
                # The row changed and yet equals an old one, so a float's rounding hides the change.
                yield from (
                    f"{table}.{c}" for c, node in row.items() if isinstance(node, int | float)
                )
            for column in changed or ():
                if all(each.moment and not each.has_jitter for each in uncompared[column]):
                    timestamps.add(f"{table}.{column}")
                else:
                    yield f"{table}.{column}"
    if not visible:
        yield from timestamps


def _changed_columns(
    equivalence: Equivalence,
    table: str,
    row: Columns,
    old_rows: list[Columns],
    uncompared: dict[str, list[Generated]],
) -> list[str] | None:
    """The columns that have changed, if the row is an old one with only generated values new."""
    for old in old_rows:
        changed = [column for column, node in row.items() if old.get(column) != node]
        if all(
            column in uncompared
            and equivalence.looks_alike((table, column), old.get(column), row[column])
            for column in changed
        ):
            return changed
    return None


def _may_build_on_itself(
    run: RaceResult, table: str, column: str, values: list[Generated], old_rows: list[Columns]
) -> bool:
    """Whether the column holds amounts that vary, which may be computed from earlier ones."""
    varying = [each for each in values if each.moment is None]
    amounts = [each for each in varying if isinstance(each.value, int | float | Decimal)]
    if amounts and any(not isinstance(old.get(column), Fixed | None) for old in old_rows):
        return True
    # A large whole number that never comes twice is an id, and so is such a text.
    if all(each.named and isinstance(each.value, str | int) for each in varying):
        return False
    # Otherwise it matters whether a function reads the column, by name or with `*`.
    name = re.findall(r"\w+", table.lower())[-1:]
    return any(
        parsed.shape.lstrip("(").startswith(("select", "with"))
        and parsed.words.issuperset(name)
        and (column.lower() in parsed.words or re.search(r"(?<!\()\*", parsed.shape))
        for parsed in (statement.parsed for statement in run.statements())
    )


def _is_compared(value: Generated, uses: Counter[Node], run: RaceResult) -> bool:
    """Whether a wrong value in its place would show. That is so of a time that lies a fixed while
    from the clock, and of a token that also stands elsewhere in the outcome."""
    if value.moment is not None:
        return not (value.has_jitter or value.moment.is_now(run.outcome.window))
    return value.named and uses[value.value] > 1
