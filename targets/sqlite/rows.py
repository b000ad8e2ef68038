"""Reading all rows of a SQLite database, and loading them into another."""

from __future__ import annotations

import json
import math
import sqlite3
from itertools import groupby
from typing import Any

from ..rows import Queries, Rows, TableRows, Tagged, Value

#: A virtual table keeps its rows in ordinary tables, and those are read.
_COLUMNS = r"""
SELECT t.name, c.name, c.pk AND upper(c.type) = 'INTEGER', t.wr
FROM pragma_table_list t, pragma_table_info(t.name) c
WHERE t.schema = 'main' AND t.type IN ('table', 'shadow') AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\'
"""
_DEFINITIONS = r"""
SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
    AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
UNION ALL SELECT 'PRAGMA user_version = ' || user_version FROM pragma_user_version
"""
_HAS_COUNTERS = "SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"
_ROWID = "_rowid_"


def read_rows() -> Queries[Rows]:
    """The schema is the statements that make it, as a JSON list."""
    tables = {}
    for table, found in groupby((yield _COLUMNS), lambda row: row[0]):
        columns = list(found)
        has_hidden_id = not any(is_id or has_no_rowid for _, _, is_id, has_no_rowid in columns)
        names = [*(row[1] for row in columns), *[_ROWID] * has_hidden_id]
        # The plus keeps the user's converters from turning a value into an object.
        selected = ", ".join(f"+{quoted(name)} AS c" for name in names)
        if rows := (yield f"SELECT {selected} FROM main.{quoted(table)} NOT INDEXED"):
            tables[table] = TableRows.of(names, [[*map(_as_json, row)] for row in rows])
    counters: dict[str, int] = {}
    if (yield _HAS_COUNTERS):
        counters = {name: last + 1 for name, last in (yield "SELECT * FROM sqlite_sequence")}
    schema = [sql for (sql,) in (yield _DEFINITIONS)]
    if (yield "PRAGMA main.journal_mode")[0][0] == "wal":
        schema.append("PRAGMA journal_mode = WAL")
    return Rows(tables, counters, json.dumps(schema))


def load_rows(db: sqlite3.Connection, rows: Rows) -> None:
    """In place of all that it has. A column or a table that it lacks is left out."""
    db.execute("BEGIN IMMEDIATE")
    triggers = db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
    for name, _ in triggers:
        db.execute(f"DROP TRIGGER {quoted(name)}")
    for table, found in groupby(db.execute(_COLUMNS).fetchall(), lambda row: row[0]):
        db.execute(f"DELETE FROM {quoted(table)}")
        if (given := rows.tables.get(table)) is not None:
            known = {_ROWID, *(row[1] for row in found)}
            places = [place for place, name in enumerate(given.columns) if name in known]
            names = ", ".join(quoted(given.columns[place]) for place in places)
            db.executemany(
                f"INSERT INTO {quoted(table)} ({names}) VALUES ({', '.join('?' * len(places))})",
                ([_from_json(row[place]) for place in places] for row in given.values()),
            )
    if db.execute(_HAS_COUNTERS).fetchall():
        db.execute("DELETE FROM sqlite_sequence")
        db.executemany("INSERT INTO sqlite_sequence VALUES (?, ? - 1)", rows.counters.items())
    for _, sql in triggers:
        db.execute(sql)
    db.execute("COMMIT")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _as_json(value: Any) -> Value:
    if isinstance(value, bytes):
        return Tagged(hex=value.hex())
    return Tagged(number=str(value)) if isinstance(value, float) and math.isinf(value) else value


def _from_json(value: Value) -> Any:
    if not isinstance(value, Tagged):
        return value
    return float(value.number) if value.number else bytes.fromhex(value.hex or "")
