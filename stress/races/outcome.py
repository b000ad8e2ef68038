"""What a schedule left behind, as plain trees that can be compared."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from decimal import Decimal
from pathlib import PurePath
from types import BuiltinFunctionType, MemberDescriptorType, ModuleType
from typing import Any, Literal, NamedTuple

from ...targets.snapshot import ID_IN_TEXT, Change, Key, Move, Row

FLOAT_DIGITS = 14
_DEEPEST, _DEEPEST_PUBLIC = 100, 9
#: A result with more objects than this refers to the application itself, not just to data.
_MOST_OBJECTS = 50_000
_IMMUTABLE_TYPE = 1 << 8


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


Node = Group | Name | Fixed | str | int | float | Decimal


class Outcome(NamedTuple):
    results: list[Node]
    #: By table, the rows that came and the rows that went.
    tables: dict[str, tuple[list[Node], list[Node]]]
    #: By the number of its function, the type of a part of a result that could not be compared.
    unreadable: Mapping[int, str] = {}
    #: Whether a float had more digits than are compared.
    rounded: bool = False


def outcome_of(
    results: Sequence[Any],
    changes: Mapping[str, Change],
    moves: Iterable[Move],
    error_attributes: Sequence[str],
    keys: Mapping[tuple[str, str], Key],
) -> Outcome:
    """Ids from `moves` or in `keys` become Names. `error_attributes` mark a driver's exception."""
    trees = _Trees(moves, error_attributes)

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
        return Group(
            "map",
            tuple(
                Group("record", (k, trees.of_result(v)[0])) for k, v in {**values, **named}.items()
            ),
        )

    nodes, parts = zip(*map(trees.of_result, results), strict=True)
    tables = {
        table: ([row(table, r) for r in added], [row(table, r) for r in removed])
        for table, (added, removed) in changes.items()
    }
    unreadable = {index: part for index, part in enumerate(parts) if part}
    return Outcome(list(nodes), tables, unreadable, trees.rounded)


class _NotWhole(Exception):
    """It names the type of a value whose state cannot be read."""


