"""What a schedule left behind, as plain trees that can be compared."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from decimal import Decimal
from pathlib import PurePath
from types import BuiltinFunctionType, MemberDescriptorType, ModuleType
from typing import Any, Literal, NamedTuple

from ....targets.snapshot import ID_IN_TEXT, Change, Key, Move, Row
from .answers import answer_in
from .times import Moment, Window

FLOAT_DIGITS = 14
_DEEPEST, _DEEPEST_PUBLIC = 100, 9
#: A result with more objects than this refers to the application itself, not just to data.
_MOST_OBJECTS = 50_000
#: Py_TPFLAGS_IMMUTABLETYPE, which only types written in C have.
_IMMUTABLE_TYPE = 1 << 8
#: A JSON web token. Its claims are in the middle, and its signature follows from them.
_WEB_TOKEN = re.compile(r"eyJ[\w-]+\.(eyJ[\w-]+)\.[\w-]*")


@dataclasses.dataclass(frozen=True)
class Name:
    """A generated value. Which other values are the same one matters, and nothing else does."""

    value: str


@dataclasses.dataclass(frozen=True)
class Fixed:
    """A value that is never taken for a generated one."""

    text: str


class Group(NamedTuple):
    #: A `text` and a `word` are the parts of a string in which something has been masked.
    kind: Literal["record", "list", "set", "map", "text", "word"]
    #: Those of a `map` are records of a key and a value.
    items: tuple[Node, ...]


Node = Group | Name | Fixed | Moment | str | int | float | Decimal


def record(*items: Node) -> Group:
    return Group("record", items)


def mapping(pairs: Iterable[tuple[Node, Node]]) -> Group:
    return Group("map", tuple(record(*pair) for pair in pairs))


def pairs_of(node: Node) -> list[tuple[Node, ...]]:
    """Each key with its value, if the node is a map."""
    items = node.items if isinstance(node, Group) and node.kind == "map" else ()
    return [pair.items for pair in items if isinstance(pair, Group)]


class Outcome(NamedTuple):
    results: dict[str, Node]
    #: By table, the rows that were added and the rows that were removed.
    tables: dict[str, tuple[list[Node], list[Node]]]
    #: By function, the type of a part of its result that could not be compared.
    unreadable: Mapping[str, str] = {}
    #: Whether a float had more digits than are compared.
    rounded: bool = False
    window: Window = (0, 0)


def outcome_of(
    results: Mapping[str, Any],
    changes: Mapping[str, Change],
    moves: Iterable[Move],
    error_attributes: Sequence[str],
    window: Window,
    keys: Mapping[tuple[str, str], Key],
) -> Outcome:
    """Ids from `moves` or in `keys` become Names. `error_attributes` mark a driver's exception."""
    trees = _Trees(moves, error_attributes)
    added_ids, removed_ids = (
        {
            (key.counter, str(values.get(column)))
            for (table, column), key in keys.items()
            if key.draws and table in changes
            for values in changes[table][side]
        }
        for side in (0, 1)
    )
    # An id that was there before is as much a part of the data as any other value.
    new_ids = added_ids - removed_ids

    def cell(key: Key | None, value: Any) -> Node:
        if key is not None and (key.counter, str(value)) in new_ids:
            return Name(f"{key.counter} {value}")
        return trees.of_value(value)[0]

    def rows(table: str, side: list[Row]) -> list[Node]:
        return [mapping((c, cell(keys.get((table, c)), row[c])) for c in row) for row in side]

    read = {actor: trees.of_value(value) for actor, value in results.items()}
    return Outcome(
        {actor: node for actor, (node, _) in read.items()},
        {table: (rows(table, it.added), rows(table, it.removed)) for table, it in changes.items()},
        {actor: part for actor, (_, part) in read.items() if part},
        trees.rounded,
        window,
    )


class _NotWhole(Exception):
    """It names the type of a value whose state cannot be read."""


