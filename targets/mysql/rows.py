"""Reading all rows of a MySQL database, and loading them into another. Values are text or bytes."""

from __future__ import annotations

import json

from ..rows import Rows, TableRows, Tagged, Value
from . import schema
from .admin import Ask, quoted
from .dump import Line, dump_of_schema, load, restart
from .schema import Column, Definition

_UTC = "'+00:00'"


def read_rows(ask: Ask) -> Rows:
    """As the session sees them. It changes none of its settings. The schema is the lines of a dump
    with no rows, as a JSON list."""
    tables, definitions = {}, schema.definitions(ask)
    for table in schema.tables(ask):
        selected = ", ".join(map(_as_hex, table.columns))
        if found := ask(f"SELECT {selected} FROM {quoted(table.name)}"):
            values = [[*map(_value, table.columns, row)] for row in found]
            tables[table.name] = TableRows.of([each.name for each in table.columns], values)
    counters = {it.name: value for it in definitions if (value := _next_id(ask, it))}
    lines = dump_of_schema(ask, [each.without_counter() for each in definitions])
    return Rows(tables, counters, json.dumps(list(lines)))


def _as_hex(column: Column) -> str:
    """So that no value depends on how the session or its driver converts it."""
    value = column.exact()
    if column.type == "timestamp":
        value = f"COALESCE(CONVERT_TZ({value}, @@time_zone, {_UTC}), {value})"
    return f"HEX({value})" if column.is_binary else f"HEX(CONVERT({value} USING utf8mb4))"


def _value(column: Column, digits: str | None) -> Value:
    if digits is None:
        return None
    return Tagged(hex=digits.lower()) if column.is_binary else bytes.fromhex(digits).decode()


def _next_id(ask: Ask, definition: Definition) -> int | None:
    if definition.kind == "SEQUENCE":
        return schema.next_of_sequence(ask, definition.name)[0]
    return definition.counter


def load_rows(ask: Ask, rows: Rows) -> None:
    """In place of all that it has. A column or a table that it lacks is left out. This changes the
    session's settings."""
    definitions, tables = schema.definitions(ask), schema.tables(ask)
    triggers = [each for each in definitions if each.kind == "TRIGGER"]
    lines = [Line("", "", sql) for sql in (f"SET time_zone = {_UTC}", "START TRANSACTION")]
    for table in tables:
        lines.append(Line("", "", f"DELETE FROM {quoted(table.name)}"))
        if (given := rows.tables.get(table.name)) is not None:
            known = [each for each in table.columns if each.name in given.columns]
            names = ", ".join(quoted(each.name) for each in known)
            insert = f"INSERT INTO {quoted(table.name)} ({names}) VALUES "
            for row in (dict(zip(given.columns, each, strict=True)) for each in given.values()):
                values = ", ".join(_literal(each, row[each.name]) for each in known)
                lines.append(Line(table.name, insert, f"({values})"))
    schema.drop(ask, [(each.kind, each.name) for each in triggers])
    try:
        load(ask, [*lines, Line("", "", "COMMIT")])
    finally:
        # A definition would commit what a failure has left open.
        ask("ROLLBACK")
        schema.run_all(ask, [sql for each in triggers for sql in each.statements()])
    # Only now, since the rows have moved the counters. Setting one takes long, so few are set.
    for each in schema.definitions(ask):
        value = rows.counters.get(each.name)
        if each.kind == "SEQUENCE" and value is not None:
            ask(restart(each.name, value).sql)
        elif each.kind == "TABLE" and each.counter != value:
            ask(f"ALTER TABLE {quoted(each.name)} AUTO_INCREMENT = {value or 1}")


def _literal(column: Column, value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, Tagged):
        return f"X'{bytes.fromhex(value.hex or '').hex()}'"
    text = f"_utf8mb4 X'{str(value).encode().hex()}'"
    return f"CAST({text} AS UNSIGNED)" if column.type == "bit" else text
