"""One table of a snapshot, and the SQL that copies it, compares it and writes it back."""

from __future__ import annotations

import datetime
import json
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ..snapshot import MANY_ROWS, Contents, Row
from .admin import Ask, quoted
from .dialect import words_in
from .schema import Table

_ASSIGNED = re.compile(r'([\w$]+)"? ?=')


@dataclass(eq=False)
class TableCopy:
    table: Table
    #: The temporary table with its rows. Each has its digest beside it.
    copy: str
    #: How many rows the table had, and the sum of their digests.
    checksum: tuple[int, Any] = (0, None)
    has_ever_changed: bool = False
    #: The rows of its copy, once they have been read.
    _saved: Contents | None = None

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def is_large(self) -> bool:
        return self.checksum[0] >= MANY_ROWS

    @property
    def _digest(self) -> str:
        """Of the row `t`. It is made from bytes, since a collation would call `a` and `A` equal."""
        values = ((each.exact("t"), each.is_binary) for each in self.table.columns)
        texts = (value if is_binary else f"CONCAT({value})" for value, is_binary in values)
        text = "CONCAT_WS(',', {})".format(", ".join(f"COALESCE(HEX({it}), 'N')" for it in texts))
        return f"CAST(CONV(LEFT(SHA2({text}, 224), 16), 16, 10) AS UNSIGNED)"

    @property
    def checksum_sql(self) -> str:
        return f"COUNT(*), SUM({self._digest}) FROM {quoted(self.name)} t"

    def take(self, ask: Ask) -> None:
        rows = f"{self.table.column_list}, {self._digest} AS deadheat_digest"
        ask(f"CREATE TEMPORARY TABLE {self.copy} SELECT {rows} FROM {quoted(self.name)} t")
        [self.checksum] = ask(f"SELECT COUNT(*), SUM(deadheat_digest) FROM {self.copy}")

    def saved(self, ask: Ask) -> Contents:
        self._saved = self._saved or contents(ask, self.table, self.copy)
        return self._saved

    def before_and_after(self, ask: Ask) -> tuple[Contents, Contents]:
        """Of a large table whose rows are all different, only those that have changed."""
        table, name = self.table, quoted(self.name)
        if not (self.is_large and table.primary_key):
            return self.saved(ask), contents(ask, table, name)
        same_key = " AND ".join(f"t.{it} = c.{it}" for it in map(quoted, table.primary_key))
        gone = f"{self.copy} c LEFT JOIN {name} t ON {same_key} WHERE {self._is_changed}"
        new = f"{name} t WHERE {self._digest} NOT IN (SELECT deadheat_digest FROM {self.copy})"
        return contents(ask, table, gone, "c"), contents(ask, table, new, "t")

    @property
    def _is_changed(self) -> str:
        return f"{self._digest} <> c.deadheat_digest"

    def has_same_keys(self, before: Contents, after: Contents) -> bool:
        """Whether its indexes have the same entries, so that rows can be put back in place."""
        table = self.table
        places = [at for at, each in enumerate(table.columns) if each.name in table.indexed]
        old, new = (
            Counter(tuple(row[at] for at in places) for row in each.rows.elements())
            for each in (before, after)
        )
        return bool(table.primary_key) and not table.has_generated_columns and old == new

    def may_lose_keys_by(self, code: str) -> bool:
        """Whether the statement may delete an entry from one of its indexes."""
        head = re.split(r"\b(?:where|select|values)\b", code)[0]
        if not words_in(self.name) <= words_in(head):
            return False
        assigned = words_in(" ".join(_ASSIGNED.findall(head)))
        moves = code.startswith("update") and any(
            words_in(column) <= assigned for column in self.table.indexed
        )
        return moves or code.startswith(("delete", "replace"))

    def update_sql(self) -> str:
        table = self.table
        others = [quoted(it.name) for it in table.columns if it.name not in table.primary_key]
        return (
            f"UPDATE {self.copy} c JOIN {quoted(self.name)} t "
            f"USING ({', '.join(map(quoted, table.primary_key))}) "
            f"SET {', '.join(f't.{it} = c.{it}' for it in others)} WHERE {self._is_changed}"
        )

    def insert_sql(self) -> list[str]:
        columns = self.table.column_list
        sql = f"INSERT INTO {quoted(self.name)} ({columns}) SELECT {columns} FROM {self.copy}"
        return [sql] * (self.checksum[0] > 0)


def contents(ask: Ask, table: Table, source: str, alias: str = "") -> Contents:
    """`source` is what follows FROM."""

    def decode(row: tuple[Any, ...]) -> Row:
        cells = zip(table.columns, row, strict=True)
        return {column.name: _plain(value, column.type) for column, value in cells}

    values = ", ".join(each.exact(alias) for each in table.columns)
    return Contents(Counter(ask(f"SELECT {values} FROM {source}")), decode)


def _plain(value: Any, kind: str) -> Any:
    if isinstance(value, datetime.date | datetime.timedelta):
        return str(value)
    return json.loads(value, parse_float=Decimal) if kind == "json" and value else value
