"""All the rows of a database, as data that can be kept and loaded into another."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

T = TypeVar("T")
#: A conversation with a database that does no I/O itself: it yields each statement, and is sent
#: that statement's rows. So it works on any driver's connection, blocking or not.
Queries = Generator[str, Sequence[Sequence[Any]], T]


class Tagged(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value that JSON has no form for: bytes, or an infinite number."""

    hex: str | None = None
    number: str | None = None


Value = str | int | float | Tagged | None


class TableRows(NamedTuple):
    columns: tuple[str, ...]
    #: A JSON list of rows. Most tables are read many times and never looked into, and as text an
    #: unchanged one is quick to recognise.
    text: str

    def values(self) -> list[list[Value]]:
        return msgspec.json.decode(self.text, type=list[list[Value]])

    @classmethod
    def of(cls, columns: Sequence[str], values: Sequence[Sequence[Value]]) -> TableRows:
        return cls(tuple(columns), msgspec.json.encode(values).decode())


class Rows(NamedTuple):
    #: By name, the tables that have any.
    tables: dict[str, TableRows]
    #: For each counter of ids, such as a sequence, the next id.
    counters: dict[str, int]
    #: Changes whenever the schema does. Only the database's own folder knows what it says.
    schema: str = ""

    def sharing(self, earlier: Rows | None) -> Rows:
        """The same rows, in which a table that has not changed takes no more memory."""
        old = earlier.tables if earlier else {}
        tables = {
            name: old[name] if old.get(name) == it else it for name, it in self.tables.items()
        }
        schema = earlier.schema if earlier and earlier.schema == self.schema else self.schema
        return Rows(tables, self.counters, schema)


def answered(queries: Queries[T], run: Callable[[str], Sequence[Sequence[Any]]]) -> T:
    """`run` gives the rows of a statement. An error of its is raised inside the conversation."""
    try:
        sql = next(queries)
        while True:
            try:
                rows = run(sql)
            except Exception as error:
                sql = queries.throw(error)
            else:
                sql = queries.send(rows)
    except StopIteration as end:
        result: T = end.value
        return result


async def answered_async(queries: Queries[T], run: Callable[[str], Any]) -> T:
    """As `answered`, for a `run` that must be awaited."""
    try:
        sql = next(queries)
        while True:
            try:
                rows = await run(sql)
            except Exception as error:
                sql = queries.throw(error)
            else:
                sql = queries.send(rows)
    except StopIteration as end:
        result: T = end.value
        return result
