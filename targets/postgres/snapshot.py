"""A snapshot of a PostgreSQL database, kept in temporary tables that no other session can see.

The database itself stays, and so do the pools that are connected to it. Only the tables that a
schedule wrote to are rewritten. None of it takes a superuser.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg

from ...models.errors import UsageError
from ..scratch_database import Database
from ..snapshot import (
    MANY_ROWS,
    Change,
    Contents,
    Key,
    Snapshot,
    differences,
    move_for,
    schema_as_table,
)
from ..stepping.statements import Statement
from . import catalogue
from .admin import connect
from .footprints import tables_written
from .table_copy import TableCopy, WrittenRows, rewrite_sql, without_reactions

#: Once a page is nearly full of dead rows the server reuses their places, and a query without
#: ORDER BY would give another order. So a table is truncated once this much was written to it.
_PAGE_BYTES = 6000
#: Calls that keep writing to other rows probably take whichever comes first. After this many new
#: orders of the rows, large tables too are rewritten whole.
_MOST_NEW_ORDERS = 4
_CHANGES_THE_SERVER = re.compile(
    r"\b(create|alter|drop)\s+(role|user|group|database|tablespace|system)\b(?!\s+mapping)",
    re.IGNORECASE,
)
_CANNOT_REWRITE = (
    psycopg.IntegrityError,
    psycopg.ProgrammingError,
    psycopg.errors.ObjectNotInPrerequisiteState,
)
_OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


@dataclass
class _Sequence:
    oid: int
    step: int
    limit: int
    last: int
    called: bool


class PostgresSnapshot(Snapshot):
    def __init__(self, database: Database) -> None:
        self._db = connect(database, prepare_threshold=None, client_encoding="utf8")
        self._db.execute(
            "SET search_path = public; SET lock_timeout = 300; SET statement_timeout = 0;"
            "SET jit = off; SET enable_seqscan = off; SET synchronous_commit = off;"
            "SET max_parallel_workers_per_gather = 0; SET synchronize_seqscans = off;"
            "SET default_transaction_isolation = 'read committed'; SET extra_float_digits = 1"
        )
        try:
            # This turns off foreign keys and most triggers, but it takes a superuser.
            self._db.execute("SET session_replication_role = replica")
            self._checks_keys = False
        except psycopg.errors.InsufficientPrivilege:
            self._checks_keys = True
        self._tables: dict[int, TableCopy] = {}
        self._sequences: list[_Sequence] = []
        self._moved: set[int] = set()
        self._dependents: list[tuple[int, int]] = []
        #: What came with the database's template, and what there was after the set-up.
        self._inherited = self._objects = {oid for oid, _ in self._db.execute(catalogue.OBJECTS)}
        self._publications: list[tuple[str, str]] = []
        self._prepared: dict[str, str] = {}
        self._schema = ""
        self._compared: tuple[bool, list[TableCopy]] | None = None
        self._may_truncate = True
        #: How often the order of a large table's rows has changed, and whether it still may.
        self._new_orders, self._may_reorder = 0, True
        #: Whether a restore has changed the order of any rows, and whether the next one will.
        self._reordered = self._order_changes = False
        self._definitions: list[str] | None = None
        self._rows_before_emptying: list[str] = []
        self.sessions = [self._db.info.backend_pid]

    def close(self) -> None:
        self._db.close()

    def tables_written(self, statement: Statement) -> Collection[str] | None:
        # Whatever a commit makes permanent, an earlier statement has done.
        is_unknown = statement.footprint.is_unknown and statement.parsed.kind != "end"
        return None if is_unknown else tables_written(statement.footprint)

    def cannot_undo(self, statement: Statement) -> str | None:
        shape = statement.parsed.shape
        # A DO block has its statements inside a string, which the shape leaves out.
        match = _CHANGES_THE_SERVER.search(statement.sql if shape.startswith("do ") else shape)
        return match[0] if match else None

    def commits(self) -> int:
        return int(self._run(["SELECT txid_snapshot_xmax(txid_current_snapshot())"])[0][0])

    def take(self) -> None:
        self._db.execute("DISCARD TEMP; DEALLOCATE ALL")
        self._prepared.clear()
        self._tables = self._list_tables()
        tables = list(self._tables.values())
        self._dependents, self._sequences = self._run([catalogue.DEPENDENTS]), []
        for table in tables:
            self._copy(table)
        for oid, what, mode in self._db.execute(catalogue.TRIGGERS_AND_RULES):
            if oid in self._tables:
                self._tables[oid].triggers.append((f"DISABLE {what}", f"ENABLE {mode} {what}"))
        for oid, name, step, limit, cache in self._db.execute(catalogue.SEQUENCES).fetchall():
            ((last, called),) = self._run([f"SELECT last_value, is_called FROM {name}"])
            self._sequences.append(_Sequence(oid, step, limit, last, called))
            self.caches_ids |= cache > 1
        self._objects = {oid for oid, _ in self._db.execute(catalogue.OBJECTS)}
        self._publications = self._run([catalogue.PUBLICATIONS])
        self._schema, sums = self._read_checksums(tables, with_schema=True)
        for table, checksum in zip(tables, sums, strict=False):
            table.checksum = checksum
        if any(t.part and int(t.checksum.split()[1]) != t.rows for t in tables):
            # The server's statistics are off, and they are what counts a large table's rows.
            self._may_reorder = False
            return self.take()
        self._compared = True, []
        self.has_counters = any(move_for(0, 1, s.last, s.step, s.limit) for s in self._sequences)
        first, self._definitions = self._definitions, self._list_definitions()
        if first is not None:
            now = self._definitions + self._inherited_rows()
            self.left_over = _left_over(first + self._rows_before_emptying, now) or self.left_over

    def _inherited_rows(self) -> list[str]:
        """A line for each table of the template. Emptying the database does not put those back."""
        tables = [table for table in self._tables.values() if table.oid in self._inherited]
        return [f"rows of {table.name}: {self._run([table.hash_sql])[0][0]}" for table in tables]

    def _copy(self, table: TableCopy) -> None:
        sizes = "count(*), coalesce(sum(pg_column_size(t.*)), 0)"
        ((table.rows, table.size),) = self._run([f"SELECT {sizes} FROM {table.new_rows}"], [table])
        table.written = table.size
        # While foreign keys are checked, a row cannot be replaced without those that refer to it.
        tied = self._checks_keys and any(table.oid in pair for pair in self._dependents)
        in_part = self._may_reorder and table.rows >= MANY_ROWS and not (tied or table.is_view)
        last = (
            f"SELECT xmin::text, pg_relation_filenode({table.oid})::text "
            f"FROM ONLY {table.name} ORDER BY age(xmin) LIMIT 1"
        )
        found = self._run([*table.copy_sql(with_places=in_part), last], [table])
        table.part = WrittenRows(*found[0]) if in_part else None

    def keep_order(self) -> bool:
        self._may_reorder = False
        for table in self._tables.values():
            if table.part:
                table.part = table.saved = self._compared = None
                # No checksum equals this one, so the table is truncated and filled again.
                table.checksum, table.written, table.has_ever_changed = "", _PAGE_BYTES + 1, True
        reordered, self._reordered = self._reordered, False
        return reordered

    def _list_definitions(self) -> list[str]:
        return [text for (text,) in self._run([self._prepare(catalogue.DEFINITIONS)])]

    def restore(self, shift: int) -> bool:
        same_schema = self._compare()[0]
        self.rows_only, self.written = False, None
        if not same_schema:
            self._drop_all_but(self._objects)
        same_schema, changed = self._compare()
        self._compared = None
        self.has_new_order, self._order_changes = self._order_changes, False
        if same_schema and not any(table.is_view for table in changed):
            # Some rows cannot be written again, such as those that break a NOT VALID constraint.
            with suppress(*_CANNOT_REWRITE):
                self._rewrite(changed, shift)
                return True
        self._rows_before_emptying = self._inherited_rows()
        self._drop_all_but(self._inherited)
        if not self._run(["SELECT FROM pg_namespace WHERE nspname = 'public'"]):
            self._db.execute("CREATE SCHEMA public")
        return False

    def changes(self) -> dict[str, Change]:
        same_schema, changed = self._compare()
        if same_schema:
            before = {}
            for table in changed:
                table.saved = table.saved or self._contents(table, table.old_rows)
                before[table.name] = table.saved
            return differences(before, {t.name: self._contents(t, t.new_rows) for t in changed})
        # Changing a type can change the copies too, so their rows are read anew.
        before = {t.name: self._contents(t, f"{t.copy} t") for t in self._tables.values()}
        after = {t.name: self._contents(t, t.new_rows) for t in self._list_tables().values()}
        # A new table is compared by its rows, so an empty one is as good as none.
        new = tuple(p for n in after.keys() - before for p in (f"table {n} ", f"column {n}."))
        now = [text for text in self._list_definitions() if not f"{text} ".startswith(new)]
        return differences(
            schema_as_table(self._definitions or ()) | before, schema_as_table(now) | after
        )

    def _contents(self, table: TableCopy, source: str) -> Contents:
        """`source` is a FROM clause, on the table or its copy, that calls its rows `t`."""
        on_copy = table.copy in source
        rows = self._run([f"SELECT row_to_json(t.*)::text FROM {source}"], [table] * (not on_copy))
        return Contents(Counter(text for (text,) in rows), table.decode)

    def keys(self) -> dict[tuple[str, str], Key]:
        if self._compare()[0] and len(self._moved) == len(self._sequences):
            return {}
        return {
            (table, column): Key(sequence, draws)
            for table, column, oid, sequence, draws in self._run([self._prepare(catalogue.KEYS)])
            if oid not in self._moved
        }

    def _list_tables(self) -> dict[int, TableCopy]:
        return {row[0]: TableCopy(*row) for row in self._db.execute(catalogue.TABLES)}

    def _compare(self) -> tuple[bool, list[TableCopy]]:
        """Whether the schema is as it was, and which tables are not."""
        if self._compared is None:
            tables = [
                each
                for each in self._tables.values()
                if each.rows < MANY_ROWS or each.has_ever_changed or self._may_be_written(each.name)
            ]
            try:
                schema, sums = self._read_checksums(tables, with_schema=not self.rows_only)
            except (psycopg.ProgrammingError, psycopg.errors.ObjectNotInPrerequisiteState):
                schema, sums = "", [""]
            changed = {t: now for t, now in zip(tables, sums, strict=False) if now != t.checksum}
            for table in changed:
                table.has_ever_changed = True
            if schema == self._schema and not all(
                self._find_written_rows(table, now) for table, now in changed.items()
            ):
                self._order_changes = self.keep_order()
                return self._compare()
            self._compared = schema == self._schema, [*changed]
        return self._compared

    def _find_written_rows(self, table: TableCopy, checksum: str) -> bool:
        """Bring the table's `part` up to date. False if it must be rewritten whole from now on."""
        if (part := table.part) is None:
            return True
        file, count, *part.new = checksum.split()
        gone = table.rows - (int(count) - len(part.new))
        if file != part.file or max(gone, len(part.new)) > table.rows // 10:
            return False
        if gone != len(part.gone):
            # The server then keeps the table's places in one hash table.
            script = ["SET LOCAL work_mem = '1GB'", table.gone_sql(part)]
            part.gone, table.saved = [place for (place,) in self._run(script, [table])], None
            self._new_orders, self._order_changes = self._new_orders + 1, True
        return gone == len(part.gone) and self._new_orders <= _MOST_NEW_ORDERS

    def _read_checksums(self, tables: list[TableCopy], with_schema: bool) -> tuple[str, list[str]]:
        """The schema's checksum, which is the old one unless `with_schema`, and each table's."""
        checksums = "".join(f" || {table.checksum_sql} || ';'" for table in tables)
        sql = f"SELECT ''{checksums}" + f", {catalogue.SCHEMA_CHECKSUM}" * with_schema
        ((sums, *schema),) = self._run([self._prepare(sql)], tables)
        return schema[0] if with_schema else self._schema, sums.split(";")

    def _rewrite(self, changed: list[TableCopy], shift: int) -> None:
        whole, in_part = [t for t in changed if not t.part], [t for t in changed if t.part]
        truncate = self._may_truncate and any(table.written > _PAGE_BYTES for table in whole)
        if truncate and any(table.part for table in self._with_dependents(whole)):
            # TRUNCATE would also empty a large table that refers to one of these.
            truncate, self._reordered = False, True
        if truncate or self._checks_keys:
            whole = self._with_dependents(whole)
        self._reordered |= bool(in_part)
        tables = [*whole, *in_part]
        script = rewrite_sql(whole, truncate)
        if not any(table.triggers for table in tables):
            script = [s if s.startswith("TRUNCATE") else self._prepare(s) for s in script]
        script += rewrite_sql(in_part, truncate=False)
        script = without_reactions(script, tables, self._publications)
        script += self._set_sequences(shift)
        try:
            ((xid,),) = self._run([*script, "SELECT txid_current()"], tables, may_fail=truncate)
        except psycopg.errors.LockNotAvailable:
            self._may_truncate = False
            self._rewrite(changed, shift)
            return
        for table in whole:
            table.checksum = table.checksum_after_rewrite(xid)
            # Assume that a schedule writes three more rows.
            more = table.size + 3 * (table.size // table.rows if table.rows else 100)
            table.written = more + (0 if truncate else table.written)

    def _set_sequences(self, shift: int) -> list[str]:
        moves, calls = {}, []
        for number, each in enumerate(self._sequences):
            last = each.last
            if shift and (move := move_for(number, shift, last, each.step, each.limit)):
                moves[each.oid], last = move, last + move.by
            calls.append(f"setval({each.oid}, {last}, {each.called})")
        self.moves, self._moved = moves.values(), set(moves)
        return [f"SELECT ARRAY[{', '.join(calls)}]"] if calls else []

    def _with_dependents(self, tables: list[TableCopy]) -> list[TableCopy]:
        found = {table.oid for table in tables}
        while more := {second for first, second in self._dependents if first in found} - found:
            found |= more
        return [table for oid, table in self._tables.items() if oid in found]

    def _drop_all_but(self, kept: set[int]) -> None:
        for oid, drop in self._run([self._prepare(catalogue.OBJECTS)]):
            # An object that cannot be dropped by name is dropped with the one that owns it.
            with suppress(psycopg.ProgrammingError, psycopg.InternalError):
                if oid not in kept:
                    self._run([drop, "SELECT"])
        self._compared = None

    def _prepare(self, sql: str) -> str:
        """An EXECUTE of this SQL, which is prepared once. psycopg cannot prepare a script."""
        if sql not in self._prepared:
            name = f"deadheat_{len(self._prepared)}"
            self._db.execute(f"PREPARE {name} AS {sql}")
            self._prepared[sql] = f"EXECUTE {name}"
        return self._prepared[sql]

    def _run(
        self, script: Sequence[str], tables: Iterable[TableCopy] = (), may_fail: bool = False
    ) -> list[Any]:
        """Run the statements as one transaction, and return the rows of the last.

        A session whose lock is in the way is ended. With `may_fail`, the error is raised instead.
        """
        hiding = [f"ALTER TABLE {table.name}" for table in tables if table.hides_rows]
        script = [*(f"{alter} NO FORCE ROW LEVEL SECURITY" for alter in hiding), *script]
        after = [f"{alter} FORCE ROW LEVEL SECURITY" for alter in hiding]
        sql = ";".join([*script, *["SET CONSTRAINTS ALL IMMEDIATE"] * bool(after), *after])
        for _ in range(20):
            try:
                cursor = self._db.execute(sql)
            except psycopg.errors.LockNotAvailable:
                if may_fail:
                    raise
                self._db.execute(
                    f"SELECT pg_terminate_backend(pid, 5000) {_OTHERS} AND state <> 'idle'"
                    " AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'relation')"
                )
            else:
                for _ in script[1:]:
                    cursor.nextset()
                return cursor.fetchall()
        raise UsageError(
            "A table stays locked after the functions have ended, so it cannot be restored. Stop "
            "whatever else they leave running."
        )


def _left_over(first: list[str], again: list[str]) -> str:
    """One definition too many and one too few, after the set-up has run again."""
    old, new = Counter(first), Counter(again)
    sides = ("it has", new - old), ("it lacks", old - new)
    return " and ".join(f"{word} `{min(texts)[:100]}`" for word, texts in sides if texts)
