"""The database as the set-up left it: putting it back, and telling how it has changed.

Two schedules may draw ids in different orders and still have the same outcome. To tell ids from
other numbers, a restore can move each counter of ids, such as a sequence, to an unusual range.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from .scratch_database import Database
from .stepping.statements import Statement

Row = dict[str, Any]

#: The size of a moved counter's range. The narrow one is for small types, such as smallint.
_WIDTH, _NARROW_WIDTH = 10_000, 200

#: A table with fewer rows is compared after every schedule, whatever the SQL says.
MANY_ROWS = 1000
#: PostgreSQL cuts a name at 63 bytes, so a longer word could stand for one of that length.
_PLAIN_NAME = re.compile(r'(?:\w+\.)?"?([A-Za-z_]\w{0,60})"?', re.ASCII)

#: A moved id in a text. Digits next to other hexadecimal digits belong to a UUID or a token.
ID_IN_TEXT = re.compile(r"(?<![0-9a-f])[0-9]{8,19}(?![0-9a-f]|-[0-9a-f]{4}-)")


class Change(NamedTuple):
    added: list[Row]
    removed: list[Row]


class Contents(NamedTuple):
    """A table's rows in any hashable form. Only those that differ are decoded."""

    rows: Counter[Any]
    decode: Callable[[Any], Row] = dict

    def without(self, other: Contents) -> list[Row]:
        return [self.decode(row) for row in (self.rows - other.rows).elements()]


def schema_as_table(definitions: Iterable[str]) -> dict[str, Contents]:
    return {"(schema)": Contents(Counter(sorted(definitions)), lambda text: {"defines": text})}


def differences(before: dict[str, Contents], after: dict[str, Contents]) -> dict[str, Change]:
    """By table. A table that one side lacks counts as empty there."""
    changes, empty = {}, Contents(Counter())
    for table in before | after:
        old, new = before.get(table, empty), after.get(table, empty)
        if old.rows != new.rows:
            changes[table] = Change(new.without(old), old.without(new))
    return changes


class Key(NamedTuple):
    """A column that holds ids from a counter, such as a sequence."""

    counter: str
    #: Whether the column draws its ids, rather than refer to another that does.
    draws: bool


class Move(NamedTuple):
    """The ids that a moved counter will give out, and how far it was moved."""

    ids: range
    by: int


def move_for(number: int, shift: int, last: int, step: int, limit: int) -> Move | None:
    """A range that depends on the counter's `number` and on `shift`; None if it cannot fit."""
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
    #: Whether a row may have an id that is in none of its columns, and that cannot be moved.
    has_hidden_ids = False
    #: The counters that the last `restore` moved.
    moves: Collection[Move] = ()
    #: How the schema differs from the first set-up's, after the set-up has had to run again.
    left_over = ""
    #: Whether sessions cache values of a counter, which they must drop before each `restore`.
    caches_ids = False
    #: The database's ids for the sessions that the snapshot itself has opened.
    sessions: Collection[int] = ()
    #: Whether the last `restore` left rows in another physical order than the one before it did.
    #: A query without ORDER BY may then answer otherwise, so earlier runs do not compare.
    has_new_order = False
    #: The caller sets this if `tables_written` had an answer for all SQL since the last `restore`.
    rows_only = False
    #: In that case the caller may also set this to all those answers together. A large table that
    #: is not among them is then neither read nor written again.
    written: Collection[str] | None = None

    def __init__(self, database: Database) -> None:
        self.database = database

    def tables_written(self, statement: Statement) -> Collection[str] | None:
        """The names, in lower case, of at least the tables whose rows it has changed. None if it
        may have changed the schema, or taken a lock that outlasts its transaction."""
        return None

    def tables_used(self, statement: Statement) -> Collection[str] | None:
        """The same, for at least the tables that it has read or changed. None if it may be any.

        A server's footprints have each part of a table as a pair, with the table's name second.
        """
        reads, writes, _, is_unknown = statement.footprint
        if is_unknown:
            return () if statement.parsed.kind == "end" else None
        return {each[1].lower() for each in reads | writes if isinstance(each, tuple)}

    def keep_order(self) -> bool:
        """From now on put rows back in the set-up's physical order, whatever that costs.

        False if every `restore` so far has done so.
        """
        return False

    def _may_be_written(self, table: str) -> bool:
        """`table` may be quoted, and have a schema. An unusual name always counts as written."""
        plain = _PLAIN_NAME.fullmatch(table)
        return self.written is None or plain is None or plain[1].lower() in self.written

    def cannot_undo(self, statement: Statement) -> str | None:
        """The statement's words, if any, that change something outside the scratch database."""
        return None

    @abstractmethod
    def commits(self) -> int:
        """A number that changes at least whenever another session commits a write."""

    @abstractmethod
    def take(self) -> None: ...

    @abstractmethod
    def restore(self, shift: int) -> bool:
        """With a `shift` other than 0, also move each counter of ids.

        False if the database had to be emptied instead, to be set up and taken again.
        """

    @abstractmethod
    def changes(self) -> dict[str, Change]:
        """The rows that differ from the snapshot, by table."""

    @abstractmethod
    def keys(self) -> dict[tuple[str, str], Key]:
        """By table and column: the columns whose ids come from a counter that was not moved."""

    @abstractmethod
    def close(self) -> None: ...
