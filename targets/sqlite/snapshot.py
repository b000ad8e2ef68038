"""A snapshot of a SQLite database: a copy in memory, written back page by page."""

from __future__ import annotations

import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

from ...models.errors import UsageError
from ..scratch_database import Database
from ..snapshot import (
    MANY_ROWS,
    Change,
    Contents,
    Key,
    Move,
    Snapshot,
    differences,
    move_for,
    schema_as_table,
)
from ..stepping.statements import Statement, parse_sql
from .pages import LivePages, rowids_on_changed_pages
from .paths import path_of
from .programs.locks import Action
from .rows import quoted

#: For a SQLite that cannot list its shadow tables: those of full-text and R*Tree indexes.
_BUILT_IN_SHADOW = re.compile(
    "(.+)_(config|content|data|docsize|idx|node|parent|rowid|segdir|segments|stat)"
)
_CONTENT_OPTION = re.compile(r"[(,]\s*content\s*=", re.IGNORECASE)
_PRIMARY_KEY = re.compile(
    r"\bprimary\s+key\b(\s*\([^()]*(?=\))|(\s+asc)?(\s+on\s+conflict\s+\w+)?)", re.IGNORECASE
)
_LARGEST = 2**63 - 1
#: SQLite also takes a string for a table's name, which the shape would have as `?`.
_CHANGES_NAMED_ROWS = re.compile(
    r"((insert|replace)( or \w+)? into|update( or \w+)?+|delete from) [\w\"`\[][^ (?]*([ (]|$)"
)
_HAS_CODE = """
SELECT 1 FROM sqlite_master WHERE type IN ('trigger', 'view') OR sql LIKE 'CREATE VIRTUAL%'
"""
_CODE = "SELECT lower(tbl_name), sql FROM sqlite_master WHERE type IN ('view', 'trigger')"
_FOREIGN_KEYS = """
SELECT lower(key."table"), lower(name) FROM sqlite_master, pragma_foreign_key_list(name) key
WHERE type = 'table'
"""


