"""What a database has besides its rows: reading that, making it again, and dropping it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pymysql

from .admin import Ask, quoted

#: The settings under which definitions and rows are written back just as they were read.
AS_THEY_ARE = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO', foreign_key_checks = 0"

_TRIGGERS = """
SELECT trigger_name, action_timing, event_manipulation, event_object_table, action_statement,
    sql_mode
FROM information_schema.triggers WHERE trigger_schema = DATABASE()
ORDER BY event_object_table, event_manipulation, action_timing, action_order
"""
_ROUTINES_AND_EVENTS = """
SELECT routine_type, routine_name FROM information_schema.routines WHERE routine_schema = DATABASE()
UNION ALL SELECT 'EVENT', event_name FROM information_schema.events WHERE event_schema = DATABASE()
ORDER BY 1, 2
"""
_COLUMNS = """
SELECT table_name, column_name, data_type, column_type, extra, generation_expression
FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY ordinal_position
"""
_INDEXES = """
SELECT table_name, index_name, column_name FROM information_schema.statistics
WHERE table_schema = DATABASE() ORDER BY seq_in_index
"""
_COUNTER = re.compile(r"(?m)^(\) ENGINE=\w+) AUTO_INCREMENT=(\d+)")
_DEFINER = re.compile(r""" DEFINER=(?:`[^`]*`|"[^"]*")(?:@(?:`[^`]*`|"[^"]*"))?""")
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_BYTES = re.compile("blob|binary|geom|point|linestring|polygon|vector")


class Definition(NamedTuple):
    #: As SQL says it, such as TABLE or TRIGGER.
    kind: str
    name: str
    #: What creates it, in whichever database is the session's.
    sql: str
    #: The `sql_mode` that stored code keeps, and for a trigger its table.
    mode: str | None = None
    table: str = ""

    @property
    def counter(self) -> int | None:
        """A table's next id, once it is past 1."""
        return int(found[2]) if (found := _COUNTER.search(self.sql)) else None

    def without_counter(self) -> Definition:
        return self._replace(sql=_COUNTER.sub(r"\1", self.sql))

    def statements(self) -> list[str]:
        if self.mode is None:
            return [self.sql]
        return [f"SET sql_mode = '{self.mode}'", self.sql, AS_THEY_ARE]


class Column(NamedTuple):
    name: str
    type: str

    @property
    def is_binary(self) -> bool:
        return _BYTES.search(self.type) is not None

    def exact(self, table: str = "") -> str:
        """An expression for its value. A FLOAT by itself is sent with only six of its digits."""
        name = f"{table}.{quoted(self.name)}" if table else quoted(self.name)
        return {"float": f"{name} + 0e0", "bit": f"{name} + 0"}.get(self.type, name)


@dataclass
class Table:
    name: str
    #: Without those that are generated.
    columns: list[Column] = field(default_factory=list)
    has_generated_columns: bool = False
    primary_key: list[str] = field(default_factory=list)
    indexed: set[str] = field(default_factory=set)
    #: The column with AUTO_INCREMENT, and the largest value that it can hold.
    counted: str = ""
    limit: int = 0

    @property
    def column_list(self) -> str:
        return ", ".join(quoted(each.name) for each in self.columns)


def kinds_by_name(ask: Ask) -> dict[str, str]:
    """TABLE, VIEW or SEQUENCE, which only MariaDB has."""
    listed = ask("SHOW FULL TABLES")
    kinds = {name: kind for name, kind in listed if not kind.startswith("TEMPORARY")}
    return {name: kind if kind in ("VIEW", "SEQUENCE") else "TABLE" for name, kind in kinds.items()}


def definitions(ask: Ask) -> list[Definition]:
    """In an order in which they can be created, but that a view may need a later one."""
    found = []
    named = [(kind, name) for name, kind in kinds_by_name(ask).items()]
    for kind, name in [*named, *ask(_ROUTINES_AND_EVENTS)]:
        [row] = ask(f"SHOW CREATE {kind} {quoted(name)}")
        if kind in ("TABLE", "VIEW", "SEQUENCE"):
            found.append(Definition(kind, name, row[1]))
        else:
            found.append(Definition(kind, name, row[3 if kind == "EVENT" else 2] or "", row[1]))
    for name, when, event, table, body, mode in ask(_TRIGGERS):
        sql = f"CREATE TRIGGER {quoted(name)} {when} {event} ON {quoted(table)} FOR EACH ROW {body}"
        found.append(Definition("TRIGGER", name, sql, mode, table))
    [(database,)] = ask("SELECT DATABASE()")
    # A copy must not lead back to the database that it was made from.
    own = re.compile(rf"{re.escape(quoted(database))}\.|(?<![\w$`'.]){re.escape(database)}\.")
    order = {"SEQUENCE": 0, "TABLE": 1, "VIEW": 3, "TRIGGER": 4, "EVENT": 5}
    return [
        each._replace(sql=_DEFINER.sub("", own.sub("", each.sql), 1))
        for each in sorted(found, key=lambda each: order.get(each.kind, 2))
    ]


def tables(ask: Ask) -> list[Table]:
    found = {name: Table(name) for name, kind in kinds_by_name(ask).items() if kind == "TABLE"}
    listed = defaultdict(lambda: Table(""), found)
    for name, column, kind, full_type, extra, expression in ask(_COLUMNS):
        table = listed[name]
        if expression:
            table.has_generated_columns = True
        else:
            table.columns.append(Column(column, kind))
        if "auto_increment" in extra:
            bits = _BITS.get(kind, 24) - ("unsigned" not in full_type)
            table.counted, table.limit = column, 2**bits - 1
    for name, index, column in ask(_INDEXES):
        # An index on an expression names no column.
        listed[name].has_generated_columns |= column is None
        listed[name].indexed.add(column or "")
        listed[name].primary_key += [column] * (index == "PRIMARY")
    return list(found.values())


def next_of_sequence(ask: Ask, name: str) -> tuple[int, int, int]:
    """The first value that no cache has, its step, and its last value."""
    columns = "next_not_cached_value, increment, minimum_value, maximum_value"
    [(value, step, least, most)] = ask(f"SELECT {columns} FROM {quoted(name)}")
    return value, step or 1, least if step < 0 else most


def run_all(ask: Ask, statements: Iterable[str]) -> None:
    """A view that cannot be created yet is tried again at the end, after those that it may use."""
    put_off: list[str] = []
    for sql in statements:
        try:
            ask(sql)
        except pymysql.MySQLError:
            if not sql.startswith("CREATE ALGORITHM="):
                raise
            put_off.append(sql)
    while put_off:
        errors = dict(_failures(ask, put_off))
        if len(errors) == len(put_off):
            raise errors[put_off[0]]
        put_off = list(errors)


def _failures(ask: Ask, statements: list[str]) -> Iterator[tuple[str, Exception]]:
    for sql in statements:
        try:
            ask(sql)
        except pymysql.MySQLError as error:
            yield sql, error


def drop(ask: Ask, objects: Iterable[tuple[str, str]]) -> None:
    """Each is given by its kind and its name. Foreign keys must be off."""
    for kind, name in objects:
        ask(f"DROP {kind} IF EXISTS {quoted(name)}")


def drop_all(ask: Ask) -> None:
    """This also works where a definition can no longer be read, as a view's whose table is gone."""
    drop(ask, [(kind, name) for name, kind in kinds_by_name(ask).items()])
    drop(ask, ask(_ROUTINES_AND_EVENTS))
