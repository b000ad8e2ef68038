"""The fields and columns in which a schedule's outcome differs from a serial order's, as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from os.path import commonprefix
from typing import NamedTuple

from ....reports.text import clipped
from ....targets.secrets import LONGEST_SECRET, hide
from .outcome import Fixed, Group, Name, Node, Outcome, pairs_of

#: Pairing rows is quadratic, and a finding shows only a few.
_MOST_ROWS = 50
_MOST_TEXT = 120
_ABSENT = Fixed("(absent)")


class Difference(NamedTuple):
    #: A table that has other rows, such as `purchase`; a column, such as `account.balance`; or a
    #: call's result, such as `result of a`.
    place: str
    text: str
    #: Whether a whole row is there on one side only.
    is_whole_row: bool = False


def differences_in_results(ours: Outcome, theirs: Outcome) -> list[Difference]:
    """Both have had their generated values blanked, as for `differences_in_rows`."""
    return [
        Difference(f"result of {actor}", text)
        for actor, node in ours.results.items()
        for text in _in_values(f"result of {actor}", node, theirs.results.get(actor, _ABSENT))
    ]


def differences_in_rows(ours: Outcome, theirs: Outcome) -> list[Difference]:
    """Rows that are too many or too few come first, as they are the plainest harm."""
    found: list[Difference] = []
    for table in sorted(ours.tables.keys() | theirs.tables.keys()):
        (our_new, our_old), (their_new, their_old) = (
            map(Counter, each.tables.get(table, ((), ()))) for each in (ours, theirs)
        )
        # A row that only one side has removed is still there on the other.
        here, there = our_new + their_old, their_new + our_old
        found += _in_rows(table, list((here - there).elements()), list((there - here).elements()))
    return sorted(found, key=lambda each: not each.is_whole_row)


def _in_rows(table: str, ours: list[Node], theirs: list[Node]) -> Iterator[Difference]:
    ours, theirs = ours[:_MOST_ROWS], theirs[:_MOST_ROWS]
    pairs = sorted(
        (len(_changed_columns(row, other)), mine, number)
        for mine, row in enumerate(ours)
        for number, other in enumerate(theirs)
    )
    # The rows that are most alike are taken to be the same row, and those left over are extra.
    only_here, only_there = dict(enumerate(ours)), dict(enumerate(theirs))
    for _, mine, number in pairs:
        if mine in only_here and number in only_there:
            row, other = only_here.pop(mine), only_there.pop(number)
            # A table's first column is usually its key.
            key = [pair for pair in pairs_of(row)[:1] if pair in pairs_of(other)]
            where = "".join(f", where {column}={_text(value)}" for column, value in key)
            for column, here, there in _changed_columns(row, other):
                for text in _in_values(f"{table}.{column}", here, there):
                    yield Difference(f"{table}.{column}", text + where)
    for side, rows in (("here", only_here), ("there", only_there)):
        for row in rows.values():
            yield Difference(table, f"{table} has a row only {side}: {_text(row)}", True)


def _changed_columns(row: Node, other: Node) -> list[tuple[Node, Node, Node]]:
    ours, theirs = ({pair[0]: pair[1] for pair in pairs_of(it)} for it in (row, other))
    cells = ((key, ours.get(key, _ABSENT), theirs.get(key, _ABSENT)) for key in ours | theirs)
    return [cell for cell in cells if cell[1] != cell[2]]


def _in_values(path: str, ours: Node, theirs: Node) -> Iterator[str]:
    if ours == theirs or _in_order(ours) == _in_order(theirs):
        return
    if isinstance(ours, Group) and isinstance(theirs, Group) and ours.kind == theirs.kind:
        if ours.kind == "map":
            mine, other = ({pair[0]: pair[1] for pair in pairs_of(it)} for it in (ours, theirs))
            if len(mine) == len(ours.items) and len(other) == len(theirs.items):
                for key in mine | other:
                    inner = f"{path}.{key if isinstance(key, str) else _text(key)}"
                    yield from _in_values(inner, mine.get(key, _ABSENT), other.get(key, _ABSENT))
                return
        elif ours.kind != "set" and len(ours.items) == len(theirs.items):
            is_object = _is_object(ours)
            if not is_object or ours.items[0] == theirs.items[0]:
                for index, pair in enumerate(zip(ours.items, theirs.items, strict=True)):
                    yield from _in_values(path if is_object else f"{path}[{index}]", *pair)
                return
    here, there = _from_their_difference(_full_text(ours), _full_text(theirs), LONGEST_SECRET)
    here, there = (hide(each[: 2 * LONGEST_SECRET]) for each in (here, there))
    here, there = _from_their_difference(here, there, _MOST_TEXT // 2)
    yield f"{path} is {clipped(here, _MOST_TEXT)} here, and {clipped(there, _MOST_TEXT)} there"


def _from_their_difference(here: str, there: str, before: int) -> tuple[str, str]:
    """Two long texts, from so many characters before the place where they part."""
    start = len(commonprefix([here, there])) - before  # noqa: RUF071 - these are no paths
    return (f"…{here[start:]}", f"…{there[start:]}") if start > 0 else (here, there)


def _is_object(node: Group) -> bool:
    """An object is a record that begins with the name of its type."""
    first = node.items[0] if node.kind == "record" and node.items else None
    return isinstance(first, Fixed) and first.text not in ("None", "True", "False")


def _in_order(node: Node) -> Node:
    if not isinstance(node, Group):
        return node
    items = [_in_order(item) for item in node.items]
    return Group(
        node.kind, tuple(sorted(items, key=repr) if node.kind in ("map", "set") else items)
    )


def _text(node: Node) -> str:
    return clipped(hide(_full_text(node)[:LONGEST_SECRET]), _MOST_TEXT)


def _full_text(node: Node) -> str:
    if isinstance(node, Fixed):
        return node.text
    if isinstance(node, Name):
        return node.value
    if not isinstance(node, Group):
        return repr(node) if isinstance(node, str) else str(node)
    if node.kind == "map":
        pairs = (f"{_full_text(key)}: {_full_text(value)}" for key, value in pairs_of(node))
        return f"{{{', '.join(pairs)}}}"
    parts = list(map(_full_text, node.items))
    if _is_object(node):
        return f"{parts[0]}({', '.join(part for part in parts[1:] if part != '{}')})"
    return ", ".join(parts).join({"list": "[]", "set": "{}"}.get(node.kind, "()"))