class SqliteSnapshot(Snapshot):
    has_hidden_ids = True

    def __init__(self, database: Database) -> None:
        self._live = _open(path_of(database.url))
        self._live_pages = LivePages(self._live, path_of(database.url))
        #: The snapshot, and a second copy whose counters of ids are moved.
        self._copy = self._shifted = _open()
        self._rows: dict[str, Contents] = {}
        #: The last id of each table whose counter can be moved.
        self._counters: dict[str, int] | None = None
        self._journal = ""
        self._shift = 0
        #: Whether a statement may do more than its text says, as through a trigger.
        self._runs_stored_code = False
        #: Each table that a foreign key refers to, with the table that has the key.
        self._dependents: list[tuple[str, str]] = []
        #: By a table's or a view's name, the words of its definition or its triggers.
        self._leads_to: dict[str, set[str]] = defaultdict(set)
        self._ever_changed: set[str] = set()
        self._sizes: dict[str, int] = {}
        #: The pages of the copy that was last restored, once they are needed.
        self._image = b""
        #: The answer of `_suspect_rows` since the last restore, once it has been asked.
        self._suspects: dict[str, str] | None = None

    def close(self) -> None:
        for connection in (self._live, self._copy, self._shifted):
            connection.close()
        self._live_pages.close()

    def tables_written(self, statement: Statement) -> Collection[str] | None:
        """SQLite's locks name no table, so this goes by the statement's words."""
        parsed = statement.parsed
        if parsed.kind in ("read", "begin", "end"):
            return ()
        is_plain = _CHANGES_NAMED_ROWS.match(parsed.shape) and not self._runs_stored_code
        return parsed.words if is_plain else None

    def tables_used(self, statement: Statement) -> Collection[str] | None:
        """Those that its SQL names, and those that a view or a trigger leads on to."""
        texts = [statement.sql, *(each.sql for each in statement.followers)]
        if statement.sql in (Action.READ, Action.WRITE):
            # It is a program's lock call, whose SQL is not known.
            return None
        used = {word for text in texts for word in parse_sql(text).words}
        while more := {it for name in used for it in self._leads_to.get(name, ())} - used:
            used |= more
        return used

    def commits(self) -> int:
        return int(self._live.execute("PRAGMA data_version").fetchall()[0][0])

    def take(self) -> None:
        _copy(self._live, self._copy)
        self._sizes = {table: _size(self._copy, table) for table in _tables(self._copy)}
        self._journal = self._live.execute("PRAGMA journal_mode").fetchone()[0]
        self._live.execute("PRAGMA synchronous = OFF")
        self._runs_stored_code |= bool(self._copy.execute(_HAS_CODE).fetchall())
        self._dependents = self._copy.execute(_FOREIGN_KEYS).fetchall()
        for name, sql in self._copy.execute(_CODE):
            self._leads_to[name] |= parse_sql(sql).words
        self.has_counters = any(_rowid_column(self._copy, table) for table in _tables(self._copy))

    def restore(self, shift: int) -> bool:
        by_rows = self.written is not None and shift == self._shift and self._restore_rows()
        self.rows_only, self.written, self._suspects = False, None, None
        if by_rows:
            return True
        if shift != self._shift:
            self._shift, self.moves = shift, [*self._move_counters(shift)] if shift else ()
            self._image = b""
        if self._journal != "wal":
            # Undo a function's switch to WAL. That fails while it keeps a connection open.
            with suppress(sqlite3.OperationalError):
                self._live.execute("PRAGMA schema_version").fetchall()
                if self._live.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
                    self._live.execute("PRAGMA busy_timeout = 0").fetchall()
                    self._live.execute("PRAGMA journal_mode = DELETE").fetchall()
        _copy(self._restored, self._live)
        return True

    @property
    def _restored(self) -> sqlite3.Connection:
        return self._shifted if self._shift else self._copy

    def _restore_rows(self) -> bool:
        """False if all pages must be copied instead. Rows keep their rowids, and so their order."""
        large, unchanged = self._large(), self._cannot_have_changed()
        source, tables = self._restored, self._sizes.keys() - unchanged
        counters = source.execute("SELECT name FROM sqlite_master WHERE name = 'sqlite_sequence'")
        try:
            suspects = self._suspect_rows()
            if not large or large - unchanged - suspects.keys():
                return False
            self._live.execute("BEGIN IMMEDIATE")
            for table in (*tables, *(name for (name,) in counters)):
                _copy_rows(source, self._live, table, suspects.get(table, ""))
            self._live.execute("COMMIT")
        except (sqlite3.Error, UnicodeError):
            # As when an index calls a function that only the user's connections have.
            self._live.rollback()
            return False
        return True

    def changes(self) -> dict[str, Change]:
        unchanged, suspects = self._cannot_have_changed(), self._suspect_rows()
        for table in self._sizes.keys() - unchanged - suspects.keys() - self._rows.keys():
            self._rows[table] = _read_table(self._copy, table)
        before = {
            t: _read_table(self._copy, t, suspects[t]) if t in suspects else self._rows[t]
            for t in self._sizes
            if t not in unchanged
        }
        after = {
            table: _read_table(self._live, table, suspects.get(table, ""))
            for table in _tables(self._live)
            if table not in unchanged
        }
        changes = differences(
            _schema(self._restored, self._sizes) | before, _schema(self._live, self._sizes) | after
        )
        self._ever_changed.update(changes)
        return changes

    def _cannot_have_changed(self) -> set[str]:
        reached = {table.lower() for table in self._sizes if self._may_be_written(table)}
        while more := {second for first, second in self._dependents if first in reached} - reached:
            reached |= more
        return {t for t in self._large() - self._ever_changed if t.lower() not in reached}

    def _large(self) -> set[str]:
        return {table for table, size in self._sizes.items() if size >= MANY_ROWS}

    def _suspect_rows(self) -> dict[str, str]:
        """By large table, a WHERE clause for all rows that can have changed, if that is known."""
        if self._suspects is not None:
            return self._suspects
        self._suspects, source = {}, self._restored
        tables = [t for t in self._large() - self._cannot_have_changed() if _has_rowids(source, t)]
        # Python has `serialize` with SQLite 3.36 or newer.
        if tables and hasattr(source, "serialize") and _roots(source) == _roots(self._live):
            self._image = self._image or source.serialize()
            most = max(map(self._sizes.__getitem__, tables)) // 2
            rowids = rowids_on_changed_pages(self._image, self._live_pages.read(), most)
            if rowids is not None:
                where = f"WHERE _rowid_ IN ({', '.join(map(str, rowids))})"
                self._suspects = dict.fromkeys(tables, where)
        return self._suspects

    def keys(self) -> dict[tuple[str, str], Key]:
        moved = (self._counters or {}) if self._shift else {}
        tables, keys = _tables(self._live), {}
        for table in tables.keys() - moved.keys():
            if column := _rowid_column(self._live, table):
                keys[table, column] = Key(table.lower(), True)
        counted = {key.counter: column.lower() for (_, column), key in keys.items()}
        for table in tables if keys else ():
            sql = 'SELECT lower("table"), "from", lower("to") FROM pragma_foreign_key_list(?)'
            for parent, column, target in self._live.execute(sql, [table]).fetchall():
                if parent in counted and target in (None, counted[parent]):
                    keys[table, column] = Key(parent, False)
        return keys

    def _move_counters(self, shift: int) -> Iterator[Move]:
        if self._counters is None:
            self._shifted = _open()
            self._copy.backup(self._shifted)
            self._counters = _give_counters(self._shifted)
        for number, (table, last) in enumerate(self._counters.items()):
            if move := move_for(number, shift, last, 1, _LARGEST):
                self._shifted.execute("DELETE FROM sqlite_sequence WHERE name = ?", [table])
                self._shifted.execute(
                    "INSERT INTO sqlite_sequence VALUES (?, ?)", [table, last + move.by]
                )
                yield move


