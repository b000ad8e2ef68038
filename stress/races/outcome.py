"""What a schedule left behind, as plain trees that can be compared."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import json
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from .snapshot import ID_IN_TEXT, Change, Key, Move, Row

_DEEPEST, _DEEPEST_OBJECT = 60, 4


@dataclasses.dataclass(frozen=True)
class Name:
    """A generated value. Which other values are the same one matters, and nothing else does."""

    value: str


@dataclasses.dataclass(frozen=True)
class Fixed:
    """A value that is never taken for a generated one."""

    text: str


class Group(NamedTuple):
    #: The items of a `map` are records of a key and a value.
    kind: Literal["record", "list", "set", "map"]
    items: tuple[Node, ...]


Node = Group | Name | Fixed | str | int | float


class Outcome(NamedTuple):
    results: list[Node]
    #: By table, the rows that came and the rows that went.
    tables: dict[str, tuple[list[Node], list[Node]]]


def outcome_of(
    results: Sequence[Any],
    changes: Mapping[str, Change],
    moves: Sequence[Move],
    keys: Mapping[tuple[str, str], Key],
) -> Outcome:
    trees = _Trees(moves)

    def drawn(side: int) -> set[tuple[str, str]]:
        return {
            (key.counter, str(values.get(column)))
            for (table, column), key in keys.items()
            if key.draws and table in changes
            for values in changes[table][side]
        }

    # An id that was there before is as much a part of the data as any other value.
    new = drawn(0) - drawn(1)

    def row(table: str, values: Row) -> Node:
        named = {
            column: Name(f"{key.counter} {value}")
            for column, value in values.items()
            if (key := keys.get((table, column))) and (key.counter, str(value)) in new
        }
        return trees.of({**values, **named})

    return Outcome(
        [trees.of(result) for result in results],
        {
            table: ([row(table, r) for r in added], [row(table, r) for r in removed])
            for table, (added, removed) in changes.items()
        },
    )


class _Trees:
    def __init__(self, moves: Sequence[Move]) -> None:
        self._ids = [move.ids for move in moves]

    def of(self, value: Any, depth: int = 0, objects: int = 0) -> Node:
        def each(items: Iterable[Any]) -> tuple[Node, ...]:
            return tuple(self.of(item, depth + 1, objects) for item in items)

        kind = Fixed(type(value).__name__)
        if value is None or isinstance(value, bool | enum.Enum):
            return Fixed(repr(value))
        if isinstance(value, str):
            return self._text(str(value), depth)
        if isinstance(value, int | float | Decimal):
            return self._number(value)
        if isinstance(value, Name):
            return value
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, datetime.timedelta):
            return value.total_seconds()
        if isinstance(value, bytes | bytearray | memoryview):
            return value.hex()
        if isinstance(value, uuid.UUID | PurePath):
            return str(value)
        if depth > _DEEPEST or objects > _DEEPEST_OBJECT:
            return kind
        if isinstance(value, BaseException):
            return Group("record", (kind, self.of(str(value).strip().partition("\n")[0])))
        if isinstance(value, Mapping):
            return Group("map", each(value.items()))
        if isinstance(value, list | Set):
            return Group("list" if isinstance(value, list) else "set", each(value))
        # Rows of the drivers, too.
        if isinstance(value, Sequence) or (hasattr(value, "keys") and hasattr(value, "__len__")):
            return Group("record", each(value))
        return Group("record", (kind, self.of(_fields(value), depth + 1, objects + 1)))

    def _number(self, value: float | Decimal) -> Node:
        if not isinstance(value, int):
            if value != value or abs(value) == float("inf"):
                return Fixed(str(value))
            if value != int(value):
                # Sums of floats differ in their last digits with the order of the terms.
                return float(f"{value:.14g}")
        whole = int(value)
        return Name(str(whole)) if any(whole in ids for ids in self._ids) else whole

    def _text(self, text: str, depth: int) -> Node:
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return self.of(json.loads(text), depth + 1)
        parts: list[Node] = []
        start = 0
        for match in ID_IN_TEXT.finditer(text) if self._ids else ():
            if isinstance(name := self._number(int(match[0])), Name):
                if match[0] == text:
                    return name
                parts += [text[start : match.start()], name]
                start = match.end()
        return Group("record", (*parts, text[start:])) if parts else text


def _fields(value: Any) -> Any:
    """What tells this object from another of its class."""
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    slots = [name for base in type(value).__mro__ for name in getattr(base, "__slots__", ())]
    held = {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})
    if public := {name: each for name, each in held.items() if not name.startswith("_")}:
        return public
    if not any("__repr__" in vars(base) for base in type(value).__mro__[:-1]):
        return {name: each for name, each in held.items() if not name.startswith("__")}
    return re.sub(r"0x[0-9a-f]+", "", repr(value))
