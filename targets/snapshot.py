"""The database as the set-up left it: putting it back, and telling how it has changed."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from .stepping.statements import Statement

Row = dict[str, Any]

#: Among the changes, this stands for a table with a row for each thing that the schema defines.
SCHEMA = "(schema)"

#: How many ids that are drawn from a moved counter are recognised as ids.
_WIDTH, _NARROW_WIDTH = 10_000, 200

#: A moved id in a text. Digits next to other hexadecimal digits belong to a UUID or a token.
ID_IN_TEXT = re.compile(r"(?<![0-9a-f])[0-9]{8,19}(?![0-9a-f]|-[0-9a-f]{4}-)")


class Change(NamedTuple):
    added: list[Row]
    removed: list[Row]


def schema_change(before: Iterable[str], after: Iterable[str]) -> dict[str, Change]:
    old, new = Counter(before), Counter(after)
    sides = ([{"defines": text} for text in sorted(d.elements())] for d in (new - old, old - new))
    return {SCHEMA: Change(*sides)} if old != new else {}


class Key(NamedTuple):
    """A column that holds ids from a counter, such as a sequence."""

    counter: str
    #: Whether the column draws its ids, rather than refer to another that does.
    draws: bool


class Move(NamedTuple):
    """A counter of ids, moved far from ordinary numbers so that its ids can be recognised."""

    ids: range
    by: int


def move_for(number: int, shift: int, last: int, step: int, limit: int) -> Move | None:
    """For the counter with this number. Each `shift` is another place; None if there is no room."""
    room = (limit - last) // step
    steps, width = 73_190_000 // abs(step) + 200_003 * number + 10_007 * (shift % 19), _WIDTH
    if steps * 2 > room:
        steps, width = 11_003 + 211 * ((7 * number + shift) % 23), _NARROW_WIDTH
    if steps * 2 > room:
        return None
    ends = (last + steps * step, last + (steps + width) * step)
    return Move(range(min(ends), max(ends) + 1), steps * step)


class Snapshot(ABC):
    #: Whether there are counters of ids that can be moved.
    has_counters = False
    #: The counters that the last `restore` moved.
    moves: Collection[Move] = ()
    #: How the schema differs from the first set-up's, after the set-up has had to run again.
    left_over = ""
    #: Whether sessions cache values of a counter, which they must drop before each `restore`.
    caches_ids = False
    #: The database's ids for the sessions that the snapshot itself has opened.
    sessions: Collection[int] = ()
    #: The caller sets this if `touches_only_rows` held for all SQL since the last `restore`.
    rows_only = False

    def touches_only_rows(self, statement: Statement) -> bool:
        """True only if it cannot have changed the schema, or taken a lock that outlasts it."""
        return False

    @abstractmethod
    def cannot_undo(self, statement: Statement) -> str | None:
        """The words in it, if any, that change something outside the scratch database."""

    @abstractmethod
    def take(self) -> None: ...

    @abstractmethod
    def restore(self, shift: int) -> bool:
        """With a `shift` other than 0, also move each counter of ids.

        False if the database had to be emptied instead, to be set up and taken again.
        """

    @abstractmethod
    def changes(self) -> dict[str, Change]:
        """By table."""

    @abstractmethod
    def keys(self) -> dict[tuple[str, str], Key]:
        """For each column that holds ids from a counter that was not moved, that counter."""

    @abstractmethod
    def close(self) -> None: ...
