"""Reading all rows of a PostgreSQL database, and loading them into another. Values are text."""

from __future__ import annotations

import json
from typing import Any

import psycopg
from psycopg import sql

from ..rows import Queries, Rows, T, TableRows
from . import catalogue
from .table_copy import TableCopy, without_reactions

#: So that any server reads the text back as the same value, and that no row is hidden in silence.
#: The rollback undoes these, and frees the locks that reading took.
_SETTINGS = """
SELECT set_config('datestyle', 'ISO', true), set_config('intervalstyle', 'postgres', true),
    set_config('extra_float_digits', '1', true), set_config('row_security', 'off', true),
    set_config('lock_timeout', '2s', true), set_config('statement_timeout', '0', true),
    set_config('search_path', 'public', true), set_config('jit', 'off', true)
"""
#: The user's tables and sequences: the name, the kind, the step, and each column's name, quoted
#: name and type. An extension fills its own tables.
_RELATIONS = """
SELECT c.oid::regclass::text, relkind::text, seqincrement, (
    SELECT json_agg(json_build_array(attname, quote_ident(attname),
        format_type(atttypid, atttypmod)) ORDER BY attnum)::text
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        AND attgenerated = '')
FROM pg_class c LEFT JOIN pg_sequence ON seqrelid = c.oid
WHERE c.oid >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'S', 'm')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid
        AND deptype = 'e')
ORDER BY c.oid
"""
_SCHEMA = f"SELECT md5(string_agg(line, ';' ORDER BY line)) FROM ({catalogue.DEFINITIONS}) d (line)"
#: By the checksum of the catalogue, which is quick to ask for: the hash of its definitions, which
#: stays the same when a test drops the tables and makes them again.
_schemas: dict[str, str] = {}


def read_rows(in_a_transaction: bool) -> Queries[Rows]:
    return _unnoticed(_read(), in_a_transaction)


def read_schema() -> Queries[str]:
    """That of `read_rows`, for a session that is in no transaction."""
    return _unnoticed(_hash_of_schema(), in_a_transaction=False)


def _hash_of_schema() -> Queries[str]:
    return str((yield _SCHEMA)[0][0])


def _unnoticed(queries: Queries[T], in_a_transaction: bool) -> Queries[T]:
    """They see what the session does, and leave no trace in it."""
    yield "SAVEPOINT deadheat" if in_a_transaction else "BEGIN"
    try:
        yield _SETTINGS
        result = yield from queries
    except Exception:
        yield from _roll_back(in_a_transaction)
        raise
    yield from _roll_back(in_a_transaction)
    return result


def _roll_back(in_a_transaction: bool) -> Queries[None]:
    yield "ROLLBACK TO deadheat" if in_a_transaction else "ROLLBACK"
    if in_a_transaction:
        yield "RELEASE deadheat"


def _read() -> Queries[Rows]:
    relations = [each for each in (yield _RELATIONS) if each[1] != "m" and each[3]]
    parts = [
        f"SELECT (last_value + {step} * is_called::int)::text FROM {name}"
        if kind == "S"
        else f"SELECT json_agg(ARRAY[{', '.join(f'{it[1]}::text' for it in json.loads(columns))}])"
        f"::text FROM ONLY {name}"
        for name, kind, step, columns in relations
    ]
    # One statement, so that all tables are of one moment.
    parts.append(f"SELECT concat(current_database(), {catalogue.SCHEMA_CHECKSUM})")
    *texts, (checksum,) = yield f"SELECT unnest(ARRAY[{', '.join(f'({it})' for it in parts)}])"
    if checksum not in _schemas:
        _schemas[checksum] = yield from _hash_of_schema()
    rows = Rows({}, {}, _schemas[checksum])
    for (name, kind, _, columns), (text,) in zip(relations, texts, strict=True):
        if kind == "S":
            rows.counters[name] = int(text)
        elif text is not None:
            rows.tables[name] = TableRows(tuple(it[0] for it in json.loads(columns)), text)
    return rows


def rows_of(db: psycopg.Connection[Any], statement: str) -> list[Any]:
    """For `answered`, on a connection of our own."""
    cursor = db.execute(statement)
    return cursor.fetchall() if cursor.description else []


def load_rows(db: psycopg.Connection[Any], rows: Rows) -> None:
    """In place of all that it has. A column or a table that it lacks is left out."""
    db.execute("SET LOCAL search_path = public")
    relations = db.execute(_RELATIONS).fetchall()
    inserts, after = [], []
    for name, kind, _, columns in relations:
        if kind == "m":
            after.append(f"REFRESH MATERIALIZED VIEW {name}")
        elif kind == "S" and name in rows.counters:
            after.append(f"SELECT setval({sql.quote(name)}, {rows.counters[name]}, false)")
        elif kind == "r" and name in rows.tables:
            inserts.append(_insert(name, json.loads(columns), rows.tables[name]))
    # Deleting would leave dead rows, whose places the server may later give out in any order.
    used = db.execute(
        "SELECT name FROM unnest(%s::text[]) name WHERE pg_relation_size(name::regclass) > 0",
        [[name for name, kind, _, _ in relations if kind == "r"]],
    ).fetchall()
    script = [f"TRUNCATE {', '.join(f'ONLY {name}' for (name,) in used)} CASCADE"] * bool(used)
    if inserts:
        # One statement, so that foreign keys are checked only when all tables are full.
        script.append(f"WITH {', '.join(f't{n} AS ({it})' for n, it in enumerate(inserts))} SELECT")
    tables = {row[0]: TableCopy(*row) for row in db.execute(catalogue.TABLES)}
    for oid, what, mode in db.execute(catalogue.TRIGGERS_AND_RULES):
        if oid in tables:
            tables[oid].triggers.append((f"DISABLE {what}", f"ENABLE {mode} {what}"))
    db.execute(";".join([*without_reactions(script, [*tables.values()], ()), *after]))


def _insert(table: str, columns: list[list[str]], given: TableRows) -> str:
    known = [each for each in columns if each[0] in given.columns]
    values = (f"(r->>{given.columns.index(name)})::{kind}" for name, _, kind in known)
    return (
        f"INSERT INTO {table} ({', '.join(each[1] for each in known)}) OVERRIDING SYSTEM VALUE "
        f"SELECT {', '.join(values)} FROM json_array_elements({sql.quote(given.text)}::json) r"
    )
