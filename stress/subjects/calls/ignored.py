"""Leaving tables and columns out of an outcome, where the user has asked for that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from ....targets.snapshot import Change, Row


def without(ignored: Collection[str], changes: dict[str, Change]) -> dict[str, Change]:
    """`ignored` has tables, and columns as `table.column`. Quotes and capitals do not matter."""
    if not ignored:
        return changes
    names, kept = set(map(_plain, ignored)), {}
    for table, change in changes.items():
        if _plain(table) in names:
            continue
        added, removed = (
            [{k: v for k, v in row.items() if _plain(f"{table}.{k}") not in names} for row in rows]
            for rows in change
        )
        rest = Change(_less(added, removed), _less(removed, added))
        if rest.added or rest.removed:
            kept[table] = rest
    return kept


def _plain(name: str) -> str:
    return name.replace('"', "").replace("`", "").lower()


def _less(rows: list[Row], others: list[Row]) -> list[Row]:
    """A row that has changed only in an ignored column is now on both sides, and cancels out."""
    left, rest = Counter(map(repr, others)), []
    for row in rows:
        left[text := repr(row)] -= 1
        rest += [row] * (left[text] < 0)
    return rest