def _open(file: Path | str = ":memory:") -> sqlite3.Connection:
    # Not `sqlite3.connect`, which holds statements for as long as the race lasts.
    connection = sqlite3.Connection(file, timeout=0.2, isolation_level=None)
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")
    return connection


def _copy(source: sqlite3.Connection, destination: sqlite3.Connection) -> None:
    waits = 0

    def watch(status: int, remaining: int, total: int) -> None:
        nonlocal waits
        waits += status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
        if waits > 10:
            raise UsageError(
                "The database stays locked after the functions have ended, so it cannot be "
                "restored. Close the cursors and connections that they leave open."
            )

    source.backup(destination, progress=watch, sleep=0.02)


def _tables(db: sqlite3.Connection) -> dict[str, str]:
    """Each table's definition, without the internal tables of SQLite and of virtual tables."""
    every = dict(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
    shadows = _shadow_tables(db, every)
    return {n: sql for n, sql in every.items() if not n.startswith("sqlite_") and n not in shadows}


def _shadow_tables(db: sqlite3.Connection, definitions: dict[str, str]) -> set[str]:
    """The tables in which virtual tables keep their data, in a layout that timing may change."""
    virtual = {n.lower(): sql for n, sql in definitions.items() if sql.startswith("CREATE VIRTUAL")}
    if not virtual:
        return set()
    if sqlite3.sqlite_version_info >= (3, 37):
        names = {row[1] for row in db.execute("PRAGMA main.table_list") if row[2] == "shadow"}
    else:
        matches = filter(None, map(_BUILT_IN_SHADOW.fullmatch, definitions))
        names = {match[0] for match in matches if match[1].lower() in virtual}
    # SQLite goes by the name alone. A search index that is told where its content is makes no
    # table for it, so one of that name is the user's.
    users = {f"{name}_content" for name, sql in virtual.items() if _CONTENT_OPTION.search(sql)}
    return {name for name in names if name.lower() not in users}


def _schema(db: sqlite3.Connection, tables: Collection[str]) -> dict[str, Contents]:
    """Tables other than these are left out: a new one is compared by its rows."""
    every = db.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
    made = [sql for kind, name, sql in every if kind != "table" or name in tables]
    # Migration tools often keep the schema's version in `user_version`.
    [(version,)] = db.execute("PRAGMA user_version")
    return schema_as_table([*made, f"user_version = {version}"])


def _size(db: sqlite3.Connection, table: str) -> int:
    """0 for a table that cannot be read, so that it is never skipped."""
    with suppress(sqlite3.Error):
        return int(db.execute(f"SELECT count(*) FROM {quoted(table)}").fetchone()[0])
    return 0


def _roots(db: sqlite3.Connection) -> list[tuple[str, int, str]]:
    return db.execute("SELECT name, rootpage, sql FROM sqlite_master").fetchall()


def _has_rowids(db: sqlite3.Connection, table: str) -> bool:
    """Whether its pages are ordered by what `_rowid_` selects. A virtual table has no pages."""
    if not re.search(r"^create virtual|_rowid_", _tables(db)[table], re.IGNORECASE):
        with suppress(sqlite3.Error):
            return not db.execute(f"SELECT _rowid_ FROM {quoted(table)} LIMIT 0").fetchall()
    return False


def _copy_rows(
    source: sqlite3.Connection, destination: sqlite3.Connection, table: str, where: str
) -> None:
    names = [name for (name,) in source.execute("SELECT name FROM pragma_table_info(?)", [table])]
    columns, table = ", ".join(["_rowid_", *map(quoted, names)]), quoted(table)
    select = f"SELECT {columns} FROM {table} NOT INDEXED {where}"
    # By their text, since Python takes 1 and 1.0 to be equal.
    old, new = ({repr(row): row for row in db.execute(select)} for db in (source, destination))
    added = [row[:1] for text, row in new.items() if text not in old]
    removed = [row for text, row in old.items() if text not in new]
    destination.executemany(f"DELETE FROM {table} WHERE _rowid_ = ?", added)
    values = ", ".join("?" * (len(names) + 1))
    destination.executemany(f"INSERT INTO {table} ({columns}) VALUES ({values})", removed)


def _read_table(db: sqlite3.Connection, table: str, where: str = "") -> Contents:
    try:
        # This leaves out generated columns, which may call functions that we do not have.
        names = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]
        rows = db.execute(f"SELECT {', '.join(map(quoted, names))} FROM {quoted(table)} {where}")
        return Contents(Counter(rows), lambda row: dict(zip(names, row, strict=True)))
    except sqlite3.Error as error:
        raise UsageError(
            f"race() cannot read the table {table} to compare it: {error}. Pass a check."
        ) from None


