"""A whole database as the statements that make it again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from . import schema
from .admin import Ask, quoted
from .schema import Column, Definition, Table

#: An INSERT is ended once it has this many characters.
_LONG_ENOUGH = 500_000


class Line(NamedTuple):
    #: For a row, its table and how an INSERT into that begins. Both are empty for a statement.
    table: str
    insert: str
    sql: str


def dump(ask: Ask) -> Iterator[Line]:
    """Of the session's database, as that session sees it. It only reads."""
    definitions = schema.definitions(ask)
    sequences = (each.name for each in definitions if each.kind == "SEQUENCE")
    restarts = [restart(name, schema.next_of_sequence(ask, name)[0]) for name in sequences]
    return dump_of_schema(ask, definitions, chain(restarts, rows(ask, schema.tables(ask))))


def restart(sequence: str, value: int) -> Line:
    return Line("", "", f"ALTER SEQUENCE {quoted(sequence)} RESTART WITH {value}")


def dump_of_schema(
    ask: Ask, definitions: Sequence[Definition], contents: Iterable[Line] = ()
) -> Iterator[Line]:
    [(collation,)] = ask(
        "SELECT default_collation_name FROM information_schema.schemata"
        " WHERE schema_name = DATABASE()"
    )
    yield Line("", "", f"ALTER DATABASE COLLATE {collation}")
    # Triggers come after the rows, or they would run again for each of those.
    first = [each for each in definitions if each.kind in ("SEQUENCE", "TABLE")]
    yield from (Line("", "", each.sql) for each in first)
    yield from contents
    for each in definitions[len(first) :]:
        yield from (Line("", "", sql) for sql in each.statements())


def rows(ask: Ask, tables: Iterable[Table]) -> Iterator[Line]:
    """The server writes the values, so they do not depend on how a driver converts them."""
    # A TIMESTAMP is shown in the session's time zone.
    [(zone,)] = ask("SELECT QUOTE(@@time_zone)")
    yield Line("", "", f"SET time_zone = {zone}")
    for table in tables:
        values, name = ", ".join(map(_literal, table.columns)), quoted(table.name)
        insert = f"INSERT INTO {name} ({table.column_list}) VALUES "
        for (row,) in ask(f"SELECT CONCAT_WS(',', {values}) FROM {name}"):
            yield Line(table.name, insert, f"({row})")


def load(ask: Ask, lines: Iterable[Line]) -> None:
    """Into the session's database. This changes the session's settings."""
    ask(schema.AS_THEY_ARE)
    schema.run_all(ask, _statements(lines))


def _statements(lines: Iterable[Line]) -> Iterator[str]:
    for insert, same in groupby(lines, lambda line: line.insert):
        batch, size = [], 0
        for line in same:
            batch.append(line.sql)
            size += len(line.sql)
            if size > _LONG_ENOUGH or not insert:
                yield insert + ",".join(batch)
                batch, size = [], 0
        if batch:
            yield insert + ",".join(batch)


def _literal(column: Column) -> str:
    value = column.exact()
    if column.is_binary:
        text = f"CONCAT('X''', HEX({value}), '''')"
    elif column.type == "bit":
        text = f"CONCAT({value})"
    else:
        text = f"QUOTE(CONVERT({value} USING utf8mb4))"
    return f"COALESCE(CONVERT({text} USING utf8mb4), 'NULL') COLLATE utf8mb4_bin"
