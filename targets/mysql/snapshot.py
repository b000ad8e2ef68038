"""A snapshot of a MySQL database, kept in temporary tables that no other session can see.

The database itself stays, and so do the pools that are connected to it. InnoDB only marks a deleted
entry of an index, and removes it some time later. Until then a statement locks that entry instead
of the gap, and a schedule would go otherwise than on the set-up's rows. So a table in which any key
came or went is truncated and filled again. In the others, the changed rows are put back in place.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import ER

from ...models.errors import UsageError
from ..scratch_database import Database
from ..snapshot import Change, Contents, Key, Snapshot, differences, move_for, schema_as_table
from ..stepping.statements import Statement
from . import schema
from .admin import Admin, code_of, quoted
from .dialect import SETS_GLOBALLY
from .schema import Definition, Table
from .statement import MysqlStatement
from .table_copy import TableCopy, contents

_SETTINGS = (
    "SET time_zone = '+00:00', lock_wait_timeout = 1, innodb_lock_wait_timeout = 1",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    schema.AS_THEY_ARE,
)
_COUNTERS = """
SELECT table_name, auto_increment FROM information_schema.tables WHERE table_schema = DATABASE()
"""
_REFERENCES = """
SELECT table_name, column_name, referenced_table_name, referenced_column_name
FROM information_schema.key_column_usage
WHERE table_schema = DATABASE() AND referenced_table_name IS NOT NULL
"""
_WRITES = """
SHOW GLOBAL STATUS WHERE value <> '0' AND variable_name
    REGEXP '^Com_(insert|update|delete|replace|load|truncate|create|alter|drop|rename)'