class _Trees:
    def __init__(self, moves: Iterable[Move], error_attributes: Sequence[str]) -> None:
        # SQLAlchemy wraps a driver's exception, and keeps it in `orig`.
        self._error_attributes = (*error_attributes, "orig")
        self._ids = [move.ids for move in moves]
        self.rounded = False
        #: Whether an object is taken with all that it holds, or only with what is public.
        self._whole = True
        self._path: list[int] = []
        self._objects = 0

    def of_result(self, value: Any) -> tuple[Node, str | None]:
        """Its tree, and the type of a part that cannot be compared, if it has one."""
        self._objects = 0
        try:
            return self.of(value), None
        except _NotWhole as part:
            # Its private parts may then be anything, such as a connection with its counters.
            self._whole, self._path = False, []
            try:
                return self.of(value), str(part)
            finally:
                self._whole = True

    def of(self, value: Any) -> Node:
        if value is None or isinstance(value, bool | enum.Enum | type | ModuleType):
            return Fixed(repr(value))
        if isinstance(value, str):
            return self._text(str(value))
        if isinstance(value, int | float | Decimal):
            return self._number(value)
        if isinstance(value, Name):
            return value
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, datetime.timedelta):
            return self._number(Decimal(value // datetime.timedelta(microseconds=1)).scaleb(-6))
        if isinstance(value, bytes | bytearray | memoryview):
            return value.hex()
        if isinstance(value, uuid.UUID | PurePath):
            return str(value)
        if id(value) in self._path:
            return Fixed("(a cycle)")
        if len(self._path) >= (_DEEPEST if self._whole else _DEEPEST_PUBLIC):
            return self._unreadable(value)
        self._path.append(id(value))
        try:
            return self._compound(value)
        finally:
            del self._path[-1:]

    def _compound(self, value: Any) -> Node:
        kind, fields = Fixed(type(value).__name__), self._fields(value)
        if isinstance(value, BaseException):
            # Later lines of a database's error name sessions and processes, which vary.
            if any(hasattr(value, name) for name in self._error_attributes):
                return Group("record", (kind, self.of(str(value).strip().partition("\n")[0])))
            return Group("record", (kind, self.of(str(value)), self.of(fields)))
        if (items := self._items(value)) is not None:
            # Slots are left out: a driver's row keeps its cursor's bookkeeping in them.
            extra = {key: fields[key] for key in fields.keys() & getattr(value, "__dict__", ())}
            return Group("record", (items, self.of(extra))) if extra else items
        if (objects := self._objects + 1) > _MOST_OBJECTS:
            return self._unreadable(value)
        self._objects = objects if self._whole else 0
        if dataclasses.is_dataclass(value) or not any(map(_is_native, type(value).__mro__[:-1])):
            return Group("record", (kind, self.of(fields)))
        try:
            # Only the type itself can tell what it keeps in C, which it does for `pickle`.
            _, *state = value.__reduce_ex__(4)
        except Exception:
            return Group("record", (self._unreadable(value), self.of(fields)))
        return Group("record", (kind, *(self.of(_listed(each)) for each in state)))

    def _items(self, value: Any) -> Group | None:
        if isinstance(value, Mapping):
            return Group(
                "map", tuple(Group("record", (self.of(k), self.of(v))) for k, v in value.items())
            )
        if isinstance(value, Set):
            return Group("set", tuple(map(self.of, value)))
        # asyncpg's rows are no Sequence.
        if isinstance(value, Sequence | ValuesView) or (
            _is_native(type(value)) and hasattr(value, "values") and hasattr(value, "keys")
        ):
            return Group(
                "list" if isinstance(value, list) else "record", tuple(map(self.of, value))
            )
        return None

    def _fields(self, value: Any) -> dict[str, Any]:
        """Read without running any of its code, which might send SQL."""
        held = dict(getattr(value, "__dict__", ()))
        for base in type(value).__mro__:
            for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(slot, MemberDescriptorType):
                    with suppress(AttributeError):
                        held[name] = slot.__get__(value)
        # SQLAlchemy's `_sa_` attributes refer to its session, and hold none of the row's data.
        hidden = "_sa_" if self._whole else "_"
        return {key: each for key, each in held.items() if not str(key).startswith(hidden)}

    def _unreadable(self, value: Any) -> Node:
        if self._whole:
            raise _NotWhole(type(value).__name__)
        return Fixed(type(value).__name__)

    def _number(self, value: float | Decimal) -> Node:
        if not isinstance(value, int):
            if not Decimal(value).is_finite():
                return Fixed(str(value))
            if isinstance(value, float) and not value.is_integer():
                # Sums of floats differ in their last digits with the order of the terms.
                rounded = float(f"{value:.{FLOAT_DIGITS}g}")
                self.rounded, value = self.rounded or rounded != value, rounded
            if value != int(value):
                return value if isinstance(value, float) else Decimal(f"{value:f}".rstrip("0"))
        whole = int(value)
        return Name(str(whole)) if any(whole in ids for ids in self._ids) else whole

    def _text(self, text: str) -> Node:
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError, _NotWhole):
                return self.of(json.loads(text, parse_float=Decimal))
        parts: list[Node] = []
        start = 0
        for match in ID_IN_TEXT.finditer(text) if self._ids else ():
            if isinstance(name := self._number(int(match[0])), Name):
                if match[0] == text:
                    return name
                parts += [text[start : match.start()], name]
                start = match.end()
        return Group("record", (*parts, text[start:])) if parts else text


def _is_native(kind: type) -> bool:
    """Whether it is written in C, and so may have state that is in no attribute."""
    if kind.__module__ in ("typing", "abc"):
        return False
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or isinstance(
        vars(kind).get("__new__"), BuiltinFunctionType
    )


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value
