"""The fields and columns in which a schedule's outcome differs from a serial order's."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from ....models.result import DifferingRows
from ....reports.text import clipped
from ....targets.credentials import kind_of
from ....targets.secrets import LONGEST_SECRET, hide
from .outcome import Fixed, Group, Name, Node, Outcome, pairs_of
from .variation import ANY

#: Pairing rows is quadratic, and a finding shows only a few.
_MOST_ROWS = 50
#: How much of a value is shown in a sentence, and in a report's table.
_MOST_TEXT, _MOST_IN_A_TABLE = 70, 300
_ABSENT = Fixed("(absent)")
_IN_JSON = {"None": "null", "True": "true", "False": "false"}

#: A row as the schedule leaves it, and as the serial order does. One side may lack it.
RowPair = tuple[Node | None, Node | None]


class Difference(NamedTuple):
    #: A table that has other rows, such as `purchase`; a column, such as `account.balance`; or a
    #: call's result, such as `result of a`.
    place: str
    #: The same, down to the field of a nested value.
    path: str
    #: Empty on the side that lacks the row.
    here: str
    there: str
    table: str = ""
    #: Which row it is, such as `id = 7`.
    key: str = ""

    @property
    def is_whole_row(self) -> bool:
        return not (self.here and self.there)


def differences_in_results(ours: Outcome, theirs: Outcome, as_json: bool) -> list[Difference]:
    """Both have had their generated values blanked, as for `differences_in_rows`."""
    return [
        Difference(f"result of {actor}", *each)
        for actor, node in ours.results.items()
        for each in _in_values(
            f"result of {actor}", node, theirs.results.get(actor, _ABSENT), as_json
        )
    ]


def differences_in_rows(ours: Outcome, theirs: Outcome) -> list[Difference]:
    """Rows that are too many or too few come first, as they are the plainest harm."""
    tables = paired_rows(ours, theirs).items()
    found = (each for table, pairs in tables for pair in pairs for each in _in_row(table, *pair))
    return sorted(found, key=lambda each: not each.is_whole_row)


def paired_rows(ours: Outcome, theirs: Outcome) -> dict[str, list[RowPair]]:
    """By table, the rows that differ."""
    found = {}
    for table in sorted(ours.tables.keys() | theirs.tables.keys()):
        (our_new, our_old), (their_new, their_old) = (
            map(Counter, each.tables.get(table, ((), ()))) for each in (ours, theirs)
        )
        # A row that only one side has removed is still there on the other.
        here, there = our_new + their_old, their_new + our_old
        if pairs := _paired(list((here - there).elements()), list((there - here).elements())):
            found[table] = pairs
    return found


def _paired(ours: list[Node], theirs: list[Node]) -> list[RowPair]:
    ours, theirs = ours[:_MOST_ROWS], theirs[:_MOST_ROWS]
    distances = sorted(
        (len(_changed_columns(row, other)), mine, number)
        for mine, row in enumerate(ours)
        for number, other in enumerate(theirs)
    )
    # The rows that are most alike are taken to be the same row, and those left over are extra.
    only_here, only_there = dict(enumerate(ours)), dict(enumerate(theirs))
    pairs: list[RowPair] = [
        (only_here.pop(mine), only_there.pop(number))
        for _, mine, number in distances
        if mine in only_here and number in only_there
    ]
    pairs += [(row, None) for row in only_here.values()]
    return pairs + [(None, row) for row in only_there.values()]


def as_table(table: str, pairs: Sequence[RowPair]) -> DifferingRows:
    """The rows that both sides have must come first."""
    sides = [[_cells(row) for row in side if row is not None] for side in zip(*pairs, strict=True)]
    columns = list(dict.fromkeys(column for side in sides for row in side for column in row))
    both = ((row, other) for row, other in pairs if row is not None and other is not None)
    differing = {column for pair in both for column, _, _ in _changed_columns(*pair)}
    # In a wide table, those that differ would be out of sight. The first is usually the key.
    columns[1:] = sorted(columns[1:], key=lambda column: column not in differing)
    here, serial = (
        [[_cell_text(c, row.get(c, _ABSENT), _MOST_IN_A_TABLE) for c in columns] for row in side]
        for side in sides
    )
    return DifferingRows(table, list(map(str, columns)), here, serial)


def _in_row(table: str, row: Node | None, other: Node | None) -> Iterator[Difference]:
    if row is None or other is None:
        here, there = ("" if it is None else _text(it, 2 * _MOST_TEXT) for it in (row, other))
        yield Difference(table, table, here, there, table)
        return
    # A table's first column is usually its key.
    keys = [pair for pair in pairs_of(row)[:1] if pair in pairs_of(other)]
    key = "".join(f"{c} = {_cell_text(c, it)}" for c, it in keys if not isinstance(it, Fixed))
    for column, mine, theirs in _changed_columns(row, other):
        for each in _in_values(f"{table}.{column}", mine, theirs, as_json=True):
            yield Difference(f"{table}.{column}", *each, table, key)


def _cells(row: Node) -> dict[Node, Node]:
    return {pair[0]: pair[1] for pair in pairs_of(row)}


def _changed_columns(row: Node, other: Node) -> list[tuple[Node, Node, Node]]:
    ours, theirs = _cells(row), _cells(other)
    cells = ((key, ours.get(key, _ABSENT), theirs.get(key, _ABSENT)) for key in ours | theirs)
    return [cell for cell in cells if cell[1] != cell[2]]


def _in_values(
    path: str, ours: Node, theirs: Node, as_json: bool
) -> Iterator[tuple[str, str, str]]:
    """Each innermost path at which they differ, with both values."""
    if ours == theirs or _in_order(ours) == _in_order(theirs):
        return
    if isinstance(ours, Group) and isinstance(theirs, Group) and ours.kind == theirs.kind:
        if ours.kind == "map":
            mine, other = _cells(ours), _cells(theirs)
            if len(mine) == len(ours.items) and len(other) == len(theirs.items):
                for key in mine | other:
                    inner = f"{path}.{key if isinstance(key, str) else _text(key)}"
                    both = mine.get(key, _ABSENT), other.get(key, _ABSENT)
                    yield from _in_values(inner, *both, as_json)
                return
        elif ours.kind != "set" and len(ours.items) == len(theirs.items) and not _is_text(ours):
            is_object = _is_object(ours)
            if not is_object or ours.items[0] == theirs.items[0]:
                for index, pair in enumerate(zip(ours.items, theirs.items, strict=True)):
                    yield from _in_values(path if is_object else f"{path}[{index}]", *pair, as_json)
                return
    here, there = _full_text(ours, as_json), _full_text(theirs, as_json)
    here, there = _from_their_difference(here, there, LONGEST_SECRET)
    here, there = (hide(each[: 2 * LONGEST_SECRET]) for each in (here, there))
    if max(len(here), len(there)) > _MOST_TEXT:
        here, there = _from_their_difference(here, there, _MOST_TEXT // 2)
    yield path, clipped(here, _MOST_TEXT), clipped(there, _MOST_TEXT)


def _from_their_difference(here: str, there: str, before: int) -> tuple[str, str]:
    """Two long texts, from so many characters before the place where they part."""
    start = len(commonprefix([here, there])) - before  # noqa: RUF071 - these are no paths
    return (f"…{here[start:]}", f"…{there[start:]}") if start > 0 else (here, there)


def _is_object(node: Group) -> bool:
    """An object is a record that begins with the name of its type."""
    first = node.items[0] if node.kind == "record" and node.items else None
    return isinstance(first, Fixed) and first.text not in _IN_JSON


def _is_text(node: Group) -> bool:
    """A text with ids in it is a record of its pieces, with an id between every two."""
    pieces, ids = node.items[::2], node.items[1::2]
    are_ids = all(isinstance(each, Name) or each == ANY for each in ids)
    is_odd = node.kind == "record" and len(pieces) > len(ids) > 0
    return is_odd and are_ids and all(isinstance(each, str) for each in pieces)


def _in_order(node: Node) -> Node:
    if not isinstance(node, Group):
        return node
    items = [_in_order(item) for item in node.items]
    return Group(
        node.kind, tuple(sorted(items, key=repr) if node.kind in ("map", "set") else items)
    )


def _cell_text(column: Node, value: Node, most: int = _MOST_TEXT) -> str:
    """Even a password that is too common to be hidden everywhere is hidden in its own column."""
    is_secret = kind_of(str(column)) == "password" and not isinstance(value, Fixed)
    return "***" if is_secret else _text(value, most)


def _text(node: Node, most: int = _MOST_TEXT) -> str:
    return clipped(hide(_full_text(node, as_json=True)[:LONGEST_SECRET]), most)


def _full_text(node: Node, as_json: bool) -> str:
    """What a function has returned reads best as Python, and all else as JSON."""
    if isinstance(node, Fixed):
        return _IN_JSON.get(node.text, node.text) if as_json else node.text
    if isinstance(node, Name):
        return node.value
    if isinstance(node, str):
        return json.dumps(node, ensure_ascii=False) if as_json else repr(node)
    if not isinstance(node, Group):
        return str(node)
    if _is_text(node):
        pieces = (it if isinstance(it, str) else _full_text(it, as_json) for it in node.items)
        return _full_text("".join(pieces), as_json)
    if node.kind == "map":
        pairs = (": ".join(_full_text(it, as_json) for it in pair) for pair in pairs_of(node))
        return f"{{{', '.join(pairs)}}}"
    parts = [_full_text(item, as_json) for item in node.items]
    if _is_object(node):
        return f"{parts[0]}({', '.join(part for part in parts[1:] if part != '{}')})"
    brackets = "[]" if as_json else {"list": "[]", "set": "{}"}.get(node.kind, "()")
    return ", ".join(parts).join(brackets)