class _Trees:
    """Turns Python values into Nodes."""

    def __init__(self, moves: Iterable[Move], error_attributes: Sequence[str]) -> None:
        # SQLAlchemy wraps a driver's exception, and keeps it in `orig`.
        self._error_attributes = (*error_attributes, "orig")
        self._ids = [move.ids for move in moves]
        self.rounded = False
        #: Whether an object is taken with all that it holds, or only with what is public.
        self._whole = True
        self._path: list[int] = []
        self._objects = 0

    def of_value(self, value: Any) -> tuple[Node, str | None]:
        """Its tree, and the type of a part that cannot be compared, if it has one."""
        self._objects = 0
        try:
            return self.of(value), None
        except _NotWhole as part:
            # Read public attributes only: private ones may hold a connection, with its counters.
            self._whole, self._path = False, []
            try:
                return self.of(value), str(part)
            finally:
                self._whole = True

    def of(self, value: Any) -> Node:
        if isinstance(value, Fixed):
            return value
        if value is None or isinstance(value, bool | enum.Enum | type | ModuleType):
            return Fixed(repr(value))
        if isinstance(value, str):
            return self._text(str(value))
        if isinstance(value, int | float | Decimal):
            return self._number(value)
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
                return record(kind, self.of(str(value).strip().partition("\n")[0]))
            # Notes are added for the reader, and may hold a page that differs each time.
            fields.pop("__notes__", None)
            return record(kind, self.of(str(value)), self.of(fields))
        if (answer := answer_in(value)) is not None:
            return self.of({**vars(answer), "status": Fixed(answer.status)})
        if (items := self._items(value)) is not None:
            # Slots are left out: a driver's row keeps its cursor's bookkeeping in them.
            extra = {key: fields[key] for key in fields.keys() & getattr(value, "__dict__", ())}
            return record(items, self.of(extra)) if extra else items
        if (objects := self._objects + 1) > _MOST_OBJECTS:
            return self._unreadable(value)
        self._objects = objects if self._whole else 0
        if dataclasses.is_dataclass(value) or not any(map(_is_native, type(value).__mro__[:-1])):
            return record(kind, self.of(fields))
        try:
            # Only the type itself can tell what it keeps in C, which it does for `pickle`.
            _, *state = value.__reduce_ex__(4)
        except Exception:
            return record(self._unreadable(value), self.of(fields))
        state = [list(each) if isinstance(each, Iterator) else each for each in state]
        return record(kind, *map(self.of, state))

    def _items(self, value: Any) -> Group | None:
        if isinstance(value, Mapping):
            return mapping((self.of(key), self.of(each)) for key, each in value.items())
        if isinstance(value, Set):
            return Group("set", tuple(map(self.of, value)))
        # asyncpg's rows are no Sequence.
        if isinstance(value, Sequence | ValuesView) or (
            _is_native(type(value)) and hasattr(value, "values") and hasattr(value, "keys")
        ):
            items = tuple(map(self.of, value))
            return Group("list" if isinstance(value, list) else "record", items)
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
        if (token := _WEB_TOKEN.search(text)) is not None:
            with suppress(ValueError):
                claims = base64.urlsafe_b64decode(f"{token[1]}==").decode()
                around = text[: token.start()], claims, text[token.end() :]
                return record(*map(self._text, around))
        parts: list[Node] = []
        start = 0
        for match in ID_IN_TEXT.finditer(text) if self._ids else ():
            if isinstance(name := self._number(int(match[0])), Name):
                if match[0] == text:
                    return name
                parts += [text[start : match.start()], name]
                start = match.end()
        return record(*parts, text[start:]) if parts else text


def _is_native(kind: type) -> bool:
    """Whether it is written in C, and so may have state that is in no attribute."""
    if kind.__module__ in ("typing", "abc"):
        return False
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or isinstance(
        vars(kind).get("__new__"), BuiltinFunctionType
    )
