"""The fields and columns in which a schedule's outcome differs from a serial order's, as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ...reports.text import clipped
from ...targets.secrets import hide
from .outcome import Fixed, Group, Name, Node, Outcome, pairs_of

#: Pairing rows is quadratic, and a finding shows only a few.
_MOST_ROWS = 50
_MOST_TEXT = 120
_ABSENT = Fixed("(absent)")


def differences(ours: Outcome, theirs: Outcome) -> list[str]:
    """Both have had their generated values blanked."""
    lines: list[str] = []
    for actor, node in ours.results.items():
        lines += _in_values(f"result of {actor}", node, theirs.results.get(actor, _ABSENT))
    for table in sorted(ours.tables.keys() | theirs.tables.keys()):
        (our_new, our_old), (their_new, their_old) = (
            map(Counter, each.tables.get(table, ((), ()))) for each in (ours, theirs)
        )
        # A row that only one side has removed is still there on the other.
        here, there = our_new + their_old, their_new + our_old
        lines += _in_rows(table, list((here - there).elements()), list((there - here).elements()))
    return lines


def _in_rows(table: str, ours: list[Node], theirs: list[Node]) -> Iterator[str]:
    theirs = theirs[:_MOST_ROWS]
    for row in ours[:_MOST_ROWS]:
        if not theirs:
            yield f"{table} has a row only here: {_text(row)}"
            continue
        lines, other = min(
            ((list(_in_values(table, row, each)), each) for each in theirs),
            key=lambda pair: len(pair[0]),
        )
        theirs.remove(other)
        # A table's first column is usually its key.
        key = [pair for pair in pairs_of(row)[:1] if pair in pairs_of(other)]
        where = "".join(f", where {column}={_text(value)}" for column, value in key)
        yield from (line + where for line in lines)
    for row in theirs:
        yield f"{table} has a row only there: {_text(row)}"


def _in_values(path: str, ours: Node, theirs: Node) -> Iterator[str]:
    if _in_order(ours) == _in_order(theirs):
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
    here, there = _full_text(ours), _full_text(theirs)
    # Two long texts are shown from just before the place where they part.
    alike = next((at for at, (a, b) in enumerate(zip(here, there, strict=False)) if a != b), None)
    if (start := (min(len(here), len(there)) if alike is None else alike) - _MOST_TEXT // 2) > 0:
        here, there = f"…{here[start:]}", f"…{there[start:]}"
    yield f"{path} is {clipped(here, _MOST_TEXT)} here, and {clipped(there, _MOST_TEXT)} there"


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
    return clipped(_full_text(node), _MOST_TEXT)


def _full_text(node: Node) -> str:
    if isinstance(node, Fixed):
        return node.text
    if isinstance(node, Name):
        return node.value
    if not isinstance(node, Group):
        return hide(repr(node)) if isinstance(node, str) else str(node)
    if node.kind == "map":
        pairs = (f"{_full_text(key)}: {_full_text(value)}" for key, value in pairs_of(node))
        return f"{{{', '.join(pairs)}}}"
    parts = list(map(_full_text, node.items))
    if _is_object(node):
        return f"{parts[0]}({', '.join(part for part in parts[1:] if part != '{}')})"
    return ", ".join(parts).join({"record": "()", "list": "[]", "set": "{}"}[node.kind])