"""
_CHANGES_THE_SERVER = re.compile(
    r"(create|alter|drop|rename) (or replace )?(user|role|server|tablespace)\b"
    r"|alter (database|schema)\b|(grant|revoke|install|uninstall)\b"
    rf"|set password\b|set\b.*?{SETS_GLOBALLY}"
)


@dataclass
class _Counter:
    """A table's AUTO_INCREMENT, or one of MariaDB's sequences."""

    name: str
    next: int
    limit: int
    step: int = 1
    is_sequence: bool = False


class _Comparison(NamedTuple):
    definitions: list[Definition]
    #: The tables that differ, each with its rows as they were and as they are. It is empty if the
    #: definitions are not the snapshot's.
    changed: dict[TableCopy, tuple[Contents, Contents]]


class MysqlSnapshot(Snapshot):
    def __init__(self, database: Database) -> None:
        self._db = Admin(database)
        for sql in _SETTINGS:
            self._db.ask(sql)
        self.sessions = [self._db.pid]
        self._tables: dict[str, TableCopy] = {}
        self._definitions: list[Definition] = []
        self._counters: list[_Counter] = []
        self._keys: dict[tuple[str, str], Key] = {}
        self._moved: set[str] = set()
        self._compared: _Comparison | None = None
        #: The tables in which a key may have gone since the last restore, even if it came back.
        self._lost_keys: set[TableCopy] = set()

    def close(self) -> None:
        self._db.close()

    def tables_written(self, statement: Statement) -> Collection[str] | None:
        if not isinstance(statement, MysqlStatement):
            return None if statement.footprint.is_unknown else ()
        if statement.rows > 0 and statement.reading.changes_rows:
            code, tables = statement.reading.code, self._tables.values()
            self._lost_keys.update(each for each in tables if each.may_lose_keys_by(code))
        return statement.tables

    def cannot_undo(self, statement: Statement) -> str | None:
        match = _CHANGES_THE_SERVER.match(statement.parsed.shape)
        return match[0] if match else None

    def commits(self) -> int:
        """The server counts statements, and only for all of its databases together."""
        return sum(int(count) for _, count in self._ask(_WRITES))

    def take(self) -> None:
        for each in self._tables.values():
            self._ask(f"DROP TEMPORARY TABLE {each.copy}")
        tables, self._definitions = schema.tables(self._ask), self._read_definitions()
        self._tables = {it.name: TableCopy(it, f"deadheat_copy_{n}") for n, it in enumerate(tables)}
        for each in self._tables.values():
            each.take(self._ask)
        counts = dict(self._ask(_COUNTERS))
        self._counters = [
            _Counter(t.name, counts[t.name] or 1, t.limit) for t in tables if t.counted
        ]
        for name in (each.name for each in self._definitions if each.kind == "SEQUENCE"):
            value, step, limit = schema.next_of_sequence(self._ask, name)
            self._counters.append(_Counter(name, value, limit, step, is_sequence=True))
        self.has_counters = any(move_for(0, 1, c.next, c.step, c.limit) for c in self._counters)
        self._keys, self._compared = self._list_keys(tables), _Comparison(self._definitions, {})
        self._lost_keys.clear()

    def restore(self, shift: int) -> bool:
        try:
            compared = self._compare()
            if compared.definitions != self._definitions:
                self._restore_definitions(compared.definitions)
                compared = self._compare_rows(self._definitions)
            for table in self._lost_keys.union(compared.changed):
                self._restore_rows(table, compared.changed.get(table))
            self._set_counters(shift)
            return True
        except pymysql.MySQLError:
            # Some tables cannot be written again, such as one that keeps its rows' history.
            self._ask(schema.AS_THEY_ARE)
            schema.drop_all(self._ask)
            return False
        finally:
            self.rows_only, self.written, self._compared = False, None, None
            self._lost_keys.clear()

    def changes(self) -> dict[str, Change]:
        definitions, changed = self._compare()
        if definitions == self._definitions:
            before, after = ({t.name: it[side] for t, it in changed.items()} for side in (0, 1))
            return differences(before, after)
        before = {name: each.saved(self._ask) for name, each in self._tables.items()}
        after = {t.name: contents(self._ask, t, quoted(t.name)) for t in schema.tables(self._ask)}
        # A new table is compared by its rows, so an empty one is as good as none.
        now = [each for each in definitions if each.kind != "TABLE" or each.name in before]
        return differences(
            schema_as_table(_lines(self._definitions)) | before,
            schema_as_table(_lines(now)) | after,
        )

    def keys(self) -> dict[tuple[str, str], Key]:
        is_same = self._compare().definitions == self._definitions
        keys = self._keys if is_same else self._list_keys(schema.tables(self._ask))
        return {place: key for place, key in keys.items() if key.counter not in self._moved}

    def _list_keys(self, tables: list[Table]) -> dict[tuple[str, str], Key]:
        keys = {(each.name, each.counted): Key(each.name, True) for each in tables if each.counted}
        references = self._ask(_REFERENCES)
        while more := {
            (table, column): Key(keys[*target].counter, False)
            for table, column, *target in references
            if (*target,) in keys and (table, column) not in keys
        }:
            keys |= more
        return keys

    def _read_definitions(self) -> list[Definition]:
        return [each.without_counter() for each in schema.definitions(self._ask)]

    def _compare(self) -> _Comparison:
        if self._compared is None:
            definitions = self._definitions if self.rows_only else self._read_definitions()
            is_same = definitions == self._definitions
            self._compared = (
                self._compare_rows(definitions) if is_same else _Comparison(definitions, {})
            )
        return self._compared

    def _compare_rows(self, definitions: list[Definition]) -> _Comparison:
        tables = [
            each
            for each in self._tables.values()
            if not each.is_large or each.has_ever_changed or self._may_be_written(each.name)
        ]
        sums = " UNION ALL ".join(f"SELECT {n}, {it.checksum_sql}" for n, it in enumerate(tables))
        changed = {}
        for number, *checksum in self._ask(sums) if tables else ():
            if (*checksum,) != (table := tables[number]).checksum:
                table.has_ever_changed, changed[table] = True, table.before_and_after(self._ask)
        return _Comparison(definitions, changed)

    def _restore_definitions(self, now: list[Definition]) -> None:
        """Dropping a table drops its triggers, and their order matters, so all are made anew."""
        same = {each for each in {*now} & {*self._definitions} if each.kind != "TRIGGER"}
        schema.drop(self._ask, [(each.kind, each.name) for each in now if each not in same])
        missing = (each for each in self._definitions if each not in same)
        schema.run_all(self._ask, (sql for each in missing for sql in each.statements()))

    def _restore_rows(self, table: TableCopy, rows: tuple[Contents, Contents] | None) -> None:
        triggers = [each for each in self._definitions if each.table == table.name]
        # A trigger cannot be turned off, and must not run for the rows that are put back.
        schema.drop(self._ask, [(each.kind, each.name) for each in triggers])
        if rows and table not in self._lost_keys and table.has_same_keys(*rows):
            script = [table.update_sql()]
        else:
            script = [f"TRUNCATE TABLE {quoted(table.name)}", *table.insert_sql()]
        schema.run_all(self._ask, [*script, *(sql for it in triggers for sql in it.statements())])

    def _set_counters(self, shift: int) -> None:
        """An insert that is rolled back or refused uses up an id too."""
        now, moves = dict(self._ask(_COUNTERS)) if self._counters else {}, {}
        for number, each in enumerate(self._counters):
            value, name = each.next, quoted(each.name)
            if shift and (move := move_for(number, shift, value, each.step, each.limit)):
                moves[each.name], value = move, value + move.by
            if each.is_sequence:
                self._ask(f"ALTER SEQUENCE {name} RESTART WITH {value}")
            elif (now[each.name] or 1) != value:
                self._ask(f"ALTER TABLE {name} AUTO_INCREMENT = {value}")
        self.moves, self._moved = moves.values(), set(moves)

    def _ask(self, sql: str) -> Sequence[Any]:
        """The sessions whose locks are in the way are ended: those that are in a transaction."""
        db = self._db
        for _ in range(3):
            try:
                return db.ask(sql)
            except pymysql.MySQLError as error:
                if code_of(error) != ER.LOCK_WAIT_TIMEOUT:
                    raise
            others = set(db.others_on(db.address.name))
            with suppress(pymysql.MySQLError):
                open_ones = db.ask("SELECT trx_mysql_thread_id FROM information_schema.innodb_trx")
                others &= {pid for (pid,) in open_ones}
            db.end_sessions(sorted(others))
        raise UsageError(
            "A table stays locked after the functions have ended, so it cannot be restored. Stop "
            "whatever else they leave running."
        )


def _lines(definitions: list[Definition]) -> Iterator[str]:
    """A table has a line for each column and each key, so that a difference names just that."""
    for each in definitions:
        lines = each.sql.splitlines()[1:] if each.kind == "TABLE" else [each.sql]
        yield from (f"{each.kind.lower()} {each.name}: {line.strip(' ,')}" for line in lines)