def _rowid_column(db: sqlite3.Connection, table: str) -> str | None:
    """The INTEGER PRIMARY KEY, which is the one kind of key that has no index."""
    key = db.execute("SELECT name FROM pragma_table_info(?) WHERE pk", [table]).fetchall()
    index = db.execute("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [table]).fetchall()
    return key[0][0] if len(key) == 1 and not index else None


def _give_counters(db: sqlite3.Connection) -> dict[str, int]:
    """Declare each rowid key AUTOINCREMENT, which has a counter.

    Such a table never reuses an id, as the user's may. So this copy is used only to tell ids from
    other values, and schedules are judged on the unchanged one.
    """
    keyed = {
        table: (sql, column)
        for table, sql in _tables(db).items()
        if (column := _rowid_column(db, table))
    }
    if not keyed:
        return {}
    # SQLite creates `sqlite_sequence` with the first AUTOINCREMENT table.
    db.execute("CREATE TABLE _deadheat (id INTEGER PRIMARY KEY AUTOINCREMENT)")
    db.execute("DROP TABLE _deadheat")
    counters, drawn = {}, dict(db.execute("SELECT name, seq FROM sqlite_sequence"))
    for table, (sql, column) in keyed.items():
        (last,) = db.execute(f"SELECT max({quoted(column)}) FROM {quoted(table)}").fetchone()
        if not re.search(r"\bautoincrement\b", sql, re.IGNORECASE):
            counted = _PRIMARY_KEY.sub(r"\g<0> AUTOINCREMENT", sql)
            try:
                with closing(_open()) as trial:
                    trial.execute(counted)
                db.execute("PRAGMA writable_schema = ON")
                db.execute(
                    "UPDATE sqlite_master SET sql = ? WHERE type = 'table' AND name = ?",
                    [counted, table],
                )
            except sqlite3.Error:
                continue
        counters[table] = max(last or 0, drawn.get(table, 0))
    return counters
